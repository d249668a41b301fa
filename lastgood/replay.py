"""Backtests the whole loop over history, in simulated time, through the same steps as the DAGs.

Models are fitted ahead of the loop, in parallel. The summary compares the error with the naive baseline's.
"""

import warnings
from calendar import SUNDAY
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import pandas as pd
from joblib import Parallel, cpu_count, delayed

from lastgood.context import Caller, PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.progress import Progress, silent
from lastgood.registry.memory import MemoryRegistry
from lastgood.steps.aliases import resolve_production
from lastgood.steps.daily import run_of
from lastgood.steps.retrain import retrain
from lastgood.steps.score import score
from lastgood.steps.train import training_rows
from lastgood.store import incidents, ledger
from lastgood.store.database import Store
from lastgood.store.scores import DayScore
from lastgood_training.calendar import DAY
from lastgood_training.candidate import planned_fits
from lastgood_training.dataset import MemoryDataset
from lastgood_training.fitting import Fitter, ShardFit, fit, fit_key
from lastgood_training.settings import TIME, Settings, UnusableRowsError

# Fewer fits than this are done before worker processes would have started.
FITS_WORTH_WORKERS = 6
# A table this long is fitted on every core anyway, and a copy for each worker would fill the memory.
ROWS_TOO_MANY_TO_COPY = 2_000_000
INCIDENTS_SHOWN = 12


@dataclass(frozen=True)
class Replay:
    ctx: PipelineContext
    """Its store, in memory, holds the forecasts, scores, incidents and ledger that the days would have left."""
    first: date
    last: date
    retrains: list[dict[str, Any]]
    days: list[DayScore]


def replay(ctx: PipelineContext, first: date, last: date, progress: Progress = silent) -> Replay:
    """Start from nothing, and touch none of the real ctx's registry, records or channels."""
    days = _days(ctx, first, last)
    sandbox = in_memory(ctx, last)
    retrain_days = [day for day in days if day == first or day.weekday() == SUNDAY]
    retrains, scored = [], []
    with fitting_ahead(on_morning_of(sandbox, last), retrain_days) as fitter:
        for done, day in enumerate(days, start=1):
            if day in retrain_days:
                retrains.append(_retrain(on_morning_of(sandbox, day), day, fitter))
            serving = resolve_production(on_morning_of(sandbox, day))
            run_of(on_morning_of(sandbox, day)).issue(serving, day)
            scored += score(on_morning_of(sandbox, day + DAY), serving, [day])
            progress(done, len(days))
    if ledger.read(sandbox.store, ctx.name).current is None:
        raise LastgoodError(f"No retrain of the replay reached production. The last said: {retrains[-1]['reason']}")
    return Replay(on_morning_of(sandbox, last + DAY), first, last, retrains, scored)


def in_memory(ctx: PipelineContext, last: date) -> PipelineContext:
    """The same pipeline and rows up to `last`, with an empty store and registry and nobody to tell."""
    settings = ctx.settings
    silent = ctx.pipeline.alerts.model_copy(update={"notify": (), "heartbeat": None})
    return replace(
        ctx,
        pipeline=replace(ctx.pipeline, alerts=silent),
        store=Store.open("sqlite://"),
        rows=MemoryDataset(ctx.rows.read(last=last, columns=settings.columns), settings.target),
        registry=MemoryRegistry(),
        caller=Caller("replay"),
    )


def on_morning_of(ctx: PipelineContext, day: date) -> PipelineContext:
    return replace(ctx, now=lambda: ctx.calendar.run_time(day))


def _retrain(ctx: PipelineContext, day: date, fitter: Fitter) -> dict[str, Any]:
    try:
        return retrain(ctx, day, fitter).as_json()
    except UsageError:
        raise
    except LastgoodError as error:
        failed = {"version": None, "holdout_mae": None, "promoted": False, "outcome": "failed"}
        return {"day": day, **failed, "reason": str(error)}


def _days(ctx: PipelineContext, first: date, last: date) -> list[date]:
    if not ctx.calendar.has_ended(last, ctx.today):
        raise UsageError(f"--to {last} has not ended. A replay runs over history.")
    days = run_of(ctx).periods(first, last)
    if ctx.rows.last_target_day() is None:
        raise LastgoodError(f"{ctx.name}: no row with a target is published, so there is nothing to replay.")
    return days


