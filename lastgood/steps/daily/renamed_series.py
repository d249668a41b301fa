"""Tells people when series are taken for renamed, since that is a guess and their forecasts end."""

from datetime import date

import pandas as pd

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood_core.settings import TIME
from lastgood_scoring.findings import listed
from lastgood_training.dataset import series_codes
from lastgood_training.model import TrainedModel
from lastgood_training.problems.due_times import live_periods, replaced_series
from lastgood_training.problems.forecast import ForecastProblem

NOTICE = "series_were_renamed"


def tell_of_renamed_series(ctx: PipelineContext, model: TrainedModel, origin: date, forecast: pd.DataFrame) -> None:
    """Send a notice if the forecast left out series because they seem to have been renamed, and else clear it."""
    renamed = _renamed(ctx, model, origin, forecast)
    if not renamed:
        notices.clear(ctx, NOTICE)
        return
    text = (
        f"{ctx.name}: {listed(renamed)} stopped just as the same number of series began, at a like level. They are "
        "taken for renamed and are not forecast, and the new names start without their history. To keep it, give old "
        "and new rows one name in the source or in `source.transform`. If they are only late, deliver their rows."
    )
    notices.replace(ctx, NOTICE, renamed[0], text)


def _renamed(ctx: PipelineContext, model: TrainedModel, origin: date, forecast: pd.DataFrame) -> list[str]:
    settings, calendar, data = model.metadata.settings, model.metadata.settings.calendar, ctx.rows_for(origin)
    if not settings.series or set(model.metadata.live_series) <= (issued := set(forecast["series"].unique())):
        return []
    # Only a series with recent rows can be taken for renamed, so those that ended long ago need no read of history.
    known = calendar.known_before(origin)
    recent = data.read(calendar.shift(known, -live_periods(model.metadata)), known, [TIME, settings.series])
    if set(series_codes(recent, settings)[1]) <= issued:
        return []
    rows = data.read(*ForecastProblem(settings).span_to_read(model, [origin]), [TIME, settings.series, settings.target])
    return sorted(set(replaced_series(model.metadata, rows, calendar.number(known))) - issued)
