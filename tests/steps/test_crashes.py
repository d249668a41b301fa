from datetime import timedelta
from itertools import count, pairwise

import pytest

from lastgood.steps.release.aliases import reconcile_alias
from lastgood.store.versions import ledger
from tests.support.crashes import finish, killed_at, start
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import aliases, client, run_states, sunday, train, version_entry


@pytest.fixture
def serving(bike, either_store):
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate=False)
    train(bike, 1)
    return bike


def assert_ledger_tells_the_truth(project):
    moves = project.json("history", "bike")["moves"]
    assert moves[-1]["to"] == aliases(project)["production"]
    assert all(later["from"] == earlier["to"] for earlier, later in pairwise(moves))
    assert "outside" not in [move["by"] for move in moves]
    reconcile_alias(project.ctx())
    assert project.json("history", "bike")["moves"] == moves
    assert ledger.read(project.ctx().store, "bike").pending is None


def test_a_retrain_killed_at_any_write_is_completed_by_its_rerun(serving):
    for write in count(1):
        day = sunday(1) + timedelta(days=write)
        killed = killed_at(write, serving, "train", "bike", "--date", day)
        assert version_entry(serving, aliases(serving)["production"]).tags["verdict"] == "passed"

        rerun = serving.json("train", "bike", "--date", day)
        assert (rerun["version"], rerun["promoted"]) == (write + 1, True)
        assert "RUNNING" not in run_states(serving)
        assert_ledger_tells_the_truth(serving)
        if not killed:
            break
    assert write > 10


def test_a_first_retrain_killed_while_mlflow_makes_its_tables_leaves_a_usable_home(bike):
    (bike.home.state / "mlflow.db").unlink()
    bike.json("ingest", "bike")
    assert killed_at(3, bike, "train", "bike", "--date", sunday(1))
    assert train(bike, 1)["promoted"]


def test_the_next_weeks_retrain_marks_what_a_killed_one_left(serving):
    for write in count(1):
        assert killed_at(write, serving, "train", "bike", "--date", sunday(2))
        if len(client(serving).search_model_versions()) == 2:
            break
    assert train(serving, 3)["version"] == 3
    orphan = version_entry(serving, 2)
    assert (orphan.tags["verdict"], client(serving).get_run(orphan.run_id).info.status) == ("orphan", "FAILED")


@pytest.mark.parametrize(
    "command", [("rollback", "bike", "--to", 1), ("promote", "bike", 1)], ids=lambda words: words[0]
)
def test_a_move_killed_at_any_write_happened_wholly_or_not_at_all(serving, command):
    train(serving, 2)
    for write in count(1):
        killed = killed_at(write, serving, *command)
        status = serving.json("status", "bike")
        assert status["held"] == (status["production"] == 1 and command[0] == "rollback")
        assert_ledger_tells_the_truth(serving)
        serving.json("promote", "bike", 2)
        if not killed:
            break
    assert write > 3


def test_a_score_killed_at_any_write_is_neither_lost_nor_doubled(serving):
    for write in count(1):
        day = sunday(1) + timedelta(days=2 * write)
        killed = killed_at(write, serving, "score", "bike", "--date", day)
        assert serving.json("score", "bike", "--date", day)["mae"] > 0
        assert (len(serving.export("scores")), len(serving.export("forecasts"))) == (write, 2 * 24 * write)
        if not killed:
            break
    assert write > 2


def test_of_retrains_at_once_the_newest_data_wins_and_twins_make_one_version(serving):
    running = [start(serving, "train", "bike", "--date", sunday(week)) for week in (3, 2, 3)]
    assert [finish(process) for process in running] == [0, 0, 0]
    assert serving.json("status", "bike")["trained_through"] == str(sunday(3) - timedelta(days=1))
    assert len(client(serving).search_model_versions()) == 3


def test_eight_days_at_once_give_eight_rows(serving):
    days = [str(sunday(1) + timedelta(days=offset)) for offset in range(8)]
    running = [start(serving, "score", "bike", "--date", day) for day in days]
    assert [finish(process) for process in running] == [0] * 8
    assert serving.export("scores")["day"].tolist() == days
