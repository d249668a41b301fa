from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood.airflow.run_time import RunTime
from lastgood.errors import UsageError
from lastgood_core.calendar import Calendar

NEW_YORK = ZoneInfo("America/New_York")
TRIGGERED = datetime(2024, 3, 12, 2, 30, tzinfo=UTC)
DAYS = st.dates(date(2000, 1, 1), date(2035, 1, 1))
ZONES = st.sampled_from(["UTC", "America/New_York", "Asia/Kathmandu", "Pacific/Kiritimati"]).map(ZoneInfo)


@given(DAYS, st.integers(0, 23), ZONES)
def test_a_schedule_trains_for_the_day_it_fires_and_scores_the_day_before(day, hour, zone):
    fires = datetime(day.year, day.month, day.day, hour, tzinfo=zone).astimezone(UTC)
    run = RunTime(True, fires, fires)
    assert (run.training_day(Calendar(zone.key)), run.scoring_day(Calendar(zone.key))) == (day, day - timedelta(days=1))


def test_a_schedule_that_fires_at_midnight_utc_is_still_read_in_the_zone():
    fires = datetime(2024, 3, 12, tzinfo=UTC)
    assert RunTime(True, fires, fires).scoring_day(Calendar(NEW_YORK.key)) == date(2024, 3, 10)


@given(DAYS, ZONES)
def test_midnight_utc_names_its_calendar_date_in_every_zone(day, zone):
    run = RunTime(False, datetime(day.year, day.month, day.day, tzinfo=UTC).astimezone(zone), TRIGGERED)
    assert run.training_day(Calendar(zone.key)) == run.scoring_day(Calendar(zone.key)) == day


def test_any_other_logical_date_is_read_in_the_zone():
    run = RunTime(False, datetime(2012, 7, 1, 0, 0, 1, tzinfo=UTC), TRIGGERED)
    assert run.training_day(Calendar(NEW_YORK.key)) == run.scoring_day(Calendar(NEW_YORK.key)) == date(2012, 6, 30)


def test_the_date_param_overrides_the_logical_date():
    run = RunTime(False, TRIGGERED, TRIGGERED, "2012-07-01")
    assert run.training_day(Calendar(NEW_YORK.key)) == run.scoring_day(Calendar(NEW_YORK.key)) == date(2012, 7, 1)


def test_with_no_date_it_trains_for_the_day_of_the_trigger_and_scores_the_day_before():
    run = RunTime(False, None, TRIGGERED)
    assert (run.training_day(Calendar(NEW_YORK.key)), run.scoring_day(Calendar(NEW_YORK.key))) == (
        date(2024, 3, 11),
        date(2024, 3, 10),
    )


def test_a_date_param_that_is_no_date_is_named():
    with pytest.raises(UsageError, match="'1/7/2012', is not a date"):
        RunTime(False, None, TRIGGERED, "1/7/2012").scoring_day(Calendar(NEW_YORK.key))
