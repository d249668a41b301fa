"""Writes the evidence of an error finding: which series and hours are off on the last day, and by how much."""

from collections.abc import Sequence

import numpy as np

from lastgood_core.arrays import Floats, figure, nan_quantile
from lastgood_core.calendar import as_date
from lastgood_scoring.findings import Cause, listed
from lastgood_scoring.record import MeasureHistory
from lastgood_scoring.signals import SCALE_QUANTILE
from lastgood_scoring.wording import during

_CHECK_THE_CLOCK = "Check the source's clock and time zone."


def evidence(record: MeasureHistory, cause: Cause, columns: Sequence[int], *, second_day: bool) -> str:
    """Write the message for unusual forecast errors on the record's last day. `columns` are the series concerned, worst
    first, and the figures are the first one's. With `second_day`, it says that this is the second running."""
    column = columns[0]
    who = "" if len(record.names) == 1 else " across all series"
    if column:
        who = f" for {record.names[column]}"
    again = f", for the second {record.calendar.period} running" if second_day else ""
    what, how_far = _DESCRIBE[cause](record, column)
    when = during(as_date(record.days[-1]), record.calendar).capitalize()
    return f"{when}{who}, {what}{again}. {how_far}{_others(record, columns)}"


def level_run(record: MeasureHistory, columns: Sequence[int], expected: Floats) -> str:
    """Write the message for series whose actuals were too high or low for days. `columns` are those series, worst
    first, and `expected` holds the first one's expected total on each of those days."""
    totals = (record["actual"][:, columns[0]] * record["rows"][:, columns[0]])[-len(expected) :]
    known = ~np.isnan(totals + expected)
    actual, due = totals[known].sum(), expected[known].sum()
    what = (
        f"actuals were {abs(actual / due - 1):.0%} {'above' if actual > due else 'below'} what its forecast and the "
        f"other series suggest (a total of {figure(actual)} against {figure(due)})"
    )
    return _over_days(record, columns[0], len(expected), what) + _others(record, columns)


def shift_run(record: MeasureHistory, columns: Sequence[int], days: int, direction: int) -> str:
    """Write the evidence for a daily pattern that came an hour early or late over the record's last `days`."""
    what = f"the forecast fits better when it is moved an hour {'later' if direction > 0 else 'earlier'}"
    return f"{_over_days(record, columns[0], days, what)} {_CHECK_THE_CLOCK}{_others(record, columns)}"


def _over_days(record: MeasureHistory, column: int, days: int, what: str) -> str:
    first, last = map(as_date, record.days[[-days, -1]])
    if days == 1:
        return f"On {last} for {record.names[column]}, {what}."
    return f"From {first} to {last} for {record.names[column]}, {what}. One such day could be chance, but not this run."


def _others(record: MeasureHistory, columns: Sequence[int]) -> str:
    return f" The same holds for {listed([record.names[other] for other in columns[1:]])}." if columns[1:] else ""


def _level(record: MeasureHistory, column: int) -> tuple[str, str]:
    actual, predicted = record["actual"][:, column], record["predicted"][:, column]
    gap = actual - predicted
    way = "above" if gap[-1] > 0 else "below"
    means = f"a mean of {figure(actual[-1])} against {figure(predicted[-1])}"
    most = f"Most {record.calendar.period}s are within"
    if predicted[-1] <= 0 or np.nanmin(actual) < 0:
        usual = f"{most} {figure(float(nan_quantile(np.abs(gap[:-1]), SCALE_QUANTILE)))}."
        return f"actuals were {figure(abs(gap[-1]))} {way} the forecast ({means})", usual
    shares = np.abs(gap) / np.where(predicted > 0, predicted, np.nan)
    usual = f"{most} {float(nan_quantile(shares[:-1], SCALE_QUANTILE)):.0%}."
    if shares[-1] >= 2:
        return f"actuals were {figure(actual[-1] / predicted[-1])} times the forecast ({means})", usual
    return f"actuals were {shares[-1]:.0%} {way} the forecast ({means})", usual


def _shift(record: MeasureHistory, column: int) -> tuple[str, str]:
    minutes = int(record["shift_minutes"][-1, column])
    amount = f"{abs(minutes) / 60:g} hours" if abs(minutes) > 60 else f"{abs(minutes)} minutes"
    amount = "1 hour" if abs(minutes) == 60 else amount
    times = np.exp(record["shift_gain"][-1, column])
    return (
        f"the day's pattern came {amount} {'later' if minutes > 0 else 'earlier'} than forecast",
        f"Shifted by that, the forecast fits {times:.1f} times better. {_CHECK_THE_CLOCK}",
    )


def _outage(record: MeasureHistory, column: int) -> tuple[str, str]:
    start, end = (_clock(record[name][-1, column]) for name in ("outage_from", "outage_to"))
    share, usual = record["outage"][-1, column], float(nan_quantile(record["outage"][:-1, column], SCALE_QUANTILE))
    return (
        f"actuals were zero or next to it from {start} to {end}",
        f"Those hours held {share:.0%} of the day's forecast; on most days zeros take {usual:.0%} at most.",
    )


def _error(record: MeasureHistory, column: int) -> tuple[str, str]:
    mae, timed = record["mae"][:, column], not np.isnan(record["shape"][-1, column])
    worst = f" The worst miss was at {_clock(record['worst_minute'][-1, column])}." if timed else ""
    period = record.calendar.period
    usual = f"{figure(float(nan_quantile(mae[:-1], 0.5)))} {'on' if period == 'day' else 'in'} a usual {period}"
    causes = "change of level, shift in time or outage" if period == "day" else "change of level"
    return (
        f"the MAE was {figure(mae[-1])}, against {usual}",
        f"No {causes} accounts for it.{worst}",
    )


def _clock(minutes: float) -> str:
    return f"{int(minutes) // 60:02}:{int(minutes) % 60:02}"


_DESCRIBE = {"level_shift": _level, "time_shift": _shift, "partial_outage": _outage, "unexplained": _error}