@contextmanager
def fitting_ahead(ctx: PipelineContext, retrain_days: Sequence[date]) -> Iterator[Fitter]:
    sizes = {key: len(rows) for key, rows in _planned(ctx, retrain_days)}
    in_workers = len(sizes) >= FITS_WORTH_WORKERS and max(sizes.values()) < ROWS_TOO_MANY_TO_COPY
    ahead = set(sizes) if in_workers else set()
    jobs = (delayed(_try_fit)(key, rows, ctx.settings) for key, rows in _planned(ctx, retrain_days))
    results = Parallel(cpu_count(), return_as="generator", batch_size=1, max_nbytes=None)(jobs if ahead else ())
    done: dict[str, ShardFit | None] = {}

    def fitter(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        key = fit_key(rows, settings)
        while key in ahead and key not in done:
            done.update([next(results)])
        done[key] = fitted = done.get(key) or fit(rows, settings)
        return fitted

    try:
        yield fitter
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib remarks on fits that nobody asked for.
            results.close()


def _planned(ctx: PipelineContext, retrain_days: Sequence[date]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The distinct row sets that the retrains will fit, in the order in which they will ask."""
    settings, seen = ctx.settings, set()
    for day in retrain_days:
        # A retrain that cannot be done says so itself, when its day comes.
        with suppress(LastgoodError, UnusableRowsError):
            for rows in planned_fits(training_rows(ctx, day), settings):
                key = fit_key(rows, settings)
                if key not in seen:
                    seen.add(key)
                    yield key, rows


def _try_fit(key: str, rows: pd.DataFrame, settings: Settings) -> tuple[str, ShardFit | None]:
    """One fit that fails must not cancel the others."""
    with suppress(UnusableRowsError):
        return key, fit(rows, settings)
    return key, None


def summarise(replay: Replay) -> dict[str, Any]:
    ctx, days = replay.ctx, replay.days
    scored = [day for day in days if day.mae is not None]
    rows = sum(day.rows for day in scored)
    return {
        "mae": sum(day.mae * day.rows for day in scored if day.mae) / rows if rows else None,
        "naive_mae": _naive_mae(replay, {day.day for day in scored}),
        "rows": rows,
        "coverage": sum(day.covered for day in scored) / rows if rows else None,
        "days": [day.as_json() for day in days],
        "retrains": replay.retrains,
        "incidents": [incident.as_json() for incident in incidents.read(ctx.store, ctx.name)],
    }


def as_text(replay: Replay, summary: dict[str, Any]) -> str:
    lines = [f"{replay.ctx.name}, replayed from {replay.first} to {replay.last}"]
    if summary["rows"]:
        naive = "" if summary["naive_mae"] is None else f"; the same time last week gives {summary['naive_mae']:.4g}"
        lines += [
            f"  error      MAE {summary['mae']:.4g} over {summary['rows']:,} rows{naive}",
            f"  interval   {summary['coverage']:.1%} of rows inside the 90% interval",
        ]
    lines += [
        f"  retrains   {_tally([retrain['outcome'] for retrain in summary['retrains']])}",
        f"  days       {_tally([day['status'] for day in summary['days']])}",
        f"  incidents  {len(summary['incidents'])}",
        *(f"    {incident['opened']}  {incident['cause']}" for incident in summary["incidents"][:INCIDENTS_SHOWN]),
    ]
    if len(summary["incidents"]) > INCIDENTS_SHOWN:
        lines.append("    ... --json and --report list them all")
    return "\n".join(lines)


def _tally(words: list[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def _naive_mae(replay: Replay, days: set[date]) -> float | None:
    """The error of repeating the same wall-clock time of the week before, wherever that has a target."""
    settings = replay.ctx.settings
    rows = replay.ctx.rows.read(replay.first - 7 * DAY, replay.last, settings.columns)
    keys = [TIME, settings.series] if settings.series else [TIME]
    rows = rows.assign(**{TIME: rows[TIME].dt.tz_localize(None)})[[*keys, settings.target]].drop_duplicates(keys)
    week_before = rows.assign(**{TIME: rows[TIME] + 7 * DAY})
    pairs = rows[rows[TIME].dt.normalize().isin(pd.to_datetime(sorted(days)))].merge(week_before, on=keys)
    errors = (pairs.iloc[:, -1] - pairs.iloc[:, -2]).abs().dropna()
    return float(errors.mean()) if len(errors) else None
