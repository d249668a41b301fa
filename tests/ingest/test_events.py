"""`source.aggregate`: logs of events."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from lastgood.errors import UsageError
from lastgood.ingest.events import partial, plain
from lastgood.steps.ingest import ingest, redo, undo
from tests.support.deliveries import counts, declare, published, put, take


def log(project, name, *events, modified=None):
    """Each event is its day and time in January 2024, and its value."""
    put(project, name, "time,cnt\n" + "".join(f"2024-01-{event}\n" for event in events), modified)


def declare_log(project, **source):
    declare(project, **{"path": "data", "frequency": "1d", "aggregate": {"cnt": "sum"}, "features": (), **source})


def of_series(project, name):
    rows = published(project).groupby("shop").get_group(name)
    return dict(zip(rows["time"].dt.day, rows["cnt"], strict=True))


@pytest.fixture
def daily(project):
    declare_log(project)
    return project


def test_a_day_without_events_is_zero_and_late_and_corrected_events_change_their_sums(daily):
    declare_log(daily, strategy="append", trimmed="drop")
    log(daily, "a.csv", "01 09:00,1", "01 10:00,2", "03 09:00,4")
    take(daily)
    assert counts(daily) == {1: 3, 2: 0, 3: 4}
    log(daily, "b.csv", "01 09:30,10", "04 09:00,5")
    take(daily)
    assert counts(daily) == {1: 13, 2: 0, 3: 4, 4: 5}
    log(daily, "a.csv", "01 10:00,2", "03 09:00,6")
    take(daily)
    assert counts(daily) == {1: 12, 2: 0, 3: 6, 4: 5}


def test_archived_renamed_and_copied_files_count_once(daily):
    log(daily, "a.csv", "01 09:00,1", "01 10:00,2")
    log(daily, "b.csv", "02 09:00,4", "02 10:00,4")
    take(daily)
    for name in ("a.csv", "b.csv"):
        (daily.root / "data" / name).unlink()
    for name in ("renamed.csv", "copy.csv"):
        log(daily, name, "02 09:00,4", "02 10:00,4")
    log(daily, "c.csv", "01 23:00,10")
    assert not take(daily).halts
    assert counts(daily) == {1: 13, 2: 8}


@pytest.mark.parametrize(("strategy", "expected"), [("append", 17), ("replace", 9)])
def test_a_file_over_the_times_of_an_archived_one_halts_until_the_strategy_is_set(daily, strategy, expected):
    log(daily, "a.csv", "02 09:00,4", "02 10:00,4")
    take(daily)
    (daily.root / "data/a.csv").unlink()
    log(daily, "b.csv", "02 09:00,4", "02 10:00,5", "03 09:00,1")
    [halt] = take(daily).halts
    assert "data/b.csv and data/a.csv" in halt
    assert "source.strategy" in halt
    assert counts(daily) == {2: 8, 3: 1}
    declare_log(daily, strategy=strategy)
    assert not take(daily).halts
    assert counts(daily) == {2: expected, 3: 1}


def test_removing_a_file_that_overlaps_ends_its_halt(daily):
    log(daily, "a.csv", "02 09:00,4", "02 10:00,4")
    take(daily)
    log(daily, "b.csv", "02 10:00,4")
    assert take(daily).halts
    (daily.root / "data/b.csv").unlink()
    assert not take(daily).halts
    assert counts(daily) == {2: 8}


def test_a_redated_first_event_counts_once_and_a_trimmed_day_stays(daily):
    rest = ["20 09:00,1", "20 10:00,1", "21 09:00,2", "21 10:00,2", "22 09:00,3", "22 10:00,3"]
    for events in (["01 12:00,5", *rest], ["21 12:00,5", *rest], ["21 12:00,5", *rest[2:]]):
        log(daily, "a.csv", *events)
        take(daily)
    assert counts(daily) == {20: 2, 21: 9, 22: 6}


@pytest.mark.parametrize(
    ("source", "first_day"), [({"trimmed": "keep", "strategy": "append"}, 7), ({"trimmed": "drop", "key": "time"}, 4)]
)
def test_a_file_that_is_trimmed_within_its_first_day_halts_until_trimmed_is_set(daily, source, first_day):
    events = ["01 09:00,1", "01 10:00,2", "01 11:00,4", "02 09:00,8", "02 11:00,8", "03 09:00,9", "03 11:00,9"]
    declare_log(daily, **source | {"trimmed": None})
    for kept in (events, events[1:]):
        log(daily, "a.csv", *kept)
        halts = take(daily).halts
    assert counts(daily) == {1: 7, 2: 16, 3: 18}
    assert ["`source.trimmed`" in halt for halt in halts] == [True]
    declare_log(daily, **source)
    for kept in (events[2:], [*events[2:], "04 11:00,5"]):
        log(daily, "a.csv", *kept)
        assert not take(daily).halts
    assert counts(daily) == {1: first_day, 2: 16, 3: 18, 4: 5}


def test_a_file_of_bare_dates_that_is_trimmed_within_its_first_day_halts(daily):
    events = ["01,1", "01,2", "02,4", "02,4", "03,5", "03,5"]
    for kept in (events, events[1:]):
        log(daily, "a.csv", *kept)
        halts = take(daily).halts
    assert "source.strategy" in halts[0]
    assert counts(daily) == {1: 3, 2: 8, 3: 10}


def test_a_merged_file_with_one_corrected_event_does_not_double_the_others(daily):
    declare_log(daily, strategy="append")
    events = [f"0{day} 09:00,{day}" for day in range(1, 7)]
    log(daily, "a.csv", *events)
    take(daily)
    (daily.root / "data" / "a.csv").unlink()
    log(daily, "all.csv", "01 09:00,9", *events[1:], "07 09:00,7")
    assert take(daily).halts
    assert counts(daily) == {day: day for day in range(1, 8)}


def test_an_event_that_leaves_a_file_of_one_date_is_taken_out(daily):
    declare_log(daily, key="cnt")
    for values in ([1, 2, 4], [1, 4]):
        log(daily, "a.csv", *(f"01,{value}" for value in values))
        assert not take(daily).halts
    assert counts(daily) == {1: 5}


def test_a_corrected_bad_event_ends_its_halt(daily):
    log(daily, "a.csv", "01,1", "01,x")
    assert take(daily).halts
    log(daily, "a.csv", "01,1", "01,2")
    assert not take(daily).halts
    assert counts(daily) == {1: 3}


@pytest.mark.parametrize("key", [None, "time"])
@pytest.mark.parametrize("how", ["new file", "overwritten", "appended"])
def test_undone_events_stay_out_when_later_ones_come(daily, key, how):
    declare_log(daily, strategy="append", key=key)
    first, wrong, later = ["01 09:00,1", "02 09:00,2", "02 18:00,2"], ["02 12:00,900", "03 09:00,900"], ["04 09:00,4"]
    log(daily, "a.csv", *first)
    take(daily)
    log(daily, "b.csv" if how == "new file" else "a.csv", *(first if how == "appended" else ()), *wrong)
    take(daily)
    undo(daily.ctx())
    assert counts(daily) == {1: 1, 2: 4}
    if how == "appended":
        log(daily, "a.csv", *first, *wrong, *later)
    log(daily, "late.csv", "02 13:00,10", *(() if how == "appended" else later))
    assert not take(daily).halts
    assert {day: total for day, total in counts(daily).items() if total} == {1: 1, 2: 14, 4: 4}


NEW_SETTINGS = {
    "spellings": {"spellings": "merge"},
    "values": {"missing": [900]},
    "measure": {"aggregate": {"cnt": "sum", "orders": "count", "n": "max"}},
    "key": {"key": "n"},
    "step": {"frequency": "12h"},
}


def numbered_log(project, name, *events):
    put(project, name, "time,cnt,n\n" + "".join(f"2024-01-{event},{event[:2]}{event[3:5]}\n" for event in events))


def day_totals(project):
    rows = published(project)
    return {day: total for day, total in rows.groupby(rows["time"].dt.day)["cnt"].sum().items() if total}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "how"),
    [
        *((setting, "appended") for setting in ("spellings", "measure", "key", "step")),
        ("values", "unchanged"),
        ("measure", "new file"),
    ],
)
def test_undone_events_stay_out_under_new_settings(daily, setting, how):
    first, wrong, later = ["01 09:00,1", "02 19:00,2"], ["03 09:00,900", "03 19:00,3"], ["04 19:00,4"]
    numbered_log(daily, "a.csv", *first)
    take(daily)
    numbered_log(daily, *(["b.csv"] if how == "new file" else ["a.csv", *first]), *wrong)
    take(daily)
    undo(daily.ctx())
    declare_log(daily, **NEW_SETTINGS[setting])
    if how == "unchanged":
        take(daily)
    numbered_log(daily, *(["c.csv"] if how == "new file" else ["a.csv", *first, *wrong]), *later)
    assert not take(daily).halts
    assert day_totals(daily) == {1: 1, 2: 2, 4: 4}
    if setting in ("spellings", "measure"):
        redo(daily.ctx())
        assert day_totals(daily) == {1: 1, 2: 2, 3: 903, 4: 4}


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["spellings", "measure"])
def test_an_undone_correction_stays_out_under_new_settings_until_it_changes(daily, setting):
    for count in (2, 900):
        numbered_log(daily, "a.csv", "01 09:00,1", f"02 09:00,{count}", "03 09:00,3")
        take(daily)
    undo(daily.ctx())
    declare_log(daily, **NEW_SETTINGS[setting])
    halts = take(daily).halts
    assert ["2024-01-02 that `ingest --undo` took back" in halt for halt in halts] == [True] * (setting == "measure")
    assert day_totals(daily) == {1: 1, 2: 2, 3: 3}
    numbered_log(daily, "a.csv", "01 09:00,1", "02 09:00,9", "03 09:00,3")
    assert not take(daily).halts
    assert day_totals(daily) == {1: 1, 2: 9, 3: 3}


def test_an_undo_of_new_settings_and_events_keeps_the_earlier_events_of_their_file(daily):
    log(daily, "a.csv", "01 09:00,1")
    log(daily, "b.csv", "02 09:00,2")
    take(daily)
    declare_log(daily, spellings="merge")
    log(daily, "b.csv", "02 09:00,2", "03 09:00,900")
    take(daily)
    undo(daily.ctx())
    log(daily, "c.csv", "04 09:00,4")
    assert not take(daily).halts
    assert counts(daily) == {1: 1, 2: 2, 4: 4}


def test_a_slow_item_is_zero_where_its_shops_file_came_and_a_late_shop_is_missing(project):
    declare_log(project, series="shop")
    for day in (1, 2, 4):
        items = ["a/tea", "a/jam"][: 2 if day == 1 else 1]
        put(project, f"a{day}.csv", "time,shop,cnt\n" + "".join(f"2024-01-0{day} 09:00,{one},1\n" for one in items))
    put(project, "b.csv", "time,shop,cnt\n2024-01-01 09:00,b/tea,1\n2024-01-02 09:00,b/tea,1\n")
    take(project)
    assert of_series(project, "a/jam") == {1: 1, 2: 0, 4: 0}
    assert of_series(project, "b/tea") == {1: 1, 2: 1}
    declare_log(project, series="shop", absent="unknown")
    take(project)
    assert of_series(project, "a/jam") == {1: 1}


def test_one_shops_export_that_stops_short_holds_back_only_its_own_day(project):
    declare_log(project, series="shop")
    for shop, hour in (("a", 20), ("b", 11)):
        lines = [f"2024-01-0{day} {20 if day < 8 else hour}:00,{shop},1\n" for day in range(1, 9)]
        put(project, f"{shop}.csv", "time,shop,cnt\n" + "".join(lines))
    take(project)
    assert [max(of_series(project, shop)) for shop in "ab"] == [8, 7]


def test_a_rolling_window_keeps_the_whole_sum_of_the_day_in_which_it_starts(daily):
    log(daily, "a.csv", "01 09:00,1", "02 09:00,2", "02 15:00,3", "03 09:00,4")
    take(daily)
    log(daily, "a.csv", "02 15:00,3", "03 09:00,4", "04 09:00,5")
    take(daily)
    assert counts(daily) == {1: 1, 2: 5, 3: 4, 4: 5}


def test_a_window_that_begins_within_a_day_does_not_replace_it(daily):
    declare_log(daily, strategy="replace")
    log(daily, "a.csv", "01 09:00,1", "01 15:00,2")
    log(daily, "b.csv", "01 15:00,2", "02 09:00,4", "02 12:00,4")
    assert not take(daily).halts
    assert counts(daily) == {1: 3, 2: 8}
    log(daily, "c.csv", "02 12:00,4", "02 15:00,1", "03 09:00,1")
    assert "source.key" in take(daily).halts[0]


def test_exports_that_repeat_events_are_not_appended(daily):
    declare_log(daily, strategy="append")
    shared = ("01 09:00,1", "01 10:00,1", "01 11:00,1")
    log(daily, "a.csv", *shared)
    log(daily, "b.csv", "02 09:00,1", *shared)
    assert "count twice" in take(daily).halts[0]


def test_an_event_that_is_sent_again_replaces_itself_by_its_key(project):
    declare(project, path="data", frequency="1d", aggregate={"cnt": "sum"}, key="id", features=())
    put(project, "a.csv", "id,time,cnt\n1,2024-01-01 09:00,1\n2,2024-01-01 10:00,2\n")
    take(project)
    put(project, "b.csv", "id,time,cnt\n2,2024-01-02 10:00,5\n")
    take(project)
    assert counts(project) == {1: 1, 2: 5}


@pytest.mark.parametrize(("strategy", "expected"), [(None, 7), ("replace", 5)])
def test_an_event_that_a_later_export_lacks_goes_only_under_replace(project, strategy, expected):
    declare_log(project, key="id", strategy=strategy)
    put(project, "a.csv", "id,time,cnt\n1,2024-01-01 09:00,1\n2,2024-01-01 10:00,2\n")
    put(project, "b.csv", "id,time,cnt\n1,2024-01-01 09:00,5\n3,2024-01-02 10:00,1\n")
    assert not take(project).halts
    assert counts(project) == {1: expected, 2: 1}


def test_a_query_holds_all_its_events_without_a_strategy(project):
    file = project.root / "shop.db"
    declare_log(project, path=None, url=f"sqlite:///{file}", table="sales")
    for events in (["01,1", "01,2", "02,4"], ["01,1", "02,5", "03,6"]):
        with closing(sqlite3.connect(file)) as database:
            rows = pd.DataFrame([f"2024-01-{event}".split(",") for event in events], columns=["time", "cnt"])
            rows.to_sql("sales", database, if_exists="replace", index=False)
        assert not take(project).halts
    assert counts(project) == {1: 1, 2: 5, 3: 6}


def test_an_open_day_is_no_actual_nor_is_one_whose_export_was_taken_early(daily):
    noon = datetime(2024, 1, 2, 12, tzinfo=UTC)
    log(daily, "a.csv", "01 09:00,1", "01 18:00,1", "02 09:00,5", modified=noon.timestamp())
    for now in ("2024-01-02 12:00", "2024-01-03 06:00"):
        ingest(daily.ctx(now=now))
        assert counts(daily) == {1: 2}
    log(daily, "a.csv", "01 09:00,1", "01 18:00,1", "02 09:00,5", "02 19:00,1", modified=noon.timestamp() + 7 * 3600)
    ingest(daily.ctx(now="2024-01-09 06:00"))
    assert counts(daily) == {1: 2, 2: 6}


def test_a_last_day_that_stops_far_short_is_no_actual(daily):
    log(daily, "a.csv", *(f"0{day} 20:0{day},1" for day in range(1, 8)), "08 11:00,1")
    take(daily)
    assert counts(daily) == dict.fromkeys(range(1, 8), 1)


def test_a_bad_event_halts_its_day_and_is_named(daily):
    log(daily, "a.csv", "01 09:00,1", "02 09:00,x", "02 10:00,1", "03 09:00,3")
    assert "data/a.csv, line 3" in take(daily).halts[0]
    assert counts(daily) == {1: 1, 3: 3}


def test_the_model_may_use_only_what_is_aggregated(project):
    declare(project, frequency="1d", aggregate={"cnt": "count"})
    with pytest.raises(UsageError, match="uses temp"):
        project.ctx()


@pytest.mark.parametrize(
    ("frequency", "rule", "zoned", "file", "is_plain"),
    [
        ("1h", "h", True, "a.csv", True),
        ("1d", "D", False, "a.csv", True),
        ("1d", "D", True, "a.parquet", True),
        ("1w", "W-MON", True, "a.csv", False),
        ("1mo", "MS", False, "a.csv", False),
    ],
)
def test_sums_agree_with_pandas_as_the_clocks_change(project, monkeypatch, frequency, rule, zoned, file, is_plain):
    if is_plain:
        monkeypatch.delattr(partial.Summer, "_events")
    else:
        monkeypatch.setattr(plain, "suits", lambda _: False)
    random, zone = np.random.default_rng(0), "Europe/Berlin"
    earlier = 29 * 24 if frequency == "1mo" else 0  # hours, so that March is whole
    times = pd.Timestamp("2024-03-24", tz=zone) + pd.to_timedelta(
        random.integers(-earlier * 3_600, 287 * 3_600, 600), "s"
    )
    events = pd.DataFrame({"at": times, "shop": random.choice(["a", "b"], 600), "cnt": random.integers(1, 9, 600)})
    events["price"] = random.integers(100, 999, 600) / 100
    written = events if zoned else events.assign(at=times.tz_localize(None))
    written.to_parquet(project.root / "data" / file) if "parquet" in file else project.deliver(written, f"data/{file}")
    how = {"cnt": "sum", "price": "mean", "orders": "count"}
    declare(project, "data", time="at", series="shop", timezone=zone, frequency=frequency, aggregate=how, features=())
    assert not take(project).halts
    for shop, own in events.assign(orders=1).groupby("shop"):
        expected = own.resample(rule, on="at", closed="left", label="left").agg(how)
        if frequency in ("1w", "1mo"):  # The log begins and ends partway through a period.
            expected = expected[1:-1]
        found = published(project).groupby("shop").get_group(shop).set_index("time")[list(how)]
        assert list(found.index[: len(expected)]) == list(expected.index)
        np.testing.assert_allclose(found[: len(expected)], expected)
        assert not found["orders"][len(expected) :].any()
