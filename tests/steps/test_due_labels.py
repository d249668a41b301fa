"""Labels that come when they come: `source.label_due`, `source.default_label`, and the check for missing ones."""

import shutil
import sqlite3
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood.errors import LastgoodError
from lastgood.replay import in_memory, on_morning_of, replay
from lastgood.steps.daily.job import DailyJob
from lastgood.steps.ingest import ingest
from lastgood.steps.predict_rows import current_rows
from lastgood.steps.release.aliases import resolve_production
from lastgood.steps.release.operate import rollback
from lastgood.steps.train.retrain import retrain
from lastgood.steps.train.training import training_rows
from lastgood.store.monitoring import incidents
from lastgood.store.predictions import prediction_log
from lastgood_training.candidate import planned_fits
from lastgood_training.gate import over_time
from lastgood_training.problems import problem_of
from lastgood_training.stacking import fit_like
from tests.support.live import today
from tests.support.signups import QUICK_CLASSIFIER

SOURCE = {"path": "data/rows.csv", "time": "time", "key": "id"}
MODEL = QUICK_CLASSIFIER | {"target": "cancelled", "features": ["risk", "lead"]}
TODAY = date(2024, 7, 1)


def bookings(count=5000):
    """Simulated. A cancellation is known at once, and a stay only when it ends."""
    random = np.random.default_rng(0)
    time = pd.Timestamp(TODAY) - pd.to_timedelta(np.sort(random.integers(1, 150, count))[::-1], "D")
    risk, lead = random.normal(size=count).round(2), random.integers(0, 40, count)
    cancelled = (random.random(count) < 1 / (1 + np.exp(1 - 1.5 * risk))).astype(float)
    ends = time + pd.to_timedelta(lead, "D")
    return pd.DataFrame({"id": range(count), "time": time, "ends": ends, "risk": risk, "lead": lead}).assign(
        cancelled=cancelled
    )


def start(project, rows, registry=None, **source):
    if registry:
        shutil.copy(registry, project.home.state / "mlflow.db")
    project.pipeline("stays", source=SOURCE | source, model=MODEL)
    project.deliver(rows, SOURCE["path"])
    ingest(ctx := project.ctx("stays", now=f"{TODAY}T06:30"))
    return ctx


def censored(rows):
    return rows.assign(cancelled=rows["cancelled"].where((rows["cancelled"] == 1) | (rows["ends"] < str(TODAY))))


def test_labels_that_come_early_only_when_positive_are_refused(project, empty_registry):
    done = retrain(start(project, censored(bookings()), empty_registry), TODAY)
    assert not done.promoted
    assert "source.label_due" in next(one for one in done.checks if one.name == "missing_labels").sentence


def test_a_bias_among_long_leads_is_found_where_the_overall_rate_hides_it(project, empty_registry):
    rows = bookings()
    chance = np.where(rows["lead"] < 20, 0.1, 0.5) + 0.08 * np.sign(rows["risk"])
    rows["cancelled"] = (np.random.default_rng(1).random(len(rows)) < chance).astype(float)
    rows["ends"] = rows["time"].mask(rows["lead"] >= 20, rows["time"] + pd.Timedelta(days=60))
    rows = rows[(rows["lead"] < 20) | (rows["id"] % 2 == 0) | (rows["ends"] < str(TODAY))]
    done = retrain(start(project, censored(rows), empty_registry), TODAY)
    assert "values of `lead`" in next(one for one in done.checks if one.name == "missing_labels").sentence


def test_labels_missing_at_random_pass_and_their_rows_are_predicted(project, empty_registry):
    rows = bookings()
    waiting = (rows["time"] >= "2024-06-17") & (rows["id"] % 5 > 0)
    ctx = start(project, rows.assign(cancelled=rows["cancelled"].mask(waiting)), empty_registry)
    assert retrain(ctx, TODAY).promoted
    for _ in range(2):
        DailyJob(ctx).run()
    assert sorted(project.export("forecasts", "stays")["id"].astype(int)) == list(rows["id"][waiting])


def test_only_due_labels_are_learned_and_open_rows_are_predicted(project, empty_registry):
    rows = bookings()
    ctx, is_due = start(project, censored(rows), empty_registry, label_due="ends"), rows["ends"] < str(TODAY)
    assert retrain(ctx, TODAY).promoted
    assert resolve_production(ctx).loaded.model.metadata.rows == is_due.sum()
    DailyJob(ctx).run()
    made = project.export("forecasts", "stays")
    assert sorted(made["id"].astype(int)) == list(rows["id"][~is_due])
    assert made["probability_1"].mean() == pytest.approx(rows["cancelled"].mean(), abs=0.05)
    assert incidents.read(ctx.store, "stays") == []


def test_the_holdouts_fit_sees_only_labels_that_were_final_before_it(project):
    rows = bookings(600)
    ctx = start(project, censored(rows), label_due="ends")
    table = training_rows(ctx, TODAY)
    first = pd.Timestamp(problem_of(ctx.settings).split(table.rows).first_day)
    (_, measured), (_, served) = planned_fits(table, ctx.settings)
    assert sorted(measured["id"].astype(int)) == list(rows["id"][rows["ends"] < first])
    assert sorted(served["id"].astype(int)) == list(rows["id"][rows["ends"] < str(TODAY)])


