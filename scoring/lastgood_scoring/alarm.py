"""Decides whether a day's errors open or continue an incident, and names the cause.

It is a control chart with hysteresis: a signal opens an incident at its threshold, and continues one at half of that.
"""

from collections.abc import Sequence
from datetime import date

import numpy as np

from lastgood_core.arrays import Floats, Mask, nan_quantile
from lastgood_core.calendar import as_date, day_number
from lastgood_scoring.episodes import NORMAL_PERIODS_TO_CLOSE, is_recent, supersedes
from lastgood_scoring.evidence import evidence
from lastgood_scoring.findings import Cause, Finding
from lastgood_scoring.record import MeasureHistory
from lastgood_scoring.signals import HIGH_QUANTILE, MIN_SERIES_FOR_COMMON_FACTOR, signals

# A run rule: two days in a row at this share of the threshold, in the same direction, also open an incident.
RUN_THRESHOLD: dict[Cause, float] = {"time_shift": 0.35, "partial_outage": 0.7, "level_shift": 0.6, "unexplained": 0.7}
# Among many series, small ones often fit an hour off twice by chance. The CUSUM weighs such days better.
HOUR_RUN_THRESHOLD = 0.5
# The hysteresis: an open incident goes on at this share of the threshold, so that it does not close and open again.
CONTINUE_THRESHOLD = 0.5
# A level shift lasts while actuals are this many times above or below their earlier level.
LASTING_LEVEL_RATIO = 1.5
EARLIER_LEVEL_LAGS = (7, 14, 21)  # That level is the median of three like weekdays, so one faulty week is outvoted.
# After a fault that the model has adapted to, errors rebound the other way. A rebound needs a higher threshold.
REBOUND_DAYS = 10
REBOUND_FACTOR = 2.0
FAULTY_DAYS_TO_REBOUND = 2  # A model hardly adapts to a single day.
# Multiple testing: one series of many must exceed this multiple of a high quantile of the daily maximum over series.
MAXIMUM_FACTOR = 1.5
# It must also exceed 1 by this much for each unit of log(series), since the worst of more series is larger by chance.
THRESHOLD_PER_LOG_SERIES = 0.08
# An alarm on the total is attributed to a few series when they hold this share of its error.
SHARE_TO_BLAME = 0.25


def error_findings(
    record: MeasureHistory, day: date, earlier: Sequence[Finding], tolerance: float = 1.0
) -> list[Finding]:
    """Compare one day's forecast errors with earlier days', and return findings that open or continue an incident.
    There is at most one for the total, and single series are grouped by cause. `tolerance` scales the thresholds."""
    day = record.calendar.start(day)
    record = record.up_to(day_number(day))
    if len(record.days) < 2 or record.days[-1] != day_number(day):
        return []
    earlier = [finding for finding in earlier if finding.watch == "errors" and finding.day < day]
    # The days of ongoing incidents must not raise the threshold for other series.
    known_faults = record.marked(finding for finding in earlier if not finding.opens)
    latest, opening = {}, {}
    rebounds = _yearly_rebounds(record, earlier)
    by_cause = {cause: np.where(rebounds, 0, signal) for cause, signal in signals(record).items()}
    for cause, signal in by_cause.items():
        strength = _with_run_rule(signal, RUN_THRESHOLD[cause])
        threshold = tolerance * _thresholds(np.where(known_faults, 0, strength))
        latest[cause] = np.abs(signal[-1]) / threshold
        if cause == "time_shift" and len(record.names) > MIN_SERIES_FOR_COMMON_FACTOR:
            by_an_hour = 1 + np.flatnonzero(np.abs(record["shift_minutes"][-1, 1:]) == 60)
            strength[-1, by_an_hour] = _with_run_rule(signal[-2:, by_an_hour], HOUR_RUN_THRESHOLD)[-1]
        opening[cause] = strength[-1] >= threshold * np.where(_is_rebound(signal, known_faults), REBOUND_FACTOR, 1)
    watched = open_causes(record, earlier)
    verdicts = {}
    for column in sorted({*watched, *np.flatnonzero(np.any(list(opening.values()), axis=0)).tolist()}):
        opening_causes = [cause for cause in opening if opening[cause][column]]
        continuing = [cause for cause in latest if latest[cause][column] >= CONTINUE_THRESHOLD]
        if watched.get(column) in ("level_shift", "partial_outage") and _level_stays_moved(
            record, column, by_cause["level_shift"]
        ):
            continuing.append("level_shift")
        if verdict := _verdict(opening_causes, continuing, watched.get(column)):
            verdicts[column] = verdict
    groups: dict[tuple[bool, Cause, bool], list[int]] = {}
    for column, (cause, opens) in _attributed(record, verdicts).items():
        groups.setdefault((column == 0, cause, opens), []).append(column)
    findings = []
    for (total, cause, opens), columns in groups.items():
        columns.sort(key=lambda column: -latest[cause][column])
        names = () if total else tuple(record.names[column] for column in columns)
        second_day = opens and latest[cause][columns[0]] < 1
        findings.append(Finding(day, cause, names, opens, evidence(record, cause, columns, second_day=second_day)))
    return findings


