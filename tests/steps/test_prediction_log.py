"""What outputs hold, and what is scored, after rollbacks, forecasts by hand and trial requests."""

from datetime import date, timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lastgood import steps
from lastgood.outputs.relay import writing_outputs
from lastgood.serve.recorder import Recorder
from lastgood.steps.predict_rows import outputs_for
from lastgood.store.predictions import prediction_log
from tests.steps.test_timed_rows import daily_run, day, morning, on, retrain, start, stored
from tests.support.signups import SIGNUPS_SOURCE, signups
from tests.support.simulated import flowers
from tests.support.steps import issue

TODAY = date(2024, 5, 5)
OUTPUTS = [{"path": "out/now.csv"}, {"path": "out/{date}.csv"}, {"url": "sqlite:///plans.db", "table": "plans"}]
DAYS = pd.date_range("2024-02-01", "2024-05-31")
RISING = pd.DataFrame({"time": DAYS, "units": 100.0 + np.arange(len(DAYS))})
REPEAT_THE_LAST = """\
class Last:
    def fit(self, history):
        self.level = history["units"].iloc[-1]

    def predict(self, history, future):
        return [self.level] * len(future)
"""


def declare(project, **model):
    (project.home.pipelines / "last.py").write_text(REPEAT_THE_LAST)
    model = {"target": "units", "recipe": "last.py:Last", "holdout_days": 14, **model}
    project.pipeline(source={"path": "data/rides.csv", "time": "time"}, model=model, gate=False, outputs=OUTPUTS)


def written(project, ctx, *files):
    with writing_outputs(ctx):
        pass
    table = pd.read_sql("SELECT * FROM plans", f"sqlite:///{project.root}/plans.db")
    return [table, *(pd.read_csv(project.root / f"out/{name}.csv") for name in ("now", *files))]


def test_a_rollback_to_a_shorter_horizon_takes_the_far_days_out_of_every_output(bike):
    bike.deliver(RISING)
    for horizon, trained in (("2d", TODAY - timedelta(7)), ("5d", TODAY)):
        declare(bike, horizon=horizon)
        bike.json("train", "bike", "--date", trained)
    ctx = bike.ctx(now=f"{TODAY} 06:00")
    issue(ctx, TODAY)
    assert [rows["version"].tolist() for rows in written(bike, ctx, TODAY)] == [[2] * 5] * 3
    steps.release.operate.rollback(ctx)
    for rows in [*written(bike, ctx, TODAY), bike.export("forecasts")]:
        assert rows["version"].tolist() == [1, 1]


def test_a_promotion_issues_its_whole_horizon_and_a_rollback_withdraws_each_version_that_it_passes(bike):
    bike.deliver(RISING)
    declare(bike)
    bike.json("ingest", "bike")
    for version, horizon in ((1, 2), (2, 5), (3, 4)):
        declare(bike, horizon=f"{horizon}d")
        steps.train.retrain.retrain(ctx := bike.ctx(now=f"{TODAY} 06:00"), TODAY)
        if version == 1:
            issue(ctx, TODAY)
        assert bike.export("forecasts")["version"].tolist().count(version) == horizon
    steps.release.operate.rollback(ctx, to=1)
    for rows in written(bike, ctx, TODAY):
        assert rows["version"].tolist() == [1, 1]


def test_the_file_of_a_forecast_made_afterwards_starts_on_its_date_and_loses_what_is_withdrawn(bike):
    bike.deliver(RISING[RISING["time"] < str(TODAY)])
    past = TODAY - timedelta(2)
    for horizon, trained in (("1d", TODAY - timedelta(7)), ("4d", past)):
        declare(bike, horizon=horizon)
        bike.json("train", "bike", "--date", trained)
    ctx = bike.ctx(now=f"{TODAY} 06:00")
    steps.daily.job.DailyJob(ctx, past, TODAY - timedelta(1)).score()
    issue(ctx, past)
    days = [str(past + timedelta(offset)) for offset in range(4)]
    assert written(bike, ctx, past)[2]["time"].str[:10].tolist() == days
    steps.release.operate.rollback(ctx)
    assert written(bike, ctx, past)[2]["time"].str[:10].tolist() == days[:2]


