"""The rolling-origin loop that the peers of `benchmarks.horizons` share: python PEER.py JOB_AS_JSON

For each origin it writes ORIGIN.parquet, with the forecast, and then ORIGIN.json, with what it cost.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

# The deciles, and the ends of the 90% interval.
QUANTILES = {"lower": 0.05, **{f"q{percent}": percent / 100 for percent in range(10, 100, 10)}, "upper": 0.95}


@dataclass(frozen=True)
class Job:
    """`file` has a row for every step of each series, with an empty target in gaps. Lengths are in steps."""

    file: str
    out: str
    frequency: str
    horizon: int
    seasons: list[int]
    features: list[str]
    origins: list[str]
    last_origin: str
    context: int


# From the history, the future's features, and a dict in which to record costs.
Forecaster = Callable[[pd.DataFrame, pd.DataFrame, dict], pd.DataFrame]


def read_job() -> Job:
    return Job(**json.loads(sys.argv[1]))


@contextmanager
def timed(costs: dict, name: str) -> Iterator[None]:
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    costs[name] = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}


def forecast_each_origin(job: Job, forecaster: Forecaster) -> None:
    table = pd.read_parquet(job.file)
    for origin in job.origins:
        steps, costs = pd.date_range(origin, periods=job.horizon, freq=job.frequency), {}
        history, future = table[table["time"] < origin], table[table["time"].isin(steps)].drop(columns="target")
        forecast = forecaster(history, future, costs)
        forecast.to_parquet(Path(job.out, f"{origin}.parquet"), index=False)
        Path(job.out, f"{origin}.json").write_text(json.dumps(costs))


def filled(history: pd.DataFrame, season: int) -> pd.DataFrame:
    """For models that take no gaps: a missing target is the one a season before, or else the one before it."""
    phase = history.groupby("series").cumcount() % season
    target = history.groupby(["series", phase])["target"].ffill().groupby(history["series"]).ffill()
    return history.assign(target=target)
