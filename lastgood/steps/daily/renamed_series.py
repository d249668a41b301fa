"""Tells people when series are taken for renamed, since that is a guess and their forecasts end."""

from datetime import date

import pandas as pd

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood_core.settings import TIME
from lastgood_scoring.findings import listed
from lastgood_training.model import TrainedModel
from lastgood_training.problems.due_times import replaced_series
from lastgood_training.problems.forecast import ForecastProblem

NOTICE = "series_were_renamed"


def tell_of_renamed_series(ctx: PipelineContext, model: TrainedModel, origin: date, forecast: pd.DataFrame) -> None:
    """Start or end the notice of series that the forecast just issued from `origin` left out as renamed."""
    settings, renamed = model.metadata.settings, []
    if settings.series and not set(model.metadata.live_series) <= set(issued := forecast["series"].unique()):
        span = ForecastProblem(settings).span_to_read(model, [origin])
        rows = ctx.rows_for(origin).read(*span, [TIME, settings.series, settings.target])
        frontier = settings.calendar.number(settings.calendar.known_before(origin))
        renamed = sorted(set(replaced_series(model.metadata, rows, frontier)) - set(issued))
    if not renamed:
        notices.clear(ctx, NOTICE)
        return
    text = (
        f"{ctx.name}: {listed(renamed)} stopped just as the same number of series began, at a like level. They are "
        "taken for renamed and are not forecast, and the new names start without their history. To keep it, give old "
        "and new rows one name in the source or in `source.transform`. If they are only late, deliver their rows."
    )
    notices.replace(ctx, NOTICE, renamed[0], text)
