"""Rides with faults in them, and a pipeline that is trained and ready to score them."""

from datetime import date

import pandas as pd

from lastgood.store.monitoring import incidents
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.snapshots import run_or_restore

MODEL = {**QUICK_MODEL, "holdout_days": 21}


def march(day):
    return date(2024, 3, day)


def on_days(frame, first, last=None):
    return frame["time"].dt.date.between(march(first), march(last or first))


def scaled(frame, factor, first, last=None):
    return frame.assign(cnt=frame["cnt"].astype(float).mask(on_days(frame, first, last), frame["cnt"] * factor))


def trained(project, frame=None, *, model=MODEL, source=RIDES_SOURCE, **alerts):
    """Version 1 has seen nothing of March."""
    project.deliver(rides() if frame is None else frame)
    project.pipeline(source=source, model=model, alerts=alerts)
    assert run_or_restore(project, ("train", "bike", "--date", march(1)))["promoted"]
    return project


def score(project, day, last=None):
    outcome = project.run("--json", "score", "bike", "--date", march(day), *(("--to", march(last)) if last else ()))
    return outcome.json["days"] if last else outcome.json


def recorded(project):
    ctx = project.ctx()
    return incidents.read(ctx.store, ctx.name)


def without(frame, day, hours=range(24)):
    return frame[~(on_days(frame, day) & pd.DatetimeIndex(frame["time"]).hour.isin(hours))]
