import io
import re
import socket
import threading
import time
from contextlib import closing
from datetime import date
from html import unescape

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from lastgood.console import forecast
from lastgood.steps.daily import health
from tests.support import steps
from tests.support.console import ROOT, Console, Page
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import client
from tests.support.scored import MODEL, march, on_days, scaled, score, trained, without
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups

STATIONS = {**RIDES_SOURCE, "series": "station"}


def at(chart, line, moment):
    return chart[line][chart["x"].index(pd.Timestamp(moment, tz="UTC").timestamp())]


def every_row(project):
    with project.ctx().store.read() as connection:
        tables = sa.inspect(connection).get_table_names()
        return {name: set(map(repr, connection.exec_driver_sql(f'SELECT * FROM "{name}"'))) for name in tables}


def test_every_link_leads_to_a_view_and_no_view_writes(bike, either_store, monkeypatch):
    frame = rides(stations=["north", "south", "west"]).assign(area=lambda rows: rows["station"].str[-2:])
    frame.loc[on_days(frame, 9) & (frame["station"] == "west"), "cnt"] *= 9
    lacking = on_days(frame, 6) & (frame["station"] == "north") & frame["hr"].between(7, 9)
    model = {**MODEL, "totals": ["area", "all"], "horizon": "2d"}
    trained(bike, frame[~lacking], source=STATIONS, model=model).json("train", "bike", "--date", march(2))
    for day in (5, 6):
        bike.json("forecast", "bike", "--date", march(day))
    score(bike, 2, 10)
    console, before = Console(bike, monkeypatch), every_row(bike)

    seen, waiting = set(), {""}
    while waiting:
        seen.add(path := waiting.pop())
        links = re.findall(rf'(?:href|src)="{ROOT}/([^"]*)"', console.get(path).html)
        waiting |= {unescape(link) for link in links if "?" not in link or "?" not in path} - seen
    assert {"bike/incidents/1", "bike/versions/1", "bike/data", "bike/actions/rollback", "~static/console.js"} <= seen
    assert every_row(bike) == before

    exported = bike.export("forecasts").query("series == 'south' and time.str.startswith('2024-03-05 08')")
    found = console.get("bike/forecast", q="SOU")
    [actual] = frame[on_days(frame, 5)].query("station == 'south' and hr == 8")["cnt"]
    assert at(found.chart(), "Actual", "2024-03-05 08:00") == actual
    for line, column in {"Forecast": "prediction", "90% interval": "lower", "to": "upper"}.items():
        assert at(found.chart(), line, "2024-03-05 08:00") == pytest.approx(exported[column].item(), rel=1e-6)
    assert re.findall('class="name"><a[^>]*>(\\w+)', found.part("series"))[0] == "west"
    overall = Page(200, found.part("leads").partition("Mean of all series")[2])
    assert overall.chart()["MAE"] == pytest.approx(bike.export("leads")["mae"].tolist(), rel=1e-6)
    assert "north" in console.get("bike/forecast", q="th").text("matches")

    # A sum that lacks a series is a gap, and not low demand.
    total = console.get("bike/forecast", q="Total of area th").chart()
    both = frame[on_days(frame, 6)].query("area == 'th' and hr == 12")["cnt"].sum()
    assert (at(total, "Actual", "2024-03-06 08:00"), at(total, "Actual", "2024-03-06 12:00")) == (None, both)
    assert at(total, "Forecast", "2024-03-06 08:00") > 0

    days = {"series": "west", "from": "2024-03-02", "to": "2024-03-10"}
    west = frame[on_days(frame, 2, 10) & (frame["station"] == "west")]
    monkeypatch.setattr(forecast, "MOST_ROWS", 300)
    assert pd.read_csv(io.StringIO(console.get("bike/forecast.csv", **days).html))["actual"].tolist() == [*west["cnt"]]
    means = west.groupby(west["time"].dt.date)["cnt"].mean().tolist()
    assert console.get("bike/forecast", **days).chart()["Actual"] == pytest.approx(means, rel=1e-6)


def test_an_alias_that_was_moved_or_deleted_in_mlflow_shows_at_once(bike, monkeypatch):
    trained(bike).json("train", "bike", "--date", march(2))
    console = Console(bike, monkeypatch)
    assert "Version 2" in console.get("bike").text("serves")

    client(bike).set_registered_model_alias("bike", "production", "1")
    page = console.get("bike")
    assert ("Version 1" in page.text("serves"), page.text("state")) == (True, "Moved in MLflow")
    assert "moved production to version 1 in MLflow" in console.get("").text()
    assert "holds production there" in console.get("bike/actions/resume").text("changes")

    client(bike).delete_registered_model_alias("bike", "production")
    page = console.get("bike")
    assert ("Nothing" in page.text("serves"), page.text("state")) == (True, "No production alias")
    console.act("promote?version=2")
    assert bike.json("status", "bike")["production"] == 2


