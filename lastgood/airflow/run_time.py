"""Which day a DAG run is about. It imports no Airflow, since `lastgood task` needs it too."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from lastgood.errors import UsageError
from lastgood_core.calendar import Calendar

FORM_LEFT_OPEN = timedelta(hours=1)


@dataclass(frozen=True)
class RunTime:
    """A DAG run's dates and params, from which the days that it trains for, scores and forecasts are worked out."""

    by_timetable: bool
    """Whether the run is scheduled or backfilled. Its logical date is then the moment at which the schedule fires."""
    logical_date: datetime | None
    run_after: datetime
    date_param: str | None = None

    def training_day(self, calendar: Calendar) -> date:
        zone = calendar.zone
        return self._named_day(zone) or self._firing_day(zone)

    def scoring_day(self, calendar: Calendar) -> date:
        zone = calendar.zone
        return self._named_day(zone) or calendar.to_score(self._firing_day(zone))

    def origin(self, calendar: Calendar) -> date:
        """The first period of the forecast that this daily run issues."""
        named = self._named_day(calendar.zone)
        return calendar.origin_after(named) if named else calendar.origin_on(self._firing_day(calendar.zone))

    def is_repeat(self, calendar: Calendar) -> bool:
        """Whether this scheduled or backfilled run would score a period that was already due on an earlier day.

        With weekly or monthly data, that holds for all but one of the daily runs in each period.
        """
        today = self._firing_day(calendar.zone)
        return self.by_timetable and calendar.due_day(calendar.to_score(today)) < today

    def _firing_day(self, zone: ZoneInfo) -> date:
        # Not the clock, so that a task which is retried or cleared on a later day keeps its day.
        return (self.logical_date or self.run_after).astimezone(zone).date()

    def _named_day(self, zone: ZoneInfo) -> date | None:
        if self.by_timetable:
            return None
        if self.date_param:
            try:
                return date.fromisoformat(self.date_param)
            except ValueError:
                raise UsageError(f"The `date` param, {self.date_param!r}, is not a date such as 2012-07-01.") from None
        if self.logical_date is None:
            return None
        # Airflow turns a bare date into midnight UTC, which west of Greenwich would be the day before.
        in_utc = self.logical_date.astimezone(UTC)
        if in_utc.time() == time.min:
            return in_utc.date()
        # The trigger form fills in the present moment, which names no day.
        is_now = abs(self.run_after - in_utc) < FORM_LEFT_OPEN
        return None if is_now else in_utc.astimezone(zone).date()