@pytest.mark.parametrize(("hour", "versions"), [(6, [1, 2, 2]), (23, [1, 1, 2])])
def test_a_day_is_not_scored_on_a_retrain_that_came_after_its_run(bike, hour, versions):
    bike.deliver(RISING)
    declare(bike, horizon="2d", schedule=f"0 {hour} * * 0")
    result = bike.json("replay", "bike", "--from", TODAY - timedelta(1), "--to", TODAY + timedelta(1))
    assert [one["version"] for one in result["days"]] == versions


def test_the_daily_forecast_is_whole_and_current_after_one_made_by_hand_from_tomorrow(bike):
    bike.deliver(RISING[RISING["time"] < str(TODAY - timedelta(1))])
    declare(bike, horizon="4d")
    bike.json("train", "bike", "--date", TODAY - timedelta(1))
    issue(bike.ctx(now=f"{TODAY} 05:00"), TODAY + timedelta(1))
    bike.deliver(RISING[RISING["time"] < str(TODAY)])
    bike.json("ingest", "bike")
    issue(ctx := bike.ctx(now=f"{TODAY} 06:00"), TODAY)
    _, now, todays = written(bike, ctx, TODAY)
    assert (todays["late"].tolist(), now["late"].tolist()) == ([0] * 4, [0] * 4 + [2])


def test_a_forecast_that_repeats_an_earlier_one_replaces_the_one_made_in_between(bike):
    rows = RISING[RISING["time"] < str(TODAY)]
    bike.deliver(rows)
    declare(bike, horizon="3d")
    (bike.home.pipelines / "last.py").write_text(REPEAT_THE_LAST.replace("self.level]", 'history["units"].iloc[-1]]'))
    bike.json("train", "bike", "--date", TODAY)
    tomorrow, counts = TODAY + timedelta(1), []
    for last, origin in ((200, TODAY), (9999, tomorrow), (200, TODAY), (9999, tomorrow), (9999, tomorrow)):
        bike.deliver(rows.assign(units=[*rows["units"][:-1], last]))
        steps.ingest.ingest(ctx := bike.ctx(now=f"{TODAY} 06:00"))
        issue(ctx, origin)
        assert written(bike, ctx)[1]["prediction"].tolist()[:3] == [200, last, last]
        counts.append(prediction_log.last_id(ctx.store))
    assert counts[-1] == counts[-2]


@pytest.mark.slow
def test_score_names_the_incident_of_a_corrected_day_and_a_long_lead(bike):
    bike.deliver(RISING)
    declare(bike, horizon="4d")
    bike.json("train", "bike", "--date", TODAY - timedelta(7))
    bike.json("score", "bike", "--date", TODAY - timedelta(7), "--to", TODAY)
    bike.deliver(RISING.assign(units=RISING["units"].mask(RISING["time"] == str(TODAY), 9999)))
    assert "stand until the next daily run" in bike.run("ingest", "bike").out
    earlier, own, _ = bike.run("score", "bike", "--date", TODAY + timedelta(2)).out.splitlines()
    assert earlier.startswith(f"{TODAY}: incident.")
    assert "version 1, lead 2." in own
    assert f"{TODAY}: incident." not in bike.run("score", "bike", "--date", TODAY + timedelta(2)).out


def test_a_period_is_scored_on_what_was_issued_by_its_deadline(bike):
    """The target rises by 1 a day, so a level that is a week old misses by 8 or more."""
    bike.deliver(RISING)
    declare(bike, lead="7d")
    result = bike.json("replay", "bike", "--from", "2024-05-10", "--to", "2024-05-14")
    assert [one["mae"] for one in result["days"]] == [8, 9, 8, 9, 10]
    assert result["retrains"][0]["holdout_mae"] == np.mean(range(8, 8 + 14))


