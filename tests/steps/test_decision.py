"""`model.decision`, from the pipeline file to the outputs, the scores, HTTP and the console."""

import shutil
import sqlite3

import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score

import lastgood
from lastgood import steps
from lastgood.errors import LastgoodError
from lastgood.outputs.relay import relaying
from tests.serve.test_serve import serving
from tests.steps.test_timed_rows import day, morning, on, retrain, start, stored
from tests.support.console import Console
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups

pytestmark = pytest.mark.slow
MODEL = QUICK_CLASSIFIER | {"estimator": "sklearn.linear_model.LogisticRegression", "features": ["usage", "shoe_size"]}
OUTPUTS = [{"path": "out/{date}.csv"}, {"url": "sqlite:///calls.db", "table": "calls"}]


def sections(**decision):
    return {"source": SIGNUPS_SOURCE, "model": MODEL | {"decision": decision}, "outputs": OUTPUTS}


def run(project, rows, offset):
    project.deliver(rows[rows["time"] < pd.Timestamp(day(offset))], "data/signups.csv")
    with relaying(ctx := morning(project, offset)):
        (job := steps.daily.job.DailyJob(ctx)).run()
    return job


def selected(frame):
    return sorted(frame.loc[frame["selected"].astype(bool), "id"].astype(int))


def likeliest(frame, count, name="probability_1"):
    return sorted(frame.nlargest(count, name)["id"].astype(int))


def in_table(project):
    with sqlite3.connect(project.root / "calls.db") as connection:
        return pd.read_sql("SELECT * FROM calls", connection)


@pytest.fixture
def rows():
    return signups(per_day=100)


def test_a_days_list_holds_through_late_rows_a_rollback_and_an_edit(project, empty_registry, rows):
    start(project, empty_registry, rows, **sections(top=20))

    def lists(offset):
        tables = [project.export("forecasts", "churn"), in_table(project)]
        tables = [one[one["time"].str.startswith(str(day(offset)))] for one in tables]
        return [*tables, pd.read_csv(project.root / f"out/{day(offset)}.csv")]

    assert "are selected: the top 20" in run(project, rows[~on(rows, 0) | (rows["id"] % 2 == 0)], 1).issued.sentence
    first_half = selected(lists(0)[0])
    run(project, rows, 1)
    for found in lists(0):
        assert sorted(found["rank"]) == list(range(1, 101))
        assert selected(found) == likeliest(found, 20) != first_half
    outcome = retrain(project, rows, 2).as_json()
    assert outcome["promoted"], outcome
    run(project, rows, 3)
    steps.release.operate.rollback(morning(project, 3), None, "")
    project.pipeline("churn", **sections(top=5))
    job = run(project, rows, 4)
    assert selected(job.issued.rows) == likeliest(lists(3)[0], 5)
    for offset, count in [(0, 20), (2, 20), (3, 5)]:
        for found in lists(offset):
            assert (selected(found), set(found["version"])) == (likeliest(found, count), {1})

    both = lists(0)[0].merge(rows[["id", "left"]])
    score = stored(project)[0]
    assert score.figures["precision"] == pytest.approx(precision_score(both["left"], both["selected"]))
    assert score.figures["recall"] == pytest.approx(recall_score(both["left"], both["selected"]))
    assert "20 selected, precision" in score.sentence
    assert {"selected", "precision"} & set(stored(project)[3].figures) == {"selected"}


def test_rows_that_are_taken_back_or_out_leave_the_list_until_they_come_again(project, empty_registry, rows):
    start(project, empty_registry, rows, **sections(top=20))
    odd = on(rows, 0) & (rows["id"] % 2 == 1)
    run(project, rows[~odd], 1)
    run(project, rows, 1)
    predicted = pd.read_csv(project.root / f"out/{day(0)}.csv")
    whole, even = likeliest(predicted, 20), likeliest(predicted[predicted["id"] % 2 == 0], 20)

    def lists():
        table = in_table(project)
        found = [project.export("selected", "churn"), table[table["time"].str.startswith(str(day(0)))]]
        return [selected(one) for one in (*found, pd.read_csv(project.root / f"out/{day(0)}.csv"))]

    for flag, expected in [("--undo", even), ("--redo", whole), ("--undo", even)]:
        project.json("ingest", "churn", flag)
        assert lists() == [expected] * 3
    run(project, rows, 1)
    assert stored(project)[0].figures["predicted"] == (on(rows, 0) & ~odd).sum()
    run(project, rows := rows.assign(usage=rows["usage"].mask(odd, rows["usage"].to_numpy()[::-1])), 1)
    answers = lastgood.open_pipeline("churn", project.root).predict(rows[on(rows, 0)].drop(columns="left"))
    predicted = answers.assign(id=rows["id"][on(rows, 0)].to_numpy())
    assert likeliest(predicted, 20) != whole
    whole = likeliest(predicted, 20)
    assert lists() == [whole] * 3
    run(project, rows[rows["id"] != whole[0]], 1)
    assert lists() == [likeliest(predicted[predicted["id"] != whole[0]], 20)] * 3


