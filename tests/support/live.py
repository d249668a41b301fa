"""A pipeline whose data ends yesterday, so that its forecasts are still open and a rollback reissues them."""

from datetime import UTC, datetime, timedelta

from tests.support.homes import QUICK_MODEL, rides
from tests.support.snapshots import run_or_restore

DAY = timedelta(days=1)
STATIONS = ["north", "south"]
SOURCE = {"path": "data/live.csv", "time": "time", "series": "station"}


def today():
    return datetime.now(UTC).date()


def declare(project, name="bike", **sections):
    project.pipeline(name, source=SOURCE, model={**QUICK_MODEL, "horizon": "2d"}, **sections)


def deliver(project):
    """The rows up to yesterday, and the features of the next three days."""
    rows = rides(today() - 70 * DAY, today() + 2 * DAY, STATIONS)
    project.deliver(rows.assign(cnt=rows["cnt"].where(rows["time"].dt.date < today())), SOURCE["path"])


def train_two_versions(project, name="bike"):
    deliver(project)
    run_or_restore(project, *[("train", name, "--date", today() - days * DAY) for days in (14, 7)])
    assert project.json("status", name)["production"] == 2
