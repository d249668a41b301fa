"""Features from a joined log of events. Expected values come from a loop over the events, or from SQL."""

import shutil
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pytest

import lastgood
from lastgood.errors import LastgoodError, UsageError
from lastgood.steps import ingest
from tests.serve.test_serve import serving
from tests.support.deliveries import declare, put, take
from tests.support.live import today

ROWS = {"key": "id", "model": {"task": "classification"}}
ORDERS = {"path": "data/orders", "time": "at", "on": "customer", "aggregate": {"amount": "sum", "n": "count"}}
ALL_WAYS = {"amount": "sum", "price": "mean", "low": "min", "high": "max", "n": "count"}
SPANS = {"5h": pd.Timedelta(hours=5), "2d": pd.DateOffset(days=2), "1mo": pd.DateOffset(months=1)}


def deliver_orders(project, events, number=1):
    put(project, f"orders/{number}.csv", events.to_csv(index=False))


def column(project, name):
    return project.ctx().rows.read()[name].fillna(-1).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_windows_equal_a_loop_over_the_events(project, seed):
    """Across a change of the clocks, with ties, empty values, unknown keys and files that overlap in time."""
    random, on = np.random.default_rng(seed), [["customer"], ["customer", "shop"], [], ["customer"]][seed]

    def draw(size, customers):
        hours = pd.to_timedelta(random.integers(0, 24 * 50, size), unit="h")
        times = (pd.Timestamp("2024-03-01 12:00", tz="UTC") + hours).tz_convert("Europe/Berlin")
        keys = {"customer": random.choice(customers, size), "shop": random.choice(["x", "y"], size)}
        return pd.DataFrame({"at": times, **keys, "id": np.arange(size)})

    events, rows = draw(900, ["007", "7", "b"]), draw(60, ["007", "7", "b", "new"]).rename(columns={"at": "time"})
    for name in list(ALL_WAYS)[:-1]:
        events[name] = np.where(random.random(900) < 0.1, np.nan, random.normal(5, 20, 900).round(2))
    join = ORDERS | {"on": on, "aggregate": ALL_WAYS, "windows": list(SPANS)}
    join |= {"key": "id"} if seed == 3 else {"strategy": "append"}
    declare(project, features=["o_n_2d"], timezone="Europe/Berlin", join={"o": join}, **ROWS)
    project.deliver(rows.assign(cnt="no"))
    for number, part in enumerate((events[:600], events[500 if seed == 3 else 600 :])):
        deliver_orders(project, part, number)
        assert not take(project).halts
    got = project.ctx().rows.read().set_index("id")
    for row in rows.itertuples():
        own = events[(events[on] == rows.loc[row.Index, on]).all(axis=1) & (events["at"] < row.time)]
        since = (row.time.tz_localize(None) - own["at"].dt.tz_localize(None).max()) / pd.Timedelta(days=1)
        expected = {"o_days_since": since}
        for span, length in SPANS.items():
            start = row.time - length if span == "5h" else row.time.tz_localize(None) - length
            inside = own[(own["at"] if span == "5h" else own["at"].dt.tz_localize(None)) >= start].assign(n=1)
            expected |= {f"o_{name}_{span}": inside[name].agg(how) for name, how in ALL_WAYS.items()}
        assert got.loc[str(row.id), list(expected)].to_dict() == pytest.approx(expected, nan_ok=True, abs=1e-9)


def test_windows_of_real_orders_equal_a_range_join(project, real_data):
    orders = pd.read_csv(real_data / "streams/orders.csv.gz", dtype={"customer": str}, parse_dates=["time"])
    days = pd.DataFrame({"time": pd.to_datetime(["2021-02-15", "2021-09-01", "2022-06-30"])})
    rows = orders[["customer"]].drop_duplicates().merge(days, how="cross").assign(cnt="no")
    project.deliver(rows)
    shutil.copy(real_data / "streams/orders.csv.gz", project.root / "data")
    join = ORDERS | {"path": "data/orders.csv.gz", "time": "time", "windows": ["30d", "90d"]}
    declare(project, features=["orders_n_30d"], join={"orders": join}, **ROWS | {"key": ["customer", "time"]})
    assert not take(project).halts
    sums = "".join(
        f", coalesce(sum(amount) FILTER (r.time - o.time <= INTERVAL {days} DAY), 0) AS orders_amount_{days}d"
        f", count(amount) FILTER (r.time - o.time <= INTERVAL {days} DAY) AS orders_n_{days}d"
        for days in (30, 90)
    )
    expected = duckdb.sql(
        f"SELECT date_diff('day', max(o.time), r.time) AS orders_days_since {sums} FROM rows r LEFT JOIN orders o "
        "ON r.customer = o.customer AND o.time < r.time GROUP BY r.time, r.customer ORDER BY r.time, r.customer"
    ).df()
    got = project.ctx().rows.read().sort_values(["time", "customer"])[list(expected)]
    assert expected["orders_n_90d"].sum() > 10_000
    np.testing.assert_allclose(got, expected.astype(float), atol=1e-9)


