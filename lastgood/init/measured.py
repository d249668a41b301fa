"""Finds the columns that are measured together with a forecast's target, and so are not known in advance.

With such a feature the holdout error would be far lower than any real forecast's.
"""

import re

import numpy as np
import pandas as pd

from lastgood.init.axes import Clock
from lastgood.init.sample import Sample

# What is planned, fixed by the calendar, or has forecasts of its own, as the weather has.
KNOWN_AHEAD = (
    r"forecast|fcst|progno|prévision|predict|plan|schedul|budget|expected|ahead|booked|capacity|spend|price|preis|prix"
    r"|precio|promo|discount|markdown|campaign|holiday|event|open|season|weather|temp|hum|wind|rain|snow|precip|prcp"
    r"|cloud|sun|radiat|irradi|pressure|dew|visib|degree|°|(?<![a-z])(t(max|min|avg|2m)|[hc]dd|[gd][hn]i|lag\d*)(?![a-z])"
)
CALENDAR = r"(h|hr|hour|minute|day|week|month|mnth|quarter|year|yr)(_?of_?\w+)?|doy|woy"
OUTCOME = (
    r"(?<![a-z])(revenue|sales|turnover|profit|cost|orders|transactions|customers|visitors|visits|users|sessions"
    r"|(page)?views|clicks|conversions|units|quantity|actual)(?![a-z])"
)
UNIT = r"[(\[]([^)\]]+)[)\]]|_([kmg]wh?)$"
FEWEST_VALUES = 13
FEWEST_ROWS = 30
CORRELATED, STRONGLY_CORRELATED = 0.5, 0.8


def measured_beside(sample: Sample, clock: Clock, series: list[str], names: list[str], target: str) -> dict[str, str]:
    """The reason to leave out each such column among `names`."""
    frame, spelled = sample.frame, sample.spelled(target)
    has_target = frame[target].notna().to_numpy()
    to_come = frame[clock.moments > clock.moments[has_target].max(initial=0)]
    groups = frame.groupby(series).ngroup() if series else pd.Series(0, frame.index)
    reasons = {}
    for name in names:
        if name not in sample.numbers or frame[name].nunique() < FEWEST_VALUES or re.fullmatch(CALENDAR, name):
            continue
        if to_come[name].notna().any() or re.search(KNOWN_AHEAD, name):
            continue
        if len(to_come) >= 2 * groups.nunique() and frame[name][has_target].notna().mean() > 0.9:
            reasons[name] = f"it is empty in the newest rows, like {spelled}"
        elif _is_alike(frame, groups, clock, name, target):
            reasons[name] = f"it seems to be measured beside {spelled}, and not known in advance"
    return reasons


def _is_alike(frame: pd.DataFrame, groups: pd.Series, clock: Clock, name: str, target: str) -> bool:
    """It has the target's unit or an outcome's name, or rises and falls with the target within each series."""
    pair = frame[[name, target]].iloc[np.argsort(clock.moments, kind="stable")].dropna()
    by_series = pair.groupby(groups)
    if by_series[name].is_monotonic_increasing.all():  # An attribute of the series, or a trend.
        return False
    units = [found and (found[1] or found[2]) for found in (re.search(UNIT, one) for one in (name, target))]
    if (units[0] and units[0] == units[1]) or re.search(OUTCOME, name):
        return True
    if len(pair) < FEWEST_ROWS or pair[name].min() < 0 <= pair[target].min():
        return False
    both_count = (pair % 1 == 0).all().nunique() == 1
    return bool(by_series.rank(pct=True).corr().iloc[0, 1] > (CORRELATED if both_count else STRONGLY_CORRELATED))
