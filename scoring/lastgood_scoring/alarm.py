"""Decides whether a day's errors open or continue an incident, and names the cause."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from lastgood_scoring.episodes import LONGEST_GAP, NORMAL_DAYS_TO_CLOSE, sharper
from lastgood_scoring.evidence import evidence
from lastgood_scoring.findings import Cause, Finding
from lastgood_scoring.record import MeasureHistory
from lastgood_scoring.signals import RARE, signals
from lastgood_training.arrays import Floats, Mask, nan_quantile
from lastgood_training.calendar import as_date, day_number

# Two days in a row that are each this far out, the same way, count as one that is far out.
TOGETHER: dict[Cause, float] = {"time_shift": 0.35, "partial_outage": 0.7, "level_shift": 0.6, "unexplained": 0.7}
STILL_OUT = 0.5
STILL_MOVED = 1.5
ECHO_DAYS = 10
BEYOND_AN_ECHO = 2.0
# Among many series the worst of a day is always somewhat out. It takes this many times a rarely reached worst.
BEYOND_THE_CROWD = 1.5
# A few series are to blame for the whole when they hold this share of its error.
SHARE_TO_BLAME = 0.25


def error_findings(
    record: MeasureHistory, day: date, earlier: Sequence[Finding], tolerance: float = 1.0
) -> list[Finding]:
    """At most one finding for all series together, and for single series one for each cause, new or continued."""
    record = record.up_to(day_number(day))
    if len(record.days) < 2 or record.days[-1] != day_number(day):
        return []
    earlier = [finding for finding in earlier if finding.watch == "errors" and finding.day < day]
    known_faults = _known_faults(record, earlier)
    today, far_out = {}, {}
    by_cause = signals(record)
    for cause, signal in by_cause.items():
        strength = _with_the_day_before(signal, TOGETHER[cause])
        bar = tolerance * _crowd(np.where(known_faults, 0, strength))
        today[cause] = np.abs(signal[-1]) / bar
        far_out[cause] = strength[-1] >= bar * np.where(_is_echo(signal, known_faults), BEYOND_AN_ECHO, 1)
    watched = _watched(record, earlier)
    verdicts = {}
    for column in sorted({*watched, *np.flatnonzero(np.any(list(far_out.values()), axis=0)).tolist()}):
        far = [cause for cause in far_out if far_out[cause][column]]
        out = [cause for cause in today if today[cause][column] >= STILL_OUT]
        if watched.get(column) == "level_shift" and _level_stays_moved(record, column, by_cause["level_shift"]):
            out.append("level_shift")
        if verdict := _verdict(far, out, watched.get(column)):
            verdicts[column] = verdict
    groups: dict[tuple[bool, Cause, bool], list[int]] = {}
    for column, (cause, opens) in _blamed(record, verdicts).items():
        groups.setdefault((column == 0, cause, opens), []).append(column)
    findings = []
    for (whole, cause, opens), columns in groups.items():
        columns.sort(key=lambda column: -today[cause][column])
        names = () if whole else tuple(record.names[column] for column in columns)
        second_day = opens and today[cause][columns[0]] < 1
        findings.append(Finding(day, cause, names, opens, evidence(record, cause, columns, second_day=second_day)))
    return findings


def _with_the_day_before(signal: Floats, together: float) -> Floats:
    strength = np.abs(signal)
    both = np.where(signal[1:] * signal[:-1] > 0, np.minimum(strength[1:], strength[:-1]), 0)
    strength[1:] = np.maximum(strength[1:], both / together)
    return strength


def _is_echo(signal: Floats, known_faults: Mask) -> Mask:
    """Whether the day is out the other way from a recent fault, which the model has yet to unlearn."""
    faults = np.where(known_faults, signal, 0)[-1 - ECHO_DAYS : -1]
    echo: Mask = (faults * np.sign(signal[-1]) <= -STILL_OUT).sum(axis=0) >= 2
    return echo


def _level_stays_moved(record: MeasureHistory, column: int, level: Floats) -> bool:
    """The forecast follows a new level within days. The fault goes on while actuals stay far from the weeks before."""
    same_weekday = np.isin(record.days[-1] - record.days, (7, 14, 21))
    before, now = nan_quantile(record["actual"][same_weekday, column], 0.5), record["actual"][-1, column]
    if not (before > 0 and now > 0):
        return False
    return bool(np.log(now / before) * np.sign(level[-ECHO_DAYS:, column].sum()) > np.log(STILL_MOVED))


def _crowd(strength: Floats) -> Floats:
    """For each series, the strength from which it is far out."""
    bar = np.ones(strength.shape[1])
    if len(bar) > 2:
        worst = strength[:-1, 1:].max(axis=1)
        bar[1:] = max(1 + 0.08 * np.log(len(bar) - 1), BEYOND_THE_CROWD * float(nan_quantile(worst, RARE)))
    return bar


def _columns(record: MeasureHistory, finding: Finding) -> list[int]:
    subjects = set(finding.subjects)
    return [column for column, name in enumerate(record.names) if column and name in subjects] if subjects else [0]


def _known_faults(record: MeasureHistory, earlier: Sequence[Finding]) -> Mask:
    """A series that stays broken must not raise the bar for the others."""
    known = np.zeros((len(record.days), len(record.names)), dtype=bool)
    for finding in earlier:
        if not finding.opens:
            columns = _columns(record, finding) if finding.subjects else range(len(record.names))
            known[np.ix_(record.days == day_number(finding.day), columns)] = True
    return known


def _watched(record: MeasureHistory, earlier: Sequence[Finding]) -> dict[int, Cause]:
    """The series that are in an open incident, with its cause."""
    recent = [as_date(day) for day in record.days[-1 - NORMAL_DAYS_TO_CLOSE["errors"] : -1]]
    recent = [day for day in recent if as_date(record.days[-1]) - day <= LONGEST_GAP]
    findings = sorted((finding for finding in earlier if finding.day in recent), key=lambda finding: finding.day)
    return {column: finding.cause for finding in findings for column in _columns(record, finding)}


def _verdict(far: list[Cause], out: list[Cause], watched: Cause | None) -> tuple[Cause, bool] | None:
    """The cause, and whether it opens an incident."""
    if far == ["unexplained"] and out:
        far = out
    # A shifted day has zeros in odd places, and a day with an outage looks shifted.
    same_fault = watched in out and watched in ("time_shift", "partial_outage")
    if far and (watched is None or (sharper(far[0], watched) and not same_fault)):
        return far[0], True
    # The model has learned some of the fault, so its end shows in the level for a while.
    if watched and (far or watched in out or "level_shift" in out):
        return watched, False
    return None


def _blamed(record: MeasureHistory, verdicts: dict[int, tuple[Cause, bool]]) -> dict[int, tuple[Cause, bool]]:
    """When the whole is out, either a few series explain it or it explains them."""
    if 0 not in verdicts:
        return verdicts
    series = [column for column in verdicts if column]
    error = np.nan_to_num(record["mae"][-1] * record["rows"][-1])
    few = 2 * len(series) <= np.count_nonzero(~np.isnan(record["mae"][-1, 1:]))
    if few and verdicts[0][1] and error[series].sum() > SHARE_TO_BLAME * error[0]:
        return {column: verdicts[column] for column in series}
    return {
        column: (cause, opens)
        for column, (cause, opens) in verdicts.items()
        if not (column and opens) or (few and cause not in (verdicts[0][0], "unexplained"))
    }