def test_an_event_with_only_a_date_counts_from_the_next_day(project):
    declare(project, features=["o_n_1d"], join={"o": ORDERS | {"windows": "1d"}}, **ROWS)
    put(project, "orders/1.csv", "at,customer,amount\n2024-01-04,a,1\n2024-01-05,a,10\n2024-01-05,a,10\n")
    put(project, "rides.csv", "id,time,customer,cnt\n1,2024-01-05 15:00,a,no\n2,2024-01-06 15:00,a,no\n")
    take(project)
    assert column(project, "o_amount_1d") == [1, 20]
    assert column(project, "o_days_since") == [1, 1]


def test_a_row_gets_the_sums_of_the_last_step_that_ended_before_it(project):
    declare(project, features=["n"], join={"o": ORDERS | {"frequency": "1mo"}}, **ROWS)
    put(project, "orders/1.csv", "at,customer,amount\n2024-01-09,a,1\n2024-02-01,a,10\n2024-02-29,a,10\n")
    days = ["2024-01-20", "2024-02-01", "2024-02-29 23:00", "2024-03-01"]
    put(project, "rides.csv", "id,time,customer,cnt\n" + "".join(f"{day},{day},a,no\n" for day in days))
    take(project)
    assert column(project, "amount") == [-1, 1, 1, 20]


def test_a_month_that_is_stamped_with_its_last_day_is_not_known_before(project):
    declare(project, join={"w": {"path": "data/w.csv", "time": "month"}}, **ROWS)
    put(project, "w.csv", "month,temp\n2024-01-31,1\n2024-02-29,2\n2024-03-31,3\n")
    put(project, "rides.csv", "id,time,cnt\n1,2024-02-01,no\n2,2024-02-29,no\n3,2024-03-30,no\n")
    take(project)
    assert column(project, "temp") == [1, 2, 2]


@pytest.mark.parametrize(("keys", "name"), [({"windows": "1d"}, "o_amount_1d"), ({"frequency": "1d"}, "amount")])
def test_a_forecast_gets_the_events_that_its_earliest_issue_had(project, keys, name):
    """With three days ahead, the 8th is first forecast on the morning of the 6th, which knows the 5th."""
    declare(project, features=[name], model={"horizon": "3d"}, join={"o": ORDERS | {"on": []} | keys})
    days = pd.date_range("2024-01-01", "2024-01-10")
    project.deliver(pd.DataFrame({"time": days, "cnt": 1}))
    deliver_orders(project, pd.DataFrame({"at": days + pd.Timedelta(hours=3), "amount": days.day}))
    take(project)
    assert column(project, name)[7:] == [5, 6, 7]
    known = project.ctx(now="2024-01-11 06:00").rows_for(date(2024, 1, 11))
    assert known.read(date(2024, 1, 8), date(2024, 1, 13), ["time", name])[name].tolist() == [5, 6, 7, 8, 9, 10]


def test_late_events_checks_undo_and_other_windows(project):
    join = ORDERS | {"windows": "9d", "strategy": "append"}
    options = {"features": ["o_days_since"], "checks": [{"column": "amount", "max": 500}], **ROWS}
    declare(project, join={"o": join}, **options)
    put(project, "rides.csv", "id,time,customer,cnt\n1,2024-01-06,a,no\n")
    for number, event in enumerate(["05 10:00,a,1", "05 09:00,a,20"]):
        put(project, f"orders/{number}.csv", f"at,customer,amount\n2024-01-{event}\n")
        take(project)
        (project.root / f"data/orders/{number}.csv").rename(project.root / f"{number}.csv")
    assert column(project, "o_amount_9d") == [21]
    ingest.undo(project.ctx())
    put(project, "orders/2.csv", "at,customer,amount\n2024-01-05 11:00,a,100\n")
    take(project)
    assert column(project, "o_amount_9d") == [101]
    for step, expected in [(ingest.undo, 1), (ingest.redo, 101), (ingest.redo, 121)]:
        step(project.ctx())
        assert column(project, "o_amount_9d") == [expected]
    declare(project, join={"o": join | {"windows": "2w"}}, **options)
    put(project, "orders/3.csv", "at,customer,amount\n2024-01-04 11:00,a,999\n2024-01-05 12:00,a,300\n")
    assert "is over 500" in take(project).halts[0]
    assert column(project, "o_amount_2w") == [421]


def test_a_log_that_has_stopped_needs_a_person(project):
    declare(project, features=["o_n_7d"], join={"o": ORDERS | {"windows": "7d"}}, **ROWS)
    put(project, "orders/1.csv", "at,customer,amount\n2024-01-01,a,1\n2024-01-02,a,1\n")
    put(project, "rides.csv", "id,time,customer,cnt\n1,2024-01-04,a,no\n")
    assert not take(project).warnings
    put(project, "rides.csv", "id,time,customer,cnt\n1,2024-01-04,a,no\n2,2024-01-09,a,no\n")
    assert "no event after 2024-01-02" in take(project).warnings[0]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"windows": "30"}, "not a duration"), ({"windows": "0d"}, "longer than"), ({"aggregate": {}}, "needs `aggr")],
)
def test_unusable_windows_are_refused(project, keys, cause):
    declare(project, join={"o": ORDERS | {"windows": "7d"} | keys}, **ROWS)
    with pytest.raises(UsageError, match=cause):
        project.ctx()


