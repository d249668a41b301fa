"""What the recipe keeps of each series, the panel that it forecasts from, and the table that its learners get."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lastgood_core.arrays import Floats, Ints, Mask, decay, stack
from lastgood_training.metadata import Stored
from lastgood_training.panel import PanelLayout

# What an input is. For one that is made from a feature, it is that feature's name and then what was made of it.
InputName = str | tuple[str, str]
NamedColumns = dict[InputName, Floats]


class TargetKind(Stored):
    negative: bool  # in any row
    signed: bool  # negative so often that effects add, and do not multiply
    whole: bool

    @staticmethod
    def of(target: Floats) -> "TargetKind":
        negative = float(np.mean(target < 0))
        return TargetKind(negative=negative > 0, signed=negative > 0.02, whole=bool((target == target.round()).all()))


@dataclass(frozen=True)
class SeriesSummary:
    """What a forecaster stores of each series' training history: usual values, feature sizes and daily means."""

    usual: Floats  # series × slot: the forecast for a series with no target in the window
    feature_sizes: Floats  # series × feature: the mean absolute value
    daily_means: Floats  # row × day, up to the last day of training; it has no days for coarser data
    daily_rows: Ints  # each series' row of `daily_means`. Those that have none share the last, which is empty.

    def __getitem__(self, series: Ints) -> "SeriesSummary":
        means = self.daily_means[self.daily_rows[series]]
        return SeriesSummary(self.usual[series], self.feature_sizes[series], means, np.arange(len(means)))

    def joined(self, other: "SeriesSummary", most_means: int) -> "SeriesSummary":
        """This summary of series with `other`'s appended.
        Only the largest series keep their daily means, so that about `most_means` values are stored at most."""
        usual, sizes = (
            np.concatenate([ours[:-1], theirs[:-1], ours[-1:]])
            for ours, theirs in ((self.usual, other.usual), (self.feature_sizes, other.feature_sizes))
        )
        ours, empty = len(self.daily_means), len(self.daily_means) - 1
        rows = np.concatenate([self.daily_rows[:-1], other.daily_rows[:-1] + ours, [empty]])
        with_means = np.flatnonzero(rows != empty)
        largest = np.argsort(-np.abs(usual[with_means]).sum(axis=1), kind="stable")
        kept = np.sort(with_means[largest[: most_means // max(self.daily_means.shape[1], 1)]])
        old, new = rows[kept][rows[kept] < ours], rows[kept][rows[kept] >= ours] - ours
        rows = np.full(len(rows), len(kept))
        rows[kept] = np.arange(len(kept))
        means = np.concatenate([self.daily_means[old], other.daily_means[new], self.daily_means[-1:]])
        return SeriesSummary(usual, sizes, means, rows)


@dataclass(frozen=True)
class Panel:
    """The target and the features as arrays of series × period × slot, which the recipe forecasts from."""

    layout: PanelLayout
    kind: TargetKind
    first: int  # the number of the first period
    target: Floats
    features: list[Floats]  # encoded and imputed; each is shaped like `target`
    holidays: Floats  # period × column, as `holiday_columns` gives them
    summary: SeriesSummary
    trained_until: int  # the number of the period after the last that `summary` covers

    @property
    def periods(self) -> Ints:
        return self.first + np.arange(self.target.shape[1])


@dataclass(frozen=True)
class Requests:
    """Periods to forecast, each from the targets before its origin. All three are positions in a panel."""

    series: Ints
    origin: Ints
    period: Ints

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, keep: Mask | Ints | slice) -> "Requests":
        return Requests(self.series[keep], self.origin[keep], self.period[keep])

    def distinct(self) -> tuple["Requests", Ints]:
        """The unique (series, origin, period) triples, sorted, and each original one's index among them."""
        keys = self.series.astype(np.int64) << 40 | self.origin.astype(np.int64) << 20 | self.period
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        return self[first], places

    def origins(self) -> tuple[Ints, Ints, Ints]:
        """The series and the origin of each unique pair of the two, and each forecast's index among those pairs."""
        pairs, places = Requests(self.series, self.origin, self.origin).distinct()
        return pairs.series, pairs.origin, places


@dataclass(frozen=True)
class Inputs:
    """A base forecast and the inputs of the models that correct it, with one row for each time to forecast.

    Those models learn the departure, `(target - base) / scale`. Where the scale is 0, the base is the forecast.
    """

    base: Floats
    scale: Floats
    weight: Floats  # `scale` over the series' usual error, which makes the loss a scaled error, as MASE is
    curvature: Floats  # `scale` over the base where the learners should work on the target's square root, or else 0
    lead: Floats  # periods since the newest target, from 0
    farness: Floats  # the time ahead on a logarithmic scale, from 0 at the shortest to 1 at the horizon's end
    mean: Floats  # a local estimate of the expected value
    zeros: Floats  # the share of recent targets that were 0
    recent_error: Floats
    adjustment: Floats  # how far the base lies from a plain reading of the history
    local: Floats  # row × forecast: the local forecasts' departures
    departures: Floats  # row × column: more inputs in the same unit, on which the target may depend linearly
    context: Floats  # row × column: the other inputs
    features: Floats  # row × feature: each one's encoded and imputed value
    names: dict[str, list[InputName]]  # of the columns of each of the last four

    def __getitem__(self, keep: Mask | Ints | slice) -> "Inputs":
        return replace(self, **{name: values[keep] for name, values in vars(self).items() if name != "names"})

    def rebased(self, weights: Floats) -> "Inputs":
        """A copy whose base forecast is the weighted mean of the simple per-series forecasts in `local`.
        `weights` is row × forecast."""
        shift = (self.local * weights).sum(axis=1)
        curvature = self.curvature / np.maximum(1 + self.curvature * shift, 0.1)
        return replace(
            self, base=self.base + self.scale * shift, local=self.local - shift[:, None], curvature=curvature
        )

    def named(self) -> NamedColumns:
        """Every input column of the models that correct the base forecast, by name and in their order."""
        tables = ("local", "departures", "context")
        return {
            name: getattr(self, table)[:, place] for table in tables for place, name in enumerate(self.names[table])
        }

    @staticmethod
    def broadcast(*, base: Floats, **others: Floats | Ints | NamedColumns) -> "Inputs":
        """Build inputs from arrays, and tables of named columns, each broadcast to the shape of `base`."""
        tables = {
            name: stack([*values.values()], base.shape)
            if isinstance(values, dict)
            else stack([values], base.shape)[:, 0]
            for name, values in (others | {"base": base}).items()
        }
        return Inputs(names={name: list(one) for name, one in others.items() if isinstance(one, dict)}, **tables)

    @staticmethod
    def concatenate(parts: list["Inputs"]) -> "Inputs":
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0]) if name != "names"
        }
        return replace(parts[0], **arrays)


@dataclass(frozen=True)
class ForecastExamples:
    """Rows to learn from: the inputs at past origins, and the targets that followed."""

    inputs: Inputs
    actual: Floats
    series: Ints
    period: Ints

    def __getitem__(self, keep: Mask | slice) -> "ForecastExamples":
        return ForecastExamples(self.inputs[keep], self.actual[keep], self.series[keep], self.period[keep])

    @property
    def departure(self) -> Floats:
        return (self.actual - self.inputs.base) / self.inputs.scale

    @property
    def weights(self) -> Floats:
        """Each row's weight in a loss, with a mean of 1: its relative error scale, halved for the oldest rows."""
        weights = self.inputs.weight * decay(self.period.max() - self.period, float(np.ptp(self.period)) or 1)
        return np.asarray(weights / weights.mean())

    @property
    def evidence(self) -> float:
        """Roughly how many independent targets there are. Series move together, and so count for less than periods."""
        cells = np.unique(self.series.astype(np.int64) << 32 | self.period)
        return float(np.sqrt(len(cells) * len(np.unique(self.period))))
