"""Finds the columns that must not be features: those that teach nothing, and those that leak the target."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lastgood.init.axes import Clock
from lastgood.init.sample import Sample, is_index, is_row_id, looks_like_a_date
from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE
from lastgood_core.settings import Settings
from lastgood_training.gate.columns import find_leaks

# What is planned, fixed by the calendar, or has forecasts of its own, as the weather has.
KNOWN_AHEAD = (
    r"forecast|fcst|progno|prévision|predict|plan|schedul|budget|expected|ahead|booked|capacity|spend|price|preis|prix"
    r"|precio|promo|discount|markdown|campaign|holiday|event|open|season|weather|temp|hum|wind|rain|snow|precip|prcp"
    r"|cloud|sun|radiat|irradi|pressure|dew|visib|degree|°|(?<![a-z])(t(max|min|avg|2m)|[hc]dd|[gd][hn]i|lag\d*)(?![a-z])"
)
CALENDAR = r"(h|hr|hour|minute|day|week|month|mnth|quarter|year|yr)(_?of_?\w+)?|doy|woy"
FEWEST_VALUES = 13
FEWEST_ROWS = 30
STRONGLY_CORRELATED = 0.8
MOSTLY_HELD = 0.5
"""The share of a column's values that repeat the one before, above which it is set and not measured."""
LEFT_BY_THE_CALENDAR = 0.005
"""The share of a column's spread that rounding and leap years leave unexplained."""
MUCH_OF_A_CLASS = 0.25
BY_CHANCE = 1e-6
"""Low enough that none of a thousand honest columns is likely to reach it."""
NEARLY_ALL_ROWS = 0.9
ROWS_FOR_FORMULAS = 20_000
MOST_CATEGORIES = 1000
"""The commonest so many are what a recipe learns from."""


def useless(sample: Sample, name: str) -> str | None:
    """Why nothing can be learned from the column, if that is so."""
    column = sample.frame[name]
    if column.nunique() < 2:
        return "it never changes"
    if looks_like_a_date(sample, name):
        return "it is a date"
    if is_row_id(sample, name) or is_index(sample, name):
        return "it is a row id"
    if name not in sample.numbers and len(counts := column.value_counts()) > FEWEST_ROWS:
        learned = counts[counts >= FEWEST_ROWS_OF_A_VALUE].head(MOST_CATEGORIES)
        if 2 * learned.sum() < counts.sum():
            return f"most rows hold one of its {len(counts):,} values that is too rare to learn from"
    return None


def leaks(sample: Sample, rows: pd.DataFrame, settings: Settings) -> dict[str, str]:
    """The reason to leave out each feature that gives the target away, by the gate's measure or by a formula."""
    target, spelled = settings.target, sample.spelled(settings.target)
    rows = rows[rows[target].notna()]
    if not settings.features or len(rows) < FEWEST_ROWS:
        return {}
    scores, found = find_leaks(rows, settings)
    reasons = {names[0]: f"it gives {spelled} away" for _, names in found.values() if len(names) == 1}
    rest = [name for name in settings.features if name not in reasons]
    if settings.task == "classification":
        marks = [name for name in rest if _is_filled_for_one_class(rows[name], rows[target])]
        reasons |= dict.fromkeys(marks, f"it is filled in for one class of {spelled} only")
    else:
        some = rows.sample(min(len(rows), ROWS_FOR_FORMULAS), random_state=0)
        for terms in _formulas(some, [name for name in rest if name in sample.numbers], target):
            together = " and ".join(map(sample.spelled, terms))
            reasons |= dict.fromkeys(terms, f"{spelled} can be worked out from {together}, which gives it away")
    # Of a pair, the one that says more by itself goes: a loan's amount is known, and the amount repaid is not.
    for _, names in found.values():
        if not reasons.keys() & names:
            other, name = sorted(names, key=scores.__getitem__)
            reasons[name] = f"together with {sample.spelled(other)} it gives {spelled} away"
    return reasons


def _is_filled_for_one_class(column: pd.Series, classes: pd.Series) -> bool:
    """Whether the column leaks the label by being filled, and not 0, for one class only, too often to be chance."""
    filled = classes[column.notna() & (column != 0)]
    if filled.nunique() != 1:
        return False
    size = (classes == filled.iloc[0]).sum()
    return bool(len(filled) >= MUCH_OF_A_CLASS * size and (size / len(classes)) ** len(filled) < BY_CHANCE)