@pytest.mark.slow
def test_the_daily_run_serve_and_the_api_agree(project):
    """A customer is `keen` after two orders or more in the week before."""
    random, start = np.random.default_rng(0), pd.Timestamp(today()) - pd.Timedelta(days=50)

    def draw(size):
        times = start + pd.to_timedelta(np.sort(random.integers(0, 50 * 1440, size)), unit="min")
        return pd.DataFrame({"time": times, "customer": random.integers(40, size=size)})

    events, rows = draw(500).assign(amount=1), draw(900).rename_axis("id").reset_index()
    pairs = rows.merge(events, on="customer")
    recent = pairs[(pairs["time_x"] - pairs["time_y"]).between(pd.Timedelta("1min"), pd.Timedelta("7D"))]
    keen = recent.groupby("id").size().reindex(rows["id"], fill_value=0).to_numpy() >= 2
    is_new = rows["time"].dt.date == rows["time"].max().date()
    project.deliver(rows.assign(cnt=np.where(is_new, None, np.where(keen, "keen", "idle"))))
    deliver_orders(project, events.rename(columns={"time": "at"}))
    model = {"target": "cnt", "task": "classification", "features": ["o_n_7d", "o_days_since"]}
    model |= {"estimator": "sklearn.tree.DecisionTreeClassifier", "params": {"max_depth": 2}}
    source = {"path": "data/rides.csv", "time": "time", "key": "id", "delay": "1d"}
    project.pipeline(source=source | {"join": {"o": ORDERS | {"windows": "7d"}}}, model=model, gate=False)
    project.json("train", "bike")
    project.json("score", "bike")
    expected, sent = np.where(keen, "keen", "idle")[is_new].tolist(), rows[is_new].astype({"time": str})
    assert len(set(expected)) == 2
    assert project.export("forecasts")["prediction"].tail(len(sent)).tolist() == expected
    client = lastgood.open_pipeline("bike", project.root)
    assert client.predict(sent)["prediction"].tolist() == expected
    assert set(client.predict(sent.assign(o_n_7d=5))["prediction"]) == {"keen"}
    with pytest.raises(LastgoodError, match="need customer"):
        client.predict(sent.drop(columns="customer"))
    with serving(project) as server:
        answer = server.post("bike", sent.to_dict("records")).json()
    assert [row["prediction"] for row in answer["rows"]] == expected
    first, last = (str(today() - pd.Timedelta(days=days)) for days in (6, 4))
    assert client.replay(first, last)["accuracy"] > 0.95


@pytest.mark.parametrize(("name", "stamp"), [("big.csv", "%F %T"), ("big.csv", "%FT%T%z"), ("big.parquet", None)])
def test_a_plain_log_gives_the_same_windows_without_the_general_reader(project, monkeypatch, name, stamp):
    monkeypatch.setattr("lastgood.ingest.events.partial.Summer._events", None)
    declare(project, features=["O_n_1h"], timezone="Asia/Kolkata", join={"o": ORDERS | {"windows": "1H"}}, **ROWS)
    put(project, "rides.csv", "id,time,customer,cnt\n1,2024-01-06 10:00:30,a,no\n")
    times = pd.to_datetime([f"2024-01-06 {time}" for time in ("09:00:29", "09:00:30", "10:00:29", "10:00:30")])
    events = pd.DataFrame({"at": times.tz_localize("Asia/Kolkata"), "customer": "a", "amount": [1, None, 4, 8]})
    (project.root / "data/orders").mkdir()
    file = project.root / "data/orders" / name
    events.to_csv(file, index=False, date_format=stamp) if stamp else events.to_parquet(file)
    assert not take(project).halts
    assert (column(project, "O_n_1h"), column(project, "o_amount_1h")) == ([2], [4])


def test_a_log_that_is_missing_or_empty_stops_nothing(project):
    declare(project, features=["o_n_7d"], join={"o": ORDERS | {"windows": "7d"}}, **ROWS)
    put(project, "rides.csv", "id,time,customer,cnt\n1,2024-01-04,a,no\n")
    assert "no such file" in take(project).halts[0]
    assert column(project, "o_days_since") == [-1]
    put(project, "orders/1.csv", "at,customer,amount\n")
    assert "has no events" in take(project).warnings[0]
    put(project, "orders/1.csv", "at,customer,amount\n2024-01-03,a,\n")
    assert not take(project).halts
    assert (column(project, "o_n_7d"), column(project, "o_amount_7d")) == ([1], [0])
