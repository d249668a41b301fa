"""Forecasting: series on a regular grid of times, each period predicted from the targets known before it."""

from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from lastgood_training.arrays import Floats, Ints, Mask
from lastgood_training.calendar import DAY, as_date, day_number
from lastgood_training.dataset import (
    Dataset,
    has_target,
    require_columns,
    require_targets,
    select,
    series_codes,
    shard_of,
)
from lastgood_training.encoding import numbers
from lastgood_training.grid import DAY_MINUTES, days_of, grid_times, infer_grid, slots_of, wall_minutes
from lastgood_training.intervals import widening
from lastgood_training.metadata import HoldoutDays, Interval, ModelMetadata
from lastgood_training.model import TrainedModel
from lastgood_training.panel import build_panel
from lastgood_training.problems.base import Holdout, Problem
from lastgood_training.recipes.base import Query
from lastgood_training.settings import TIME, UnusableRowsError
from lastgood_training.tasks import Regression

_FEWEST_DAYS = 21
_LIVE_DAYS = ModelMetadata.model_fields["live_days"].default
_LARGE_GRID = 200_000_000
_ROWS_WITHOUT_FEATURES = 100_000


class ForecastProblem(Problem):
    @property
    def needed_columns(self) -> list[str]:
        settings = self.settings
        return [name for name in (TIME, settings.series, *settings.features, settings.target) if name]

    def training_rows(self, data: Dataset, day: date) -> pd.DataFrame:
        last = self.settings.calendar.last_known(day)
        rows = data.read(last=last, columns=self.settings.columns)
        return require_targets(rows, self.settings, f" before {last + DAY}")

    def split(self, rows: pd.DataFrame) -> Holdout:
        """The last days: at most the newer half, and whole weeks, so that an earlier retrain's fit can be reused."""
        settings = self.settings
        days = days_of(rows, settings)
        distinct = np.unique(days)
        if len(distinct) < _FEWEST_DAYS:
            found = f" ({as_date(distinct[0])} to {as_date(distinct[-1])})" if len(distinct) else ""
            raise UnusableRowsError(
                f"Training needs at least {_FEWEST_DAYS} days with values for {settings.target}, "
                f"and there are {len(distinct)}{found}. Add {_FEWEST_DAYS - len(distinct)} more."
            )
        last, wanted = int(distinct[-1]), settings.holdout_days
        length = min(wanted, (last - int(distinct[len(distinct) // 2]) + 1) // 7 * 7)
        note = f"The history has only {len(distinct)} days, so the holdout is {length} days, not {wanted}."
        return Holdout(days > last - length, as_date(last - length + 1), note if length < wanted else None)

    def profile(self, rows: pd.DataFrame) -> dict[str, Any]:
        settings = self.settings
        grid, minutes = infer_grid(rows, settings), wall_minutes(rows[TIME], settings.timezone)
        codes, names = series_codes(rows, settings)
        days = minutes // DAY_MINUTES
        # Memory goes by the size of the grid, which rows of single events would make enormous and leave empty.
        cells = len(names) * int(days.max() - days.min() + 1) * grid.slots
        if cells > _LARGE_GRID and len(rows) < cells / 20:
            raise UnusableRowsError(
                f"{len(rows):,} rows fill under 5% of their grid: {len(names):,} series, every {grid.step_minutes} "
                "minutes. Add them up to one row for each series and hour or day, with 0 where nothing happened."
            )
        return {
            "shard": shard_of(names[0], settings.shards),
            "grid": grid,
            "unused_slots": np.flatnonzero(np.bincount(slots_of(minutes, grid), minlength=grid.slots) == 0).tolist(),
            "live_series": [names[code] for code in np.unique(codes[days > days.max() - _LIVE_DAYS])],
        }

    def dates(self, rows: pd.DataFrame, holdout: Holdout, *, refitted: bool) -> dict[str, date]:
        assert holdout.first_day is not None
        days = days_of(rows, self.settings)
        last = as_date(days.max())
        seen = {"first_day": as_date(days.min()), "fit_through": last if refitted else holdout.first_day - DAY}
        return seen | {"last_day": last, "holdout_first": holdout.first_day, "holdout_last": last}

    def query(self, rows: pd.DataFrame, chosen: Mask) -> Query:
        some = select(rows, chosen)
        codes, names = series_codes(some, self.settings)
        minutes = wall_minutes(some[TIME], self.settings.timezone)
        return Query(names, codes, minutes, np.flatnonzero(chosen), minutes // DAY_MINUTES)

    def naive(self, model: TrainedModel, rows: pd.DataFrame, query: Query) -> Floats:
        """Seasonal naive: the target at the same time a week before."""
        days, grid = query.minutes // DAY_MINUTES - 7, model.metadata.grid
        span = range(days.min(), days.max() + 1)
        panel = build_panel(rows, self.settings, [], grid, span, query.names)
        return np.array(panel.target[query.series, days - span.start, slots_of(query.minutes, grid)], dtype=float)

    def evaluate(self, model: TrainedModel, rows: pd.DataFrame, held: Mask) -> tuple[pd.DataFrame, dict[str, Any]]:
        answers, evaluation = super().evaluate(model, rows, held)
        codes, names = series_codes(select(rows, held), self.settings)
        answers.insert(0, TIME, select(rows, held)[TIME].array)
        answers.insert(1, "series", pd.array(names, dtype="str").take(codes))
        sizes = pd.DataFrame({"mae": answers["prediction"] - answers["actual"], "level": answers["actual"]}).abs()
        daily = sizes.groupby(days_of(answers, self.settings)).mean()
        by_day = HoldoutDays(days=list(map(as_date, daily.index)), **daily.to_dict("list"))
        interval = self._widened_without_features(model, rows, held, evaluation["interval"])
        return answers, evaluation | {"holdout_days": by_day, "interval": interval}

    def _widened_without_features(
        self, model: TrainedModel, rows: pd.DataFrame, held: Mask, interval: Interval
    ) -> Interval:
        """Measure, on a sample of the series, how much wider the interval must be when features are imputed."""
        if not self.settings.features:
            return interval
        codes, one_in = series_codes(rows, self.settings)[0], 1 + int(held.sum()) // _ROWS_WITHOUT_FEATURES
        query = replace(self.query(rows, held & (codes % one_in == codes[-1] % one_in)), without_features=True)
        factor = widening(interval, numbers(rows[self.settings.target])[query.rows], model.predict(rows, query))
        return interval.model_copy(update={"without_features": min(max(factor, 1.0), 10.0)})

    def smoke_test_rows(self, model: TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
        """The last day, behind as much history as the model reads."""
        assert model.metadata.last_day is not None
        age = day_number(model.metadata.last_day) - days_of(rows, self.settings)
        recent, target = (age >= 0) & (age <= model.metadata.lookback_days), self.settings.target
        return rows[recent].assign(**{target: rows[target][recent].where(age[recent] > 0)})

    def predict_due(self, model: TrainedModel, data: Dataset, first: date, last: date) -> pd.DataFrame:
        rows = data.read(first - model.metadata.lookback_days * DAY, last, self.settings.columns)
        return self.forecast(model, rows, first, last)

    def forecast(self, model: TrainedModel, rows: pd.DataFrame, first: date, last: date) -> pd.DataFrame:
        """Each day from `first` to `last` as of its morning: from that day's features and the targets before it."""
        require_columns(rows, self.needed_columns)
        days, row_days = range(day_number(first), day_number(last) + 1), days_of(rows, self.settings)
        near = (row_days >= days.start - model.metadata.lookback_days) & (row_days < days.stop)
        rows = select(rows, near)
        times, query = _due(model.metadata, rows, row_days[near], days)
        distinct_days, places = np.unique(query.minutes // DAY_MINUTES, return_inverse=True)
        frame = pd.DataFrame(
            {
                "day": distinct_days.astype("datetime64[D]").astype(object)[places],
                TIME: times,
                "series": pd.array(query.names, dtype="str").take(query.series),
            }
        )
        if frame.empty:
            return frame.reindex(columns=[*frame, *model.metadata.outputs, "with_features"])
        predictions = model.predict(rows, query)
        outputs = Regression().outputs(predictions, model.metadata.interval)
        return frame.join(outputs).assign(with_features=predictions.with_features)


def _due(metadata: ModelMetadata, rows: pd.DataFrame, row_days: Ints, days: range) -> tuple[pd.DatetimeIndex, Query]:
    """The whole grid of each series on each day when it is expected, and the time of every row on those days."""
    settings, grid = metadata.settings, metadata.grid
    codes, present = series_codes(rows, settings)
    names = sorted({*present, *metadata.live_series})
    row_series = pd.Index(names).get_indexer(present)[codes]
    expected = _expected(metadata, names, row_series, row_days, has_target(rows, settings), days)

    on_grid = grid_times(grid, settings.timezone, days.start, days.stop - 1)
    unused = set.intersection(*(set(part.unused_slots) for part in metadata.parts))
    on_grid = on_grid[~np.isin(slots_of(wall_minutes(on_grid, settings.timezone), grid), list(unused))]
    grid_days = wall_minutes(on_grid, settings.timezone) // DAY_MINUTES - days.start
    grid_places, grid_series = np.nonzero(expected.T[grid_days.clip(max=len(days) - 1)])

    own = np.flatnonzero(row_days >= days.start)
    instants = np.concatenate([pd.DatetimeIndex(rows[TIME]).as_unit("us").asi8[own], on_grid.asi8[grid_places]])
    series = np.concatenate([row_series[own], grid_series])
    positions = np.concatenate([own, np.full(len(grid_series), -1)])
    # Rows come first, so a time that has a row keeps its position.
    kept = np.unique(np.unique(instants, return_inverse=True)[1] * len(names) + series, return_index=True)[1]
    times = pd.DatetimeIndex(instants[kept].view("datetime64[us]"), tz="UTC").tz_convert(settings.timezone)
    minutes = wall_minutes(times, settings.timezone)
    return times, Query(names, series[kept], minutes, positions[kept], minutes // DAY_MINUTES)


def _expected(
    metadata: ModelMetadata, names: list[str], series: Ints, row_days: Ints, filled: Mask, days: range
) -> Mask:
    """Series × day. When the whole feed has been silent, the series that were live in training are expected."""
    lookback, live_days = metadata.lookback_days, metadata.live_days
    has_rows = np.zeros((len(names), lookback + len(days)), dtype=bool)
    has_rows[series, row_days - days.start + lookback] = True
    had_target = np.zeros_like(has_rows)
    had_target[series[filled], row_days[filled] - days.start + lookback] = True
    windows = np.lib.stride_tricks.sliding_window_view(had_target[:, lookback - live_days : -1], live_days, axis=1)
    live = windows.any(axis=2)
    live |= np.isin(names, list(metadata.live_series))[:, None] & ~live.any(axis=0)
    step_days = (metadata.step_minutes or 0) // DAY_MINUTES
    if step_days > 1 and metadata.last_day:
        live &= (np.array(days) - day_number(metadata.last_day)) % step_days == 0
    expected: Mask = live | has_rows[:, lookback:]
    return expected