def _formulas(known: pd.DataFrame, numbers: list[str], target: str) -> Iterator[list[str]]:
    """Yield the columns whose weighted sum is the target on nearly all rows, then those whose product of powers is.

    Either list may be empty or left out.
    """
    numbers = [name for name in numbers if known[name].notna().mean() > 0.8]
    rows = known[[*numbers, target]].dropna()
    positive = rows[rows[target] > 0]
    positive = positive.loc[:, (positive > 0).all()]
    for table in (rows, np.log(positive)):
        table = table.loc[:, table.std() > 0]
        if target in table and len(table) > 5 * table.shape[1] > 5:
            yield _terms(table, target)


def _terms(table: pd.DataFrame, target: str) -> list[str]:
    """The columns whose weighted sum is the target on nearly all rows, by least trimmed squares. Empty if none is."""
    kept = table
    for _ in range(6):
        spread = kept.std().replace(0, 1)
        scaled = (table - kept.mean()) / spread
        terms = scaled.drop(columns=target)
        weights = np.linalg.lstsq(terms.loc[kept.index], scaled[target].loc[kept.index])[0]
        errors = scaled[target] - terms @ weights
        if errors.loc[kept.index].std() < 0.005:
            return list(terms.columns[np.abs(weights) > 0.002])
        kept = table.loc[errors.abs().nsmallest(int(NEARLY_ALL_ROWS * len(table))).index]
        # A target of few values, or one that is nearly always zero, can be matched on most rows by chance.
        if kept[target].nunique() < 20:
            break
    return []


def measured_beside(sample: Sample, clock: Clock, series: list[str], names: list[str], target: str) -> list[str]:
    """Find the past features: the columns that are measured with a forecast's target, and so known only as late.

    They are numbers that end where the target ends, and that neither the calendar nor a plan accounts for.
    """
    order = np.argsort(clock.moments, kind="stable")
    frame, moments = sample.frame.iloc[order], clock.moments[order]
    has_target = frame[target].notna().to_numpy()
    to_come = frame[moments > moments[has_target].max(initial=0)]
    groups = frame.groupby(series).ngroup() if series else pd.Series(0, frame.index)
    times, found = pd.Series(moments.astype("datetime64[us]"), frame.index), []
    for name in names:
        column = frame[name]
        if name not in sample.numbers or column.nunique() <= 2 or re.fullmatch(CALENDAR, name):
            continue
        if to_come[name].notna().any() or column.dropna().groupby(groups).is_monotonic_increasing.all():
            continue  # It has come ahead, or it is a trend or an attribute of the series.
        is_measure = column.nunique() >= FEWEST_VALUES and not _is_foreseeable(column, times, groups)
        # Without rows to come, every column ends with the target, and only a name can show that it has a forecast.
        has_ended = len(to_come) >= 2 * groups.nunique() and column[has_target].notna().mean() > NEARLY_ALL_ROWS
        if re.search(KNOWN_AHEAD, name):
            is_measure &= has_ended
        elif not is_measure and column.nunique() < FEWEST_VALUES:
            is_measure = _moves_with(frame[[name, target]].dropna(), groups)
        found += [name] if is_measure else []
    return found


def _is_foreseeable(column: pd.Series, times: pd.Series, groups: pd.Series) -> bool:
    """Whether a column is known ahead: it holds for stretches as a price does, is very smooth, or repeats by date."""
    steps = column.groupby(groups).diff()
    if (steps[column != 0].dropna() == 0).mean() > MOSTLY_HELD:
        return True
    clock = times.dt.hour * 60 + times.dt.minute
    places = [[times.dt.day_of_week, clock], [times.dt.day], [times.dt.day_of_year]]
    repeats = [column.groupby([groups, *place]).diff() for place in places]
    left = [steps.groupby(groups).diff(), *(one for one in repeats if one.count() >= FEWEST_ROWS)]
    spread = (column - column.groupby(groups).transform("mean")).abs().mean()
    return any(one.abs().mean() < LEFT_BY_THE_CALENDAR * spread for one in left)


def _moves_with(pair: pd.DataFrame, groups: pd.Series) -> bool:
    """Whether the two columns of `pair`, a feature and the target, rise and fall together within `groups`."""
    return len(pair) >= FEWEST_ROWS and pair.groupby(groups).rank(pct=True).corr().iloc[0, 1] > STRONGLY_CORRELATED
