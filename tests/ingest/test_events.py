"""`source.aggregate`: logs of events."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from lastgood.errors import UsageError
from lastgood.ingest.events import partial
from lastgood.steps.ingest import ingest
from tests.support.deliveries import counts, declare, published, put, take


def log(project, name, *events, modified=None):
    """Each event is its day and time in January 2024, and its value."""
    put(project, name, "time,cnt\n" + "".join(f"2024-01-{event}\n" for event in events), modified)


@pytest.fixture
def daily(project):
    declare(project, path="data", frequency="1d", aggregate={"cnt": "sum"}, features=())
    return project


def test_a_day_without_events_is_zero_and_late_and_corrected_events_change_their_sums(daily):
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
    for name in ("b_fixed.csv", "copy.csv"):
        log(daily, name, "02 09:00,4", "02 10:00,5")
    log(daily, "c.csv", "01 23:00,10", "03 09:00,7")
    assert not take(daily).halts
    assert counts(daily) == {1: 13, 2: 9, 3: 7}


def test_a_rolling_window_keeps_the_whole_sum_of_the_day_in_which_it_starts(daily):
    log(daily, "a.csv", "01 09:00,1", "02 09:00,2", "02 15:00,3", "03 09:00,4")
    take(daily)
    log(daily, "a.csv", "02 15:00,3", "03 09:00,4", "04 09:00,5")
    take(daily)
    assert counts(daily) == {1: 1, 2: 5, 3: 4, 4: 5}


def test_exports_that_overlap_halt(daily):
    shared = ("01 09:00,1", "01 10:00,1", "01 11:00,1")
    log(daily, "a.csv", *shared)
    log(daily, "b.csv", *shared, "02 09:00,1")
    assert "count twice" in take(daily).halts[0]


def test_an_event_that_is_sent_again_replaces_itself_by_its_key(project):
    declare(project, path="data", frequency="1d", aggregate={"cnt": "sum"}, key="id", features=())
    put(project, "a.csv", "id,time,cnt\n1,2024-01-01 09:00,1\n2,2024-01-01 10:00,2\n")
    take(project)
    put(project, "b.csv", "id,time,cnt\n2,2024-01-02 10:00,5\n")
    take(project)
    assert counts(project) == {1: 1, 2: 5}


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
    ("frequency", "rule", "zoned", "file", "scanned"),
    [
        ("1h", "h", True, "a.csv", True),
        ("1d", "D", False, "a.csv", True),
        ("1d", "D", True, "a.parquet", True),
        ("1w", "W-MON", True, "a.csv", False),
        ("1mo", "MS", False, "a.csv", False),
    ],
)
def test_sums_agree_with_pandas_as_the_clocks_change(project, monkeypatch, frequency, rule, zoned, file, scanned):
    if scanned:
        monkeypatch.setattr(partial, "SCANNED_FROM_BYTES", 0)
        monkeypatch.delattr(partial.Summer, "_parsed")
    random, zone = np.random.default_rng(0), "Europe/Berlin"
    times = pd.Timestamp("2024-03-24", tz=zone) + pd.to_timedelta(random.integers(0, 287 * 3_600, 600), "s")
    events = pd.DataFrame({"at": times, "shop": random.choice(["a", "b"], 600), "cnt": random.integers(1, 9, 600)})
    events["price"] = random.integers(100, 999, 600) / 100
    written = events if zoned else events.assign(at=times.tz_localize(None))
    written.to_parquet(project.root / "data" / file) if "parquet" in file else project.deliver(written, f"data/{file}")
    how = {"cnt": "sum", "price": "mean", "orders": "count"}
    declare(project, "data", time="at", series="shop", timezone=zone, frequency=frequency, aggregate=how, features=())
    assert not take(project).halts
    for shop, own in events.assign(orders=1).groupby("shop"):
        expected = own.resample(rule, on="at", closed="left", label="left").agg(how)
        found = published(project).groupby("shop").get_group(shop).set_index("time")[list(how)]
        assert list(found.index[: len(expected)]) == list(expected.index)
        np.testing.assert_allclose(found[: len(expected)], expected)
        assert not found["orders"][len(expected) :].any()
