import re

import pytest

from tests.support.homes import RIDES_SOURCE
from tests.support.registry import train


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr("lastgood.progress.QUIET_SECONDS", 0)
    monkeypatch.setattr("lastgood_core.calendar.ROWS_PER_BATCH", 200)


def shares(project, title, *call):
    outcome = project.run("--json", *call)
    assert outcome.code == 0 and outcome.json
    return [int(share) for share in re.findall(rf"{title} bike: (\d+)%", outcome.err)]


def test_long_commands_say_how_far_they_are(bike, slow):
    bike.pipeline(source=RIDES_SOURCE, model={"target": "cnt", "holdout_days": 14})
    said = [
        shares(bike, "Ingesting", "ingest", "bike"),
        shares(bike, "Training", "train", "bike", "--date", "2024-02-01"),
        shares(bike, "Scoring", "score", "bike", "--date", "2024-02-01", "--to", "2024-03-01"),
        shares(bike, "Exporting", "export", "bike", "data", "--out", bike.root / "out.csv"),
        shares(bike, "Replaying", "replay", "bike", "--from", "2024-02-01", "--to", "2024-02-03"),
    ]
    assert all(len(set(each)) > 1 and each == sorted(each) and each[-1] < 100 for each in said), said


def test_short_commands_say_nothing_of_progress(bike):
    train(bike, 1)
    assert bike.run("export", "bike", "data", "--out", bike.root / "out.csv").err == ""
