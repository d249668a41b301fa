from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pandas as pd
import pytest

from lastgood.store.monitoring import scores
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import client, version_entry
from tests.support.scored import MODEL, march, on_days, recorded, scaled, score, trained, without
from tests.support.steps import score as score_days
from tests.support.steps import validate

TEXTBOOK = "season yr mnth hr holiday weekday workingday weathersit temp atemp hum windspeed"


@pytest.mark.parametrize("metric", ["rmse", "wape", "mase"])
def test_the_metric_of_a_forecast_sets_its_limit(bike, metric):
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL | {"metric": metric})
    holdout = bike.json("train", "bike", "--date", "2024-03-10")["holdout"]
    score = bike.json("score", "bike", "--date", "2024-03-11")
    assert (score["metric"], score["limit"]) == (metric, pytest.approx(1.25 * holdout))
    assert score["value"] == pytest.approx(holdout, rel=0.5)
    assert score["mae"] != score["value"]


def test_a_score_is_the_mae_of_the_stored_forecast_against_the_versions_limit(bike, either_store):
    trained(bike)
    day = score(bike, 5)
    forecast = bike.export("forecasts")
    predicted = forecast[forecast["time"].str.startswith("2024-03-05")]
    actual = rides()[on_days(rides(), 5)]["cnt"].to_numpy()
    assert day["mae"] == pytest.approx(abs(predicted["prediction"] - actual).mean())
    assert day["covered"] == ((predicted["lower"] <= actual) & (actual <= predicted["upper"])).sum()
    assert day["limit"] == pytest.approx(1.25 * bike.json("status", "bike")["holdout_mae"])
    assert (day["version"], day["rows"], day["forecast"]["day"]) == (1, 24, "2024-03-06")
    logged = client(bike).get_metric_history(version_entry(bike, 1).run_id, "daily_mae")
    assert [metric.value for metric in logged] == [day["mae"]]
    assert pd.Timestamp(logged[0].timestamp, unit="ms").date() == march(5)
    assert client(bike).get_run(version_entry(bike, 1).run_id).data.metrics["serving_mae"] == day["mae"]


def test_a_day_is_scored_on_the_forecast_issued_before_a_newer_version(bike):
    trained(bike).json("forecast", "bike", "--date", march(5))
    assert bike.json("train", "bike", "--date", march(4))["promoted"]
    assert [day["version"] for day in score(bike, 5, 6)] == [1, 2]


def test_each_status_of_the_table(bike):
    frame = without(without(scaled(rides(), 4, 12), 6), 8, range(19, 24))
    frame["cnt"] += on_days(frame, 3) * (frame["hr"] % 2 * 30 - 15)
    trained(bike, without(frame, 9, range(20, 24)))
    statuses = {day["day"][-2:]: day["status"] for day in score(bike, 3, 12)}
    assert [statuses[day] for day in ("03", "06", "08", "12")] == [
        "warning",
        "awaiting_actuals",
        "not_scored",
        "incident",
    ]
    assert statuses["09"] in ("all_clear", "warning")
    assert bike.json("score", "bike", "--date", "2024-01-20")["status"] == "before_model"
    assert bike.run("score", "bike", "--date", march(6)).code == 0
    short = bike.run("score", "bike", "--date", march(8))
    assert (short.code, "19 of 24 hours" in short.text, "Forecast for 2024-03-09" in short.text) == (1, True, True)


def test_with_no_production_it_says_what_to_run(bike):
    outcome = bike.run("--json", "score", "bike", "--date", march(5))
    assert (outcome.code, outcome.json["status"]) == (1, "before_model")
    assert "lastgood train bike" in outcome.err
    assert "lastgood train bike" in bike.run("forecast", "bike").text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--date", "2200-01-01"], "in the future"),
        (["--date", "2024-03-05", "--to", "2024-03-01"], "is before"),
        (["--to", "2024-03-01"], "needs --date"),
        (["--date", "1824-03-05", "--to", "2024-03-05"], "at most"),
    ],
)
def test_wrong_dates_are_a_wrong_call(bike, arguments, words):
    outcome = bike.run("score", "bike", *arguments)
    assert (outcome.code, words in outcome.text) == (2, True)


def test_late_and_corrected_actuals_are_scored_by_the_next_run(bike, either_store):
    trained(bike, scaled(without(rides(), 4), 10, 5))
    assert [score(bike, day)["status"] for day in (4, 5)] == ["awaiting_actuals", "incident"]
    bike.deliver(rides())
    score(bike, 6)
    days = bike.export("scores")
    assert days["mae"].between(1, 25).all()
    assert set(days["status"]) <= {"all_clear", "warning"}
    assert [(one.cause, bool(one.closed)) for one in recorded(bike)] == [("missing_data", True), ("level_shift", True)]


