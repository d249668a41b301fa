"""`model.prepare`: the user's function makes the features, and any other recipe learns from them.

Training calls it once on all rows, after a check that each row's result is what production would have got. Predicting
calls it once for each origin, with the later targets emptied.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import TIME, Settings
from lastgood_training import user_code
from lastgood_training.dataset import is_text, withhold
from lastgood_training.grid import DAY_MINUTES, days_of, first_days, period_numbers, periods_of, wall_minutes
from lastgood_training.metadata import Stored
from lastgood_training.recipes import origins
from lastgood_training.recipes.base import Model, Predictions, Query, Recipe
from lastgood_training.recipes.imputation import Imputer
from lastgood_training.recipes.origins import SERIES
from lastgood_training.user_code import UserCodeError

_STATE_FILE = "prepare.json"
_CHECKED_AT = (0.3, 0.55, 0.8, 1.0)  # as shares of the history
_ALL_HISTORY_DAYS = 36_500
_SPARE_DAYS = 35


class PreparedState(Stored):
    columns: list[str]  # the features that `prepare` returned
    text_columns: list[str]
    lookback_days: int = 0  # of earlier rows that it reads
    imputer: Imputer | None = None  # for a forecast, of the features that it is given


def prepare(rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Run the user's `model.prepare` on the rows, and return its listed features and new columns, under their index."""
    name, given = str(settings.prepare), rows.reset_index(drop=True)
    function = user_code.resolve(name, settings)
    with user_code.running(name):
        result = function(given.copy())
    if not isinstance(result, pd.DataFrame):
        raise UserCodeError(f"{name} must return a DataFrame, not {type(result).__name__}.")
    if not result.columns.is_unique or not all(isinstance(column, str) for column in result):
        raise UserCodeError(f"{name} must return columns with different names, all of them text.")
    result = _in_given_order(result, given, settings)
    if settings.target in result and _differs(result[settings.target], given[settings.target]).any():
        raise UserCodeError(f"{name} changed the target, `{settings.target}`. It may change only features.")
    features = result[[column for column in result if column in settings.features or column not in given]]
    others = {
        column: _as_feature(features[column], name) for column, kind in features.dtypes.items() if kind != "float64"
    }
    return features.assign(**others).set_axis(rows.index)


