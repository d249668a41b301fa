"""Sums of series, by bottom-up aggregation of the means, with conformal intervals of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.settings import ALL, TIME, Settings
from lastgood_training.cold_start.history import borrows
from lastgood_training.dataset import series_codes, text_codes
from lastgood_training.intervals import bounds, calibrate
from lastgood_training.metadata import Interval, ModelMetadata, TotalsLevel
from lastgood_training.recipes.base import Predictions

COLUMNS = ["origin", "day", "lead", TIME, "level", "series", "mean", "lower", "upper", "with_features"]


def column_of(level: str) -> str:
    """In a forecast's frame, the column that says which sum of that level each row belongs to."""
    return f"total by {level}"


@dataclass(frozen=True)
class LevelSums:
    """A holdout's totals at one level."""

    groups: dict[str, str]  # by series
    sums: pd.DataFrame  # `actual` and `mean`, indexed by lead, time and group

    @staticmethod
    def joined(parts: Sequence["LevelSums"]) -> "LevelSums":
        groups = {series: group for part in parts for series, group in part.groups.items()}
        return LevelSums(groups, pd.concat([part.sums for part in parts]).groupby(level=[0, 1, 2]).sum())


def level_sums(holdout: pd.DataFrame, rows: pd.DataFrame, settings: Settings, level: str) -> LevelSums:
    groups, (codes, names) = newest_groups(rows, settings, level), text_codes(holdout["series"])
    belongs = pd.Categorical([groups.get(name) for name in names]).take(codes)
    sums = holdout.groupby(["lead", TIME, belongs], observed=True)[["actual", "mean"]].sum()
    return LevelSums({} if level == ALL else groups, sums)


def calibrate_levels(
    holdout: Mapping[str, LevelSums], interval: Interval, growth: Floats, slots: int
) -> dict[str, TotalsLevel]:
    """`interval` is that of single series, and `growth` its widening at leads past the holdout's."""
    levels = {}
    for level, found in holdout.items():
        sums = found.sums.reset_index()
        predictions = _as_predictions(sums.assign(with_features=True))
        own = calibrate(sums["actual"].to_numpy(), predictions, interval.least, slots=slots)
        by_lead = [*own.by_lead, *(own.by_lead[-1] * growth).tolist()]
        own = own.model_copy(update={"by_lead": by_lead, "without_features": interval.without_features})
        levels[level] = TotalsLevel(groups=found.groups, interval=own)
    return levels


def groups_of(metadata: ModelMetadata, rows: pd.DataFrame, series: pd.Series) -> dict[str, Any]:
    """For each level, the column that `add_up` sums by. Recent rows place the series that are new since training."""
    return {
        column_of(level): series.map(own.groups | newest_groups(rows, metadata.settings, level)).fillna(
            ALL * (level == ALL)
        )
        for level, own in metadata.totals.items()
    }


def add_up(metadata: ModelMetadata, forecast: pd.DataFrame) -> pd.DataFrame:
    """The totals of a forecast of all series. `series` names the sum within its `level`.

    The holdout's totals lack the cold starts, so their own intervals widen a sum's. They are taken to err together, as
    a new store's items do, and independently of the other series.
    """
    if not (metadata.totals and len(forecast)):
        return pd.DataFrame(columns=COLUMNS)
    frames, borrowed = [], forecast["cold_start"] & borrows(metadata)
    forecast = forecast.assign(
        cold_below=(forecast["mean"] - forecast["lower"]).clip(0).where(borrowed, 0),
        cold_above=(forecast["upper"] - forecast["mean"]).clip(0).where(borrowed, 0),
    )
    for level, own in metadata.totals.items():
        # Rows of one period are summed even if their stamps differ.
        keys = ["origin", "day", *([TIME] if metadata.grid.slots > 1 else []), column_of(level)]
        how = {"lead": "max", "mean": "sum", "lower": "min", "with_features": "all", TIME: "min"}
        how |= {"cold_below": "sum", "cold_above": "sum"}
        sums = forecast.groupby(keys).agg({name: one for name, one in how.items() if name not in keys}).reset_index()
        sums = sums.rename(columns={column_of(level): "series"})
        found, mean = bounds(own.interval, _as_predictions(sums)), sums["mean"].to_numpy()
        for name, side, cold in ("lower", -1, sums["cold_below"]), ("upper", 1, sums["cold_above"]):
            found[name] = np.where(cold > 0, mean + side * np.hypot(found[name] - mean, cold), found[name])
        # A sum's bound is under 0 only if that of one of its series is.
        found["lower"] = np.where(sums["lower"] < 0, found["lower"], found["lower"].clip(0))
        frames.append(sums.assign(level=level, **found)[COLUMNS])
    return pd.concat(frames, ignore_index=True)


def newest_groups(rows: pd.DataFrame, settings: Settings, level: str) -> dict[str, str]:
    """By series, its newest value in the level's column."""
    codes, names = series_codes(rows, settings)
    if level == ALL:
        return dict.fromkeys(names, ALL)
    if level not in rows:
        return {}
    column = rows[level]
    values, labels = text_codes(column if column.dtype.kind != "f" else column.convert_dtypes())
    newest = np.full(len(names), -1)
    filled = column.notna().to_numpy()
    newest[codes[filled]] = values[filled]
    return {name: labels[value] for name, value in zip(names, newest, strict=True) if value >= 0}


def _as_predictions(sums: pd.DataFrame) -> Predictions:
    return Predictions(sums["mean"].to_numpy(), sums["with_features"].to_numpy(), leads=sums["lead"].to_numpy())
