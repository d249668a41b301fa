from datetime import date, timedelta

import numpy as np
import pandas as pd

from lastgood_core.settings import Settings
from lastgood_scoring.arrivals import arrivals
from lastgood_scoring.window import HISTORY_DAYS, Window

FIRST, LAST = date(2024, 3, 4), date(2024, 3, 31)


def judged(keep, series=1, step="h"):
    """The arrivals of four weeks, for a table that has the rows which `keep` picks."""
    time = pd.date_range(FIRST - timedelta(days=HISTORY_DAYS), f"{LAST} 23:59", freq=step, tz="UTC")
    rows = pd.DataFrame({"time": time.repeat(series), "station": np.tile(np.arange(series).astype(str), len(time))})
    rows = rows[keep(rows["time"].dt, rows["station"])].assign(cnt=1.0)
    window = Window.of(rows, Settings("cnt", series="station" if series > 1 else None), FIRST, LAST)
    return {one.day.day: one for one in arrivals(window, pd.date_range(FIRST, LAST).date)}


def test_a_shop_that_omits_nights_and_sundays_is_complete():
    days = judged(
        lambda at, _: at.hour.between(8, 17) & (at.day_of_week < 6) & ~((at.day_of_week == 5) & (at.hour > 12))
    )
    assert {one.verdict for one in days.values() if one.day.weekday() < 6} == {"complete"}
    assert not any(one.findings(()) for one in days.values())


def test_five_sixths_is_the_line():
    days = judged(lambda at, _: (at.month < 3) | ~(((at.day == 5) & (at.hour < 4)) | ((at.day == 6) & (at.hour < 5))))
    assert (days[5].verdict, days[6].verdict) == ("complete", "not_scored")
    assert "19 of 24 hours" in days[6].note


def test_a_station_that_stopped_is_missing_at_first_and_not_for_ever():
    def stopped(day):
        return judged(lambda at, station: (station != "1") | (at.date < day), series=3)

    assert stopped(date(2024, 3, 10))[10].alarming == ("1",)
    assert stopped(date(2024, 2, 20))[31].short == ()


def test_a_new_station_is_not_missing_before_it_starts():
    days = judged(lambda at, station: (station != "1") | (at.date >= date(2024, 3, 20)), series=2)
    assert not any(one.short for one in days.values())


def test_half_a_delivery_is_not_scored_though_a_few_stations_are_whole():
    days = judged(lambda at, station: (at.date != date(2024, 3, 7)) | (at.hour < 12) | (station == "0"), series=20)
    assert days[7].verdict == "not_scored"


def test_hundreds_of_series_that_omit_their_zeros_do_not_page_by_chance():
    random = np.random.default_rng(0)
    for step, busy in (("h", random.uniform(0.02, 1, 300)), ("D", random.uniform(0.9, 1, 300))):
        days = judged(lambda _, station, busy=busy: random.random(len(station)) < busy[station.astype(int)], 300, step)
        assert {one.verdict for one in days.values()} == {"complete"}
        assert sum(bool(one.alarming) for one in days.values()) <= 1


def test_in_a_catalogue_an_item_that_ends_is_no_news_and_a_late_shop_is():
    def keep(at, station):
        item, day = station.astype(int), at.day_of_year - LAST.timetuple().tm_yday + LAST.day
        has_ended = (item < 24) & (day >= 3 * item - 46)
        return ~has_ended & ~(item.between(100, 107) & (day >= 25))

    days = judged(keep, series=120, step="D")
    assert "22" in days[20].short
    assert not any(days[day].alarming for day in range(4, 25))
    assert set(days[25].alarming) == set(days[27].alarming) == set(map(str, range(100, 108)))
