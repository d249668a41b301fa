"""Records, lists and withdraws overrides. The command line, the Python API, `serve` and the console all call these."""

from collections.abc import Container, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

import pandas as pd

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.sources.cells import UnreadableError, from_rows, spell
from lastgood.steps.overrides import final
from lastgood.steps.overrides.reading import KnownSeries, OverrideRows, checked_reason
from lastgood.store.predictions import overrides, prediction_log
from lastgood.store.predictions.overrides import Adjustment, Override, Withdrawal
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood.store.versions import ledger, version_records
from lastgood_core.arrays import figure
from lastgood_core.settings import fold
from lastgood_scoring.findings import listed

UNUSED = "unused_overrides"
OUTDATED = "overrides_withdrawn"
BETWEEN_QUANTITIES = "production forecasts another quantity than the pipeline file asks for. Retrain first"
Series = str | Mapping[str, Any] | Sequence[str] | None


@dataclass(frozen=True)
class Listed:
    """An override with its state, series, times and change worded for display."""

    ctx: PipelineContext
    override: Override

    @property
    def state(self) -> str:
        if self.override.withdrawal:
            return "withdrawn"
        return "ended" if self.override.adjustment.last_day < self.ctx.today else "active"

    @property
    def series(self) -> str:
        chosen = self.override.adjustment.series
        return chosen.get("series") or ", ".join(f"{name}={value}" for name, value in chosen.items()) or "all"

    @property
    def span(self) -> tuple[date, date]:
        one, zone = self.override.adjustment, self.ctx.pipeline.zone
        if one.first_time and one.last_time:
            return one.first_time.astimezone(zone), one.last_time.astimezone(zone)
        return one.first_day, one.last_day

    @property
    def when(self) -> str:
        ends = (f"{end:%Y-%m-%d %H:%M}" if isinstance(end, datetime) else str(end) for end in self.span)
        return " to ".join(dict.fromkeys(ends))

    @property
    def change(self) -> str:
        one = self.override.adjustment
        if one.value is None:
            return f"times {spell(one.factor)}"
        return f"{spell(one.value)} {'at each time' if one.first_time else f'a {self.ctx.calendar.period}'}"

    @property
    def sentence(self) -> str:
        return f"{f'{self.series}, ' * bool(self.ctx.settings.series)}{self.when}: {self.change}"

    def as_json(self) -> dict[str, Any]:
        one, gone = self.override, self.override.withdrawal
        return {
            "id": one.id,
            "state": self.state,
            "series": self.series,
            "from": self.span[0],
            "to": self.span[1],
            "value": one.adjustment.value,
            "factor": one.adjustment.factor,
            "reason": one.reason,
            "by": one.made_by,
            "at": one.made_at,
            "from_source": one.is_from_source,
            "withdrawn_at": gone and gone.made_at,
            "withdrawn_by": gone and gone.made_by,
            "withdrawn_reason": gone and gone.reason,
        }


@dataclass(frozen=True)
class Outcome:
    """An override that was just recorded or withdrawn, and a sentence that says so."""

    listed: Listed
    sentence: str

    def as_json(self) -> dict[str, Any]:
        return {**self.listed.as_json(), "note": self.sentence}


def locked(ctx: PipelineContext) -> AbstractContextManager[None]:
    return ctx.store.lock(f"overrides {ctx.name}")


def require_forecasts(ctx: PipelineContext) -> None:
    if not ctx.pipeline.makes_forecasts:
        raise UsageError(f"{ctx.name} makes no forecasts, and only a forecast can be overridden.")


def history(ctx: PipelineContext) -> list[Listed]:
    """Every override, newest first."""
    require_forecasts(ctx)
    return [Listed(ctx, one) for one in reversed(overrides.read(ctx.store, ctx.name))]


