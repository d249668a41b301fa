"""`model.past_features` for a recipe that does not read them: a distributed-lag regression of its errors.

A column's anomaly is its distance from its own recent mean, in units of its usual distance. Lags of the anomalies are
chosen by forward selection, and each is kept only if it also lowers the error on newer periods than it was fitted on.
A lag that reaches past the origin counts as 0, so a column that leads the target by two days helps the first two leads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, fill_nan, lag, nan_mean, ratio, rolling_mean
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_known, is_text, select, series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import first_days, infer_grid, period_numbers, periods_of, wall_minutes
from lastgood_training.metadata import Grid, Stored
from lastgood_training.panel import PanelLayout, PanelRows
from lastgood_training.recipes.base import GlobalRecipe, Model, Predictions, Query, Recipe

_STATE_FILE = "lags.json"
_LONGEST_LAG = 28  # in periods; it is also the span of an anomaly's unit
_VALUES_OF_A_MEAN = 8  # on the same weekday or, for coarser data, in a row
_NEWEST = 0  # stands for the lag of the newest known value, whose weight falls with the lead
# These bound the backtest that gives the errors, which must cost little beside the fit.
_ROWS, _SERIES, _PERIODS = 6000, 50, 364
_FEWEST_ROWS = 40
_MOST_TERMS = 6
_FITTED_SHARE = 0.7
# A lag of pure noise seldom takes this share off the newer periods' squared error, nor so many rows' worth of it.
_LEAST_GAIN, _LEAST_GAIN_IN_ROWS = 0.02, 5
_OUTLIER = 4.0  # Anomalies and errors are clipped at so many units.


class Term(Stored):
    """One term of the regression: a past feature at one lag, and its coefficient."""

    column: str
    lag: int
    slope: float = 0.0


class LaggedState(Stored):
    grid: Grid
    terms: list[Term]


@dataclass(frozen=True)
class LaggedModel:
    settings: Settings
    state: LaggedState
    inner: Model

    @property
    def lookback_days(self) -> int:
        own = _periods_read(self.settings) * self.settings.calendar.period_days if self.state.terms else 0
        return max(self.inner.lookback_days, own)

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        predictions = self.inner.predict(rows, query)
        if not self.state.terms:
            return predictions
        anomalies, unit, least = self.regressors(rows, query, predictions)
        change = unit * (anomalies @ [term.slope for term in self.state.terms])
        values, mean = (
            np.maximum(one + change, np.minimum(least, one))
            for one in (predictions.values, predictions.values if predictions.mean is None else predictions.mean)
        )
        is_whole = (predictions.values % 1 == 0).all() and (rows[self.settings.target].dropna() % 1 == 0).all()
        return replace(predictions, values=values.round() if is_whole else values, mean=mean)

    def regressors(self, rows: pd.DataFrame, query: Query, predictions: Predictions) -> tuple[Floats, Floats, Floats]:
        """The inputs of the regression that corrects a forecast from past features, for each entry of the query.

        They are the features' lagged departures from their recent means (entry × term), the unit in which the
        correction is measured, and the target's lower bound, which is 0 or minus infinity.
        """
        settings, layout = self.settings, PanelLayout(self.settings.calendar, self.state.grid)
        period, slot = layout.locate(query.minutes)
        origin = np.minimum(period_numbers(query.known_before, layout.calendar), period)
        span = range(int(origin.min()) - _periods_read(settings), int(origin.max()))
        located = PanelRows.of_series(rows, query.names, span, layout, settings)
        shape, known = (len(query.names), len(span), layout.slots), is_known(located.frame, settings)
        period, newest = period - span.start, origin - 1 - span.start
        cubes = {
            name: located.cube(np.where(known, numbers(located.frame[name]), np.nan), shape)
            for name in {settings.target, *(term.column for term in self.state.terms)}
        }

        def recent(cube: Floats) -> Floats:
            return np.asarray(rolling_mean(nan_mean(cube, 2), _LONGEST_LAG - 1, 0)[query.series, newest])

        anomalies = {name: _anomaly(cube, settings) for name, cube in cubes.items()}
        units = {name: recent(np.abs(cube)) for name, cube in anomalies.items()}
        columns = []
        for term in self.state.terms:
            source = newest if term.lag == _NEWEST else period - term.lag
            values = anomalies[term.column][query.series, source.clip(0, len(span) - 1), slot]
            weight = 1 / (period - newest) if term.lag == _NEWEST else source <= newest
            columns.append(weight * fill_nan(ratio(values, units[term.column]), 0.0).clip(-_OUTLIER, _OUTLIER))
        target = cubes[settings.target]
        is_signed = recent(np.minimum(target, 0)) < 0
        # Errors grow with the forecast, and a closed day stays at 0.
        height = np.where(is_signed, 1, ratio(np.abs(predictions.values), recent(target), 0.0))
        return np.column_stack(columns), fill_nan(units[settings.target] * height, 0.0), np.where(is_signed, -np.inf, 0)

    def save(self) -> dict[str, bytes]:
        return self.inner.save() | {_STATE_FILE: self.state.model_dump_json().encode()}


def _step(settings: Settings) -> int:
    return 7 if settings.period == "day" else 1


def _periods_read(settings: Settings) -> int:
    return _LONGEST_LAG + _VALUES_OF_A_MEAN * _step(settings)


def _anomaly(cube: Floats, settings: Settings) -> Floats:
    earlier = [lag(cube, _step(settings) * back) for back in range(1, _VALUES_OF_A_MEAN + 1)]
    return np.asarray(cube - nan_mean(np.stack(earlier), 0))


def _learn_terms(model: LaggedModel, rows: pd.DataFrame) -> list[Term]:
    """Select the lags of past features that explain the wrapped model's forecast errors, and fit their slopes."""
    settings, calendar, random = model.settings, model.settings.calendar, np.random.default_rng(0)
    codes, names = series_codes(rows, settings)
    rows = select(rows, np.isin(codes, random.permutation(len(names))[:_SERIES]))
    (codes, names), periods = series_codes(rows, settings), periods_of(rows, settings)
    first = max(periods.min() + _VALUES_OF_A_MEAN + _step(settings), periods.max() - _PERIODS)
    chosen = np.sort(random.permutation(np.flatnonzero(periods > first))[:_ROWS])
    if len(chosen) < _FEWEST_ROWS or not model.state.terms:
        return []
    # One lead for each series and period, so that their slots share one forecast.
    leads = random.integers(1, calendar.horizon + 1, (len(names), _PERIODS))[codes[chosen], periods[chosen] - first - 1]
    origins = first_days(periods[chosen] - leads + 1 - calendar.gap, calendar)
    minutes = wall_minutes(rows[TIME].iloc[chosen], settings.timezone)
    query = Query(names, codes[chosen], minutes, chosen, origins, leads)
    predictions = model.inner.predict(rows, query)
    anomalies, unit, _ = model.regressors(rows, query, predictions)
    errors = ratio(numbers(rows[settings.target])[chosen] - predictions.values, unit).clip(-_OUTLIER, _OUTLIER)
    slopes = _forward_selection(anomalies[unit > 0], errors[unit > 0])
    return [model.state.terms[place].model_copy(update={"slope": slope}) for place, slope in slopes.items()]


