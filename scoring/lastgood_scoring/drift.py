"""Drift in the features and the predictions of timed rows, which shows before any label.

Every column's drift is measured and shown. Only drift in features that the model depends on makes a finding.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import DAY, day_number
from lastgood_scoring import column_checks as checks
from lastgood_scoring.findings import DATA_FAULTS, Cause, Finding, joint_message, listed
from lastgood_scoring.samples import DayAndBaseline, SampledColumn
from lastgood_scoring.swapped_codes import swapped_codes

PREDICTION = "(prediction)"
# Drift makes a finding when the features that show it hold this share of the model's importance between them.
MIN_IMPORTANCE = 0.02
# When this many features shift at once, the rows come from another population.
FEATURES_OF_A_POPULATION = 3
FEATURES_FOR_SWAPS = 30  # Only the most important are searched for swapped codes, which bounds the time.
# A day without rows is a fault if the same weekday always had at least this many.
FEWEST_ROWS_TO_MISS = 10
_CHECKS = (checks.frozen_value, checks.changed_unit, checks.new_categories)


@dataclass(frozen=True)
class Drift:
    """One feature's drift on one day. `cause` is set if it counts as a fault."""

    day: date
    feature: str
    importance: float
    distance: float | None
    """The total variation distance from the baseline, from 0 to 1."""
    threshold: float | None
    cause: Cause | None = None
    evidence: str = ""


@dataclass(frozen=True)
class Samples:
    """Sampled rows of the day to judge and of its baseline days, in order of day."""

    days: Ints
    columns: list[SampledColumn]

    @classmethod
    def of(cls, rows: pd.DataFrame, days: Ints, trained_on: Mapping[str, Collection[str]]) -> "Samples":
        columns = [SampledColumn.of(rows[name], trained_on.get(name, ())) for name in rows]
        return cls(days, [column.with_small_steps_merged(days) for column in columns])


def measure_drift(
    samples: Samples, day: date, importance: Mapping[str, float], earlier: Sequence[Finding]
) -> list[Drift]:
    """Measure each column's drift on the day against the earlier days, the most important column first. Days with a
    finding stay out of the baseline, so that no fault becomes normal. Those on which only the predictions moved stay in
    it, since a new version moves them for good."""
    days, number = samples.days, day_number(day)
    faulty = [day_number(one.day) for one in earlier if one.watch == "features" and one.cause != "prediction_drift"]
    baseline = (days < number) & ~np.isin(days, faulty)
    columns = sorted(samples.columns, key=lambda column: -importance.get(column.name, 0))
    found = {}
    for column in columns:
        if seen := DayAndBaseline.of(column, days, number, baseline):
            found[column.name] = _measure(seen, day, importance.get(column.name, 0))
    if found and not any(one.cause and one.importance >= MIN_IMPORTANCE for one in found.values()):
        sound = [one for one in columns if one.name != PREDICTION and one.name in found and not found[one.name].cause]
        suspects = {name for name, share in importance.items() if share >= MIN_IMPORTANCE}
        if swap := swapped_codes(sound[:FEATURES_FOR_SWAPS], suspects, days, days == number, baseline):
            name, evidence = swap
            found[name] = replace(found[name], cause="codes_swapped", evidence=_sentence(name, day, evidence))
    return list(found.values())


def drift_findings(drifts: Sequence[Drift], earlier: Sequence[Finding] = ()) -> list[Finding]:
    """Combine a day's drifting features into at most one finding, since those that move together have one cause.

    While an incident lasts, only a fault in an important feature that it did not concern opens another.
    """
    drifted = [one for one in drifts if one.cause and one.feature != PREDICTION]
    if sum(one.importance for one in drifted) < MIN_IMPORTANCE:
        drifted = [one for one in drifts if one.cause == "prediction_drift"]
    if not drifted:
        return []
    shifted = [one for one in drifted if one.cause == "distribution_shift"]
    faulty = [one for one in drifted if one.cause in DATA_FAULTS and one.importance >= MIN_IMPORTANCE]
    # Another population also looks like swapped codes or a frozen value in a feature or two.
    first = (shifted if len(shifted) >= max(FEATURES_OF_A_POPULATION, len(faulty)) else faulty or drifted)[0]
    recent = [one for one in earlier if one.watch == "features" and one.day == first.day - DAY]
    concerned = {name for one in recent for name in one.subjects}
    sentences = {one.feature: one.evidence for one in (first, *drifted) if one.cause == first.cause}
    others = [f"`{one.feature}`" for one in drifted if one.feature not in sentences]
    evidence = joint_message(sentences) + (f" There is drift in {listed(others)} too." if others else "")
    subjects = tuple(one.feature for one in drifted)
    opens = concerned.isdisjoint(subjects) or (first in faulty and first.feature not in concerned)
    assert first.cause is not None
    return [Finding(first.day, first.cause, subjects, opens, evidence)]


def missing_rows(samples: Samples, day: date, earlier: Sequence[Finding]) -> list[Finding]:
    """A finding if the day has no rows, although its weekday has had them in every recent week.

    Weeks that were reported do not count, unless last week's was and other days have had rows since: the feed has then
    dropped that weekday.
    """
    number = day_number(day)
    known = {day_number(one.day) for one in earlier if one.cause == "missing_rows"}
    if ((samples.days > number - 7) & (samples.days < number)).any():
        known.discard(number - 7)
    recent = range(number - 7, number - 29, -7)
    weeks = [one for one in recent if one not in known]
    on_day: Mask = samples.days == number
    if on_day.any() or any((samples.days == one).sum() < FEWEST_ROWS_TO_MISS for one in weeks):
        return []
    usual = f"Every recent {day:%A} had them." if known.isdisjoint(recent) else f"A {day:%A} usually has them."
    return [Finding(day, "missing_rows", (), True, f"No rows have arrived for {day}. {usual}")]


def _measure(seen: DayAndBaseline, day: date, importance: float) -> Drift:
    name = seen.column.name
    shift = checks.distribution_shift(seen) if checks.has_values(seen) else None
    fault = shift.fault if shift else None
    if name == PREDICTION:
        fault = fault and ("prediction_drift", fault[1])
    else:
        fault = checks.first_fault(seen, _CHECKS) or fault
    drift = Drift(day, name, importance, shift.distance if shift else None, shift.threshold if shift else None)
    return replace(drift, cause=fault[0], evidence=_sentence(name, day, fault[1])) if fault else drift


def _sentence(name: str, day: date, evidence: str) -> str:
    return f"On {day}, {'the prediction' if name == PREDICTION else f'the feature `{name}`'} {evidence}"
