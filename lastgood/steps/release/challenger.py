"""Shadow deployment: while a challenger waits, it predicts and is scored beside production, and reaches no output."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps import versions
from lastgood.steps.release.aliases import Serving
from lastgood.steps.versions import LoadedVersion
from lastgood.store.monitoring import scores
from lastgood.store.versions.version_records import VersionRef
from lastgood_training.metrics import METRICS


@contextmanager
def shadowing(ctx: PipelineContext, serving: Serving) -> Iterator[LoadedVersion | None]:
    """Yield the challenger, or None if none loads. A LastgoodError in the block ends it, and is suppressed."""
    loaded = None
    with suppress(LastgoodError):
        loaded = versions.if_usable(ctx, serving.challenger) if serving.challenger else None
    with suppress(LastgoodError):
        yield loaded


def comparison(ctx: PipelineContext, challenger: VersionRef) -> dict[str, Any] | None:
    """The challenger's metric and production's, as row-weighted means over the periods on which both were scored."""
    scored = scores.of_challenger(ctx.store, ctx.name, challenger.run_id)
    if not scored:
        return None
    rows, metric = sum(one.rows for one in scored), ctx.settings.metric_name
    sign = -1 if METRICS[metric].higher_is_better else 1
    return {
        "metric": metric,
        "periods": len(scored),
        "better_on": sum(sign * one.challenger < sign * one.production for one in scored),
        "challenger": sum(one.challenger * one.rows for one in scored) / rows,
        "production": sum(one.production * one.rows for one in scored) / rows,
    }
