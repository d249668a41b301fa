"""Six real forecasting tasks, from half-hourly to monthly, and the measures of a forecast on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from benchmarks.cases import real_data
from benchmarks.peers.origins import QUANTILES

KEY = ["series", "time"]
DECILES = {name: level for name, level in QUANTILES.items() if name.startswith("q")}


@dataclass(frozen=True)
class Task:
    """At each origin, a forecaster sees the targets before it and forecasts `steps` rows of each series from it."""

    name: str
    frequency: str  # as pandas writes it
    horizon: str  # as a pipeline file writes it
    steps: int
    seasons: tuple[int, ...]  # in steps; seasonal naive repeats the longest
    scale_lag: int  # MASE divides by the mean absolute change over this many steps
    first_origin: str
    origin_count: int = 1
    days_between_origins: int = 28

    @property
    def file(self) -> str:
        return real_data(f"horizons/{self.name}.csv.gz")

    @property
    def origins(self) -> list[str]:
        days = pd.date_range(self.first_origin, periods=self.origin_count, freq=f"{self.days_between_origins}D")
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


TASKS = {
    task.name: task
    for task in (
        Task("washington", "h", "7d", 168, (24, 168), 24, "2012-01-15", 12),
        Task("victoria", "30min", "7d", 336, (48, 336), 48, "2014-01-12", 12),
        Task("m4-hourly", "h", "2d", 48, (24, 168), 24, "2018-01-30"),
        Task("m5", "D", "28d", 28, (7,), 7, "2015-11-09", 8),
        Task("walmart", "W-FRI", "13w", 13, (52,), 1, "2011-11-04", 4, 91),
        Task("tourism", "MS", "24mo", 24, (12,), 12, "2006-01-01"),
    )
}


def score(task: Task, forecasts: dict[str, pd.DataFrame]) -> dict[str, float]:
    """Scores the forecast from each origin. A measure is NaN where the forecasts lack the columns for it.

    MASE and the quantile loss are means over origins and series. Coverage is a share of all rows in a third.
    """
    rows = pd.concat(_with_actuals(task, origin, forecasts[origin]) for origin in task.origins)
    misses = {level: rows["target"] - rows[name] for name, level in DECILES.items()}
    pinball = sum(np.maximum(level * miss, (level - 1) * miss) for level, miss in misses.items()) / len(DECILES)
    inside = rows["target"].between(rows["lower"], rows["upper"]).astype(float).where(rows["lower"].notna())

    def scaled(loss: pd.Series) -> float:
        return (loss / rows["scale"]).groupby([rows["origin"], rows["series"]]).mean().mean()

    coverage = {f"coverage {third + 1}": share for third, share in inside.groupby(rows["third"]).mean().items()}
    return {"mase": scaled((rows["target"] - rows["prediction"]).abs()), "quantile loss": scaled(pinball), **coverage}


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
