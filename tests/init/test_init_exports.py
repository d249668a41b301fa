"""What `init` proposes for the exports of shops, lenders and hotels can be ingested whole, and leaks nothing."""

import io
import sys

import numpy as np
import pandas as pd
import pytest

from lastgood.cli.main import run
from lastgood.init import sample
from lastgood_core.settings import Settings
from lastgood_training.grid import infer_grid
from tests.support.deliveries import declare, published, put, take


@pytest.fixture
def random():
    return np.random.default_rng(0)


def propose(project, rows, target, *flags):
    project.deliver(rows)
    return project.json("init", "data/rides.csv", "--name", "bike", "--target", target, "--force", *flags)


def ingested(project):
    assert take(project).halts == []
    return published(project)


def days(offsets):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(offsets, "D")


def bills(random, count=200):
    billed, wait = days(np.sort(random.integers(0, 150, count))), random.integers(5, 60, count)
    columns = {"id": [f"B{row}" for row in range(count)], "paid": billed + pd.to_timedelta(wait, "D")}
    columns |= {"joined": days(-random.integers(0, 5000, count)), "billed": billed}
    return pd.DataFrame(columns).assign(size=random.integers(9, 900, count), wait=wait, late=(wait - 30).clip(0))


def test_a_key_that_a_few_rows_share_is_widened_by_the_time(project, random):
    rows = bills(random)[["id", "billed", "size", "late"]]
    rows.loc[[150, 199], "id"] = ["B1", "B2"]
    assert propose(project, rows, "late")["key"] == ["id", "billed"]
    assert len(ingested(project)) == 200


@pytest.mark.parametrize("most_cells", [10**6, 10])
def test_a_series_is_widened_by_an_attribute_and_never_by_the_weather(project, random, monkeypatch, most_cells):
    monkeypatch.setattr(sample, "MOST_CELLS", most_cells)
    rows = pd.DataFrame({"day": days(np.repeat(range(60), 4)), "site": list("abcd") * 60, "unit": "main"})
    rows = rows.assign(sky=random.choice(["sun", "fog"], 240), cnt=random.poisson(50, 240))
    (project.root / "data/many").mkdir()
    project.deliver(rows[:100], "data/many/a.csv")
    project.deliver(pd.concat([rows[100:], rows[-1:].assign(sky="hail", unit="annex")]), "data/many/b.csv")
    assert project.json("init", "data/many", "--name", "bike")["series"] == ["site", "unit"]
    assert len(ingested(project)) == 241

    proposal = propose(project, pd.concat([rows, rows[-1:].assign(sky="hail")]), "cnt")
    assert proposal["series"] == "site" and "two different rows" in proposal["halts"][0]


def test_the_trial_tells_of_a_bad_cell_and_leaves_nothing_behind(project, monkeypatch):
    monkeypatch.setenv("LASTGOOD_DATABASE_URL", f"sqlite:///{project.root}/shared.db")
    project.deliver(pd.DataFrame({"day": days(range(10)), "cnt": [*range(9), "Ann"]}))
    said = project.run("init", "data/rides.csv").out
    assert "line 11, column cnt: 'Ann' is not a number" in said and "It cannot be trained yet" in said
    assert "Ann" not in (project.root / "pipelines/rides.yaml").read_text()
    assert not (project.root / "shared.db").exists()


