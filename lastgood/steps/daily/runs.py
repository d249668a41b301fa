"""The part of the daily run that differs by kind of problem. Each is a module, and a line in `DAILY_RUNS`."""

from lastgood.context import PipelineContext
from lastgood.steps.daily.base import DailyRun
from lastgood.steps.daily.forecasts import ForecastRun
from lastgood.steps.daily.rows import RowsRun
from lastgood.steps.daily.timed_rows import TimedRowsRun
from lastgood_core.settings import ProblemName

DAILY_RUNS: dict[ProblemName, type[DailyRun]] = {"forecast": ForecastRun, "rows": RowsRun, "timed_rows": TimedRowsRun}


def run_of(ctx: PipelineContext) -> DailyRun:
    return DAILY_RUNS[ctx.settings.problem](ctx)
