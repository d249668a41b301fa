import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood.registry import connection
from lastgood.steps.train.training import train as train_only
from lastgood.store.versions.ledger import Ledger, LedgerEntry
from lastgood.store.versions.version_records import VersionRef
from lastgood.team import prune as pruning
from lastgood.team.prune import needed
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project, rides
from tests.support.registry import aliases, client, move_alias, sunday, train, version_entry


@pytest.fixture(scope="module")
def original(tmp_path_factory, empty_registry):
    project = Project(tmp_path_factory.mktemp("five"))
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    project.deliver(rides())
    project.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate=False)
    train(project, 1, 2, 3, 4, 5)
    return project


@pytest.fixture
def five(original, tmp_path):
    """Five versions, each of which served in its turn."""
    project = Project(shutil.copytree(original.root, tmp_path / "five"))
    connection.prepare(project.home)
    return project


def prune(project, *options):
    return project.json("prune", "bike", "--keep", 1, *options)


def left(project):
    return sorted(int(entry.version) for entry in client(project).search_model_versions("name = 'bike'"))


def runs_with_files(project):
    return {file.relative_to(project.home.artifacts).parts[1] for file in project.home.artifacts.rglob("MLmodel")}


def test_by_default_every_rollback_stays_possible(five):
    five.json("rollback", "bike")
    train(five, 6)
    five.json("promote", "bike", 6)
    assert prune(five, "--yes")["removed"] == [5]
    assert [five.json("rollback", "bike")["production"] for _ in range(4)] == [4, 3, 2, 1]


def test_the_plan_changes_nothing_and_acting_frees_the_files(five):
    before, run = runs_with_files(five), version_entry(five, 1).run_id
    shown = five.run("prune", "bike", "--keep", 1, "--rollbacks", 2).out
    assert "Would remove versions: 1, 2" in shown and "Keeps 3, 4: a rollback can lead to it." in shown
    assert (left(five), runs_with_files(five)) == ([1, 2, 3, 4, 5], before)

    history, done = five.json("history", "bike"), prune(five, "--rollbacks", 2, "--yes")
    assert (left(five), runs_with_files(five)) == ([3, 4, 5], before - set(done["runs"]))
    assert len(done["runs"]) == 2 and "holdout_mae" in client(five).get_run(run).data.metrics
    assert five.json("history", "bike") == history
    assert prune(five, "--rollbacks", 2, "--yes")["runs"] == []

    assert [five.json("rollback", "bike")["production"] for _ in range(2)] == [4, 3]
    past_the_end = five.run("rollback", "bike")
    assert past_the_end.code == 1 and "nothing moved" in past_the_end.err
    assert aliases(five) == {"production": 3}


def test_aliases_copies_and_versions_registered_by_hand_stay(five):
    mlflow = client(five)
    mlflow.set_registered_model_alias("bike", "audit", "1")
    mlflow.create_registered_model("bike-eu")
    mlflow.create_model_version("bike-eu", version_entry(five, 2).source, version_entry(five, 2).run_id)
    mlflow.create_model_version("bike", version_entry(five, 3).source)
    train(five, 6)
    assert prune(five, "--rollbacks", 1, "--yes")["removed"] == [4]
    assert all(Path(version_entry(five, version).source, "MLmodel").exists() for version in left(five))


def test_the_version_of_an_unscored_forecast_stays_until_the_day_is_scored(five):
    five.json("promote", "bike", 1)
    five.json("forecast", "bike", "--date", "2024-03-20")
    for version in (4, 5):
        five.json("promote", "bike", version)
    assert prune(five, "--rollbacks", 1, "--yes")["removed"] == [2, 3]
    assert five.json("score", "bike", "--date", "2024-03-20")["version"] == 1
    assert prune(five, "--rollbacks", 1)["removed"] == [1]


def test_a_version_between_its_retrains_tasks_stays_for_a_week(five):
    waiting = train_only(five.ctx(), sunday(6)).record
    train(five, 7)
    assert waiting.version not in prune(five, "--rollbacks", 1)["removed"]
    later = five.ctx(now=str((waiting.requested_at + timedelta(days=8)).date()))
    assert waiting.version in pruning.prune(later, 1, 1, act=False).removed


def test_a_move_in_mlflow_counts_before_anything_goes(five):
    move_alias(five, 2)
    assert prune(five, "--rollbacks", 1, "--yes")["removed"] == [3, 4]
    assert five.json("rollback", "bike")["production"] == 1


def test_an_alias_set_after_the_plan_was_made_saves_its_version(five, monkeypatch):
    plan = pruning._plan

    def plan_then_move(*arguments):
        made = plan(*arguments)
        move_alias(five, 1)
        return made

    monkeypatch.setattr(pruning, "_plan", plan_then_move)
    assert prune(five, "--rollbacks", 1, "--yes")["removed"] == [2, 3]
    assert Path(version_entry(five, 1).source, "MLmodel").exists()


def test_files_that_an_interrupted_prune_left_go_the_next_time(five):
    run = version_entry(five, 1).run_id
    client(five).delete_model_version("bike", "1")
    assert run in prune(five, "--rollbacks", 3, "--yes")["runs"]
    assert len(runs_with_files(five)) == 4


def test_nothing_goes_while_the_alias_is_deleted(five):
    client(five).delete_registered_model_alias("bike", "production")
    outcome = five.run("prune", "bike", "--keep", 1, "--rollbacks", 1, "--yes")
    assert outcome.code == 1 and "lastgood promote bike 5" in outcome.err
    assert left(five) == [1, 2, 3, 4, 5]


def test_a_pipeline_with_no_version_has_nothing_to_remove(bike):
    assert bike.run("prune", "bike", "--yes").out == "Nothing to remove.\n"


def test_the_promised_rollbacks_are_kept_after_any_history(bike):
    ctx = bike.ctx()

    def moved(book, version, rolls_back):
        return Ledger((*book.entries, LedgerEntry(ctx.now(), "promote", book.current, version, "ada", "", rolls_back)))

    @given(
        st.lists(st.tuples(st.integers(1, 8).map(lambda n: VersionRef(n, f"run{n}")), st.booleans()), min_size=1),
        st.none() | st.integers(1, 4),
    )
    def holds(moves, rollbacks):
        book = Ledger(())
        for version, rolls_back in moves:
            book = moved(book, version, rolls_back and version != book.current)
        kept = dict(needed(ctx, book, rollbacks))
        for _ in range(rollbacks or 8):
            if book.earlier:
                book = moved(book, book.earlier[0], True)
            assert book.current.run_id in kept

    holds()


def test_a_pruned_version_leaves_no_copy_on_this_worker(five):
    prune(five, "--rollbacks", 0, "--yes")
    assert [copy.name.partition("-")[0] for copy in (five.home.state / "copies" / "bike").iterdir()] == ["5"]
