from datetime import timedelta

import pytest

from lastgood.outputs import relay
from lastgood_core.calendar import Calendar
from lastgood_training import gate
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


@pytest.mark.slow
def test_a_gate_that_checks_nothing_is_found(monkeypatch):
    monkeypatch.setattr(gate.GateCheck, "applies", lambda check, given: False)
    with pytest.raises(Violation, match="far worse version"):
        play("steady", 2, [("train", {}), ("edit_code", {"body": "scaled"}), *[("next_day", {})] * 4])


@pytest.mark.slow
def test_a_forecast_that_looks_a_day_ahead_is_found(monkeypatch):
    known_before = Calendar.known_before
    monkeypatch.setattr(Calendar, "known_before", lambda self, origin: known_before(self, origin) + timedelta(days=1))
    with pytest.raises(Violation, match="not yet known"):
        play("stock", 102, [("train", {}), ("change_the_unknown", {"days_back": 3})])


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


@pytest.mark.slow
def test_the_console_shows_a_day_that_has_no_midnight():
    play("log", 300020, [("train", {}), *[("next_day", {})] * 3, ("look", {})])


@pytest.mark.slow
def test_a_slow_shops_quiet_day_pages_nobody():
    play("log", 350020, [("train", {}), ("next_day", {})])


@pytest.mark.slow
def test_a_renamed_series_is_forecast_once_though_a_join_gives_it_rows():
    renaming = ("rename_series", {"shop": 0, "only_case": False})
    play("readings", 340062, [("train", {}), ("next_day", {}), ("skip_day", {}), renaming, ("next_day", {})])


@pytest.mark.slow
def test_a_run_that_reads_a_delta_table_can_be_killed():
    play("planned", 510003, [("train", {}), ("kill", {"at": ["score", 3]}), ("next_day", {})])


@pytest.mark.slow
def test_an_undo_takes_its_rows_predictions_out_of_the_outputs():
    play("rows", 600006, [("train", {}), ("approve", {}), ("next_day", {}), ("undo", {})])
