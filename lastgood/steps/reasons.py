"""`model.reasons`: the columns that moved each row's prediction most."""

import logging
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.versions import LoadedVersion
from lastgood_core.settings import TIME
from lastgood_training.dataset import require_columns
from lastgood_training.explain.rows import REASON, RowExplainer

# The background is drawn from the version's last four weeks of rows, or from its last week if that has this many.
_ENOUGH_ROWS = 100_000
_DAYS = (7, 28)
log = logging.getLogger(__name__)


def explainer_of(ctx: PipelineContext, loaded: LoadedVersion) -> RowExplainer:
    """The version's cached `RowExplainer`. Its background is the rows of its last weeks or, without a time, all."""
    if "explainer" not in loaded.cache:
        metadata = loaded.model.metadata
        counts = ctx.rows.counts(last=metadata.last_day) or ctx.rows.counts()
        days = [day for day, rows in counts.items() if rows] or [date.min]
        days = days[-_DAYS[sum(counts.get(day, 0) for day in days[-_DAYS[0] :]) < _ENOUGH_ROWS] :]
        rows = ctx.rows.read(days[0], days[-1], metadata.settings.columns)
        if rows.empty:
            raise LastgoodError(f"{ctx.name} has no published rows to compare a row with.")
        with naming_unusable_rows(ctx):
            require_columns(rows, metadata.settings.features)
            loaded.cache["explainer"] = RowExplainer.of(loaded.model, rows, "/".join(ctx.pipeline.source.time) or TIME)
    explainer: RowExplainer = loaded.cache["explainer"]
    return explainer


def named_class(ctx: PipelineContext) -> str | None:
    """The class that `model.decision.positive` names, or None if it is not set."""
    return ctx.pipeline.decision.positive if ctx.pipeline.decision else None


def reason_columns(ctx: PipelineContext) -> list[str]:
    return [f"{REASON}{rank + 1}" for rank in range(ctx.pipeline.model.reasons if ctx.pipeline.model else 0)]


def with_text_reasons(predictions: pd.DataFrame) -> pd.DataFrame:
    """Cast empty columns of reasons to text, so that all batches of a file or table have one type."""
    reasons = predictions.filter(regex=rf"^{REASON}\d+$")
    return predictions.astype({name: "str" for name in reasons if reasons[name].isna().all()})


def with_reasons(
    ctx: PipelineContext, loaded: LoadedVersion, rows: pd.DataFrame, outputs: pd.DataFrame
) -> pd.DataFrame:
    """Add to `outputs` the columns of `model.reasons`, which name the features that moved each prediction most.

    If the reasons cannot be worked out, it logs a warning and leaves the columns empty.
    """
    names = reason_columns(ctx)
    if not names or outputs.empty:
        return outputs
    try:
        explainer = explainer_of(ctx, loaded)
        with naming_unusable_rows(ctx):
            found = explainer.reasons(rows, outputs, len(names), named_class(ctx)).set_axis(outputs.index)
    except LastgoodError as error:
        log.warning("%s: the predictions have no reasons. %s", ctx.name, error)
        found = pd.DataFrame(index=outputs.index)
    return outputs.join(found.reindex(columns=names).astype("str"))