@pytest.mark.slow
def test_the_gate_refits_on_the_labels_that_were_due_when_production_was_trained(project, monkeypatch):
    rows, earlier, refits = bookings(1500), date(2024, 5, 25), []
    rows["ends"] += pd.Timedelta(days=5)
    ctx = on_morning_of(in_memory(start(project, censored(rows), label_due="ends"), TODAY), earlier)
    assert retrain(ctx, earlier).promoted
    project.pipeline("stays", source=SOURCE | {"label_due": "ends"}, model=MODEL | {"features": ["risk"]})
    monkeypatch.setattr(over_time, "fit_like", lambda *given: refits.append(given[1].rows) or fit_like(*given))
    retrain(on_morning_of(replace(ctx, pipeline=project.ctx("stays").pipeline), TODAY), TODAY)
    assert [sorted(one["id"].astype(int)) for one in refits] == [list(rows["id"][rows["ends"] < str(earlier)])]


@pytest.mark.parametrize(("source", "replaced"), [({}, 2), ({"delay": "10d"}, 1), ({"label_due": "ends"}, 1)])
def test_a_label_that_changes_before_it_is_due_replaces_no_actual(project, source, replaced):
    rows = bookings(2).assign(time=["2024-05-01", "2024-06-25"], ends=["2024-05-02", "2024-06-30"], cancelled=0)
    ctx = start(project, rows, **source)
    project.deliver(rows.assign(cancelled=1), SOURCE["path"])
    assert ingest(ctx).replaced == replaced


def test_a_history_in_which_no_label_was_final_before_the_holdout_is_learned_and_said_to_flatter(project):
    ctx = start(project, bookings(600).assign(ends="2024-06-30"), label_due="ends")
    holdout = problem_of(ctx.settings).split(training_rows(ctx, TODAY).rows)
    assert "may flatter" in holdout.note and (~holdout.rows).mean() > 0.6


def test_a_default_label_holds_only_once_it_is_due(project):
    rows = bookings()
    listed = rows.assign(cancelled=rows["cancelled"].replace(0, np.nan))
    ctx = start(project, listed, label_due="ends", default_label=0, delay="2d")
    learned = training_rows(ctx, date(2024, 6, 3)).rows
    assert list(learned["cancelled"]) == list(rows["cancelled"][rows["ends"] < "2024-06-01"])
    expected = listed["cancelled"].mask(rows["ends"] < "2024-06-29", rows["cancelled"])
    np.testing.assert_array_equal(ctx.rows.read()["cancelled"], expected)

    done = replay(ctx, date(2024, 5, 1), date(2024, 5, 6))
    assert sum(one.rows for one in done.days if one.is_scored) == rows["time"].between("2024-05-01", "2024-05-06").sum()
    assert incidents.read(done.ctx.store, "stays") == []


def test_labels_that_stop_are_not_taken_for_the_default(project):
    rows = bookings()
    listed = rows["cancelled"].where((rows["cancelled"] == 1) & (rows["time"] < "2024-06-20"))
    ctx = start(project, rows.assign(cancelled=listed), default_label=0)
    done = replay(ctx, date(2024, 6, 18), date(2024, 6, 23))
    assert [one.is_scored for one in done.days[:2] + done.days[-2:]] == [True, True, False, False]
    assert [one.cause for one in incidents.read(done.ctx.store, "stays")] == ["missing_data"]
    with pytest.raises(LastgoodError, match="due rows from 2024-06-20 on"):
        training_rows(ctx, TODAY)


def test_cases_that_have_become_rare_are_not_taken_for_a_feed_that_stopped(project):
    rows = bookings(3000)
    age = (pd.Timestamp(TODAY) - rows["time"]).dt.days
    is_case = np.where(age > 70, rows["cancelled"] == 1, (age > 8) & (age % 2 == 1) & ~age.duplicated())
    assert start(project, rows.assign(cancelled=np.where(is_case, 1, np.nan)), default_label=0).due_labels.stall is None


def test_a_rollback_replaces_the_predictions_of_rows_that_are_not_due(project):
    rows = bookings()
    sandbox = in_memory(start(project, rows, label_due="ends"), TODAY)
    for day in (date(2024, 6, 10), date(2024, 6, 20)):
        ctx = on_morning_of(sandbox, day)
        assert retrain(ctx, day).promoted
    DailyJob(ctx).issue()
    ctx = on_morning_of(sandbox, TODAY)

    def versions():
        return current_rows(ctx, prediction_log.current(ctx.store, ctx.pipeline)).set_index("id")["version"]

    before = versions()
    rollback(ctx, reason="Wrong.")
    is_open = rows["ends"][before.index.astype(int)].to_numpy() >= np.datetime64(TODAY)
    assert {*before[is_open]} >= {2} <= {*before[~is_open]}
    assert versions()[before.index].to_dict() == before.mask(is_open, 1).to_dict()


