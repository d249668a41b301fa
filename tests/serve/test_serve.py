"""`lastgood serve` as a process on loopback. Starting one takes seconds, so most tests share it."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

import lastgood
from lastgood.examples import roses
from lastgood.serve.follower import Deployment
from lastgood.serve.forecasts import StoredForecasts
from lastgood.stack.client import direct_session, wait_until
from lastgood.steps.release.aliases import resolve_production
from tests.support import live
from tests.support.airflow import LASTGOOD
from tests.support.databases import free_port
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project, rides
from tests.support.live import DAY, today
from tests.support.registry import aliases, move_alias, sunday, train
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups
from tests.support.steps import issue

TOKEN = "0123456789abcdef0123"
SIGNUP = {"usage": 2.5, "plan": "free", "shoe_size": 41}


@dataclass
class Server:
    project: Project
    process: subprocess.Popen
    url: str

    def get(self, path, headers=None, **query):
        return direct_session().get(self.url + path, params=query, headers=headers)

    def post(self, name, rows=None, **options):
        return direct_session().post(f"{self.url}/{name}/predict", json=rows and {"rows": rows}, **options)

    def version(self):
        return self.post("bike", [eight_o_clock()]).json()["version"]


@contextmanager
def serving(project, **environment):
    command = [LASTGOOD, "--home", project.root, "--json", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        try:
            yield Server(project, process, json.loads(process.stdout.readline())["url"])
        finally:
            process.terminate()


def eight_o_clock(**changes):
    return {"time": f"{today()}T08:00", "station": "north", **changes}


def all_signups():
    return signups(today() - 40 * DAY, days=40, per_day=50)


@pytest.fixture(scope="module")
def server(tmp_path_factory, empty_registry):
    project = Project(tmp_path_factory.mktemp("serve") / "home")
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    live.declare(project, outputs=[{"path": "now.csv"}])
    live.train_two_versions(project)
    project.json("forecast", "bike", "--date", today())
    live.declare(project, "untrained")
    rows = all_signups()
    project.deliver(rows[rows["time"].dt.date < today() - 10 * DAY], "data/signups.csv")
    outputs = [{"url": "sqlite:///plans.db", "table": "churn"}, {"path": "churn/{date}.parquet"}]
    project.pipeline("churn", source=SIGNUPS_SOURCE, model=QUICK_CLASSIFIER, outputs=outputs)
    project.json("train", "churn", "--date", today() - 7 * DAY)
    roses.write(project.home)
    project.json("train", "roses")
    with serving(project) as running:
        yield running


def test_stored_forecasts_are_returned_by_series_and_time(server):
    stored = server.project.export("forecasts")
    whole = server.get("/bike/forecast").json()
    assert [row["prediction"] for row in whole["rows"]] == pytest.approx(stored["prediction"].tolist())
    some = server.get("/bike/forecast", series="south", **{"from": f"{today()}T22:00", "to": today()}).json()
    assert [(row["time"], row["station"], row["version"]) for row in some["rows"]] == [
        (f"{today()}T{hour}:00:00+00:00", "south", whole["version"]) for hour in (22, 23)
    ]
    assert server.get("/bike/forecast", to="2001-01-01").json()["rows"] == []
    for query, status in (({"series": "nroth"}, 404), ({"from": "soon"}, 422), ({"station": "north"}, 422)):
        assert server.get("/bike/forecast", **query).status_code == status


def test_a_span_is_answered_the_same_from_the_rows_of_a_longer_one(bike):
    bike.deliver(rides(stations=["a", "b"]))
    model = {**QUICK_MODEL, "horizon": "3d"}
    bike.pipeline(source={**RIDES_SOURCE, "series": "station"}, model=model, gate=False)
    train(bike, 4)
    issue(ctx := bike.ctx(now=f"{sunday(5)}T06:00"), sunday(4))
    issue(ctx, sunday(5))
    deployment, kept = Deployment(ctx, resolve_production(ctx).loaded, None), StoredForecasts()
    assert len(kept.read(deployment, [], str(sunday(4)), None)["rows"]) == 6 * 48
    second = str(sunday(4) + DAY)
    for asked, count in (((["b", "b"], None, None), 72), (([], second, second), 48), ((["a"], None, second), 24)):
        answer = kept.read(deployment, *asked)
        assert answer == StoredForecasts().read(deployment, *asked) and len(answer["rows"]) == count


def test_what_if_takes_its_history_from_the_store_and_stores_nothing(server):
    stored = server.get("/bike/forecast", series="north").json()["rows"]
    asked = [{"time": row["time"], "station": "north"} for row in reversed(stored)]
    same = server.post("bike", asked).json()["rows"]
    assert [row["prediction"] for row in same] == [row["prediction"] for row in reversed(stored)]
    cold, warm = (server.post("bike", [{**row, "Temp": temp} for row in asked]).json()["rows"] for temp in (5, 25))
    assert sum(row["prediction"] for row in warm) > 1.1 * sum(row["prediction"] for row in cold)
    assert server.get("/bike/forecast", series="north").json()["rows"] == stored


@pytest.mark.parametrize("name", ["churn", "roses"])
def test_rows_get_the_models_own_answers_also_when_requests_share_a_batch(server, name):
    pipeline = lastgood.open_pipeline(name, server.project.root)
    rows = pipeline.table("data").head(40).drop(columns=["left", "cultivar"], errors="ignore")
    rows.iloc[3, rows.columns.get_loc("usage" if name == "churn" else "stem_length")] = None
    records = json.loads(rows.to_json(orient="records", date_format="iso"))
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda start: server.post(name, records[start : start + 2]).json(), range(0, 40, 2)))
    served, expected = pd.DataFrame([row for one in answers for row in one["rows"]]), pipeline.predict(rows)
    pd.testing.assert_frame_equal(served[list(expected)], expected)
    assert served.iloc[:, 0].tolist() == rows["id" if name == "churn" else "rose_id"].tolist()
    # The classifier has learned from these days, and a table without a time is never scored.
    assert {(one["version"], one["recorded"]) for one in answers} == {(1, 0)}


@pytest.mark.parametrize(
    ("name", "rows", "status", "message"),
    [
        ("chrun", [SIGNUP], 404, "Did you mean `churn`?"),
        ("untrained", [eight_o_clock()], 503, "no production version yet"),
        ("churn", [SIGNUP, {"plan": "free", "shoe_size": 40}], 422, "Row 2 has no `usage`"),
        ("churn", [SIGNUP, {**SIGNUP, "usage": "high"}], 422, "Row 2, column usage: 'high' is not a number"),
        ("churn", [{**SIGNUP, "time": "1/2/2024"}], 422, "may be 2 January 2024 or 1 February 2024"),
        ("churn", [{}] * 100_001, 413, "100,000 rows"),
        ("churn", [{"plan": "x" * 10_000_000}], 413, "10 MB"),
        ("churn", {"usage": 1}, 422, "The body must be"),
        ("bike", [eight_o_clock(tmep=3)], 422, "Did you mean `temp`?"),
        ("bike", [eight_o_clock(station="nroth")], 404, "Did you mean `north`?"),
        ("bike", [eight_o_clock()] * 2, 422, "Row 2 repeats"),
        ("bike", [eight_o_clock(time=f"{today()}T08:30")], 422, "every 60 minutes"),
        ("bike", [eight_o_clock(time=str(today() + 20 * DAY))], 422, "out of reach"),
        ("bike", [eight_o_clock(), eight_o_clock(time=str(today() + 2 * DAY))], 422, "`model.horizon`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_request_is_told_why(server, name, rows, status, message):
    answer = server.post(name, rows)
    assert answer.status_code == status and message in answer.json()["error"], answer.text


CELLS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(-1e300, 1e300), st.text(), st.lists(st.none()))


@given(st.sampled_from([*SIGNUP, "time", "temp", "station"]), CELLS)
def test_no_cell_makes_the_server_fail(server, column, cell):
    assert server.post("churn", [{**SIGNUP, column: cell}]).status_code in (200, 422)
    assert server.post("bike", [eight_o_clock(**{column: cell})]).status_code in (200, 404, 422)


def test_it_describes_and_measures_itself_and_ignores_other_web_pages(server):
    assert server.post("churn", data=b"usage=1").status_code == 400
    assert set(server.get("/openapi.json").json()["paths"]) >= {"/{name}/predict", "/{name}/forecast", "/health"}
    assert server.get("/docs").ok
    assert server.get("/health").json()["pipelines"]["churn"] == {"version": 1, "note": ""}
    metrics = server.get("/metrics").text
    assert 'lastgood_requests_total{pipeline="churn",route="predict",status="400"} 1.0' in metrics
    assert 'lastgood_version{pipeline="churn"} 1.0' in metrics
    for headers in ({"Origin": "http://other.test"}, {"Host": "other.test"}):
        assert server.get("/bike/forecast", headers).status_code == 403


def test_it_is_ready_only_with_versions_loaded(server):
    answer = server.get("/ready")
    assert answer.status_code == 503 and list(answer.json()["not_loaded"]) == ["untrained"]
    assert server.get("/ready", pipeline="churn").json() == {"ready": True, "not_loaded": {}}
    assert server.get("/ready", pipeline="chrun").status_code == 503


def test_an_unseen_category_is_named_and_counted(server):
    assert server.post("churn", [SIGNUP]).json()["unseen"] == {}

    def count():
        found = re.search(r'unseen_categories_total{feature="plan",pipeline="churn"} (.+)', server.get("/metrics").text)
        return float(found[1]) if found else 0

    before, gold = count(), {**SIGNUP, "plan": "gold"}
    assert server.post("churn", [gold, SIGNUP, gold]).json()["unseen"] == {"plan": ["gold"]}
    assert count() == before + 2


def test_moves_are_followed_within_five_seconds_with_no_failed_request(server):
    project, stop, answers = server.project, threading.Event(), []

    def keep_asking():
        while not stop.wait(0.1):
            answers.append(server.post("bike", [eight_o_clock()]))
            answers.append(server.get("/bike/forecast"))

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            assert server.version() == 2
            project.json("rollback", "bike")
            wait_until(lambda: server.version() == 1, "the rollback", 5)
            assert server.get("/bike/forecast").json()["version"] == 1

            move_alias(project, 2)
            wait_until(lambda: server.version() == 2, "the move in MLflow", 5)
            wait_until(lambda: set(pd.read_csv(project.root / "now.csv")["version"]) == {2}, "the output", 30)

            model = {**QUICK_MODEL, "horizon": "2d", "params": {"min_samples_leaf": 5000}}
            project.pipeline(source=live.SOURCE, model=model)
            assert project.json("train", "bike")["version"] == 3
            move_alias(project, 3)
            wait_until(lambda: aliases(project)["production"] == 2, "the refused version to be put back", 30)
            (project.home.pipelines / "bike.yaml").write_text("model: [broken")
            time.sleep(3.5)
        finally:
            stop.set()
            live.declare(project)
    asking.result()
    assert {(answer.status_code, answer.json().get("version")) for answer in answers} == {(200, 1), (200, 2)}


def test_with_mlflow_down_it_serves_to_the_token_and_what_it_recorded_is_scored_after_a_stop(server):
    project, day, rows = server.project, today() - 6 * DAY, all_signups()
    # Other features than the source will hold, so that the daily run's own predictions would differ.
    asked = rows[rows["time"].dt.date == day].assign(usage=lambda frame: frame["usage"].to_numpy()[::-1])
    records = json.loads(asked.to_json(orient="records", date_format="iso"))
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    with serving(project, MLFLOW_TRACKING_URI=f"http://127.0.0.1:{free_port()}", LASTGOOD_SERVE_TOKEN=TOKEN) as alone:
        assert alone.get("/health").json() == {"status": "degraded", "pipelines": {}}
        assert "not reachable" in alone.get("/health", bearer).json()["pipelines"]["churn"]["note"]
        assert alone.post("churn", records).status_code == alone.get("/metrics").status_code == 401
        assert alone.post("churn", records, headers={"Authorization": "Bearer wrong"}).status_code == 401
        answer = alone.post("churn", records, headers=bearer).json()
        alone.process.terminate()
        assert (answer["version"], answer["recorded"], alone.process.wait(60)) == (1, 50, 0)

    project.deliver(rows, "data/signups.csv")
    served = [row["probability_1"] for row in answer["rows"]]
    assert project.json("score", "churn", "--date", day)["log_loss"] == pytest.approx(log_loss(asked["left"], served))
    table = pd.read_sql("SELECT * FROM churn", f"sqlite:///{project.root}/plans.db").set_index("id")
    assert table.index.is_unique
    assert table.loc[asked["id"].astype(str), "probability_1"].tolist() == served
    assert pd.read_parquet(project.root / f"churn/{day}.parquet")["probability_1"].tolist() == served


def test_it_refuses_a_port_in_use_and_any_address_but_loopback_without_a_token(project, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in project.run("serve", "--port", taken.getsockname()[1]).err
    # Should the check fail, nothing is bound.
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    for token in ("", "short"):
        monkeypatch.setenv("LASTGOOD_SERVE_TOKEN", token)
        outcome = project.run("serve", "--host", "0.0.0.0")
        assert outcome.code == 2 and "needs a token" in outcome.err
