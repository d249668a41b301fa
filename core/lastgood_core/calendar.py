"""A pipeline's calendar: which periods there are, and what is known and due when. All date arithmetic is here."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import pairwise
from statistics import mode
from typing import Literal
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta

DAY = timedelta(days=1)
EPOCH = date(1970, 1, 1)
LONGEST_MONTHS = 1200
ROWS_PER_BATCH = 1_000_000
Period = Literal["day", "week", "month", "quarter"]
_HOURS = {"h": 1, "d": 24, "w": 168}
_MONTHS = {"mo": 1, "q": 3}
_MONTHS_IN = {"month": 1, "quarter": 3}


def day_number(day: date) -> int:
    """Days since 1970, which is how arrays hold dates."""
    return (day - EPOCH).days


def as_date(number: float) -> date:
    return EPOCH + timedelta(days=int(number))


@dataclass(frozen=True)
class Duration:
    months: int = 0
    hours: int = 0

    @classmethod
    def parse(cls, text: str) -> "Duration":
        """Read a duration such as 36h, 14d or 18mo, or raise ValueError.

        >>> Duration.parse("2w"), Duration.parse("4q")
        (Duration(months=0, hours=336), Duration(months=12, hours=0))
        """
        match = re.fullmatch(r"(\d{1,5}) ?(h|d|w|mo|q)", text.strip().lower())
        if not match:
            raise ValueError(f"{text!r} is not a duration such as 36h, 14d, 13w, 18mo or 4q")
        count, unit = int(match[1]), match[2]
        duration = cls(months=count * _MONTHS[unit]) if unit in _MONTHS else cls(hours=count * _HOURS[unit])
        if duration.in_periods("month") > LONGEST_MONTHS:
            raise ValueError(f"{text!r} is over the limit of a hundred years")
        return duration

    @property
    def in_whole_days(self) -> relativedelta:
        """The duration rounded up to whole days, since runs start once a day."""
        return relativedelta(months=self.months, days=-(-self.hours // 24))

    def in_periods(self, period: Period) -> int:
        """The duration in periods, rounded up. Days count 31 to a month, and months go to the nearest whole week."""
        if period in _MONTHS_IN:
            return math.ceil((self.months + self.hours / 24 / 31) / _MONTHS_IN[period])
        if period == "week" and self.months:
            return round(self.months * 52 / 12)
        return math.ceil((self.months * 30.44 + self.hours / 24) / (7 if period == "week" else 1))


@dataclass(frozen=True)
class Calendar:
    """A pipeline's periods, and when each is forecast, due and scored.

    A period is the unit that is forecast, and is named by its first day. It is a local day for data that is daily or
    finer, and otherwise one step of the data. A forecast's origin is the first period that it covers.
    """

    timezone: str = "UTC"
    ready_by: time = time(6)
    """When the daily run starts, and a period's targets should have arrived if there is no `delay`."""
    period: Period = "day"
    anchor: int = 0
    """The weekday on which a week starts (Monday is 0), or the month in which a quarter does (January is 0)."""
    horizon: int = 1
    """How many periods a forecast covers."""
    lead: Duration = Duration()
    """How long before its first period a forecast is issued."""
    delay: Duration = Duration()
    """How much later than usual a period's targets arrive."""

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def season(self) -> int:
        """The periods after which the strongest pattern repeats: a week of days, or else a year."""
        return {"day": 7, "week": 52, "month": 12, "quarter": 4}[self.period]

    @property
    def period_days(self) -> int:
        """The most days that a period has."""
        return {"day": 1, "week": 7, "month": 31, "quarter": 92}[self.period]

    @property
    def gap(self) -> int:
        """How many periods lie between the last whose targets a forecast may use and the first that it covers."""
        origin = self.start(date(2001, 8, 1))
        return self.number(origin) - self.number(self.known_before(origin))

    @property
    def most_late(self) -> int:
        """How many of the newest periods may still lack their targets before a forecast is refused."""
        return max(self.horizon - 1, 6 if self.period == "day" else 2)

    def number(self, day: date) -> int:
        """The day's period as a number. Consecutive periods have consecutive numbers."""
        if self.period in _MONTHS_IN:
            return ((day.year - 1970) * 12 + day.month - 1 - self.anchor) // _MONTHS_IN[self.period]
        return (day_number(day) + 3 - self.anchor) // 7 if self.period == "week" else day_number(day)

    def first_day(self, number: int) -> date:
        if self.period in _MONTHS_IN:
            years, month = divmod(int(number) * _MONTHS_IN[self.period] + self.anchor, 12)
            return date(1970 + years, month + 1, 1)
        return as_date(7 * number - 3 + self.anchor if self.period == "week" else number)

    def shift(self, day: date, periods: int) -> date:
        """The first day of the period that lies `periods` periods after the one that holds `day`."""
        return self.first_day(self.number(day) + periods)

    def start(self, day: date) -> date:
        return self.shift(day, 0)

    def end(self, day: date) -> date:
        """The last day of the day's period."""
        return self.shift(day, 1) - DAY

    def periods(self, first: date, last: date) -> list[date]:
        return [self.first_day(number) for number in range(self.number(first), self.number(last) + 1)]

    def day_of(self, moment: datetime) -> date:
        return moment.astimezone(self.zone).date()

    def run_time(self, day: date) -> datetime:
        """When that day's scheduled runs start."""
        return datetime.combine(day, self.ready_by, self.zone)

    def has_ended(self, period: date, today: date) -> bool:
        return self.shift(period, 1) <= today

    def due_at(self, period: date) -> datetime:
        """The moment from which the period's targets count as missing."""
        return self.run_time(self.shift(period, 1)) + relativedelta(months=self.delay.months, hours=self.delay.hours)

    def due_day(self, period: date) -> date:
        """The day of the first run that has the period's targets."""
        return self.shift(period, 1) + self.delay.in_whole_days

    def last_known(self, day: date) -> date:
        """The last day whose targets are known on this day: the end of the last period whose delay has passed."""
        return self.start(day - self.delay.in_whole_days) - DAY

    def to_score(self, today: date) -> date:
        """The first day of the newest period whose targets are due by `today`, so that its forecast can be scored."""
        return self.start(self.last_known(today))

    def origin_on(self, today: date) -> date:
        """The origin (first day covered) of the forecast that is issued on `today`."""
        return self.start(today + self.lead.in_whole_days)

    def next_origin(self, today: date) -> date:
        """The first day of a forecast requested with no date: that of tomorrow's period, or of the forecast issued
        today if that starts later."""
        return max(self.origin_on(today), self.start(today + DAY))

    def origin_after(self, scored: date) -> date:
        """The first day of the forecast that is issued on the day when the period `scored` has its targets due."""
        return self.origin_on(self.due_day(scored))

    def issue_day(self, origin: date) -> date:
        return self.start(origin) - self.lead.in_whole_days

    def known_before(self, origin: date) -> date:
        """The day before which a forecast from this origin may use targets."""
        return self.last_known(self.issue_day(origin)) + DAY


