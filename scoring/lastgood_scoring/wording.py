"""How messages name a period."""

from datetime import date

from lastgood_core.calendar import Calendar

_NAMES = {
    "day": "{}",
    "week": "the week of {}",
    "month": "the month of {:%Y-%m}",
    "quarter": "the quarter from {}",
}


def period_name(period: date, calendar: Calendar) -> str:
    return _NAMES[calendar.period].format(period)


def during(period: date, calendar: Calendar) -> str:
    """A period as a phrase for a message, with its preposition.

    >>> during(date(2024, 3, 1), Calendar()), during(date(2024, 3, 1), Calendar(period="month"))
    ('on 2024-03-01', 'in the month of 2024-03')
    """
    return f"{'on' if calendar.period == 'day' else 'in'} {period_name(period, calendar)}"
