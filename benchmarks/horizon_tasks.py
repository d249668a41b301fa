"""Twenty real forecasting tasks, from half-hourly to quarterly, and the measures of a forecast on them."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from benchmarks.cases import real_data
from benchmarks.peers.origins import QUANTILES

KEY = ["series", "time"]
DECILES = {name: level for name, level in QUANTILES.items() if name.startswith("q")}
# What each of Lastgood's runs adds to the `model` section.
VARIANTS = {
    "Lastgood": {},
    "Ensemble": {"ensemble": True, "candidates": [{"name": "forecast"}, {"name": "chronos", "recipe": "pretrained"}]},
}
# For each step: the seasons, of which seasonal naive repeats the longest, and the lag of MASE's divisor.
SEASONS = {
    "30min": ((48, 336), 48),
    "h": ((24, 168), 24),
    "D": ((7,), 7),
    "7D": ((52,), 1),
    "MS": ((12,), 12),
    "QS": ((4,), 4),
}
# The recipe was first developed on these.
FIRST_SIX = ("washington", "victoria", "m4-hourly", "m5", "walmart", "tourism")
# No default is chosen with these in view. Run them only to report.
HELD_BACK = ("bicimad", "transformer", "buildings", "bakery", "hospital", "australia")
# Chronos-2's MASE as `--forecasters Chronos-2` measures it. It stands in where the cache lacks that run.
RECORDED_CHRONOS_MASE = {
    "washington": 0.670,
    "victoria": 0.549,
    "m4-hourly": 0.811,
    "m5": 0.899,
    "walmart": 0.705,
    "tourism": 1.423,
    "pjm-short": 0.816,
    "pjm": 1.038,
    "prices": 0.544,
    "buildings": 0.728,
    "transformer": 1.140,
    "rossmann": 0.347,
    "madrid": 0.673,
    "bicimad": 0.692,
    "bakery": 0.732,
    "website": 0.834,
    "hospital": 0.773,
    "fuel": 0.974,
    "employment": 0.362,
    "australia": 1.040,
}


@dataclass(frozen=True)
class Task:
    """At each origin, a forecaster sees the targets before it and forecasts `steps` rows of each series from it."""

    name: str
    step: str  # as pandas writes it
    steps: int
    horizon: str  # as a pipeline file writes it
    first_origin: str
    every: str  # from one origin to the next
    origin_count: int

    @property
    def frequency(self) -> str:
        """The step, with weeks anchored on their weekday."""
        return f"W-{pd.Timestamp(self.first_origin):%a}".upper() if self.step == "7D" else self.step

    @property
    def seasons(self) -> tuple[int, ...]:
        return SEASONS[self.step][0]

    @property
    def scale_lag(self) -> int:
        return SEASONS[self.step][1]

    @property
    def context(self) -> int:
        """The most steps that Chronos-2 reads as a peer."""
        return 8192 if self.name in (*FIRST_SIX, "pjm", "madrid") else 2048

    @property
    def has_totals(self) -> bool:
        return self.table["series"].nunique() > 1

    @property
    def file(self) -> str:
        return real_data(f"horizons/{self.name}.csv.gz")

    @property
    def origins(self) -> list[str]:
        days = pd.date_range(self.first_origin, periods=self.origin_count, freq=self.every)
        return list(days.strftime("%Y-%m-%d"))

    @property
    def features(self) -> list[str]:
        return list(self.table.columns.drop([*KEY, "target"]))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for every step of each series. In a gap the target is empty and the features keep their last value."""
        rows = pd.read_csv(self.file, dtype={"series": str}, parse_dates=["time"], index_col="time")
        regular = pd.concat(one.asfreq(self.frequency) for _, one in rows.groupby("series")).reset_index()
        return regular.ffill().assign(target=regular["target"].astype(float))

    def times(self, origin: str) -> pd.DatetimeIndex:
        return pd.date_range(origin, periods=self.steps, freq=self.frequency)


@cache
def tasks() -> dict[str, Task]:
    listed = pd.read_csv(real_data("horizons/tasks.csv")).rename(columns={"task": "name", "origins": "origin_count"})
    return {row["name"]: Task(**row) for row in listed.to_dict("records")}


def score(task: Task, forecasts: dict[str, pd.DataFrame]) -> dict[str, float]:
    """Scores the forecast from each origin. A measure is NaN where the forecasts lack the columns for it.

    MASE and the quantile loss are means over origins and series. Coverage is a share of all rows, or of a third's.
    """
    rows = pd.concat(_with_actuals(task, origin, forecasts[origin]) for origin in task.origins)
    misses = {level: rows["target"] - rows[name] for name, level in DECILES.items()}
    pinball = sum(np.maximum(level * miss, (level - 1) * miss) for level, miss in misses.items()) / len(DECILES)
    inside = rows["target"].between(rows["lower"], rows["upper"]).astype(float).where(rows["lower"].notna())

    def scaled(loss: pd.Series) -> float:
        return (loss / rows["scale"]).groupby([rows["origin"], rows["series"]]).mean().mean()

    coverage = {f"coverage {third + 1}": share for third, share in inside.groupby(rows["third"]).mean().items()}
    mase = scaled((rows["target"] - rows["prediction"]).abs())
    return {"mase": mase, "quantile loss": scaled(pinball), "coverage": inside.mean(), **coverage}


def totals_coverage(task: Task, totals: dict[str, pd.DataFrame]) -> float:
    """The share of totals over all series inside their interval, at the times when no series has a gap."""
    actuals = task.table.groupby("time")["target"].sum(skipna=False).dropna().rename("target")
    rows = pd.concat(totals.values()).join(actuals, on="time", how="inner")
    return rows["target"].between(rows["lower"], rows["upper"]).mean()


def _with_actuals(task: Task, origin: str, forecast: pd.DataFrame) -> pd.DataFrame:
    """Every row of the horizon that has a target. A forecast that leaves one out is refused, since it would gain."""
    table, times = task.table, task.times(origin)
    history = table[table["time"] < origin]
    scale = history.groupby("series")["target"].diff(task.scale_lag).abs().groupby(history["series"]).mean()
    actuals = table.loc[table["time"].isin(times), [*KEY, "target"]].dropna()
    rows = actuals.merge(forecast.reindex(columns=[*KEY, "prediction", *QUANTILES]), how="left", validate="1:1")
    if empty := rows[forecast.columns.intersection(["prediction", *QUANTILES])].isna().any(axis=1).sum():
        raise SystemExit(f"{task.name}: the forecast from {origin} lacks {empty:,} of {len(rows):,} rows.")
    third = times.get_indexer(rows["time"]) * 3 // task.steps
    return rows.assign(origin=origin, scale=rows["series"].map(scale), third=third)
