"""A forecast's holdout as sums by lead and time, which add up over groups of series that are backtested in turn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.calendar import as_date
from lastgood_core.settings import TIME, Settings
from lastgood_training import totals
from lastgood_training.grid import first_days, periods_of
from lastgood_training.intervals import smooth_by_lead
from lastgood_training.metadata import HoldoutDays, Interval


@dataclass(frozen=True)
class ErrorSums:
    sums: pd.DataFrame
    """A `lead` and `time` may have several rows."""
    levels: dict[str, totals.LevelSums]

    @staticmethod
    def of(answers: pd.DataFrame, rows: pd.DataFrame, settings: Settings) -> "ErrorSums":
        """`rows` say which totals each series belongs to."""
        actual = answers["actual"]
        errors = answers["prediction"] - actual
        terms = {"rows": 1, "error": errors, "absolute": errors.abs(), "squared": errors**2, "level": actual.abs()}
        terms |= {"negative": actual < 0, "fractional": actual != actual.round()}
        sums = answers[["lead", TIME]].assign(**terms).groupby(["lead", TIME], as_index=False).sum()
        return ErrorSums(sums, {level: totals.level_sums(answers, rows, settings, level) for level in settings.totals})

    @staticmethod
    def joined(parts: Sequence["ErrorSums"]) -> "ErrorSums":
        levels = {level: totals.LevelSums.joined([part.levels[level] for part in parts]) for level in parts[0].levels}
        return ErrorSums(pd.concat([part.sums for part in parts], ignore_index=True), levels)

    def metrics(self, settings: Settings) -> dict[str, float]:
        """Those that a few large series can dominate, so that a sample of the series would misjudge them."""
        total = self.sums.drop(columns=TIME).sum()
        found = {"mae": total["absolute"], "rmse": np.sqrt(total["squared"] * total["rows"]), "bias": total["error"]}
        found = {name: value / total["rows"] for name, value in found.items()}
        if settings.metric_name == "wape" and total["level"]:
            found["wape"] = total["absolute"] / total["level"]
        return {f"holdout_{name}": float(value) for name, value in found.items()}

    def permitting(self, interval: Interval) -> Interval:
        """An interval that was calibrated on some series, made fit for the values that the others take."""
        least = None if self.sums["negative"].any() else interval.least
        return interval.model_copy(
            update={"least": least, "whole": interval.whole and not self.sums["fractional"].any()}
        )

    def mae_by_lead(self) -> Floats:
        sums = self.sums.groupby("lead")[["absolute", "rows"]].sum()
        return smooth_by_lead(
            sums.index.to_numpy(), (sums["absolute"] / sums["rows"]).to_numpy(), sums["rows"].to_numpy()
        )

    def by_period(self, settings: Settings) -> HoldoutDays:
        days = first_days(periods_of(self.sums, settings), settings.calendar)
        sums = self.sums.groupby(days)[["absolute", "level", "rows"]].sum()
        mae, level = ((sums[name] / sums["rows"]).tolist() for name in ("absolute", "level"))
        return HoldoutDays(days=list(map(as_date, sums.index)), mae=mae, level=level)