def infer_period(days: Iterable[date], declared: Period | None = None) -> tuple[Period, int]:
    """Infer the data's period, such as a week, and the weekday or month it starts on, from the newest days."""
    newest = sorted(days)[-60:]
    gaps = sorted((later - earlier).days for earlier, later in pairwise(newest))
    # The lower quartile, so that missing periods do not count and one stray row does not either.
    step = gaps[len(gaps) // 4] if len(gaps) > 1 else 1
    found: Period = "week" if step == 7 else "month" if 28 <= step <= 31 else "quarter" if 89 <= step <= 92 else "day"
    # Thirteen periods of four weeks make a year, so some months would hold two.
    is_four_weekly = len(gaps) > 3 and set(gaps) == {28}
    period = declared or ("day" if is_four_weekly else found)
    if not newest or period not in ("week", "quarter"):
        return period, 0
    if period == "quarter" and all(day.day >= 28 for day in newest):  # Named by their last day.
        return period, mode(day.month % 3 for day in newest)
    return period, mode(day.weekday() if period == "week" else (day.month - 1) % 3 for day in newest)


def batches(days: Iterable[date], rows_per_day: int, *, shortest: int = 1, gap: int = 366) -> Iterator[list[date]]:
    """The days in order, in batches whose rows fit in memory.

    Days more than `gap` apart share no batch, since it would read the rows between them for nothing.
    """
    length = max(ROWS_PER_BATCH // max(rows_per_day, 1), shortest)
    batch: list[date] = []
    for day in sorted(days):
        if batch and ((day - batch[0]).days >= length or (day - batch[-1]).days > gap):
            yield batch
            batch = []
        batch.append(day)
    if batch:
        yield batch