def test_a_silent_mlflow_holds_up_no_view_and_is_named(bike, monkeypatch):
    console = Console(trained(bike), monkeypatch)
    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
        started = time.monotonic()
        assert re.search("Version 1.*MLflow did not answer", console.get("bike").text("serves"))
        assert "Passed. It loads from the registry" in console.get("bike/versions/1").text("gate")
        assert time.monotonic() - started < 60
    # The look-ups hold MLflow's settings in the environment until they end.
    for thread in threading.enumerate():
        if thread.name == "console look-up":
            thread.join(60)


def test_missing_rows_are_gaps_a_tall_bar_is_whole_and_an_old_incident_has_its_own_days(bike, monkeypatch):
    frame = without(without(scaled(rides(last="2024-05-05"), 12, 9), 12), 14, range(6, 20))
    score(trained(bike, frame), 2, 8)
    score(bike, 9)
    bike.run("score", "bike", "--date", march(10), "--to", "2024-05-05")
    console = Console(bike, monkeypatch)
    chart = console.get("bike/forecast", **{"from": "2024-03-10", "to": "2024-03-15"}).chart()
    drawn = {x: value for x, value in zip(chart["x"], chart["Actual"], strict=True) if value is not None}
    rows = frame[on_days(frame, 10, 15)]
    assert drawn == dict(zip(rows["time"].map(pd.Timestamp.timestamp), rows["cnt"], strict=True))
    assert at(chart, "Actual", "2024-03-12 00:00") is None

    worst = bike.export("scores")["mae"].max()
    assert at(console.get("bike").chart("errors"), "Incident", "2024-03-09") == pytest.approx(worst, rel=1e-6)
    [number] = bike.export("incidents").query("opened == '2024-03-09'")["id"]
    incident = console.get(f"bike/incidents/{number}")
    assert at(incident.chart(), "Actual", "2024-03-09 08:00") == frame.set_index("time")["cnt"]["2024-03-09 08:00"]
    assert "model.exclude" in incident.text("next")
    with bike.ctx().store.read() as connection:
        bodies = connection.exec_driver_sql("SELECT body FROM messages WHERE topic LIKE 'incident:%'").scalars().all()
    assert f"Console: http://127.0.0.1:8080/lastgood/bike/incidents/{number}" in bodies[0].splitlines()


def test_temperatures_are_never_summed_over_series(bike, monkeypatch):
    frame = rides(stations=["a", "b", "c"])
    bike.deliver(frame)
    bike.pipeline(source=STATIONS, model={**MODEL, "target": "temp", "features": ["hr"]}, gate=False)
    bike.json("train", "bike", "--date", march(1))
    score(bike, 2, 3)
    page = Console(bike, monkeypatch).get("bike")
    assert max(filter(None, page.chart("forecast")["Actual"])) <= frame["temp"].max()
    assert float(re.search(r"mean ([\d.]+)", page.text("comes"))[1]) <= frame["temp"].max()


def test_the_summary_counts_days_that_await_actuals(bike, monkeypatch):
    frame = rides()
    trained(bike, frame.assign(cnt=frame["cnt"].mask(on_days(frame, 4, 31))))
    score(bike, 2, 5)
    assert "2 days await actuals, from 2024-03-04" in Console(bike, monkeypatch).get("bike").text("health")


def test_the_overview_lists_the_worst_first_and_only_what_the_visitor_may_read(bike, monkeypatch):
    bike.pipeline("archive", source=RIDES_SOURCE)
    bike.pipeline("secret", source=RIDES_SOURCE)
    bike.pipeline("typo", source=RIDES_SOURCE, model={**QUICK_MODEL, "targett": "cnt"})
    console = Console(bike, monkeypatch, reads="(?!secret).*", paused={"bike_train"})
    overview = console.get("")
    assert re.findall("<h2><a[^>]*>(\\w+)", overview.html) == ["typo", "bike", "archive"]
    assert "bike_train is paused" in overview.text()
    assert re.search("pipelines/typo.yaml.*targett.*Until the file is mended", console.get("typo", 409).text())
    for path in ("secret", "secret/data", "secret/forecast.csv", "secret/actions/acknowledge", "nothing"):
        assert "no such pipeline" in console.get(path, 404).text()


