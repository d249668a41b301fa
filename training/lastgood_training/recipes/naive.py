"""The `naive` recipe: seasonal naive, which serves in place of a default forecaster that does not reach it.

It repeats the last week, or for coarser data the last year. With `params: {repeat: day}` it repeats the last day.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lastgood_core.arrays import fill_nan
from lastgood_core.settings import Settings
from lastgood_training.dataset import is_known, select, series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import DAY_MINUTES, first_days, infer_grid, period_numbers
from lastgood_training.metadata import Grid, Stored
from lastgood_training.problems.forecast import ForecastProblem
from lastgood_training.recipes.base import Model, Predictions, Query

_STATE_FILE = "naive.json"
# How far back it looks for a value to repeat, when the last season has a gap.
_SEASONS = 3


class NaiveState(Stored):
    grid: Grid
    medians: dict[str, float]  # by series, for a time that has no value to repeat
    spreads: dict[str, float]  # by series, the mean absolute deviation, which scales the interval


@dataclass(frozen=True)
class NaiveModel:
    settings: Settings
    state: NaiveState

    @property
    def lookback_days(self) -> int:
        calendar = self.settings.calendar
        return (_SEASONS * calendar.season + 1) * calendar.period_days

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        problem, rows = ForecastProblem(self.settings), select(rows, is_known(rows, self.settings))
        values = np.full(len(query), np.nan)
        for back in range(_SEASONS):
            values = fill_nan(values, problem.seasonal_naive(rows, self._earlier(query, back), self.state.grid))
        medians, spreads = (
            pd.Series(known).reindex(query.names).fillna(np.median([*known.values()])).to_numpy()[query.series]
            for known in (self.state.medians, self.state.spreads)
        )
        values = fill_nan(values, medians)
        return Predictions(values, np.ones(len(query), dtype=bool), [spreads, np.abs(values)])

    def _earlier(self, query: Query, back: int) -> Query:
        """The query moved `back` days or seasons, so that its seasonal naive forecast repeats an older value."""
        calendar = self.settings.calendar
        if self.settings.params.get("repeat") == "day":
            known_before = query.known_before - back
            a_week_later = (known_before - 1 + calendar.season) * DAY_MINUTES + query.minutes % DAY_MINUTES
            return replace(query, known_before=known_before, minutes=a_week_later)
        origins = period_numbers(query.known_before, calendar)
        return replace(query, known_before=first_days(origins - back * calendar.season, calendar))

    def save(self) -> dict[str, bytes]:
        return {_STATE_FILE: self.state.model_dump_json().encode()}


class NaiveRecipe:
    refits = True
    libraries = ()

    def check(self, settings: Settings) -> None:
        """Accept any settings of a forecast."""

    def fit(self, rows: pd.DataFrame, settings: Settings) -> NaiveModel:
        empty = NaiveState(grid=infer_grid(rows, settings), medians={}, spreads={})
        return self.add_series(NaiveModel(settings, empty), rows)

    def load(self, files: Mapping[str, bytes], settings: Settings) -> NaiveModel:
        return NaiveModel(settings, NaiveState.model_validate_json(files[_STATE_FILE]))

    def history_days(self, settings: Settings) -> int | None:
        return None

    def add_series(self, model: Model, rows: pd.DataFrame) -> NaiveModel:
        assert isinstance(model, NaiveModel)
        (codes, names), state = series_codes(rows, model.settings), model.state
        target = pd.Series(numbers(rows[model.settings.target]))
        medians = target.groupby(codes).median()
        spreads = (target - medians.to_numpy()[codes]).abs().groupby(codes).mean()
        added = {
            "medians": state.medians | dict(zip(names, medians, strict=True)),
            "spreads": state.spreads | dict(zip(names, spreads, strict=True)),
        }
        return replace(model, state=state.model_copy(update=added))


RECIPE = NaiveRecipe()
