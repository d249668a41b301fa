"""The kinds of problem. Each is a module with a subclass of `base.Problem`, and a line in `PROBLEMS`."""

from lastgood_core.settings import ProblemName, Settings
from lastgood_training.problems.base import Problem
from lastgood_training.problems.forecast import ForecastProblem
from lastgood_training.problems.rows import RowsProblem
from lastgood_training.problems.timed_rows import TimedRowsProblem

PROBLEMS: dict[ProblemName, type[Problem]] = {
    "forecast": ForecastProblem,
    "rows": RowsProblem,
    "timed_rows": TimedRowsProblem,
}


def problem_of(settings: Settings) -> Problem:
    return PROBLEMS[settings.problem](settings)