def test_bad_addresses_and_a_missing_login_get_a_page_that_says_why(bike, monkeypatch):
    console = Console(bike, monkeypatch)
    assert "lastgood ingest bike" in console.get("bike/forecast").text("forecast")
    for query, why in [("from=soon", "not a date"), ("from=2024-03-02&to=2024-03-01", "before the first")]:
        assert why in console.get(f"bike/forecast?{query}", 400).text()
    for query in ("to=0001-01-01", "to=9999-12-31", "from=1900-01-01&to=2200-01-01", "page=0", "series=a%00"):
        console.get(f"bike/forecast?{query}", 400)
    for path in ("bike/", "bike/data/?page=2"):
        moved = console.client.get(f"{ROOT}/{path}", follow_redirects=False)
        assert moved.headers["location"] == f"{ROOT}/{path.replace('/?', '?').rstrip('/')}"
    for path in ("incidents/7", "versions/7", "actions/explode", "elsewhere"):
        assert f'href="{ROOT}/"' in console.get(f"bike/{path}", 404).html
    console.app.dependency_overrides.clear()
    assert 'href="/airflow/api/v2/auth/login?next=%2Fairflow%2Flastgood%2Fbike"' in console.get("bike", 401).html


def test_an_ingest_only_pipeline_shows_deliveries_halts_and_checks(project, either_store, monkeypatch):
    project.pipeline(source={"path": "data/", "time": "time"}, checks=[{"column": "cnt", "min": 0}])
    project.deliver(rides(last="2024-01-02"), "data/first.csv")
    later = rides("2024-01-03", "2024-01-03")
    project.deliver(later.assign(cnt=later["cnt"].mask(later["hr"] == 5, -1)), "data/second.csv")
    project.run("ingest", "bike")
    page = Console(project, monkeypatch).get("bike/data")
    assert re.search("second.csv.*line 7", page.text("halts"))
    assert re.search("second.csv halted.*first.csv published 48", page.text("deliveries"))
    assert (page.chart("rows")["Rows"], page.text("state")) == ([24, 24], "Ingest halted")
    assert "column: cnt; min: 0 1 row fails" in page.text("checks")


def test_timed_rows_show_the_estimate_drift_calibration_and_confusion(bike, either_store, monkeypatch):
    rows = signups(days=32, per_day=100)
    days = rows["time"].dt.strftime("%F")
    bike.deliver(rows.assign(left=rows["left"].where(days < "2024-03-01")), "data/signups.csv")
    model = {**QUICK_CLASSIFIER, "estimator": "sklearn.linear_model.LogisticRegression", "holdout_days": 5}
    bike.pipeline(source=SIGNUPS_SOURCE, model=model, gate=False)
    bike.json("train", "bike", "--date", "2024-02-27")
    ctx = bike.ctx(now="2024-03-04T07:00")
    steps.issue(ctx, None)
    steps.score(ctx, date(2024, 2, 27), date(2024, 2, 29))
    console = Console(bike, monkeypatch)

    summary = console.get("bike")
    assert "300 rows of 3 days wait for labels" in summary.text("awaited")
    chart = summary.chart("errors")
    assert at(chart, "Log loss", "2024-03-02") is None
    assert at(chart, "90% band", "2024-03-02") < at(chart, "Estimate", "2024-03-02") < at(chart, "to", "2024-03-02")

    page = console.get("bike/quality")
    first, last = re.search(r"of (\S+) to (\S+)", page.text("confusion")).groups()
    both = rows[days.between(first, last)].merge(bike.export("forecasts"), on="id")
    counts = [int(count) for count in re.findall(r"<b>(\d+)</b>", page.part("confusion"))]
    assert (last, counts) == ("2024-02-29", confusion_matrix(both["left"], both["prediction"]).ravel().tolist())
    observed, predicted = calibration_curve(both["left"], both["probability_1"], n_bins=10, strategy="quantile")
    assert page.chart("calibration")["Observed"] == pytest.approx(observed, abs=0.03)
    assert page.chart("calibration")["x"] == pytest.approx(predicted, abs=0.01)
    rates = [precision_score(both["left"], both["prediction"]), recall_score(both["left"], both["prediction"])]
    assert re.findall(r">(\d+%)<", page.part("confusion"))[::-2] == [f"{rate:.0%}" for rate in rates]
    assert re.search("usage.*shoe_size", page.text("drift"))
    console.get("bike/forecast", 404)


def test_an_incident_in_a_feature_shows_its_distribution_beside_that_of_the_days_before(bike, monkeypatch):
    rows = signups(days=32, per_day=100)
    is_last = rows["time"].dt.date == march(3)
    bike.deliver(rows.assign(usage=rows["usage"].mask(is_last, rows["usage"] + 1000)), "data/signups.csv")
    model = {**QUICK_CLASSIFIER, "estimator": "sklearn.linear_model.LogisticRegression", "holdout_days": 5}
    bike.pipeline(source=SIGNUPS_SOURCE, model=model, gate=False)
    bike.json("train", "bike", "--date", march(1))
    steps.issue(bike.ctx(now="2024-03-04T07:00"), None)
    console = Console(bike, monkeypatch)
    chart = console.get("bike/incidents/1").chart()
    starts = np.array([float(name.partition(" to ")[0].replace(",", "")) for name in chart["names"]])
    assert chart["title"] == "Distribution of usage"
    assert np.array(chart["Before"])[starts < 500].sum() == pytest.approx(100)
    assert np.array(chart["2024-03-03"])[starts > 500].sum() == pytest.approx(100)
    assert re.search(r'class="bad[^>]*title="2024-03-03: incident', console.get("").html)


