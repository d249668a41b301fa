import pytest

import lastgood
from lastgood import steps
from lastgood.errors import LastgoodError
from lastgood.steps.sequences import DAILY, run_stages
from tests.support import live
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import move_alias


class FailingJob:
    def __init__(self, failing):
        self.failing, self.done = failing, []

    def __getattr__(self, stage):
        def work():
            if stage == self.failing:
                raise LastgoodError(stage)
            self.done.append(stage)

        return work


@pytest.mark.parametrize(
    ("failing", "done"),
    [
        ("extract", ["reissue", "issue", "heartbeat"]),
        ("score", ["extract", "reissue", "issue", "heartbeat"]),
        ("issue", ["extract", "reissue", "score", "check_health", "heartbeat"]),
    ],
)
def test_predictions_and_the_heartbeat_go_out_after_a_failure_and_nothing_responds(failing, done):
    job = FailingJob(failing)
    assert (list(run_stages(job, DAILY)), job.done) == ([failing], done)


def test_resolving_production_issues_nothing_and_the_daily_run_follows_a_move(bike):
    live.declare(bike)
    live.train_two_versions(bike)
    client = lastgood.open_pipeline("bike", bike.root)
    client.forecast()
    issues = len(client.table("forecast_issues"))
    move_alias(bike, 1)
    assert steps.release.aliases.resolve_production(bike.ctx()).loaded.version == 1
    assert len(client.table("forecast_issues")) == issues
    client.score()
    assert set(client.table("forecasts")["version"]) == {1}


def test_python_reports_a_halted_delivery_and_goes_on(bike, caplog):
    bike.pipeline(source={**RIDES_SOURCE, "path": "data/"}, model=QUICK_MODEL)
    (bike.root / "data" / "late.csv").write_text("time,hr,weekday,temp,cnt\n2024-04-01 00:00,0,0,10,many\n")
    client = lastgood.open_pipeline("bike", bike.root)
    retrain = client.train("2024-03-03")
    assert retrain.promoted
    [halt] = retrain.halts
    assert "late.csv" in halt
    for call in (client.score, client.forecast):
        caplog.clear()
        assert len(call("2024-03-05"))
        assert halt in caplog.messages
