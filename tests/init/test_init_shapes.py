"""What `init` proposes for wide files, logs of events and one file for each series is what ingest then publishes."""

import numpy as np
import pandas as pd
import pytest

from tests.support.deliveries import published, put, take

DAYS = pd.date_range("2024-01-01", periods=40).strftime("%Y-%m-%d")
LEVELS = np.random.default_rng(0).integers(100, 200, 40)
COUNTS = pd.DataFrame({"Mill Road": 2 * LEVELS + np.arange(40), "Quay": LEVELS}, DAYS)


def after_init(project, *flags, path="data/rides.csv"):
    outcome = project.run("init", path, "--name", "bike", *flags)
    assert outcome.code == 0, outcome.text
    assert not take(project).halts
    return published(project)


def test_columns_that_move_together_are_series_and_their_total_is_not(project):
    project.deliver(COUNTS.assign(Total=COUNTS.sum(axis=1)).reset_index(names="Date"))
    assert after_init(project).groupby("series")["value"].sum().to_dict() == COUNTS.sum().to_dict()


def test_one_column_for_each_date(project):
    project.deliver(COUNTS.T.reset_index(names="Counter"))
    assert after_init(project, "--target", "cnt").groupby("Counter")["cnt"].sum().to_dict() == COUNTS.sum().to_dict()


@pytest.mark.parametrize("headers", [range(24), [f"HE{hour}" for hour in range(1, 25)]])
def test_one_column_for_each_hour(project, headers):
    project.deliver(pd.DataFrame(np.tile(np.arange(24), (40, 1)), DAYS, list(headers)).reset_index(names="date"))
    rows = after_init(project, "--target", "load")
    assert len(rows) == 960
    assert (rows["time"].dt.hour == rows["load"]).all()


@pytest.mark.parametrize(("pattern", "series"), [("{}.csv", "filename"), ("site={}/a.csv", "site")])
def test_one_file_for_each_series(project, pattern, series):
    for name, counts in COUNTS.items():
        put(project, pattern.format(name), counts.rename("cnt").to_csv(index_label="date"))
    assert after_init(project, path="data").groupby(series)["cnt"].sum().to_dict() == COUNTS.sum().to_dict()


@pytest.mark.parametrize(("target", "each"), [("units", 2), ("orders", 1)])
def test_a_log_of_events(project, target, each):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 30 * 86_400, 500), "s")
    events = pd.DataFrame({"id": range(500), "at": times.strftime("%d.%m.%Y %H:%M:%S"), "units": 2})
    project.deliver(events.assign(store=random.choice([7, 8], 500)))
    rows = after_init(project, "--target", target)
    assert (len(rows), rows[target].sum()) == (60, 500 * each)


def test_a_log_is_summed_once_its_series_are_named_and_its_count_is_offered_as_a_target(project):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 30 * 86_400, 500), "s")
    orders = pd.DataFrame({"id": range(500), "at": times, "kind": random.choice(["tea", "cake"], 500)})
    lines = pd.concat([orders.assign(price=2.5), orders.assign(price=4)])
    project.deliver(lines.assign(grams=random.uniform(1, 9, 1000)))
    assert "grams, orders." in project.run("init", "data/rides.csv", "--name", "bike").err
    rows = after_init(project, "--target", "price", "--series", "kind")
    assert (len(rows), rows["price"].sum()) == (60, 500 * 6.5)
