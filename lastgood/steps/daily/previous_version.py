"""Whether the previous version would have done clearly better: for an incident's evidence, and for rolling back."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps import versions
from lastgood.steps.daily.forecast_history import read_scale
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.versions import LoadedVersion
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.versions.ledger import Ledger, LedgerEntry
from lastgood_core.arrays import Mask, figure
from lastgood_core.calendar import DAY, day_number
from lastgood_training.dataset import has_target, is_available
from lastgood_training.grid import days_of
from lastgood_training.metrics import METRICS, difference
from lastgood_training.problems import problem_of

# The share of production's error that the previous version must save. Two sound regressors often differ by a tenth
# on a single day, because the errors of one day move together.
_CLEAR_GAIN = {"regression": 0.25, "classification": 0.1}
_FEWEST_ROWS = 3
_JUST_BEFORE = 2 * DAY


@dataclass(frozen=True)
class VersionComparison:
    previous_is_clearly_better: bool
    figures: str
    """Both metrics in words, the previous version's first, such as "MAE 80 against 120"."""
    rows: int


def compare(
    ctx: PipelineContext,
    previous: LoadedVersion,
    current: LoadedVersion,
    span: tuple[date, date],
    series: Collection[str],
) -> VersionComparison | None:
    """Compare two versions' metric on the rows of these periods and series (none means all) that neither has seen.

    The result is None if there are no such rows, or if they do not define the metric.
    """
    settings, both = ctx.settings, [one.model.metadata for one in (previous, current)]
    seen_through = max(one.record.fit_through or date.min for one in (previous, current))
    first, last = max(span[0], seen_through + DAY), ctx.calendar.end(span[1])
    start = min(one.settings.calendar.known_before(first) - one.lookback_days * DAY for one in both)
    columns = list(dict.fromkeys(name for one in both for name in one.settings.columns))
    rows = ctx.rows_due_on(ctx.today).read(start, last, columns)
    chosen = (days_of(rows, settings) >= day_number(first)) & has_target(rows, settings) & is_available(rows, settings)
    if series and settings.series:
        chosen &= np.asarray(rows[settings.series].isin(series))
    if not chosen.any():
        return None
    with naming_unusable_rows(ctx):
        theirs, ours = (_beside_targets(one, rows, chosen) for one in (previous, current))
    if settings.metric_name == "mase":
        theirs["scale"] = ours["scale"] = ours["series"].map(read_scale(ctx, current)).to_numpy(dtype=float)
    if settings.task == "regression" and np.isnan(METRICS[settings.metric_name].compute(ours)):
        settings = replace(settings, metric="mae")
    metric = METRICS[settings.metric_name]
    values = metric.compute(theirs), metric.compute(ours)
    if np.isnan(values).any():
        return None
    their_error, our_error = (1 - value if metric.higher_is_better else value for value in values)
    clear = (
        len(ours) >= _FEWEST_ROWS
        and their_error <= (1 - _CLEAR_GAIN[settings.task]) * our_error
        and difference(theirs, ours, settings).clearly_better
    )
    return VersionComparison(clear, f"{metric.label} {figure(values[0])} against {figure(values[1])}", len(ours))


def about_versions(ctx: PipelineContext, book: Ledger, score: DayScore, series: Collection[str]) -> str:
    """Sentences for an incident: whether production had just changed, and how the previous version would have done."""
    move = next((move for move in reversed(book.moves) if move.after.run_id == score.run_id), None)
    if move is None or move.before is None:
        return f"Version {score.version} has no previous version to compare with."
    changed, previous, found = _how_recent(ctx, move, score), move.before.version, None
    if move.before.run_id in book.rolled_back:
        return f"{changed} The version before it, {previous}, was rolled back."
    with suppress(LastgoodError):
        if (before := versions.if_usable(ctx, move.before)) and (after := versions.if_usable(ctx, move.after)):
            found = compare(ctx, before, after, (score.day, score.day), series)
    if found is None:
        return f"{changed} Version {previous}, which served before, could not be tried on this day."
    if not found.previous_is_clearly_better:
        return f"{changed} The previous version, {previous}, would not have done clearly better ({found.figures})."
    way_back = f" To go back: `lastgood rollback {ctx.name} --to {previous}`." if book.current == move.after else ""
    return f"{changed} The previous version, {previous}, would have done better ({found.figures}).{way_back}"


def _beside_targets(loaded: LoadedVersion, rows: pd.DataFrame, chosen: Mask) -> pd.DataFrame:
    """Predict the chosen rows and add their actuals. A forecast is made at the shortest lead, as in scoring."""
    return problem_of(replace(loaded.model.metadata.settings, horizon=1)).beside_targets(loaded.model, rows, chosen)


def _how_recent(ctx: PipelineContext, move: LedgerEntry, score: DayScore) -> str:
    moved = move.moved_at.astimezone(ctx.pipeline.zone).date()
    if moved > ctx.calendar.due_day(score.day):
        return f"Version {score.version} became production on {moved}, and forecast this day afterwards."
    if moved >= score.day - _JUST_BEFORE:
        return f"Production changed just before: version {score.version} took over on {moved}."
    return f"Production had not changed: version {score.version} has served since {moved}."