def test_rows_without_a_time_show_the_confusion_on_productions_holdout(bike, monkeypatch):
    bike.deliver(signups(days=5, per_day=100).drop(columns="time"), "data/signups.csv")
    model = {**QUICK_CLASSIFIER, "estimator": "sklearn.linear_model.LogisticRegression"}
    bike.pipeline(source={"path": "data/signups.csv", "key": "id"}, model=model, gate=False)
    console = Console(bike, monkeypatch)
    assert "No version serves yet" in console.get("bike/quality").text()
    bike.json("train", "bike")
    held = bike.ctx().registry.holdout(bike.ctx().registry.get(1).run_id)
    counts = re.findall(r"<b>(\d+)</b>", console.get("bike/quality").part("confusion"))
    assert list(map(int, counts)) == confusion_matrix(held["actual"], held["prediction"]).ravel().tolist()
    made = console.get("bike/versions/1").text("comparison")
    assert ("LogisticRegression" in made, "Horizon" in made) == (True, False)


def test_an_incident_names_a_feature_that_was_unusual_on_its_first_day(bike, monkeypatch):
    frame = scaled(rides(), 4, 9)
    frame.loc[on_days(frame, 9), "temp"] -= 22
    score(trained(bike, frame), 2, 9)
    [number] = bike.export("incidents").query("cause == 'level_shift'")["id"]
    said = Console(bike, monkeypatch).get(f"bike/incidents/{number}").text("changes")
    assert re.findall(r"(\w+) averaged", said) == ["temp"]
    assert f"averaged {frame[on_days(frame, 9)]['temp'].mean():.3g} on" in said


def test_a_notice_about_a_version_that_no_longer_serves_is_not_shown(bike, monkeypatch):
    health.watch(trained(bike).ctx())
    bike.json("train", "bike", "--date", march(2))
    assert re.findall(r"stale. Version (\d)", Console(bike, monkeypatch).get("bike").text("waiting")) == ["2"]


def test_a_day_with_a_broken_feature_has_no_estimate(bike, monkeypatch):
    rows = signups(days=32, per_day=100)
    is_last = rows["time"].dt.date == march(3)
    rows["left"] = rows["left"].where(rows["time"].dt.date < march(1))
    bike.deliver(rows.assign(usage=rows["usage"].mask(is_last, rows["usage"] + 1000)), "data/signups.csv")
    model = {**QUICK_CLASSIFIER, "estimator": "sklearn.linear_model.LogisticRegression", "holdout_days": 5}
    bike.pipeline(source=SIGNUPS_SOURCE, model=model, gate=False)
    bike.json("train", "bike", "--date", "2024-02-27")
    steps.issue(bike.ctx(now="2024-03-04T07:00"), None)
    page = Console(bike, monkeypatch).get("bike")
    assert re.search("no estimate for 2024-03-03, since a feature was faulty ?estimate for 2024-03-02", page.text())
    assert (at(page.chart("errors"), "Estimate", "2024-03-03"), at(page.chart("errors"), "to", "2024-03-03")) == (
        None,
    ) * 2
    sound, broken = bike.json("status", "bike")["days"][-2:]
    assert (sound["estimate"] > 0, broken["estimate"], broken["estimated_accuracy"]) == (True, None, None)


def test_a_challenger_with_a_higher_roc_auc_is_called_better(bike, monkeypatch):
    bike.deliver(signups(days=36, per_day=100), "data/signups.csv")
    model = {**QUICK_CLASSIFIER, "estimator": "sklearn.linear_model.LogisticRegression", "holdout_days": 5}
    model["metric"] = "roc_auc"
    bike.pipeline(source=SIGNUPS_SOURCE, model={**model, "features": ["shoe_size"]}, gate=False)
    bike.json("train", "bike", "--date", "2024-02-27")
    bike.pipeline(source=SIGNUPS_SOURCE, model=model, gate={"approval": True})
    assert bike.json("train", "bike", "--date", "2024-02-27")["outcome"] == "awaiting_approval"
    steps.score(bike.ctx(now="2024-03-08T07:00"), date(2024, 2, 24), march(2))
    said = Console(bike, monkeypatch).get("bike/versions/2").text("comparison")
    assert re.search("ROC AUC, live, beside production.*Version 2 is better on 8 of 8 days", said)
