"""Reads a forecast's sums. Totals are stored with it. Windows are derived from it, and so follow its changes."""

from collections.abc import Sequence
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.steps.daily.base import DailyRun
from lastgood.steps.overrides.final import final_of, final_of_totals
from lastgood.steps.predict import naming_unusable_rows
from lastgood.store.predictions import overrides, prediction_log
from lastgood.store.predictions.prediction_log import Issue
from lastgood.store.predictions.prediction_values import COLD_START, FORECAST_OUTPUTS, read_forecast, read_totals
from lastgood.store.versions import version_records
from lastgood_core.calendar import DAY
from lastgood_core.settings import ALL, TIME
from lastgood_training import windows
from lastgood_training.metadata import SumFactors

TOTAL_COLUMNS = ["time", "level", "series", "mean", "lower", "upper", "version", "lead", "final", "issue"]


def totals_of(ctx: PipelineContext, issues: Sequence[Issue]) -> pd.DataFrame:
    """Read these issues' forecasts of `model.totals`, with the mean after overrides as `final` and the `issue` id."""
    totals = read_totals(ctx.store, ctx.pipeline, issues)
    totals["final"] = totals["mean"]
    if len(totals) and overrides.newest_id(ctx.store, ctx.name):
        forecast = read_forecast(ctx.store, ctx.pipeline, issues, ["mean"])
        totals["final"] = final_of_totals(ctx, totals, forecast.assign(final=final_of(ctx, forecast)))
    return totals.sort_values([TIME, "level", "series"], ignore_index=True)[TOTAL_COLUMNS]


def current_windows(run: DailyRun) -> pd.DataFrame:
    """The newest forecast's sums over each of `model.windows`, from the current issues."""
    store, pipeline = run.ctx.store, run.ctx.pipeline
    issues = prediction_log.current(store, pipeline, prediction_log.newest(store, pipeline, "origin") or date.max)
    origin = _newest(issues).origin if issues else date.max
    return windows_of(run, origin, prediction_log.current(store, pipeline, origin))


def windows_of(run: DailyRun, origin: date, issues: Sequence[Issue]) -> pd.DataFrame:
    """Sum these issues' forecast over each of `model.windows`, such as 7 days, and add the source's series columns.

    For a version trained without `model.windows`, the sums' intervals use an assumed correlation between errors.
    """
    ctx, settings = run.ctx, run.ctx.settings
    if not settings.windows:
        raise UsageError(f"{ctx.pipeline.file} has no `model.windows`. Add them, as in `windows: [7d, month]`.")
    if not issues:
        return pd.DataFrame(columns=[*windows.columns(settings), "version", "issued_at"])
    newest, store = _newest(issues), ctx.store
    # Another quantity's forecast must not be added to this one's actuals.
    foreign = version_records.runs_predicting_otherwise(store, ctx.name, settings.predicts)
    if newest.run_id in foreign:
        raise LastgoodError(
            f"{ctx.name}: the last forecast is not of {settings.predicts}. Retrain, and forecast again."
        )
    with naming_unusable_rows(ctx):
        first = windows.first_day(settings, origin)
        needed = [TIME, settings.series, settings.target, settings.available, *({*settings.totals} - {ALL})]
        rows = ctx.rows.read(first, ctx.calendar.end(issues[-1].day), list(dict.fromkeys(filter(None, needed))))
        earlier = prediction_log.current(
            store, ctx.pipeline, windows.first_unknown(settings, origin, rows), origin - DAY
        )
        among = [one for one in (*earlier, *issues) if one.run_id not in foreign]
        forecast = read_forecast(store, ctx.pipeline, among, [*FORECAST_OUTPUTS, COLD_START])
        forecast["final"] = final_of(ctx, forecast)
        record = version_records.original(store, ctx.name, newest.run_id)
        factors = {level: SumFactors(**own) for level, own in ((record and record.sum_factors) or {}).items()}
        found = windows.add_up(settings, factors, origin, forecast, rows)
    is_single = found["level"] == windows.SERIES
    found = pd.concat([run.with_source_keys(found[is_single]), found[~is_single]], ignore_index=True)
    return found.assign(version=newest.version, issued_at=pd.Timestamp(newest.issued_at).tz_convert(ctx.pipeline.zone))


def _newest(issues: Sequence[Issue]) -> Issue:
    return max(issues, key=lambda one: (one.as_of, one.id))
