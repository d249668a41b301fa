import pandas as pd
import pytest

import lastgood.replay
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides

FORECAST = {"target": "cnt", "features": ["temp"], "holdout_days": 14}
TEXTBOOK = "season yr mnth hr holiday weekday workingday weathersit temp atemp hum windspeed"


def replay(project, first="2024-03-01", last="2024-03-12"):
    return project.json("replay", "bike", "--from", first, "--to", last)


def figures(days):
    return [(day["day"], day["version"], day["mae"], day["limit"], day["status"]) for day in days]


def test_a_replay_equals_the_same_weeks_run_through_train_and_score(bike):
    bike.pipeline(source=RIDES_SOURCE, model=FORECAST)
    replayed = replay(bike)
    assert not bike.json("history", "bike")["moves"]
    assert bike.export("scores").empty
    assert bike.export("forecasts").empty

    days, retrains = [], [bike.json("train", "bike", "--date", "2024-03-01")]
    for day in pd.date_range("2024-03-01", "2024-03-12").date:
        if day.weekday() == 5:  # Sunday's retrain comes before Saturday's score, which forecasts Sunday.
            bike.json("forecast", "bike", "--date", day)
            retrains.append(bike.json("train", "bike", "--date", day + pd.Timedelta(days=1).to_pytimedelta()))
        days.append(bike.json("score", "bike", "--date", day))
    assert figures(replayed["days"]) == figures(days)
    assert [{**retrain, "halts": []} for retrain in replayed["retrains"]] == retrains
    assert replayed["rows"] == 12 * 24


def test_cutting_the_file_after_a_day_leaves_the_replay_up_to_it_the_same(bike):
    bike.pipeline(source=RIDES_SOURCE, model=FORECAST)
    whole = replay(bike)
    bike.deliver(rides().query("time < '2024-03-07'"), "data/cut.csv")
    bike.pipeline("cut", source={**RIDES_SOURCE, "path": "data/cut.csv"}, model=FORECAST)
    cut = bike.json("replay", "cut", "--from", "2024-03-01", "--to", "2024-03-06")
    assert figures(cut["days"]) == figures(whole["days"][:6])


@pytest.mark.parametrize(
    ("schedule", "ingest", "retrained", "versions"),
    [
        ("0 5 * * 2", None, [1, 5], [1, 1, 1, 1, 2, 2]),
        ("0 22 6 * *", None, [1, 6], [1, 1, 1, 1, 1]),
        ("ingest", "*/5 * * * 1,3", [1, 4, 6], [1, 1, 1, 2, 2, 3]),
    ],
)
def test_a_replay_retrains_when_the_schedule_would(bike, schedule, ingest, retrained, versions):
    source = {**RIDES_SOURCE, **({"schedule": ingest} if ingest else {})}
    bike.pipeline(source=source, model={**QUICK_MODEL, "schedule": schedule}, gate=False)
    result = replay(bike, last="2024-03-06")  # From a Friday to a Wednesday.
    assert [retrain["day"] for retrain in result["retrains"]] == [f"2024-03-0{day}" for day in retrained]
    assert [day["version"] for day in result["days"]][: len(versions)] == versions


def test_no_model_is_fitted_twice(bike, monkeypatch):
    fitted, fit = [], lastgood.replay.fit
    monkeypatch.setattr("lastgood.replay.FITS_WORTH_WORKERS", 99)
    monkeypatch.setattr("lastgood.replay.fit", lambda rows, settings: fitted.append(len(rows)) or fit(rows, settings))
    bike.pipeline(source=RIDES_SOURCE, model={**FORECAST, "holdout_days": 7})
    assert len(replay(bike, "2024-03-03", "2024-03-17")["retrains"]) == 3
    assert len(fitted) == len(set(fitted)) == 4


def test_a_replay_that_starts_too_early_goes_on_once_there_is_enough_to_learn_from(bike):
    result = replay(bike, "2024-01-10", "2024-02-05")
    assert [result["retrains"][index]["outcome"] for index in (0, -1)] == ["failed", "promoted"]
    assert result["days"][0]["status"] == "before_model"


def test_a_replay_prints_its_error_beside_the_baseline_and_can_write_the_page(bike):
    page = bike.root / "replay.html"
    outcome = bike.run("replay", "bike", "--from", "2024-03-01", "--to", "2024-03-04", "--report", page)
    assert "over 96 rows; seasonal naive gives" in outcome.out
    assert "2024-03-04" in page.read_text()


def test_a_span_that_runs_backwards_is_a_wrong_call(bike):
    assert bike.run("replay", "bike", "--from", "2024-03-02", "--to", "2024-03-01").code == 2


def test_the_textbook_recipe_replays_to_its_published_error(project, real_data):
    source = {"path": str(real_data / "washington" / "hour.csv"), "time": ["dteday", "hr"]}
    project.pipeline(
        source=source, model={"target": "cnt", "features": TEXTBOOK.split(), "recipe": "plain"}, gate=False
    )
    result = replay(project, "2012-01-01", "2012-12-31")
    assert (result["mae"], result["rows"]) == (pytest.approx(65.4, abs=0.05), 8722)