def test_a_rollback_takes_a_versions_rows_out_of_a_table_without_a_time(bike):
    rows = flowers(200)
    for trees, labelled, delivered in ((5, 180, 190), (6, 185, 200)):
        model = {"target": "kind", "task": "classification", "features": ["petal"], "params": {"n_estimators": trees}}
        bike.pipeline(source={"path": "data/rides.csv", "key": "id"}, model=model, gate=False, outputs=OUTPUTS)
        bike.deliver(rows.assign(kind=rows["kind"].where(rows.index < labelled)).head(delivered))
        bike.json("train", "bike")
        if trees == 5:
            bike.json("score", "bike")
    assert bike.export("forecasts")["version"].tolist() == [1] * 5 + [2] * 15
    bike.deliver(rows.assign(kind=rows["kind"].where(rows.index < 195)))
    bike.json("ingest", "bike")
    bike.json("rollback", "bike")
    for table in written(bike, bike.ctx()):
        assert (sorted(table["id"]), set(table["version"])) == (sorted(rows["id"][180:]), {1})


@pytest.fixture
def churn(project, empty_registry):
    rows = signups()
    return start(
        project, empty_registry, rows, source={**SIGNUPS_SOURCE, "delay": "2d"}, gate=False, outputs=OUTPUTS
    ), rows


@pytest.mark.slow
def test_a_rollback_predicts_again_the_rows_whose_labels_are_not_due_and_no_score_changes(churn):
    project, rows = churn
    retrain(project, rows, 1)
    daily_run(project, rows, 4)
    before = {offset: score for offset, score in stored(project).items() if score.is_scored}
    steps.release.operate.rollback(ctx := morning(project, 4))
    for table in written(project, ctx):
        assert table["id"].is_unique
        versions = table.groupby(table["time"].str[:10])["version"].agg(set)
        assert [versions[str(day(offset))] for offset in range(4)] == [{2}, {2}, {1}, {1}]
    daily_run(project, rows, 5)
    assert before.items() <= stored(project).items() and stored(project)[2].version == 1


def test_a_request_for_a_published_row_changes_no_output_and_one_for_a_new_row_goes_out(churn):
    project, rows = churn
    daily_run(project, rows, 1)
    ctx = morning(project, 1)
    before, loaded = written(project, ctx)[1], steps.release.aliases.resolve_production(ctx).loaded
    asked = ctx.rows.read(day(0), day(0)).head(3).assign(usage=99.0)
    asked.loc[1:, "time"] = ctx.now()
    asked.loc[2, "id"] = str(rows["id"][on(rows, 1)].iloc[0])
    with Recorder() as recorder:
        recorder.add(SimpleNamespace(ctx=ctx, loaded=loaded), asked, outputs_for(ctx, loaded, asked), np.ones(3, bool))
    after = written(project, ctx)[1]
    pd.testing.assert_frame_equal(after[:-1], before)
    assert str(after["id"].iloc[-1]) == asked["id"][2]


def test_a_rollback_predicts_again_a_request_whose_row_is_not_published(churn):
    project, rows = churn
    first = steps.release.aliases.resolve_production(morning(project, 1)).loaded
    retrain(project, rows, 1)
    ctx = morning(project, 1)
    loaded = steps.release.aliases.resolve_production(ctx).loaded
    asked = ctx.rows.read(day(0), day(0)).head(2).assign(time=ctx.now(), id=["new", "newer"])
    with Recorder() as recorder:
        recorder.add(SimpleNamespace(ctx=ctx, loaded=loaded), asked, outputs_for(ctx, loaded, asked), np.ones(2, bool))
    assert written(project, ctx)[1]["version"].tolist() == [2, 2]
    steps.release.operate.rollback(ctx)
    found, expected = written(project, ctx)[1].query("id in ['new', 'newer']"), outputs_for(ctx, first, asked)
    assert found["version"].tolist() == [1, 1]
    assert found["probability_1"].tolist() == pytest.approx(expected["probability_1"].tolist())
