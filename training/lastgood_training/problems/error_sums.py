"""A forecast's holdout as sums by lead and time, which add up over groups of series that are backtested in turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.calendar import as_date
from lastgood_core.settings import TIME, Settings
from lastgood_training import sums, totals, windows
from lastgood_training.grid import first_days, periods_of
from lastgood_training.intervals import smooth_by_lead
from lastgood_training.metadata import HoldoutDays, Interval, SumFactors, TotalsLevel

# The daily limit starts from the error that this share of the holdout's periods stay within. Sound periods scatter so
# widely that one in five is a quarter over their mean.
_USUAL_PERIODS = 0.9


def error_per_width(answers: pd.DataFrame, settings: Settings) -> float | None:
    """The ratio of MAE to mean interval width that 90% of a backtest's periods stay within, or the whole backtest's
    ratio if that is higher. None if the intervals have no width."""
    errors, widths = (answers["actual"] - answers["prediction"]).abs(), answers["upper"] - answers["lower"]
    if not widths.any():
        return None
    keys = [periods_of(answers, settings), answers["lead"].to_numpy()]
    ratios = errors.groupby(keys).sum() / widths.groupby(keys).sum().replace(0, np.nan)
    return float(max(ratios.quantile(_USUAL_PERIODS), errors.sum() / widths.sum()))


@dataclass(frozen=True)
class ErrorSums:
    """A backtest's errors summed by lead and time, and its sums for each level of `model.totals`."""

    sums: pd.DataFrame
    """The count of rows and the sums of their errors. A `lead` and `time` may have several rows."""
    levels: dict[str, totals.LevelSums]

    @staticmethod
    def of(answers: pd.DataFrame, rows: pd.DataFrame, settings: Settings) -> "ErrorSums":
        """Sum a backtest's errors by lead and time. `rows` say which totals each series belongs to."""
        actual = answers["actual"]
        errors = answers["prediction"] - actual
        terms = {"rows": 1, "error": errors, "absolute": errors.abs(), "squared": errors**2, "level": actual.abs()}
        terms |= {"negative": actual < 0, "fractional": actual != actual.round()}
        added = answers[["lead", TIME]].assign(**terms).groupby(["lead", TIME], as_index=False).sum()
        return ErrorSums(added, {level: totals.level_sums(answers, rows, settings, level) for level in settings.totals})

    @staticmethod
    def joined(parts: Sequence["ErrorSums"]) -> "ErrorSums":
        levels = {level: totals.LevelSums.joined([part.levels[level] for part in parts]) for level in parts[0].levels}
        return ErrorSums(pd.concat([part.sums for part in parts], ignore_index=True), levels)

    def metrics(self, settings: Settings) -> dict[str, float]:
        """MAE, RMSE, bias and any WAPE over all series. Large series dominate, so a sample would misjudge them."""
        total = self.sums.drop(columns=TIME).sum()
        found = {"mae": total["absolute"], "rmse": np.sqrt(total["squared"] * total["rows"]), "bias": total["error"]}
        found = {name: value / total["rows"] for name, value in found.items()}
        if settings.metric_name == "wape" and total["level"]:
            found["wape"] = total["absolute"] / total["level"]
        return {f"holdout_{name}": float(value) for name, value in found.items()}

    def permitting(self, interval: Interval) -> Interval:
        """The interval with no floor if any holdout target is negative, and no rounding if any is fractional."""
        least = None if self.sums["negative"].any() else interval.least
        return interval.model_copy(
            update={"least": least, "whole": interval.whole and not self.sums["fractional"].any()}
        )

    def calibrate_sums(self, answers: pd.DataFrame, settings: Settings) -> dict[str, Any]:
        """Calibrate the intervals of forecasts summed over series or time, and return them as metadata fields. Sums of
        a single series over time are calibrated on the holdout predictions `answers`."""
        factors = {}
        if settings.windows:
            factors[windows.SERIES] = windows.calibrate(answers.assign(**sums.terms(answers)), settings)
        for level, found in self.levels.items():
            added = found.sums.reset_index()
            across = sums.calibrate(added, sums.ACROSS_SERIES, evidence=len(np.unique(periods_of(added, settings))))
            over_time = windows.calibrate(sums.as_terms(added, across), settings) if settings.windows else SumFactors()
            factors.setdefault(level, over_time.model_copy(update={"across_series": across}))
        levels = {level: TotalsLevel(groups=found.groups) for level, found in self.levels.items()}
        return {"totals": levels, "sum_factors": factors}

    def mae_by_lead(self) -> Floats:
        added = self.sums.groupby("lead")[["absolute", "rows"]].sum()
        return smooth_by_lead(
            added.index.to_numpy(), (added["absolute"] / added["rows"]).to_numpy(), added["rows"].to_numpy()
        )

    def by_period(self, settings: Settings) -> HoldoutDays:
        days = first_days(periods_of(self.sums, settings), settings.calendar)
        added = self.sums.groupby(days)[["absolute", "level", "rows"]].sum()
        mae, level = ((added[name] / added["rows"]).tolist() for name in ("absolute", "level"))
        return HoldoutDays(days=list(map(as_date, added.index)), mae=mae, level=level)
