"""Faults that the worlds of rows have found, each as its shrunk scenario."""

import pytest

from tests.simulation.scenario import play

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
