"""The gate's `history` check: has the data that production was trained on been rewritten wholesale?

No comparison of errors shows this. A candidate learns swapped or rescaled columns as well as production learned the
right ones, and goes wrong only when the feed is mended.
"""

from itertools import permutations

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Mask, figure
from lastgood_core.calendar import day_number
from lastgood_training.dataset import is_known, is_text, select, series_codes, text_codes
from lastgood_training.encoding import numbers
from lastgood_training.fitting import split_shards
from lastgood_training.gate.base import CheckResult, GateInput, not_checked, result
from lastgood_training.gate.comparison import quantity
from lastgood_training.grid import days_of
from lastgood_training.metadata import Feature, ModelMetadata
from lastgood_training.problems import problem_of
from lastgood_training.row_sample import cells, find_by_content, find_by_id

_FEWEST_ROWS = 10
_FEWEST_DAYS = 5
_TOLERANCE = 0.05
_SMALL_REVISION = 1 / 3
_LEVEL_TOLERANCE = 0.2
_ROWS_FOR_A_MEDIAN = 100_000
# The Kolmogorov-Smirnov distance that a sample keeps to, and the share of chance disagreements that corrections make.
_SAME_VALUES = 0.1

# For each rewritten column, a phrase that says how. Two swapped columns share one.
Rewrites = dict[str, str]


def keeps_features(given: GateInput) -> CheckResult:
    """Check that no feature that varied for production is constant today, which no comparison of errors shows."""
    assert given.production is not None
    candidate, production = given.metadata, given.production.metadata
    watched = {*candidate.settings.features, *candidate.settings.past_features} - {candidate.settings.available}
    stuck = sorted((_varying(production) - _varying(candidate)) & watched)
    if not stuck:
        return result("features", True, "Every feature that varied for production still varies.")
    sentence = (
        f"Every row now has the same value for {', '.join(stuck)}, which varied when production was trained. "
        "Mend the data, or take it out of `model.features`."
    )
    return result("features", False, sentence, stuck_features=len(stuck))


def _varying(metadata: ModelMetadata) -> set[str]:
    return {feature.name for part in metadata.parts for feature in part.features if feature.varies}


def keeps_history(given: GateInput) -> CheckResult:
    assert given.production is not None
    candidate, production, rows = given.metadata, given.production.metadata, given.table.rows
    ours, theirs = candidate.settings, production.settings
    found = None
    if quantity(candidate) == quantity(production):
        if production.sample and problem_of(ours).id_columns == problem_of(theirs).id_columns:
            found = _by_sample(candidate, production, rows)
        if found is None:
            found = _by_statistics(production, rows)
    if found is None:
        return not_checked("history", "Too few of production's training rows can be found to check their values.")
    found = {name: how for name, how in found.items() if name in ours.columns}
    if not found:
        return result("history", True, "The data that production was trained on has not been rewritten.")
    sentence = (
        f"The data that production was trained on has been rewritten: {'; '.join(dict.fromkeys(found.values()))}. "
        "Mend the source and train again. If the new values are right, run `lastgood promote NAME VERSION`."
    )
    return result("history", False, sentence, rewritten_columns=len(found))


def has_productions_target(given: GateInput) -> bool:
    """Whether the candidate's target holds the values that the production model learned, even if renamed."""
    assert given.production is not None
    production, settings, rows = given.production.metadata, given.settings, given.rows
    sample, theirs = production.sample, production.settings
    same_name = settings.target == theirs.target
    if production.last_day and settings.timed:
        rows = select(rows, days_of(rows, settings) <= day_number(production.last_day))
    if sample is None or rows.empty:
        return same_name
    old, new = np.array(sample.columns[theirs.target], dtype=float), cells(rows[settings.target])
    if settings.key and (found := (places := find_by_id(sample, rows, settings)) >= 0).sum() >= _FEWEST_ROWS:
        old, new = old[found], new[places[found]]
        # Two unrelated labels agree in most rows if both are rare.
        return bool((old != new).mean() <= _SAME_VALUES * (old != new[:, None]).mean())
    below = [np.searchsorted(np.sort(values), old, side="right") / len(values) for values in (old, new)]
    return bool(np.abs(below[0] - below[1]).max() < _SAME_VALUES and (same_name or np.isin(old, new).mean() > 0.5))


def _by_sample(candidate: ModelMetadata, production: ModelMetadata, rows: pd.DataFrame) -> Rewrites | None:
    """Find rewritten columns by comparing production's sampled rows with the same rows today. None if too few."""
    sample, settings = production.sample, candidate.settings
    assert sample is not None
    # A column that the candidate does not use may have been left to go empty.
    then = pd.DataFrame({name: one for name, one in sample.columns.items() if name in settings.columns}, dtype=float)
    rows = select(rows, is_known(rows, settings))
    if then.empty or rows.empty:
        return None
    positions = find_by_id(sample, rows, settings) if sample.ids else find_by_content(then, rows)
    then, now = then[positions >= 0], rows.iloc[positions[positions >= 0]]
    if len(then) < _FEWEST_ROWS:
        return None
    occasions = problem_of(settings).occasions(now)
    old, new = {name: then[name].to_numpy() for name in then.columns}, {name: cells(now[name]) for name in then.columns}

    def differs(was: str, name: str) -> bool:
        changed = _changed(old[was], new[name], exact=was in sample.text_columns)
        filled = ~np.isnan(old[was])
        if filled.sum() < _FEWEST_ROWS:
            return False
        # A column that is mostly one value, such as rainfall, shows a new unit only in its other rows.
        rare = filled & (old[was] != pd.Series(old[was]).mode().iloc[0])
        if len(np.unique(occasions[rare])) < _FEWEST_DAYS:
            return bool(changed[filled].mean() > 0.5)
        # Shuffled small counts often keep their value by chance.
        by_chance = pd.Series(old[was][rare]).map(pd.Series(new[name]).value_counts(normalize=True)).fillna(0).mean()
        return bool(changed[filled].mean() > 0.5 or changed[rare].mean() > max(0.9 - 2 * by_chance, 0.5))

    changed = [name for name in old if differs(name, name)]
    found = {name: how for name in changed if (how := _describe(name, old[name], new[name]))}
    return found | _swaps([pair for pair in permutations(changed, 2) if not differs(*pair)])