@pytest.mark.parametrize("source", [{"delay": "40d"}, {"label_due": "ends"}])
def test_since_reaches_back_to_the_labels_that_fall_due(project, source):
    rows, query = bookings(1000), "select * from stays where time >= :since"
    database = {"url": "sqlite:///stays.db", "query": query, "time": "time", "key": "id"}
    project.pipeline("stays", source=database | source, model=MODEL)
    for table in (censored(rows), rows):
        with sqlite3.connect(project.root / "stays.db") as connection:
            table.to_sql("stays", connection, if_exists="replace", index=False)
        connection.close()
        ingest(ctx := project.ctx("stays", now=f"{TODAY}T06:30"))
    assert ctx.rows.read()["cancelled"].notna().all()


def test_init_proposes_a_default_for_labels_that_list_only_what_happened(project):
    rows = bookings(600).drop(columns="ends")
    (project.root / "data/in").mkdir(parents=True)
    project.deliver(rows.drop(columns="cancelled"), "data/in/rows.csv")
    project.deliver(rows.loc[rows["cancelled"] == 1, ["id", "cancelled"]].assign(why="ill"), "data/in/labels.csv")
    proposal = project.json("init", "data/in", "--target", "cancelled", "--name", "stays")
    assert (proposal["task"], proposal["default_label"]) == ("classification", "0")
    ingest(project.ctx("stays"))
    assert project.export("data", "stays")["cancelled"].sum() == rows["cancelled"].sum()
    assert project.export("data", "stays")["cancelled"].notna().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "flags", "due", "asks"),
    [
        ("censored", [], "ends", False),
        ("censored", ["--label-due", "none"], None, False),
        ("no until yes", [], None, True),
        ("no until yes", ["--label-due", "Ends"], "ends", False),
        ("a fixed delay", [], None, True),
    ],
)
def test_init_proposes_the_date_that_labels_wait_for(project, labels, flags, due, asks):
    rows = bookings(600)
    rows = rows.assign(starts=rows["time"] + (rows["ends"] - rows["time"]) * 0.8, card_expires="2030-01-31")
    rows["starts"] = rows["starts"].dt.normalize()
    late = rows.assign(cancelled=rows["cancelled"].where(rows["time"] < "2024-05-01"))
    project.deliver({"censored": censored(rows), "no until yes": rows, "a fixed delay": late}[labels], "data/rows.csv")
    proposal = project.json("init", "data/rows.csv", "--target", "cancelled", "--time", "time", *flags)
    assert project.ctx("rows").pipeline.source.label_due == due
    assert [one["answers"] for one in proposal["choices"]] == [["none", "ends", "starts"]] * asks
    assert not (due and proposal["delay"])


@pytest.mark.slow
def test_init_proposes_the_due_date_of_a_cohort_that_has_stopped_growing(project):
    rows = bookings(600)
    rows["time"] += pd.Timestamp(today()) - pd.Timestamp(TODAY) - pd.Timedelta(days=60)
    rows["ends"] = rows["time"] + pd.Timedelta(days=190)
    is_known = (rows["cancelled"] == 1) | (rows["ends"] < str(today()))
    project.deliver(rows.assign(cancelled=rows["cancelled"].where(is_known)), "data/rows.csv")
    project.json("init", "data/rows.csv", "--target", "cancelled", "--time", "time")
    assert project.ctx("rows").pipeline.source.label_due == "ends"


@pytest.mark.parametrize("day", ["2016-07-03", "2016-10-02", "2017-01-01", "2017-04-02"])
def test_hotel_bookings_are_predicted_as_with_complete_labels(project, real_data, day):
    """The next month's mean probability, from the labels known on that day and from all of them."""
    rows = pd.read_csv(real_data / "streams/hotel.csv.gz", parse_dates=["booked", "arrival", "known_on"])
    rows["check_out"] = rows["arrival"] + pd.to_timedelta(rows["nights"], "D")
    features = list(rows.loc[:, "lead_days":"rate"])
    past, today = rows[rows["booked"] < day], date.fromisoformat(day)
    coming = rows[rows["booked"].between(day, pd.Timestamp(day) + pd.DateOffset(months=1), inclusive="left")]
    coming = coming.assign(time=coming["booked"].dt.tz_localize("UTC"), cancelled=np.nan).reset_index(drop=True)
    as_known = past.assign(cancelled=past["cancelled"].where(past["known_on"] < day))
    means = {}
    for name, table, source in [("complete", past, {}), ("due", as_known, {"label_due": "check_out"})]:
        source = {"path": f"data/{name}.csv", "time": "booked", "key": "id", **source}
        project.pipeline(
            name, source=source, model={"target": "cancelled", "task": "classification", "features": features}
        )
        project.deliver(table.drop(columns="known_on"), source["path"])
        ingest(project.ctx(name))
        ctx = on_morning_of(in_memory(project.ctx(name), today), today)
        assert (done := retrain(ctx, today)).promoted, done
        model = resolve_production(ctx).loaded.model
        means[name] = problem_of(ctx.settings).predict(model, coming)["probability_1"].mean()
    print(day, means, coming.shape)
    assert means["due"] == pytest.approx(means["complete"], abs=0.07)