def record(
    ctx: PipelineContext,
    series: Series,
    first: date | str,
    last: date | str | None = None,
    *,
    value: float | str | None = None,
    factor: float | str | None = None,
    reason: str,
    by: str = "",
) -> Outcome:
    """Record an override. `series` is a name, values by column, texts such as "store=north", or None for all."""
    require_forecasts(ctx)
    known = KnownSeries(ctx)
    given = {"from": first, "to": last, "value": value, "factor": factor, "reason": reason, "by": by or ctx.caller.name}
    try:
        row = _by_column(series, known) | given
        texts = [spell(one).encode(errors="replace").decode() for one in row.values()]
        rows = OverrideRows(ctx, from_rows(list(row), [texts], [1]), known)
        adjustment = rows.adjustment(0)
        new = Override(adjustment, ctx.settings.predicts, rows.reason(0), rows.author(0), ctx.now())
        require_open(ctx, adjustment)
        if is_between_quantities(ctx):
            raise UsageError(BETWEEN_QUANTITIES)
        forecast = _forecast(ctx, adjustment.first_day, adjustment.last_day)
        if _lacks_rows(ctx, forecast, [new]):
            raise UsageError(f"the forecast has no row for {Listed(ctx, new).sentence.rpartition(':')[0]}")
    except (UsageError, UnreadableError) as error:
        cause = str(error).partition(" Set `source.")[0].rstrip(".")
        cause = f"it {cause}" if isinstance(error, UnreadableError) else cause
        raise UsageError(f"{ctx.name}: the override was not recorded: {cause}{'.' * (cause[-1] != '?')}") from None
    with locked(ctx):
        [number] = overrides.append(ctx.store, ctx.name, [new := replace(new, made_at=ctx.now())])
    made = Listed(ctx, replace(new, id=number))
    return Outcome(made, f"Override {number} is recorded: {made.sentence}. {_effect(ctx, made.override, forecast)}")


def withdraw(ctx: PipelineContext, number: int, reason: str = "", by: str = "") -> Outcome:
    """Withdraw override `number`, so that it no longer applies to current and future periods. Ended ones keep it."""
    require_forecasts(ctx)
    with locked(ctx):
        one = next((one for one in overrides.read(ctx.store, ctx.name) if one.id == number), None)
        if one is None:
            raise UsageError(f"{ctx.name} has no override {number}.")
        if (state := Listed(ctx, one).state) != "active":
            raise UsageError(f"Override {number} {'was withdrawn' if one.withdrawal else f'has {state}'} already.")
        if one.is_from_source and ctx.pipeline.overrides:
            raise UsageError(f"Override {number} is a row of {ctx.pipeline.overrides.label}. Remove it there.")
        who = checked_reason(by.strip() or ctx.caller.name)
        one = replace(one, withdrawal=Withdrawal(reason.strip() and checked_reason(reason), who, ctx.now()))
        overrides.append(ctx.store, ctx.name, [one])
    tell_of_unused(ctx)
    return Outcome(Listed(ctx, one), f"Override {number} is withdrawn: {Listed(ctx, one).sentence}.")


def require_open(ctx: PipelineContext, adjustment: Adjustment) -> None:
    if adjustment.last_day < ctx.today:
        raise UsageError(f"{adjustment.last_day} has ended, so its forecast stands")


def is_between_quantities(ctx: PipelineContext) -> bool:
    """Whether the pipeline file now asks for another quantity than production predicts, as after a change of target."""
    serving = ledger.read(ctx.store, ctx.name).current
    others = version_records.runs_predicting_otherwise(ctx.store, ctx.name, ctx.settings.predicts)
    return serving is not None and serving.run_id in others


def _by_column(series: Series, known: KnownSeries) -> dict[str, Any]:
    if isinstance(series, Mapping):
        pairs = [(fold(str(name)), value) for name, value in series.items()]
    else:
        texts = [] if series is None else series if isinstance(series, list | tuple) else [spell(series)]
        parts = [(text, *text.partition("=")) for text in texts]
        pairs = [
            (fold(name), value) if fold(name) in known.columns else ("series", text) for text, name, _, value in parts
        ]
    if wrong := [name for name, _ in pairs if name not in ("series", *known.columns)]:
        raise UsageError(f"`{wrong[0][:60]}` is not a column of `source.series`")
    if len(dict(pairs)) < len(pairs):
        raise UsageError("it names several series. Record one override for each")
    if not all(spell(value).strip() for _, value in pairs):
        raise UsageError("a series is named by an empty text. For all series, name none")
    return dict(pairs)


def _forecast(ctx: PipelineContext, first: date, last: date) -> pd.DataFrame:
    """Read the current forecast means of those days, from at most a season or seven periods ago, whichever is less."""
    first = max(first, ctx.calendar.shift(ctx.today, -min(ctx.calendar.season, 7)))
    return read_forecast(
        ctx.store, ctx.pipeline, prediction_log.current(ctx.store, ctx.pipeline, first, last), ["mean"]
    )


