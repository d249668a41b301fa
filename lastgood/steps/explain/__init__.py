"""Says why a current prediction is what it is. Nothing here writes."""

from lastgood.context import PipelineContext
from lastgood.steps.explain import forecasts, rows
from lastgood.steps.explain.base import Explanation, Question
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.versions import LoadedVersion

__all__ = ["Explanation", "Question", "explain"]

_EXPLAIN = {"forecast": forecasts.explain, "timed_rows": rows.explain, "rows": rows.explain}


def explain(ctx: PipelineContext, question: Question, at_hand: LoadedVersion | None = None) -> Explanation:
    """Explain the prediction that `question` names. `at_hand` is a loaded version, used if it made that prediction."""
    with naming_unusable_rows(ctx):
        return _EXPLAIN[ctx.settings.problem](ctx, question, at_hand)