def _changed(old: Floats, new: Floats, exact: bool) -> Mask:
    """Mark the values that differ between `old` and `new`: at all if `exact`, or else by over 5% of their size or of
    the column's standard deviation, whichever is less."""
    tolerance = 0.0 if exact else _TOLERANCE * np.fmin(np.abs(old), pd.Series(old).std(ddof=0))
    return ~np.isclose(new, old, rtol=0.0 if exact else 1e-6, atol=np.nan_to_num(tolerance))


def _describe(name: str, old: Floats, new: Floats) -> str | None:
    """How a column was rewritten, or None for a small revision, as when provisional figures become final."""
    usable = (np.abs(old) > 0) & (np.abs(new) > 0)
    if usable.sum() >= _FEWEST_DAYS and len(np.unique(new[usable])) > 2:
        ratios = new[usable] / old[usable]
        factor = np.median(ratios)
        if abs(factor - 1) > _TOLERANCE and np.isclose(ratios, factor, rtol=_TOLERANCE, atol=0).mean() > 0.8:
            return f"{name} is rescaled, to {figure(factor)} times what it was"
    old, new = old[~np.isnan(old)], new[~np.isnan(old)]
    spread = np.abs(old - old.mean()).mean()
    moved = np.nan_to_num(np.abs(new - old), nan=spread).mean()
    return None if moved < _SMALL_REVISION * spread else f"{name} has other values"


def _swaps(moves: list[tuple[str, str]]) -> Rewrites:
    """Describe the columns that changed places. In each of `moves`, the second column holds what the first did."""
    swapped = [sorted(pair) for pair in moves if pair[::-1] in moves]
    return {name: f"{first} and {second} are swapped" for first, second in swapped for name in (first, second)}


def _by_statistics(production: ModelMetadata, rows: pd.DataFrame) -> Rewrites | None:
    """Find rewritten columns by production's medians, categories and daily levels, where no sampled rows match."""
    settings = production.settings
    rows = _trained_on(production, rows) if settings.target in rows else rows.iloc[:0]
    if len(rows) < _FEWEST_ROWS:
        return None
    found = {settings.target: f"{settings.target} has other values"} if _level_moved(production, rows) else {}
    # Adding or dropping rows moves a median's rank by at most this much. Undated rows may all be new ones.
    overlap = min(len(rows) / production.rows, production.rows / len(rows))
    slack = (0.2 if settings.timed else 0.4) + (1 - overlap) / (2 * overlap)
    if production.fit_through:
        rows = select(rows, days_of(rows, settings) <= day_number(production.fit_through))
    if rows.empty:
        return found
    rows = split_shards(rows, settings)[0]
    rows = rows.iloc[np.random.default_rng(0).choice(len(rows), min(len(rows), _ROWS_FOR_A_MEDIAN), replace=False)]
    features = {one.name: one for one in production.parts[0].features if one.name in rows and one.varies}
    moved = [name for name, feature in features.items() if not _fits(feature, rows[name], slack)]
    found |= {name: f"{name} has other values" for name in moved}
    return found | _swaps(
        [(was, name) for was, name in permutations(moved, 2) if _fits(features[was], rows[name], slack)]
    )


def _trained_on(production: ModelMetadata, rows: pd.DataFrame) -> pd.DataFrame:
    """Today's rows for the days and series that production learned from."""
    settings = production.settings
    keep = is_known(rows, settings)
    if production.first_day and production.last_day:
        days = days_of(rows, settings)
        keep = keep & (days >= day_number(production.first_day)) & (days <= day_number(production.last_day))
    if settings.series:
        codes, names = series_codes(rows, settings)
        keep = keep & np.isin(names, list(production.live_series))[codes]
    return select(rows, keep)


def _level_moved(production: ModelMetadata, rows: pd.DataFrame) -> bool:
    settings = production.settings
    # Without some of its series, a day's mean moves though no value has.
    if production.holdout_days is None or not production.live_series <= set(series_codes(rows, settings)[1]):
        return False
    levels = pd.Series(np.abs(numbers(rows[settings.target]))).groupby(days_of(rows, settings)).mean()
    old, new = production.holdout_by_day()["level"].align(levels, join="inner")
    return len(old) >= _FEWEST_DAYS and bool(((new - old).abs() > _LEVEL_TOLERANCE * old).mean() > 0.5)


def _fits(feature: Feature, column: pd.Series, slack: float) -> bool:
    """Whether a column still resembles the feature as trained: about half of its values or more are known categories,
    or the trained median lies within `slack` of its 0.5 quantile."""
    if feature.categories is not None:
        codes, names = text_codes(column)
        return bool(np.isin(names, ["", *feature.categories])[codes].mean() >= 0.5 - feature.rare_share)
    values = cells(column)
    values = values[~np.isnan(values)]
    if not len(values) or (feature.optional and feature.typical == 0 and not is_text(column)):
        return True
    return bool(max((values < feature.typical).mean(), (values > feature.typical).mean()) <= 0.5 + slack)
