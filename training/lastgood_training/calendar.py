"""A pipeline's calendar: which periods there are, and what is known and due when. All date arithmetic is here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

DAY = timedelta(days=1)
EPOCH = date(1970, 1, 1)
ROWS_PER_BATCH = 1_000_000


def day_number(day: date) -> int:
    """Days since 1970, which is how arrays hold dates."""
    return (day - EPOCH).days


def as_date(number: float) -> date:
    return EPOCH + timedelta(days=int(number))


@dataclass(frozen=True)
class Calendar:
    """A period is the unit that is forecast and scored: a local day. It is named by its first day.

    A forecast's origin is the first period that it covers.
    """

    timezone: str = "UTC"
    ready_by: time = time(6)
    """When the targets of the period before should have arrived, and the daily run starts."""

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def number(self, day: date) -> int:
        """The day's period as a number. Consecutive periods have consecutive numbers."""
        return day_number(day)

    def first_day(self, number: int) -> date:
        return as_date(number)

    def shift(self, day: date, periods: int) -> date:
        """The first day of the period that many after the day's own."""
        return self.first_day(self.number(day) + periods)

    def periods(self, first: date, last: date) -> list[date]:
        return [self.first_day(number) for number in range(self.number(first), self.number(last) + 1)]

    def day_of(self, moment: datetime) -> date:
        return moment.astimezone(self.zone).date()

    def run_time(self, day: date) -> datetime:
        """When that day's scheduled runs start."""
        return datetime.combine(day, self.ready_by, self.zone)

    def due_at(self, period: date) -> datetime:
        """From when the period's targets count as missing."""
        return self.run_time(self.shift(period, 1))

    def has_ended(self, period: date, today: date) -> bool:
        return self.shift(period, 1) <= today

    def last_known(self, day: date) -> date:
        """The last day whose targets a retrain on this day may use."""
        return day - DAY

    def to_score(self, today: date) -> date:
        """The period that today's run scores."""
        return self.shift(today, -1)

    def origin_after(self, scored: date) -> date:
        """The origin of the forecast that is issued by the run that scores this period."""
        return self.shift(scored, 1)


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