def _lacks_rows(ctx: PipelineContext, forecast: pd.DataFrame, among: Sequence[Override]) -> list[Override]:
    """The overrides that match no row of the forecast and await no later forecast, as when their series has ended."""
    issued = set(forecast["day"].unique())
    due = [one for one in among if not _awaits_forecast(ctx, one.adjustment, issued)]
    rows = final.ForecastRows(ctx, forecast) if due and issued else None
    return [one for one in due if not (rows and len(rows.named_by(one.adjustment)))]


def _awaits_forecast(ctx: PipelineContext, adjustment: Adjustment, issued: Container[date]) -> bool:
    """Whether an override's last period is not among the `issued` periods, and a run is still to forecast it."""
    last = ctx.calendar.start(adjustment.last_day)
    return last not in issued and last >= ctx.calendar.origin_on(ctx.today)


def _effect(ctx: PipelineContext, override: Override, forecast: pd.DataFrame) -> str:
    """Sentences on what a new override does to the current forecast, so that a slip shows at once."""
    adjustment, notes = override.adjustment, []
    forecast = forecast[forecast["day"] >= ctx.calendar.start(ctx.today)]
    rows = final.ForecastRows(ctx, forecast) if len(forecast) else None
    if rows and len(places := rows.named_by(adjustment)):
        model, ours = (figure(one.iloc[places].sum()) for one in (forecast["mean"], final.final_of(ctx, forecast)))
        what = f"Over its {len(places):,} rows, `final` adds up to" if len(places) > 1 else "`final` is"
        notes.append(f"{what} {ours}, where the model says {model}.")
        others = overrides.read(ctx.store, ctx.name, max(adjustment.first_day, ctx.today), adjustment.last_day)
        own, others = set(places.tolist()), [one for one in others if one.id < override.id and not one.withdrawal]
        if shared := [str(one.id) for one in others if not own.isdisjoint(rows.named_by(one.adjustment).tolist())]:
            notes.append(f"It overlaps override {listed(shared)}.")
    if adjustment.first_day < ctx.calendar.start(ctx.today):
        notes.append("The periods that have ended stay as they were.")
    if _awaits_forecast(ctx, adjustment, set(forecast["day"].unique())):
        notes.append("It applies to the times that have no forecast yet when they get one.")
    return " ".join(notes)


def after_issue(ctx: PipelineContext) -> None:
    """After a forecast, withdraw overrides made for a quantity that is no longer forecast, and report unused ones."""
    with locked(ctx):
        why = Withdrawal(f"The pipeline has come to forecast {ctx.settings.predicts}.", ctx.caller.name, ctx.now())
        outdated = [one for one in standing(ctx) if one.predicts != ctx.settings.predicts]
        overrides.append(ctx.store, ctx.name, [replace(one, withdrawal=why) for one in outdated])
    # Those of a file or table are told of when it is next read, for as long as their rows stay.
    if outdated := [one for one in outdated if not (one.is_from_source and ctx.pipeline.overrides)]:
        numbers = listed([str(one.id) for one in outdated])
        text = f"{ctx.name}: override {numbers}, made for {outdated[0].predicts}, is withdrawn. {why.reason}"
        notices.replace(ctx, OUTDATED, numbers, f"{text} Record again those that still hold.")
    elif not any(one.withdrawal and one.predicts != ctx.settings.predicts for one in _open(ctx)):
        notices.clear(ctx, OUTDATED)
    tell_of_unused(ctx)


def _open(ctx: PipelineContext) -> list[Override]:
    return overrides.read(ctx.store, ctx.name, ctx.today)


def standing(ctx: PipelineContext) -> list[Override]:
    """The overrides that have neither ended nor been withdrawn."""
    return [one for one in _open(ctx) if not one.withdrawal]


def tell_of_unused(ctx: PipelineContext) -> None:
    among = standing(ctx)
    first = min((one.adjustment.first_day for one in among), default=date.max)
    last = max((one.adjustment.last_day for one in among), default=date.min)
    if unused := among and _lacks_rows(ctx, _forecast(ctx, first, last), among):
        numbers = listed([str(one.id) for one in unused])
        text = (
            f"{ctx.name}: the forecast has no row for override {numbers} ({Listed(ctx, unused[0]).sentence}), so it "
            "changes nothing. The series may have ended, been renamed or be closed then. Correct or withdraw it."
        )
        notices.replace(ctx, UNUSED, numbers, text)
    else:
        notices.clear(ctx, UNUSED)
