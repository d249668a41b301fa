"""A world's calendar. Periods are numbered, and the pipeline is set up in period 0."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

DAY, HOUR = timedelta(days=1), timedelta(hours=1)


@dataclass(frozen=True)
class Periods:
    frequency: str
    zone: str
    first_day: date
    """The first day of period 0."""
    stamp: str = "first"
    """Which of its days names a month: the `first`, the `last` or the `last working` day."""

    @property
    def is_coarse(self):
        return self.frequency in ("1w", "1mo")

    def duration(self, periods):
        return f"{periods}{self.frequency[1:] if self.is_coarse else 'd'}"

    def start(self, period):
        if self.frequency == "1mo":
            year, month = divmod(self.first_day.year * 12 + self.first_day.month - 1 + period, 12)
            return date(year, month + 1, 1)
        return self.first_day + period * (7 if self.is_coarse else 1) * DAY

    def days(self, period):
        first = self.start(period)
        return [first + number * DAY for number in range((self.start(period + 1) - first).days)]

    def of(self, moment):
        """The period of a date or an instant."""
        day = self.local(moment).date() if isinstance(moment, datetime) else moment
        if self.frequency == "1mo":
            return (day.year - self.first_day.year) * 12 + day.month - self.first_day.month
        return (day - self.first_day).days // (7 if self.is_coarse else 1)

    def instant(self, day, clock=time(0)):
        return datetime.combine(day, clock, ZoneInfo(self.zone)).astimezone(UTC)

    def local(self, instant):
        return instant.astimezone(ZoneInfo(self.zone))

    def slots(self, period):
        """The times of a period's published rows: an instant for each hour, or one date."""
        days = self.days(period)
        if self.frequency == "1h":
            midnight = self.instant(days[0])
            return [midnight + hour * HOUR for hour in range((self.instant(days[0] + DAY) - midnight) // HOUR)]
        if self.stamp == "last working":
            days = [day for day in days if day.weekday() < 5]
        return [days[0] if self.stamp == "first" else days[-1]]

    def slot_of(self, text):
        """The slot that an exported time names."""
        if self.frequency == "1h":
            return datetime.fromisoformat(text).astimezone(UTC)
        day = date.fromisoformat(text[:10])
        # A month that is stamped with its last working day may be forecast for its last day.
        is_month_end = self.stamp == "last working" and (day + DAY).day == 1
        return self.slots(self.of(day))[0] if is_month_end else day
