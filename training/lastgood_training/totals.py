"""Sums of series, by bottom-up aggregation of the means, with intervals from those of the series."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.settings import ALL, TIME, Settings
from lastgood_training import sums
from lastgood_training.cold_start.history import borrows
from lastgood_training.dataset import series_codes, text_codes
from lastgood_training.intervals import bounds
from lastgood_training.metadata import Interval, ModelMetadata
from lastgood_training.recipes.base import Predictions

COLUMNS = ["origin", "day", "lead", TIME, "level", "series", "mean", "lower", "upper", "with_features"]


def column_of(level: str) -> str:
    """In a forecast's frame, the column that says which sum of that level each row belongs to."""
    return f"total by {level}"


@dataclass(frozen=True)
class LevelSums:
    """A holdout's forecasts and actuals summed over series at one level, such as by store."""

    groups: dict[str, str]  # by series
    sums: pd.DataFrame  # `actual` and the terms of `sums`, indexed by `lead`, `time` and the total as `series`

    @staticmethod
    def joined(parts: Sequence["LevelSums"]) -> "LevelSums":
        groups = {series: group for part in parts for series, group in part.groups.items()}
        return LevelSums(groups, pd.concat([part.sums for part in parts]).groupby(level=[0, 1, 2]).sum())


def level_sums(holdout: pd.DataFrame, rows: pd.DataFrame, settings: Settings, level: str) -> LevelSums:
    groups, (codes, names) = newest_groups(rows, settings, level), text_codes(holdout["series"])
    belongs = pd.Categorical([groups.get(name) for name in names]).take(codes)
    terms = sums.terms(holdout).assign(actual=holdout["actual"], series=belongs)
    added = terms.groupby([holdout["lead"], holdout[TIME], "series"], observed=True).sum()
    return LevelSums({} if level == ALL else groups, added)


def groups_of(metadata: ModelMetadata, rows: pd.DataFrame, series: pd.Series) -> dict[str, Any]:
    """For each level of totals, such as store, a named column that gives the total to which each of `series` belongs.
    The newest of `rows` decide, and otherwise the assignment from training."""
    return {
        column_of(level): series.map(own.groups | newest_groups(rows, metadata.settings, level)).fillna(
            ALL * (level == ALL)
        )
        for level, own in metadata.totals.items()
    }


def add_up(metadata: ModelMetadata, forecast: pd.DataFrame) -> pd.DataFrame:
    """Sum a forecast over series at each level of `model.totals`, with intervals. In the result, `level` is the level,
    such as store, and `series` names the total."""
    if not (metadata.totals and len(forecast)):
        return pd.DataFrame(columns=COLUMNS)
    frames, forecast = [], forecast.assign(**sums.terms(forecast, forecast["cold_start"] & borrows(metadata)))
    for level, own in metadata.totals.items():
        # Rows of one period are summed even if their stamps differ.
        keys = ["origin", "day", *([TIME] if metadata.grid.slots > 1 else []), column_of(level)]
        how = {"lead": "max", "with_features": "all", TIME: "min"} | dict.fromkeys(sums.TERMS, "sum")
        found = forecast.groupby(keys).agg({name: one for name, one in how.items() if name not in keys}).reset_index()
        if own.interval:
            ends = _bounds_of_format_2(own.interval, found)
        else:
            ends = sums.bounds(found, sums.ACROSS_SERIES, metadata.sum_factors[level].across_series)
        frames.append(found.assign(level=level, series=found[column_of(level)], **ends)[COLUMNS])
    return pd.concat(frames, ignore_index=True)


def newest_groups(rows: pd.DataFrame, settings: Settings, level: str) -> dict[str, str]:
    """Map each series to its total at that level: its newest value in the level's column."""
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


def _bounds_of_format_2(interval: Interval, totals: pd.DataFrame) -> dict[str, Any]:
    mean, with_features, leads = (totals[name].to_numpy() for name in ("mean", "with_features", "lead"))
    ends = bounds(interval, Predictions(mean, with_features, leads=leads))
    cold = totals["cold_margins"]
    lower, upper = mean - np.hypot(mean - ends["lower"], cold), mean + np.hypot(ends["upper"] - mean, cold)
    return {"lower": np.where(totals["negative"] > 0, lower, lower.clip(0)), "upper": upper}