def _in_given_order(result: pd.DataFrame, given: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    places = origins.places_in(result, given, [TIME, SERIES] if settings.problem == "forecast" else settings.key)
    if len(result) != len(given) or (places < 0).any():
        raise UserCodeError(
            f"{settings.prepare} must return the rows that it is given, with their times and keys as they are. "
            f"It got {len(given):,} and returned {len(result):,}. A feature that a row lacks may stay empty."
        )
    return result.iloc[places].reset_index(drop=True)


def _as_feature(column: pd.Series, function: str) -> pd.Series:
    column = column.astype(object).infer_objects() if isinstance(column.dtype, pd.CategoricalDtype) else column
    if column.dtype.kind in "mM":
        raise UserCodeError(f"{function} returned times in `{column.name}`. A feature must be a number or text.")
    kind = pd.api.types.infer_dtype(column) if is_text(column) else "floating"
    return column.astype(float if kind in ("boolean", "empty", "floating", "integer") else "str")


def _differs(one: pd.Series, other: pd.Series) -> Mask:
    if is_text(one) or is_text(other):
        return np.asarray(one.astype("str").fillna("").to_numpy() != other.astype("str").fillna("").to_numpy())
    first, second = (column.to_numpy(dtype=float, na_value=np.nan) for column in (one, other))
    # Rolling sums round differently when they start elsewhere.
    slack = 1e-6 * np.abs(second[np.isfinite(second)]).std() if np.isfinite(second).any() else 0.0
    return np.asarray(~np.isclose(first, second, rtol=1e-6, atol=slack, equal_nan=True))


def _require_same(
    some: pd.DataFrame, whole: pd.DataFrame, settings: Settings, when: str, compared: Mask | slice = slice(None)
) -> None:
    """Raise UserCodeError unless the user's `prepare` gives `some` rows the features that they got in `whole`, its
    result for all rows. Only the `compared` rows count, and `when` ends the message."""
    result = prepare(some, settings)[compared]
    for name in dict.fromkeys([*whole, *result]):
        if name not in result or name not in whole or _differs(result[name], whole.loc[result.index, name]).any():
            raise UserCodeError(f"{settings.prepare} gives a row another `{name}` {when}")


def _without_targets(rows: pd.DataFrame, settings: Settings, unknown: Mask | bool = True) -> pd.DataFrame:
    target = rows[settings.target] if settings.target in rows else pd.Series(np.nan, index=rows.index)
    return withhold(rows.assign(**{settings.target: target}), settings, np.broadcast_to(unknown, len(rows)))


def _check_rows(rows: pd.DataFrame, whole: pd.DataFrame, settings: Settings) -> None:
    """Refuse a `prepare` that reads the target or other rows, since production predicts rows as they come."""
    reason = "without its target, so it gives the answer away. Compute it from the features alone."
    _require_same(_without_targets(rows, settings), whole, settings, reason)
    reason = (
        "when other rows are added, so it would differ in production. Compute it from the row alone. What must be "
        "learned from many rows, such as a mean or an encoding, belongs in a Pipeline in `model.estimator`."
    )
    half = len(rows) // 2
    for some in (rows.iloc[: half + 1], rows.iloc[half:], rows.iloc[half : half + 1]):
        _require_same(some, whole, settings, reason)


def _check_forecast(rows: pd.DataFrame, whole: pd.DataFrame, settings: Settings) -> None:
    """Refuse a `prepare` that looks ahead: it must give the same features on the rows as known at earlier origins."""
    calendar, periods = settings.calendar, periods_of(rows, settings)
    distinct, reach = np.unique(periods), calendar.horizon + calendar.gap
    later = "when later rows are added, so it looks ahead. Compute it from the row and earlier ones."
    unknown = (
        f"while the targets of the last {reach} {calendar.period}{'s' * (reach > 1)} are unknown, as they are in a "
        f"forecast. Use only values of `{'`, `'.join([settings.target, *settings.past_features])}` from at least that "
        "long before the row."
    )
    for last in np.unique(distinct[(np.array(_CHECKED_AT) * (len(distinct) - 1)).astype(int)]):
        some, to_come = periods <= last, periods > last - reach
        _require_same(rows[some], whole, settings, later)
        # Days that include autumn's of 25 hours end with an hour from which a shift by their rows stays within them.
        elapsed = rows[TIME][some] - rows[TIME][to_come].min()
        compared = np.asarray(elapsed < pd.Timedelta(days=reach)) | (calendar.period != "day")
        _require_same(_without_targets(rows, settings, to_come)[some], whole, settings, unknown, compared)


def _lookback_days(rows: pd.DataFrame, whole: pd.DataFrame, settings: Settings) -> int:
    """Estimate the days of history that the user's `prepare` needs, with a margin, or 100 years if it shows no limit.
    It drops the oldest rows, and sees for how long the features differ from `whole`, those of all rows."""
    days, reach = days_of(rows, settings), 0
    for cut in (days[len(days) // 4], days[len(days) // 2]):
        kept = days >= cut
        result = prepare(rows[kept], settings).reindex(columns=whole.columns)
        for name in whole:
            changed = days[kept][_differs(result[name], whole.loc[kept, name])]
            reach = max(reach, int(changed.max(initial=cut) - cut))
    bounded = reach < (days[-1] - days[len(days) // 2]) / 2
    return 2 * reach + max(_SPARE_DAYS, 2 * settings.calendar.period_days) if bounded else _ALL_HISTORY_DAYS


def _state(features: pd.DataFrame, **others: Any) -> PreparedState:
    return PreparedState(
        columns=list(features), text_columns=[name for name in features if is_text(features[name])], **others
    )


def _inner_settings(settings: Settings, columns: Sequence[str]) -> Settings:
    return replace(settings, prepare=None, features=tuple(columns))


@dataclass(frozen=True)
class PreparedRowModel:
    settings: Settings
    state: PreparedState
    inner: Model

    @property
    def lookback_days(self) -> int:
        return min(self.inner.lookback_days + self.state.lookback_days, _ALL_HISTORY_DAYS)

    @classmethod
    def learn(cls, rows: pd.DataFrame, settings: Settings) -> tuple[pd.DataFrame, PreparedState]:
        """Run the user's `prepare`, and check that it reads neither the target nor other rows.
        Return the rows with its features, and the state that predicting needs."""
        rows = rows.reset_index(drop=True)
        features = prepare(rows, settings)
        _check_rows(rows, features, settings)
        return rows.assign(**features), _state(features)

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        asked = rows.iloc[query.rows].filter(self.settings.columns).reset_index(drop=True)
        asked = _without_targets(asked, self.settings)
        return self.inner.predict(asked.assign(**self._features(asked)), replace(query, rows=np.arange(len(asked))))

    def save(self) -> dict[str, bytes]:
        return self.inner.save() | {_STATE_FILE: self.state.model_dump_json().encode()}

    def _features(self, rows: pd.DataFrame) -> pd.DataFrame:
        result = prepare(rows, self.settings)
        if missing := [name for name in self.state.columns if name not in result]:
            raise UserCodeError(
                f"{self.settings.prepare} returned no `{missing[0]}` for these rows, as it did in training."
            )
        return result[self.state.columns].assign(
            **{name: result[name].astype("str") for name in self.state.text_columns}
        )


class PreparedForecaster(PreparedRowModel):
    @classmethod
    def learn(cls, rows: pd.DataFrame, settings: Settings) -> tuple[pd.DataFrame, PreparedState]:
        rows = origins.with_series(rows, settings)
        features = prepare(rows, settings)
        _check_forecast(rows, features, settings)
        lookback, imputer = _lookback_days(rows, features, settings), Imputer.learn(rows, settings)
        return rows.assign(**features), _state(features, lookback_days=lookback, imputer=imputer)

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        """Run `prepare` once for each origin, on what was known there, and predict with the inner model."""
        settings, calendar = self.settings, self.settings.calendar
        assert self.state.imputer is not None
        table, positions = self._with_rows_between(*origins.with_asked_rows(rows, query, settings), query)
        days, came = days_of(table, settings), np.empty(len(query), dtype=bool)
        ends = first_days(period_numbers(query.minutes // DAY_MINUTES, calendar) + 1, calendar)
        pieces, done = [], np.zeros(len(table), dtype=bool)
        for origin in origins.origins_of(table, query, settings, self.lookback_days):
            ahead = np.arange(*np.searchsorted(days, [origin.known_before, ends[origin.entries].max()]))
            history, future = table.take(origin.history), _without_targets(table.take(ahead), settings)
            future, whole = origins.impute_future(future, history, self.state.imputer, settings, query.without_features)
            came[origin.entries] = whole[positions[origin.entries] - ahead[0]]
            features = self._features(pd.concat([history, future]))
            pieces.append(features[~done[features.index]])
            done[features.index] = True
        table = table.assign(**pd.concat(pieces).reindex(table.index))
        predictions = self.inner.predict(table, replace(query, rows=positions, without_features=False))
        return replace(predictions, with_features=predictions.with_features & came)

    def _with_rows_between(self, table: pd.DataFrame, positions: Ints, query: Query) -> tuple[pd.DataFrame, Ints]:
        """Add empty rows for periods that have none between the last targets and the forecast, so that `shift` counts
        right. Each is laid out like the same weekday before it, or like the period before it."""
        settings, calendar = self.settings, self.settings.calendar
        periods, step = periods_of(table, settings), 7 if calendar.period == "day" else 1
        first = int(period_numbers(query.known_before, calendar).min())
        added = []
        for period in np.setdiff1d(np.arange(first, periods[positions].max()), periods).tolist():
            source = period - step * ((period - first) // step + 1)
            like = table[periods == source]
            shift = np.diff(first_days(np.array([source, period]), calendar))[0] * DAY_MINUTES
            wall = pd.DatetimeIndex((wall_minutes(like[TIME], settings.timezone) + shift).astype("datetime64[m]"))
            times = wall.tz_localize(settings.timezone, ambiguous=np.ones(len(wall), dtype=bool), nonexistent="NaT")
            added.append(origins.empty_rows(table, times, like[SERIES].to_numpy(), settings).dropna(subset=TIME))
        if not added:
            return table, positions
        extra = pd.concat(added).drop_duplicates([TIME, SERIES])
        table = pd.concat([table, extra], ignore_index=True).sort_values([TIME, SERIES], kind="stable")
        return table.reset_index(drop=True), table.index.get_indexer(positions)


def _model_class(settings: Settings) -> type[PreparedRowModel]:
    return PreparedForecaster if settings.problem == "forecast" else PreparedRowModel


@dataclass(frozen=True)
class PreparedRecipe:
    inner: Recipe

    @property
    def refits(self) -> bool:
        return self.inner.refits

    @property
    def libraries(self) -> Sequence[str]:
        return self.inner.libraries

    def check(self, settings: Settings) -> None:
        user_code.resolve(str(settings.prepare), settings)
        self.inner.check(replace(settings, prepare=None))

    def fit(self, rows: pd.DataFrame, settings: Settings) -> PreparedRowModel:
        rows, state = _model_class(settings).learn(rows, settings)
        inner = _inner_settings(settings, state.columns)
        return _model_class(settings)(settings, state, self.inner.fit(rows[inner.columns], inner))

    def load(self, files: Mapping[str, bytes], settings: Settings) -> PreparedRowModel:
        user_code.resolve(str(settings.prepare), settings)  # A library that it lacks fails the load, not a forecast.
        state = PreparedState.model_validate_json(files[_STATE_FILE])
        return _model_class(settings)(settings, state, self.inner.load(files, _inner_settings(settings, state.columns)))