def test_returns_may_outweigh_a_days_sales(project):
    rows = pd.DataFrame({"at": days(np.arange(120) // 3)})
    propose(project, rows.assign(units=np.where(rows.index == 4, -2, 5)), "units")
    project.deliver(rows.assign(units=np.where(rows.index == 4, -99, 5)))
    assert ingested(project)["units"].min() == -89


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_events_own_date_is_taken_and_the_others_are_listed(project, random, shuffled):
    rows = bills(random)
    proposal = propose(project, rows.sample(frac=1, random_state=0) if shuffled else rows, "late")
    assert (proposal["time"], proposal["choices"][0]["answers"]) == (["billed"], ["billed", "paid", "joined"])
    assert (proposal["features"], proposal["left_out"]["wait"]) == (["size"], "it gives late away")
    assert "--time paid or --time joined" in (project.root / "pipelines/bike.yaml").read_text()


def test_a_date_in_three_columns_is_found_beside_an_outcomes_date(project, random):
    rows = bills(random)
    parts = {f"stay_{unit}": getattr(rows["billed"].dt, unit) for unit in ("year", "month", "day")}
    assert propose(project, rows[["id", "paid", "size", "late"]].assign(**parts), "late")["time"] == list(parts)
    assert sorted(ingested(project)["time"].dt.date) == list(rows["billed"].dt.date)


def test_codes_in_the_form_of_a_date_are_ids(project, random):
    rows = bills(random)[["billed", "size", "late"]].assign(code=[f"{row + 100}-67-8428" for row in range(200)])
    assert propose(project, rows, "late")["key"] == ["code"]


def test_what_comes_with_the_outcome_is_left_out(project, random):
    state, lent = random.choice(["repaid", "lost", "open"], 300), random.integers(100, 9000, 300)
    rows = pd.DataFrame({"lent": lent, "why": np.where(state == "lost", random.choice(["a", "b"], 300), "")})
    assert propose(project, rows.assign(state=state), "state")["features"] == ["lent"]
    rows = rows[["lent"]].assign(back=np.where(state == "repaid", lent, lent // 3), state=state == "repaid")
    assert propose(project, rows, "state")["features"] == ["lent"]


@pytest.mark.parametrize(
    ("values", "task"), [((0, 1), "classification"), ((1, 2), "classification"), ((1, 2, 3), "regression")]
)
def test_two_values_are_classes(project, random, values, task):
    proposal = propose(project, pd.DataFrame({"size": random.random(60), "grade": random.choice(values, 60)}), "grade")
    assert proposal["task"] == task
    assert [choice["flag"] for choice in proposal["choices"]] == ([] if 0 in values else ["--task"])


def test_many_categories_stay_unless_most_rows_hold_a_rare_one(project, random):
    shops = np.where(np.arange(1500) < 300, np.arange(1500), random.integers(0, 30, 1500))
    rows = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "buyer": [f"b{row // 2}" for row in range(1500)]})
    proposal = propose(project, rows.assign(clerk=random.choice(["Ann Lee", "Bo Ek"], 1500)), "clerk")
    assert (proposal["features"], proposal["checks"]) == (["shop"], [])


@pytest.mark.parametrize("on_every_line", [False, True])
def test_an_order_of_several_lines_counts_once(project, random, on_every_line):
    orders = pd.DataFrame({"no": [f"#{row}" for row in range(90)], "total": random.integers(5, 99, 90)})
    orders["at"] = days(np.sort(random.random(90)) * 30).floor("min")
    lines = orders.loc[orders.index.repeat(random.integers(1, 4, 90))]
    lines = lines.assign(total=lines["total"].where(on_every_line | ~lines.duplicated()), line=range(len(lines)))
    propose(project, lines, "total")
    assert ingested(project)["total"].sum() == orders["total"].sum()
    project.json("init", "data/rides.csv", "--target", "orders", "--name", "count")
    take(project, "count")
    assert published(project, "count")["orders"].sum() == 90


def test_an_unnamed_index_that_starts_again_is_no_feature_and_no_series(project, random):
    parts = [pd.DataFrame({"day": days(range(40)), "site": site, "cnt": random.poisson(9, 40)}) for site in "ab"]
    put(project, "rides.csv", pd.concat(parts).to_csv())
    proposal = project.json("init", "data/rides.csv")
    assert (proposal["series"], proposal["features"]) == ("site", [])


def test_codes_that_are_mostly_a_number_are_text(project, random):
    rows = pd.DataFrame({"time": days(range(200)), "temp": random.choice(list("0ab"), 200, p=[0.9, 0.06, 0.04])})
    project.deliver(rows := rows.assign(cnt=random.poisson(50, 200)))
    declare(project)
    assert list(ingested(project)["temp"]) == list(rows["temp"])
    proposal = propose(project, rows, "cnt")
    assert (proposal["features"], proposal["types"]) == (["temp"], {"temp": "text"})


def test_a_dollar_with_its_country_is_one_currency(project):
    propose(project, pd.DataFrame({"day": days(range(3)), "cost": ["US$1,200.50", "US$3.00", "-US$2.00"]}), "cost")
    assert list(ingested(project)["cost"]) == [1200.5, 3, -2]


def test_stacked_years_quarters_and_months_are_refused_by_name(project):
    periods = ["Unit", "2022", "2023", "2022 Q1", "2022 Q2", "2022 JAN", "2022 FEB", "2022 MAR"]
    project.deliver(pd.DataFrame({"Title": periods, "Rate": ["%", *range(7)]}))
    assert "Title mixes years, quarters and months" in project.run("init", "data/rides.csv").err


@pytest.mark.parametrize(("step", "horizon"), [(14, "84d"), (28, "168d")])
def test_rows_weeks_apart_get_a_horizon_that_reaches_the_next(project, random, step, horizon):
    rows = pd.DataFrame({"day": days(np.arange(-60, 0) * step), "cnt": random.poisson(99, 60)})
    assert propose(project, rows, "cnt")["horizon"] == horizon


@pytest.mark.parametrize(("stamps", "later", "offset"), [("BME", 0, -1), ("LWOM-FRI", 0, -1), ("MS", 27, 27)])
def test_months_that_are_stamped_near_their_end_are_forecast_for_their_last_day(stamps, later, offset):
    times = pd.date_range("2020-01-01", periods=30, freq=stamps, tz="UTC") + pd.Timedelta(days=later)
    assert infer_grid(pd.DataFrame({"time": times}), Settings("cnt", period="month")).offset_days == offset


def test_on_a_terminal_it_asks(project, random, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    project.deliver(
        bills(random).assign(grade=random.choice([1, 2, 3], 200))[["id", "paid", "billed", "size", "grade"]]
    )
    monkeypatch.setattr(sys, "stdin", Terminal("9\n2\n2\n2\n"))
    monkeypatch.setattr(sys, "stdout", screen := Terminal())
    with pytest.raises(SystemExit, check=lambda exit: not exit.code):
        run(["--home", str(project.root), "init", "data/rides.csv"])
    assert "Which column should be predicted?" in screen.getvalue()
    pipeline = project.ctx("rides").pipeline
    assert (pipeline.model.target, pipeline.source.time, pipeline.model.task) == ("grade", ("paid",), "classification")


@pytest.mark.parametrize(("level", "absent", "rows"), [(1, "zero", 120), (500, "unknown", 80)])
def test_absent_days_are_zeros_where_the_values_come_close_to_zero(project, random, level, absent, rows):
    sold = days([0, *np.sort(random.choice(np.arange(1, 119), 78, replace=False)), 119])
    proposal = propose(project, pd.DataFrame({"day": sold, "units": level + random.poisson(2, 80)}), "units")
    assert (proposal["absent"], proposal["choices"][0]["flag"]) == (absent, "--absent")
    take(project)
    assert len(project.ctx().rows.read()) == rows


def test_lines_that_agree_by_chance_are_all_added_up(project):
    orders = np.append(np.arange(90), np.arange(20))
    lines = pd.DataFrame({"no": [f"#{one}" for one in orders], "day": days(orders // 3), "units": 1 + (orders > 80)})
    propose(project, lines, "units")
    assert ingested(project)["units"].sum() == 119


def test_events_that_are_dated_by_their_month_are_summed_by_month(project, random):
    months = pd.date_range("2023-01-01", periods=18, freq="MS")
    propose(project, pd.DataFrame({"date": months.repeat(random.integers(2, 6, 18)), "sales": 7}), "sales")
    assert list(ingested(project)["time"].dt.date) == list(months.date)


def test_a_spreadsheets_serial_days_are_dates_and_no_features(project, random):
    rows = bills(random)
    serials = {f"{name}_on": (rows[name] - pd.Timestamp("1899-12-30")).dt.days for name in ("paid", "billed")}
    proposal = propose(project, rows[["id", "size", "late"]].assign(**serials), "late")
    assert (proposal["time"], proposal["features"]) == (["billed_on"], ["size"])
