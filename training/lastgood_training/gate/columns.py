"""Checks of the listed features that need no production: is one nearly always empty, or does one give the target away?

Neither shows in the holdout's error, and either may be harmless. So they refuse nothing, and ask a person.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_text, select, series_codes
from lastgood_training.encoding import numbers
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.gate.significance import losses
from lastgood_training.grid import DAY_MINUTES, days_of, periods_of, wall_minutes

_NEARLY_ALL = 0.95
# Text in this share of the rows names something rare, such as a house's shed, and an empty cell means none.
_RARE_CATEGORY = 0.02
# The strongest honest measurements, such as an iris's petal width for its species, reach about 0.9.
_DETERMINES = 0.95
# A status or flag that mirrors the classes is seldom honest, even with a few rows in a hundred that disagree.
_MIRRORS = 0.8
# A column with this score is a strong feature, whether honest or not.
_STRONG = 0.5
# A model owes nearly all its skill to a feature with this share of the permutation importance.
_MOST_IMPORTANCE = 0.8
# On fewer rows, an honest feature may look perfect by chance.
_FEWEST_ROWS = 60
# With fewer changes of the target than this, a column may account for them all by chance.
_FEWEST_CHANGES = 15
# These bound the time. Few series are taken, so that each keeps enough rows to be sorted.
_MOST_ROWS, _MOST_ROWS_FOR_PAIRS, _MOST_SERIES, _MOST_PAIRED_COLUMNS = 20_000, 2000, 10, 25
_OPERATIONS = {"-": np.subtract, "+": np.add, "/": np.divide, "*": np.multiply}

# By its description, each leak's score and columns.
Leaks = dict[str, tuple[float, tuple[str, ...]]]


def features_are_filled(given: GateInput) -> CheckResult:
    rows, settings = given.rows, given.settings
    shares = {}
    for name in settings.features:
        filled = _is_filled(rows[name])
        if filled.mean() <= 1 - _NEARLY_ALL and not _names_rare_cases(rows, name, filled, settings):
            shares[name] = 1 - float(filled.mean())
    if not shares:
        return result("empty_features", True, "No feature is nearly always empty.")
    found = "; ".join(f"`{name}` is empty in {share:.1%} of the training rows" for name, share in shares.items())
    sentence = (
        f"There is little to learn from a feature: {found}. If it is new or was renamed, deliver its history, or take "
        "it out of `model.features`. If that is as it should be, approve this version."
    )
    return CheckResult("empty_features", "suspect", sentence, {"empty_share": max(shares.values())}, list(shares))


def _names_rare_cases(rows: pd.DataFrame, name: str, filled: Mask, settings: Settings) -> bool:
    """Whether a mostly empty column of text, or of one value, is meant to be so.

    It must have values in both halves of the rows, and either enough in each or enough to fill most of their days.
    """
    halves = [half.mean() for half in np.array_split(filled, 2)]
    if not (is_text(rows[name]) or rows[name].nunique() == 1) or not min(halves):
        return False
    if min(halves) >= _RARE_CATEGORY:
        return True
    if not settings.timed:
        return False
    days = days_of(rows, settings)
    return bool(filled[np.isin(days, days[filled])].mean() > 0.5)


def no_target_leakage(given: GateInput) -> CheckResult:
    """Check that the target is not nearly a function of a feature, or of a sum, difference, product or ratio of two."""
    settings = given.settings
    scores, leaks = find_leaks(given.rows, settings)
    leaks = _read_by_the_model(given) | leaks
    if not leaks:
        return result("leakage", True, "No feature gives the target away.", dependence=max(scores.values()))
    strongest = max(score for score, _ in leaks.values())
    columns = list(dict.fromkeys(name for _, names in leaks.values() for name in names))
    sentence = (
        f"It looks too good to be true: `{settings.target}` can be read off {', and off '.join(leaks)}, which accounts "
        f"for {strongest:.0%} of its variation. Take whatever is filled in only with the outcome out of "
        "`model.features`. If it is all known when the prediction is made, approve this version."
    )
    return CheckResult("leakage", "suspect", sentence, {"dependence": strongest}, columns)


def _read_by_the_model(given: GateInput) -> Leaks:
    """Find target leakage in free text: the text features that hold most of the importance of a model whose holdout
    predictions are nearly perfect."""
    holdout, importance = given.candidate.holdout, given.metadata.importance
    names = [name for name, share in importance.items() if share >= _MOST_IMPORTANCE and is_text(given.rows[name])]
    # Where there is a naive forecast, the skill may come from the target's own history.
    if not names or len(holdout) < _FEWEST_ROWS or "naive" in holdout:
        return {}
    actual, classifying = holdout["actual"], given.settings.task == "classification"
    guess = holdout.assign(prediction=actual.mode()[0] if classifying else actual.median())
    ours, guessing = (losses(one, "error_rate" if classifying else "mae") for one in (holdout, guess))
    skill = 1 - ours.sum() / guessing.sum() if np.count_nonzero(guessing) >= _FEWEST_CHANGES else 0.0
    return {f"`{name}`": (skill, (name,)) for name in names if skill >= _DETERMINES}


def find_leaks(rows: pd.DataFrame, settings: Settings) -> tuple[dict[str, float], Leaks]:
    """Return the target's dependence on each feature, and the leaks that show in all rows or in the newest."""
    scores, leaks = _leaks_in(rows, settings)
    if settings.timed and len(rows) > _FEWEST_ROWS:
        days = days_of(rows, settings)
        first = min(days.max() - settings.holdout_days + 1, np.partition(days, -_FEWEST_ROWS)[-_FEWEST_ROWS])
        leaks = _leaks_in(select(rows, days >= first), settings)[1] | leaks
    return scores, leaks