def test_actuals_are_missing_only_once_ready_by_has_passed(bike):
    trained(bike, without(rides(), 5))
    assert validate(bike.ctx(now="2024-03-06T05:59"), march(5)) is None
    score_days(bike.ctx(now="2024-03-06T05:59"), march(5), march(5))
    assert bike.export("scores")["status"].iloc[-1] == "awaiting_actuals"
    assert recorded(bike) == []
    score_days(bike.ctx(now="2024-03-06T06:00"), march(5), march(5))
    assert [(one.opened, one.cause) for one in recorded(bike)] == [(march(5), "missing_data")]


def test_eight_days_at_once_give_eight_rows_and_one_incident(bike, either_store):
    trained(bike, scaled(rides(), 5, 4, 6))
    sites = {day: bike.ctx() for day in (8, 5, 2, 6, 1, 4, 7, 3)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda day: score_days(sites[day], march(day), march(day)), [*sites, *sites]))
    assert [day.day.day for day in scores.read(sites[1].store, "bike")] == list(range(1, 9))
    assert [(one.opened.day, one.last_day.day, one.closed.day) for one in recorded(bike)] == [(4, 6, 8)]


def test_a_range_gives_what_its_days_give_one_by_one(bike):
    frame = without(scaled(rides(), 0.3, 5, 7), 10, range(12))
    trained(bike, frame.assign(temp=frame["temp"].mask(on_days(frame, 13, 14), 15.0)))
    ctx = bike.ctx(now="2024-04-01T00:00")
    singly = [score_days(ctx, march(day), march(day))[0] for day in range(1, 18)]
    incidents = recorded(bike)
    assert score_days(ctx, march(1), march(17)) == singly
    assert recorded(bike) == incidents
    assert [one.cause for one in incidents] == ["level_shift", "missing_data", "feature_frozen"]


def test_one_dead_station_is_named_and_stops_no_other(bike):
    frame = rides(stations=["a", "b", "007"])
    frame = frame[~(on_days(frame, 5, 6) & (frame["station"] == "007"))]
    trained(bike, frame, source={**RIDES_SOURCE, "series": "station"}, model={"target": "cnt", "holdout_days": 14})
    assert [day["rows"] for day in score(bike, 4, 7)] == [72, 48, 48, 72]
    [incident] = recorded(bike)
    assert (incident.cause, incident.series, incident.closed) == ("missing_data", ["007"], march(7))


def test_short_and_long_days_are_scored_whole(bike):
    frame = rides("2024-01-01", "2024-11-05")
    local = frame["time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    trained(bike, frame.assign(time=local), source={**RIDES_SOURCE, "timezone": "Europe/Berlin"})
    for day, hours in (("2024-03-31", 23), ("2024-10-27", 25)):
        scored = bike.json("score", "bike", "--date", day)
        assert (scored["rows"], scored["expected_rows"]) == (hours, hours)


def test_a_known_outage_pages_nobody(bike):
    trained(bike, without(scaled(rides(), 0, 5), 6, range(12)), model={**MODEL, "exclude": ["2024-03-05/2024-03-06"]})
    assert [day["status"] for day in score(bike, 5, 6)] == ["warning", "not_scored"]
    assert recorded(bike) == []


def test_the_evidence_gives_the_rollback_when_the_previous_version_was_better(bike):
    trained(bike)
    score(bike, 1, 9)
    frame = rides()
    bike.deliver(frame.assign(cnt=frame["cnt"].mask(frame["time"] < "2024-02-20", frame["cnt"] * 3)))
    bike.pipeline(source=RIDES_SOURCE, model=MODEL, gate=False)
    assert bike.json("train", "bike", "--date", march(11))["promoted"]
    assert score(bike, 11)["status"] == "incident"
    assert "`lastgood rollback bike --to 1`" in recorded(bike)[-1].evidence


def test_the_textbook_days(bike, real_data):
    source = {"path": str(real_data / "washington/hour.csv"), "time": ["dteday", "hr"]}
    bike.pipeline(source=source, model={"target": "cnt", "recipe": "plain", "features": TEXTBOOK.split()})
    bike.json("train", "bike", "--date", "2012-07-01")
    days = pd.DataFrame(bike.json("score", "bike", "--date", "2012-10-24", "--to", "2012-10-31")["days"]).iloc[
        [0, 1, 4, 5, 7]
    ]
    assert days["status"].tolist() == ["all_clear", "warning", "all_clear", "not_scored", "all_clear"]
    assert days["mae"].dropna().round(3).tolist() == [45.858, 62.335, 44.859, 33.825]
    assert "1 of 24 hours" in validate(bike.ctx(), date(2012, 10, 29))
