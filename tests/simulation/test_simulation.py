import pytest

from lastgood.outputs import relay
from tests.simulation.scenario import kinds, play
from tests.simulation.shrink import as_test, shrink
from tests.simulation.world import Violation


@pytest.mark.parametrize("kind", ["steady", "rows"])
def test_a_short_world_is_clean(kind):
    play(kind, 1, steps=3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(kinds()))
def test_a_world_is_clean(kind):
    play(kind, 2)


@pytest.mark.parametrize("kind", ["steady", "readings", "rows"])
def test_a_world_is_clean_on_postgres(kind, postgres):
    play(kind, 3, postgres=postgres)


@pytest.mark.slow
def test_a_planted_fault_is_found(monkeypatch):
    monkeypatch.setattr(relay, "write_output", lambda ctx, name: None)
    steps = [
        ("change_setting", {"change": "file"}),
        ("change_setting", {"change": "table"}),
        ("train", {}),
        ("next_day", {}),
    ]
    with pytest.raises(Violation, match="output holds the current predictions"):
        play("steady", 0, steps)


def test_shrinking_leaves_the_steps_that_matter():
    def still_fails(steps):
        return {2, 3, 11} <= set(steps)

    assert shrink(list(range(14)), still_fails, seconds=10) == [2, 3, 11]


def test_a_failure_prints_as_a_test_that_plays_it():
    steps, calls = [("rollback", {"to": None}), ("kill", {"at": ["train", 3]})], []
    names = {"play": lambda *arguments: calls.append(arguments)}
    exec(as_test("steady", 7, steps, "The aliases and status agree"), names)
    names["test_the_aliases_and_status_agree_7"]()
    assert calls == [("steady", 7, steps)]


@pytest.mark.slow
def test_a_retrain_that_is_a_little_worse_by_chance_pages_nobody():
    play("steady", 2013, [("train", {}), ("next_day", {}), ("train", {}), ("next_day", {}), ("train", {})])
