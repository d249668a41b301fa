import shutil

import mlflow.pyfunc
import pytest

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project, rides
from tests.support.registry import aliases, client, damage, run_states, sunday, train, version_entry


def shuffled(frame):
    return frame.assign(cnt=frame["cnt"].sample(frac=1, random_state=0).to_numpy())


def test_a_retrain_records_what_an_operator_needs_to_compare_versions(bike):
    result = train(bike, 1)
    assert (result["version"], result["promoted"], aliases(bike)) == (1, True, {"production": 1})
    entry = version_entry(bike, 1)
    run = client(bike).get_run(entry.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.metrics["holdout_mae"] == result["holdout_mae"]
    assert {"holdout_rmse", "holdout_bias", "naive_mae"} <= set(run.data.metrics)
    assert {"recipe", "features", "rows", "holdout_rows", "holdout_first", "data_digest"} <= set(run.data.params)
    assert (run.data.params["first_day"], run.data.params["last_day"]) == ("2024-01-01", "2024-02-10")
    assert "holdout.png" in [file.path for file in client(bike).list_artifacts(entry.run_id)]
    assert entry.tags["verdict"] == "passed"
    assert all(check["sentence"] in entry.description for check in result["checks"])
    manifest = mlflow.models.Model.load(entry.source)
    assert manifest.metadata == {"required_columns": ["time", "hr", "weekday", "temp"], "other_columns": ["cnt"]}
    assert "prediction" in manifest.signature.outputs.input_names()


def test_a_rerun_on_the_same_data_makes_no_second_version(bike, either_store):
    first, again = train(bike, 1), train(bike, 1)
    assert (again["version"], again["promoted"], again["holdout_mae"]) == (1, True, first["holdout_mae"])
    assert run_states(bike) == ["FINISHED"]
    assert len(bike.json("history", "bike")["moves"]) == 1


def test_a_later_date_with_no_new_targets_is_the_same_version_and_names_the_stale_data(bike):
    bike.json("train", "bike", "--date", "2024-04-01")
    outcome = bike.run("train", "bike", "--date", "2024-05-01")
    assert "version 1" in outcome.out
    assert "stale: its last target is on 2024-03-31" in outcome.out


def test_a_retrain_for_an_older_date_never_displaces_a_newer_one(bike, either_store):
    older = train(bike, 3, 1)
    assert (older["version"], older["promoted"], aliases(bike)) == (2, False, {"production": 1})
    assert "older" in older["reason"]


def test_a_change_of_settings_takes_over_and_so_does_changing_them_back(bike):
    train(bike, 1)
    bike.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "params": {"min_samples_leaf": 4}}, gate=False)
    assert (train(bike, 1)["version"], aliases(bike)) == (2, {"production": 2})
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate=False)
    assert (train(bike, 1)["version"], aliases(bike)) == (1, {"production": 1})


def test_shuffled_targets_are_refused_and_the_limit_stays(bike, either_store):
    good = train(bike, 1)
    bike.deliver(shuffled(rides()))
    refused = train(bike, 2)
    assert (refused["promoted"], aliases(bike)) == (False, {"production": 1})
    assert version_entry(bike, 2).tags["verdict"] == "refused"
    assert bike.json("score", "bike", "--date", sunday(2))["limit"] == pytest.approx(1.25 * good["holdout_mae"])
    assert any("refused" in text for text in bike.json("status", "bike")["needs_a_person"])


def test_gate_false_skips_the_quality_checks(bike):
    train(bike, 1)
    bike.deliver(shuffled(rides()))
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate=False)
    assert train(bike, 2)["promoted"]


def test_a_failed_retrain_is_marked_failed_and_leaves_the_alias(bike):
    train(bike, 1)
    outcome = bike.run("train", "bike", "--date", "2024-01-05")
    assert outcome.code == 1
    assert "at least" in outcome.err
    assert (run_states(bike), aliases(bike)) == (["FINISHED", "FAILED"], {"production": 1})


def test_a_production_that_no_longer_loads_does_not_block_its_successor(bike):
    train(bike, 1)
    damage(bike, 1)
    assert train(bike, 2)["promoted"]


def test_a_production_whose_feature_is_gone_does_not_block_its_successor(bike):
    bike.deliver(rides(last="2024-02-10").assign(wind=lambda frame: frame["temp"] * 0 + frame.index % 5))
    bike.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "features": ["hr", "weekday", "temp", "wind"]})
    train(bike, 1)
    bike.deliver(rides())
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL)
    assert train(bike, 2)["promoted"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"estimator": "sklearn.tree.DecisionTreeRegresor"}, "model.estimator"),
        ({"params": {"min_sample_leaf": 3}}, "model.params"),
        ({"features": ["hr", "tmep"]}, "temp"),
    ],
)
def test_a_mistake_that_only_training_can_see_is_still_a_wrong_pipeline_file(bike, change, said):
    bike.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, **change})
    outcome = bike.run("train", "bike")
    assert outcome.code == 2
    assert "pipelines/bike.yaml" in outcome.err
    assert said in outcome.err


def test_a_future_date_is_a_wrong_call(bike):
    assert bike.run("train", "bike", "--date", "2200-01-01").code == 2


def test_a_copied_home_stands_on_its_own(bike, tmp_path):
    train(bike, 1, 2)
    copy = Project(shutil.move(bike.root, tmp_path / "moved home"))
    shutil.rmtree(copy.home.state / "copies")
    assert copy.json("rollback", "bike")["production"] == 1
    assert train(copy, 3)["version"] == 3
    assert not bike.root.exists()
