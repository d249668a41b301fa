"""A forecast and a classifier with eventful last days, to run in several ways and compare."""

import re
from datetime import UTC, datetime, timedelta

from tests.support.homes import QUICK_MODEL, rides
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups

DAY = timedelta(days=1)
KINDS = {"rides": ({"time": "time"}, QUICK_MODEL), "signups": (SIGNUPS_SOURCE, QUICK_CLASSIFIER)}
TABLES = {
    "rides": ("versions", "ledger", "forecasts", "scores", "incidents", "notices"),
    "signups": ("versions", "ledger", "forecasts", "scores", "incidents", "notices", "drift"),
}
# They say who ran it and when, or number the rows of all pipelines together.
OWN_COLUMNS = re.compile(r"id|key|issue|moved_by|requested_by|.*run_id|.*_run|.*_at")


def today():
    return datetime.now(UTC).date()


def declare(project, way, pager):
    for kind, (source, model) in KINDS.items():
        name = f"{way}_{kind}"
        project.pipeline(
            name, source={**source, "path": f"data/same_{kind}.csv"}, model=model, alerts=pager.alerts(name)
        )


def deliver(project):
    """Rides triple three days ago, and the next day is cut short. `usage` changes its unit two days ago."""
    frame = rides(today() - 70 * DAY, today() + DAY)
    days = frame["time"].dt.date
    frame["cnt"] = (frame["cnt"] * (1 + 2 * (days >= today() - 3 * DAY))).where(days < today())
    project.deliver(frame[(days != today() - 2 * DAY) | (frame["hr"] < 3)], "data/same_rides.csv")
    frame = signups(today() - 70 * DAY, days=70, per_day=60)
    frame["usage"] *= 1 + 59 * (frame["time"].dt.date >= today() - 2 * DAY)
    project.deliver(frame, "data/same_signups.csv")


def left_behind(client, kind, pager):
    """The pipeline's tables, messages and heartbeats, without its name."""
    found = {"heartbeats": pager.beats(client.name)}
    for table in TABLES[kind]:
        frame = client.table(table)
        frame = frame[[name for name in frame if not OWN_COLUMNS.fullmatch(name)]]
        found[table] = sorted(frame.to_csv(index=False).replace(client.name, "NAME").splitlines())
    texts = [f"{one['title']} {one['message'].partition('Console:')[0]}" for one in pager.messages_of(client.name)]
    return {**found, "messages": sorted(text.replace(client.name, "NAME") for text in texts)}