def _forward_selection(table: Floats, errors: Floats) -> dict[int, float]:
    """Add columns one by one while they lower the newer rows' error, and return their least-squares slopes."""
    if len(errors) < _FEWEST_ROWS:
        return {}
    split, kept = int(_FITTED_SHARE * len(errors)), list[int]()

    def losses(columns: list[int]) -> tuple[float, float]:
        squares = (errors - table[:, columns] @ np.linalg.lstsq(table[:split, columns], errors[:split])[0]) ** 2
        return squares[:split].mean(), squares[split:].mean()

    loss = float((errors[split:] ** 2).mean())
    for _ in range(_MOST_TERMS):
        (_, newer), best = min((losses([*kept, column]), column) for column in range(table.shape[1]))
        if newer >= (1 - max(_LEAST_GAIN, _LEAST_GAIN_IN_ROWS / (len(errors) - split))) * loss:
            break
        kept, loss = [*kept, best], newer
    return dict(zip(kept, np.linalg.lstsq(table[:, kept], errors)[0].tolist(), strict=True)) if kept else {}


@dataclass(frozen=True)
class LaggedRecipe:
    inner: Recipe

    @property
    def refits(self) -> bool:
        return self.inner.refits

    @property
    def libraries(self) -> Sequence[str]:
        return self.inner.libraries

    def check(self, settings: Settings) -> None:
        self.inner.check(settings)

    def fit(self, rows: pd.DataFrame, settings: Settings) -> LaggedModel:
        columns = [name for name in settings.past_features if not is_text(rows[name])]
        lags = [_NEWEST, *range(settings.calendar.gap + 1, _LONGEST_LAG + 1)]
        terms = [Term(column=name, lag=one) for name in columns for one in lags]
        state = LaggedState(grid=infer_grid(rows, settings), terms=terms)
        model = LaggedModel(settings, state, self.inner.fit(rows, settings))
        return replace(model, state=state.model_copy(update={"terms": _learn_terms(model, rows)}))

    def load(self, files: Mapping[str, bytes], settings: Settings) -> LaggedModel:
        state = LaggedState.model_validate_json(files[_STATE_FILE])
        return LaggedModel(settings, state, self.inner.load(files, settings))


class GlobalLaggedRecipe(LaggedRecipe):
    """A `LaggedRecipe` around a `GlobalRecipe`. All series share the slopes, so only the inner model adds series."""

    def history_days(self, settings: Settings) -> int | None:
        assert isinstance(self.inner, GlobalRecipe)
        return self.inner.history_days(settings)

    def add_series(self, model: Model, rows: pd.DataFrame) -> LaggedModel:
        assert isinstance(self.inner, GlobalRecipe)
        assert isinstance(model, LaggedModel)
        return replace(model, inner=self.inner.add_series(model.inner, rows))


def with_lags(inner: Recipe) -> Recipe:
    return GlobalLaggedRecipe(inner) if isinstance(inner, GlobalRecipe) else LaggedRecipe(inner)