def _leaks_in(rows: pd.DataFrame, settings: Settings) -> tuple[dict[str, float], Leaks]:
    rows = _sample(rows, settings)
    dependence = _Dependence.of(rows, settings)
    scores = {name: dependence.on(_sortable(rows[name])) for name in settings.features}
    leaks: Leaks = {}
    for name, score in scores.items():
        mirrored = dependence.on(_states(rows[name])) if dependence.classifying else 0.0
        partly = score >= _STRONG and max(_where_given(rows, name, dependence, settings), default=0) >= _DETERMINES
        if score >= _DETERMINES or mirrored >= _MIRRORS or partly:
            leaks[f"`{name}`"] = max(score, mirrored), (name,)
    numeric = [name for name in scores if f"`{name}`" not in leaks and not is_text(rows[name])]
    paired = sorted(numeric, key=lambda name: -scores[name])[:_MOST_PAIRED_COLUMNS]
    leaks |= dict(_leaking_pairs(rows.head(_MOST_ROWS_FOR_PAIRS), paired, scores, settings))
    return scores, leaks


def _where_given(rows: pd.DataFrame, name: str, overall: "_Dependence", settings: Settings) -> Iterator[float]:
    """Yield how far the feature `name` determines the target, from 0 to 1: on the rows where it is filled, and then on
    those where it is not at its commonest value."""
    for given in filter(np.any, (_is_filled(rows[name]), ~_is_commonest(rows[name]))):
        some = select(rows, given)
        dependence = _Dependence.of(some, settings)
        if overall.classifying:  # Being filled in for one class alone gives it away too.
            dependence = replace(dependence, baselines=[min(overall.baselines) * given.mean()])
        yield dependence.on(_sortable(some[name]))


def _leaking_pairs(
    rows: pd.DataFrame, names: list[str], alone: dict[str, float], settings: Settings
) -> Iterator[tuple[str, tuple[float, tuple[str, ...]]]]:
    """Yield (formula, (score, columns)) for each pair of columns that determines the target. `names` are by score."""
    dependence, values = _Dependence.of(rows, settings), {name: numbers(rows[name]) for name in names}
    for first, second in combinations(names, 2):
        with np.errstate(all="ignore"):
            scores = {sign: dependence.on(how(values[first], values[second])) for sign, how in _OPERATIONS.items()}
        sign = max(scores, key=scores.__getitem__)
        mirrored = dependence.on((values[first] == values[second]).astype(np.int64)) if dependence.classifying else 0.0
        if mirrored >= _MIRRORS:
            yield f"whether `{first}` equals `{second}`", (mirrored, (first, second))
        # A strong measurement, set against a second one, often separates classes honestly.
        elif scores[sign] >= _DETERMINES and not (dependence.classifying and alone[first] >= _STRONG):
            yield f"`{first}` {sign} `{second}`", (scores[sign], (first, second))


def _sample(rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Some rows of some series, shuffled so that a stable sort breaks ties at random."""
    random, (codes, names) = np.random.default_rng(0), series_codes(rows, settings)
    places = np.flatnonzero(np.isin(codes, random.permutation(len(names))[:_MOST_SERIES]))
    return rows.iloc[random.choice(places, min(len(places), _MOST_ROWS), replace=False)]


def _sortable(column: pd.Series) -> Floats | Ints:
    return pd.factorize(column)[0] if is_text(column) else numbers(column)


def _states(column: pd.Series) -> Ints:
    """A column as codes: its categories if text, or else whether it has its commonest value, such as 0 or empty."""
    return np.asarray(pd.factorize(column)[0] if is_text(column) else _is_commonest(column), dtype=np.int64)


def _is_filled(column: pd.Series) -> Mask:
    return np.asarray(column.notna() & (column != ""), dtype=bool)


def _is_commonest(column: pd.Series) -> Mask:
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    return np.asarray(codes == np.bincount(codes).argmax())


@dataclass(frozen=True)
class _Dependence:
    """Chatterjee's rank correlation, within series: sort the rows by a column, and see how much the target still jumps.

    It is 1 if the target is a function of the column. It is 0 if the order is no better than a random one or, with a
    time, than that of time or of the season. So a column gets no credit for what a naive forecast knows.
    """

    target: Ints
    """Dense ranks, or the codes of classes."""
    series: Ints
    classifying: bool
    baselines: list[float]

    @classmethod
    def of(cls, rows: pd.DataFrame, settings: Settings) -> "_Dependence":
        target, series = pd.factorize(rows[settings.target], sort=True)[0], series_codes(rows, settings)[0]
        dependence = cls(target, series, settings.task == "classification", [])
        orders: list[list[Ints]] = [[]]
        if settings.timed:
            minutes, season = wall_minutes(rows[TIME], settings.timezone), settings.calendar.season
            orders += [[minutes], [minutes, minutes % DAY_MINUTES, periods_of(rows, settings) % season]]
        dependence.baselines.extend(dependence._jumps(*keys) for keys in orders)
        return dependence

    def on(self, column: Floats | Ints) -> float:
        baseline = min(self.baselines)
        return max(1 - self._jumps(column) / baseline, 0.0) if baseline >= _FEWEST_CHANGES else 0.0

    def _jumps(self, *keys: Floats | Ints) -> float:
        """Sort each series' rows by `keys`, and measure how much the target varies between neighbours: the number of
        changes of class, or the sum of the changes of rank beyond the net rise or fall."""
        order = np.lexsort([*keys, self.series])
        series, steps = self.series[order], np.diff(self.target[order])
        steps[series[1:] != series[:-1]] = 0
        if self.classifying:
            return float(np.count_nonzero(steps))
        # Twice the lesser of a series' rises and falls is their sum less their difference.
        return float(np.abs(steps).sum() - np.abs(np.bincount(series[1:], steps)).sum())