def test_a_whole_day_that_is_undone_leaves_the_outputs_and_is_predicted_afresh(project, empty_registry, rows):
    start(project, empty_registry, rows, **sections(top=20))
    run(project, rows.assign(usage=rows["usage"].mask(on(rows, 0), 0)), 1)
    project.json("ingest", "churn", "--undo")
    for found in (
        in_table(project),
        pd.read_csv(project.root / f"out/{day(0)}.csv"),
        project.export("issues", "churn"),
    ):
        assert not found["id"].isin(rows["id"][on(rows, 0)]).any()
    assert project.export("selected", "churn").empty
    run(project, rows, 1)
    project.json("ingest", "churn", "--undo")
    project.json("ingest", "churn", "--redo")
    answers = lastgood.open_pipeline("churn", project.root).predict(rows[on(rows, 0)].drop(columns="left"))
    found = pd.read_csv(project.root / f"out/{day(0)}.csv")
    assert sorted(found["probability_1"]) == pytest.approx(sorted(answers["probability_1"]))
    # Days 1 to 4 are new, and the first of them is due, so scoring predicts it.
    assert "predicted 400 new rows" in run(project, rows, 5).issued.sentence


def test_the_gate_http_python_and_the_console_show_the_decision(project, empty_registry, rows, monkeypatch):
    start(project, empty_registry, rows, **sections(costs={"false_positive": 1, "false_negative": 3}))
    pipeline, console = lastgood.open_pipeline("churn", project.root), Console(project, monkeypatch)
    assert "of at least 0.25 gives" in str(pipeline.table("versions")["checks"][0])
    assert "holdout of version 1" in console.get("churn/decision").text()
    run(project, rows, 5)
    newest = pipeline.table("forecasts").query("time.dt.date == time.dt.date.max()")
    wanted = (
        newest[newest["probability_1"] >= 0.25].sort_values("probability_1", ascending=False)["id"].astype(int).tolist()
    )
    assert project.export("selected", "churn")["id"].tolist() == wanted
    given = rows.tail(30)[["id", "usage", "shoe_size"]]
    with serving(project) as server:
        assert [int(row["id"]) for row in server.get("/churn/selected").json()["rows"]] == wanted
        assert server.get("/churn/selected?day=soon").status_code == 422
        answers = pd.DataFrame(server.post("churn", given.to_dict("records")).json()["rows"])
    for found in (answers, pipeline.predict(rows.tail(30).drop(columns="left"))):
        assert found["selected"].tolist() == (found["probability_1"] >= 0.25).tolist()
        assert found.sort_values("rank")["probability_1"].is_monotonic_decreasing
    page = console.get("churn/decision", day=day(4))
    assert f"{len(wanted)} selected on {day(4)}" in page.text("selected")
    recall = page.chart("trade-off")["Recall"]
    assert recall[0] == 100
    assert recall == sorted(recall, reverse=True)
    assert len(console.get("churn/decision.csv", day=day(4)).html.splitlines()) == len(wanted) + 1


def test_a_table_lists_only_rows_that_still_have_no_target(project, empty_registry, rows):
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    table, pipeline_file = rows.head(900).drop(columns="time"), {"source": {"path": "data/t.csv", "key": "id"}}

    def score(unlabelled, **decision):
        model = MODEL | {"target": "tier", "decision": decision}
        project.pipeline("churn", **pipeline_file, model=model, outputs=OUTPUTS)
        project.deliver(table.assign(tier=table["tier"].mask(table["id"].isin(unlabelled))), "data/t.csv")
        if not (project.root / "calls.db").exists():
            project.json("train", "churn")
        return project.run("score", "churn")

    unclear = score(range(200), top=10)
    assert (unclear.code, "`model.decision.positive`" in unclear.text) == (1, True)
    assert len(in_table(project)) == 200
    assert score(range(200), top=10, positive="high").code == 0
    before = in_table(project)
    assert selected(before) == likeliest(before, 10, "probability_high")
    score(set(range(200)) - set(selected(before)), top=10, positive="high")
    assert selected(in_table(project)) == likeliest(before[before["selected"] == 0], 10, "probability_high")
    pipeline = lastgood.open_pipeline("churn", project.root)
    assert pipeline.predict(table.head(3).drop(columns="tier"))["selected"].isna().all()
    assert pipeline.predict(table.head(30).drop(columns="tier"))["selected"].sum() == 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decision": {}}, "exactly one of"),
        ({"decision": {"top": 5, "threshold": 0.3}}, "exactly one of"),
        ({"decision": {"threshold": 30}}, "threshold"),
        ({"decision": {"costs": {"false_positive": 1}}}, "false_negative"),
        ({"decision": {"top": 5}, "task": "regression"}, "needs `task: classification`"),
        ({"decision": {"top": 5}, "features": ["Rank"]}, "adds a column `rank`"),
    ],
)
def test_a_wrong_decision_is_refused(project, changes, message):
    project.pipeline("churn", source={"path": "data/t.csv"}, model=MODEL | changes)
    with pytest.raises(LastgoodError, match=message):
        project.ctx("churn")
