"""With `gate.approval.prevent_self_review`, whoever asked for a retrain cannot make its version serve."""

import pytest

from tests.support.console import Console
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import aliases, move_alias, train

pytestmark = pytest.mark.slow


def test_only_someone_else_can_approve_by_any_path(bike, monkeypatch):
    def log_in(name):
        monkeypatch.setenv("LOGNAME", name)

    log_in("Ada")
    train(bike, 1)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate={"approval": {"prevent_self_review": True}})
    assert train(bike, 2)["outcome"] == "awaiting_approval"
    log_in("bob")
    train(bike, 2)  # A rerun does not make the version another's.

    log_in("Ada")
    for command in (["approve", "bike"], ["promote", "bike", 2], ["adopt", "bike", 2]):
        outcome = bike.run(*command)
        assert (outcome.code, "Ada asked for the retrain of version 2" in outcome.err) == (1, True)
    console = Console(bike, monkeypatch)  # Its visitor is ada.
    for action in ("approve", "promote?version=2"):
        path = f"bike/actions/{action}"
        assert "Someone else must approve" in console.post(path, reason="fine", digest=console.get(path).digest).text()
    move_alias(bike, 2)
    bike.json("forecast", "bike", "--date", "2024-03-20")
    assert aliases(bike) == {"production": 1, "challenger": 2}
    assert bike.run("approve", "bike").code == 1

    log_in("bob")
    assert bike.json("approve", "bike")["production"] == 2
    log_in("Ada")
    assert bike.json("rollback", "bike")["production"] == 1
    assert bike.json("promote", "bike", 2)["production"] == 2