def _with_run_rule(signal: Floats, run_threshold: float) -> Floats:
    """Return the absolute anomaly scores, as day × series. Where two days in a row have the same sign, the second is
    raised to at least the smaller of the two divided by `run_threshold`."""
    strength = np.abs(signal)
    both = np.where(signal[1:] * signal[:-1] > 0, np.minimum(strength[1:], strength[:-1]), 0)
    strength[1:] = np.maximum(strength[1:], both / run_threshold)
    return strength


def _is_rebound(signal: Floats, known_faults: Mask) -> Mask:
    """For each series, whether the last day's error is opposite in sign to that of a recent fault of several days, as
    happens when the model has adapted to the fault."""
    faults = np.where(known_faults, signal, 0)[-1 - REBOUND_DAYS : -1]
    rebound: Mask = (faults * np.sign(signal[-1]) <= -CONTINUE_THRESHOLD).sum(axis=0) >= FAULTY_DAYS_TO_REBOUND
    return rebound


def _yearly_rebounds(record: MeasureHistory, earlier: Sequence[Finding]) -> Mask:
    """Mark, by period × series, the errors that only mirror the error of a finding a year before.

    Forecasts of weeks, months and quarters lean on the same period of last year, and so repeat its fault.
    """
    calendar, miss = record.calendar, record["actual"] - record["predicted"]
    rebounds = np.zeros(miss.shape, dtype=bool)
    if calendar.period == "day":
        return rebounds
    rows = {as_date(day): row for row, day in enumerate(record.days)}
    for finding in earlier:
        then, now = rows.get(finding.day), rows.get(calendar.shift(finding.day, calendar.season))
        if then is not None and now is not None:
            columns = [0, *record.columns_of(finding)] if finding.subjects else list(range(len(record.names)))
            fault, error = miss[then, columns], miss[now, columns]
            rebounds[now, columns] |= (fault * error < 0) & (np.abs(error) < REBOUND_FACTOR * np.abs(fault))
    return rebounds


def _level_stays_moved(record: MeasureHistory, column: int, level: Floats) -> bool:
    """Whether actuals are still far from their earlier level. The error cannot tell, since the forecast adapts."""
    if record.calendar.period != "day":  # Over longer periods, the seasons move the level as much.
        return False
    same_weekday = np.isin(record.days[-1] - record.days, EARLIER_LEVEL_LAGS)
    before, now = nan_quantile(record["actual"][same_weekday, column], 0.5), record["actual"][-1, column]
    if not (before > 0 and now >= 0):
        return False
    direction = level[-REBOUND_DAYS:, column].sum()
    higher, lower = (now, before) if direction > 0 else (before, now)
    return bool(direction and higher > LASTING_LEVEL_RATIO * lower)


def _thresholds(strength: Floats) -> Floats:
    """Each series' alarm threshold for the day × series scores, raised for multiple testing by the worst series' scores
    on earlier days. Column 0 is the total, whose threshold is 1."""
    threshold = np.ones(strength.shape[1])
    if len(threshold) > 2:
        worst = strength[:-1, 1:].max(axis=1)
        threshold[1:] = max(
            1 + THRESHOLD_PER_LOG_SERIES * np.log(len(threshold) - 1),
            MAXIMUM_FACTOR * float(nan_quantile(worst, HIGH_QUANTILE)),
        )
    return threshold


def open_causes(record: MeasureHistory, earlier: Sequence[Finding]) -> dict[int, Cause]:
    """Map each series in an open incident, by its column in `record` (0 is the total), to the incident's cause."""
    *before, last = map(as_date, record.days[-1 - NORMAL_PERIODS_TO_CLOSE[record.calendar.period] :])
    recent = [day for day in before if is_recent(day, last, record.calendar)]
    findings = sorted((finding for finding in earlier if finding.day in recent), key=lambda finding: finding.day)
    return {column: finding.cause for finding in findings for column in record.columns_of(finding)}


def _verdict(opening_causes: list[Cause], continuing: list[Cause], watched: Cause | None) -> tuple[Cause, bool] | None:
    """Return a series' (cause, whether it opens a new incident), or None if there is nothing to report. The lists hold
    the causes strong enough to open and to continue an incident, and `watched` is the cause of any open one."""
    if opening_causes == ["unexplained"] and continuing:
        opening_causes = continuing
    # A shifted day has zeros in odd places, and a day with an outage looks shifted.
    same_fault = watched in continuing and watched in ("time_shift", "partial_outage")
    if opening_causes and (watched is None or (supersedes(opening_causes[0], watched) and not same_fault)):
        return opening_causes[0], True
    # The model has adapted to the fault, so the level is off for a while after any fault ends.
    if watched and (opening_causes or watched in continuing or "level_shift" in continuing):
        return watched, False
    return None


def _attributed(record: MeasureHistory, verdicts: dict[int, tuple[Cause, bool]]) -> dict[int, tuple[Cause, bool]]:
    """Drop duplicates from the alarms, (cause, opens an incident) by series, so that one fault pages once. If the total
    (key 0) alarms, keep either its alarm or those of the few series that explain its error."""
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
