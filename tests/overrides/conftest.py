import shutil
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import time_machine

from tests.support.homes import QUICK_MODEL
from tests.support.snapshots import run_or_restore

SOURCE = {"path": "data/rides.csv", "time": "day", "series": ["shop", "item"], "timezone": "Europe/Berlin"}
MODEL = QUICK_MODEL | {"target": "sold", "features": ["weekday", "size"], "horizon": "3d"}
OUTPUTS = [{"path": "out/now.csv"}, {"path": "out/{date}.csv"}, {"url": "sqlite:///plan.db", "table": "plan"}]
SIZES = {("north", "007"): 10, ("north", "tea"): 30, ("Süd", "007"): 60}


def sales():
    """Simulated, and so regular that each forecast is its series' size. The targets end on 2024-03-29."""
    days = pd.date_range("2024-01-01", "2024-04-10")
    frames = [
        pd.DataFrame({"day": days, "shop": shop, "item": item, "weekday": days.day_of_week, "size": size})
        for (shop, item), size in SIZES.items()
    ]
    rows = pd.concat(frames)
    return rows.assign(sold=np.where(rows["day"] < "2024-03-30", rows["size"], np.nan))


@pytest.fixture
def clock():
    with time_machine.travel(datetime(2024, 3, 30, 9, tzinfo=UTC)) as traveller:
        yield traveller


@pytest.fixture
def shops(project, empty_registry, clock):
    """A home on 2024-03-30, with a forecast of three days, in the second of which the clocks change."""
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    project.add_empty_store()
    project.deliver(sales())
    project.pipeline(source=SOURCE, model=MODEL)
    run_or_restore(project, ("train", "bike"), ("forecast", "bike", "--date", "2024-03-30"))
    clock.move_to(datetime(2024, 3, 30, 10, tzinfo=UTC))
    project.pipeline(source=SOURCE, model=MODEL, outputs=OUTPUTS)
    return project


def finals(rows, day="2024-03-31"):
    """Of north/007, north/tea and Süd/007."""
    rows = rows[(rows["day"] if "day" in rows else rows["time"]).astype(str).str.startswith(day)]
    return pytest.approx(rows.set_index("series")["final"][["/".join(name) for name in SIZES]].tolist())
