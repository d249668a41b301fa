"""Faults that the worlds of rows have found, each as its shrunk scenario."""

import pytest

from lastgood_scoring import column_checks
from tests.simulation.scenario import play
from tests.simulation.world import Violation

pytestmark = pytest.mark.slow


def test_a_rebuild_is_no_way_around_the_halt_for_changed_features():
    correction = ("correct", {"column": "amount", "pick": 0.9, "how": "in place"})
    play("rows-ingested", 9, [("train", {}), ("next_day", {}), ("next_day", {}), correction, ("rebuild", {})])


def test_an_undone_correction_stays_out_although_the_settings_changed_with_it():
    steps = [
        ("train", {}),
        ("next_day", {}),
        ("join_customers", {"padded": False}),
        ("correct", {"column": "y", "pick": 0.6, "how": "in place"}),
        ("ingest", {}),
        ("undo", {}),
        ("ingest", {}),
    ]
    play("rows-ingested", 13, steps)


def test_a_redo_brings_back_the_features_of_a_row_that_has_been_overwritten_since():
    names = ["train", "show_later_state", "next_day", "undo", "next_day", "redo", "rebuild"]
    play("rows-ingested", 202, [(name, {}) for name in names])


def test_a_rebuild_with_a_new_feature_keeps_the_rows_as_they_stood():
    days = [(name, {}) for name in ["train", "show_later_state", "next_day", "next_day"]]
    play("rows-ingested", 205, [*days, ("join_customers", {"padded": False}), ("rebuild", {})])


def test_a_unit_that_changes_unnoticed_is_found(monkeypatch):
    monkeypatch.setattr(column_checks, "MIN_UNIT_RATIO", 1e9)
    with pytest.raises(Violation, match="A new unit opens an incident"):
        play("rows", 3, [(name, {}) for name in ["train", "next_day", "change_unit", "next_day"]])


def test_a_join_with_windows_is_ingested_after_an_undo():
    play("rows-ingested", 202007, [(name, {}) for name in ["train", "next_day", "skip_day", "undo", "ingest"]])


def test_one_undo_takes_back_a_redo_that_summed_a_join_again():
    play("rows-ingested", 204003, [(name, {}) for name in ["train", "next_day", "undo", "rebuild", "redo", "undo"]])


def test_a_copy_of_an_undone_delivery_stays_out():
    overlap = ("overlap", {"days": 4})
    play(
        "rows-ingested",
        500083,
        [("train", {}), ("skip_day", {}), overlap, ("ingest", {}), ("undo", {}), overlap, ("ingest", {})],
    )
