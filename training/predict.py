"""Using a model: whole days for the daily run, and single rows for MLflow's `predict`."""

from datetime import date

import numpy as np
import pandas as pd

from training.encoding import encode_all
from training.errors import UnusableRowsError
from training.estimates import Wanted, estimate, estimate_rows
from training.grid import DAY_MINUTES, Floats, Ints, Mask, day_number, days_of, grid_times, slots_of, wall_minutes
from training.intervals import bounds
from training.model import Description, Model
from training.plain import MEMBER, class_probabilities
from training.rows import has_target, require_columns, select, series_codes
from training.settings import TIME, Settings
from training.threads import threads_for


def forecast(model: Model, rows: pd.DataFrame, first: date, last: date) -> pd.DataFrame:
    """Each day from `first` to `last` as of its morning: from that day's features and the targets before it.

    The columns are day, time, series, prediction, lower, upper and with_features, in order of time and series.
    """
    description, settings = model.description, model.description.settings
    if not settings.by_day:
        raise UnusableRowsError("This model answers row by row, so it cannot forecast a day.")
    require_columns(rows, _needed(settings))
    days = range(day_number(first), day_number(last) + 1)
    row_days = days_of(rows, settings)
    near = (row_days >= days.start - description.lookback_days) & (row_days < days.stop)
    rows = select(rows, near)
    times, wanted = _times_to_forecast(description, rows, row_days[near], days)
    prediction: Floats = np.empty(0)
    lower, upper, came = prediction, prediction, np.empty(0, dtype=bool)
    if len(times):
        said = estimate(model, rows, wanted)
        prediction, came = said.prediction, said.with_features
        lower, upper = bounds(description.interval, prediction, said.signs, came)
    distinct_days, places = np.unique(wanted.minutes // DAY_MINUTES, return_inverse=True)
    return pd.DataFrame(
        {
            "day": distinct_days.astype("datetime64[D]").astype(object)[places],
            TIME: times,
            "series": pd.array(wanted.names, dtype="str").take(wanted.series),
            "prediction": prediction,
            "lower": lower,
            "upper": upper,
            "with_features": came,
        }
    )


def predict(model: Model, rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each row whose target is empty, under the same index. The other rows are the recent history."""
    settings = model.description.settings
    require_columns(rows, _needed(settings))
    chosen = ~has_target(rows, settings) if settings.target in rows else np.ones(len(rows), dtype=bool)
    if settings.task == "classification":
        return classify(model, rows[chosen])
    if not chosen.any():
        return pd.DataFrame(columns=["prediction", "lower", "upper"], index=rows.index[:0], dtype=float)
    said = estimate_rows(model, rows, chosen)
    lower, upper = bounds(model.description.interval, said.prediction, said.signs, said.with_features)
    return pd.DataFrame({"prediction": said.prediction, "lower": lower, "upper": upper}, index=rows.index[chosen])


def classify(model: Model, rows: pd.DataFrame) -> pd.DataFrame:
    part = model.description.parts[0]
    probabilities: Floats = np.empty((0, len(part.classes)))
    if len(rows):
        with threads_for(len(rows)):
            probabilities = class_probabilities(model.estimators_of(part)[MEMBER], encode_all(rows, part.features))
    answers = pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in part.classes], index=rows.index)
    answers.insert(0, "prediction", pd.array(part.classes, dtype="str").take(probabilities.argmax(axis=1)))
    return answers


def _needed(settings: Settings) -> list[str]:
    if not settings.by_day:
        return list(settings.features)
    return [name for name in (TIME, settings.series, *settings.features, settings.target) if name]


def _times_to_forecast(
    description: Description, rows: pd.DataFrame, row_days: Ints, days: range
) -> tuple[pd.DatetimeIndex, Wanted]:
    """The whole grid of each series on each day when it is expected, and the time of every row on those days."""
    settings, grid = description.settings, description.parts[0].grid
    assert grid is not None
    codes, present = series_codes(rows, settings)
    names = sorted({*present, *(name for part in description.parts for name in part.live_series)})
    places = {name: place for place, name in enumerate(names)}
    row_series = np.array([places[name] for name in present], dtype=np.int64)[codes]
    expected = _expected(description, names, row_series, row_days, has_target(rows, settings), days)

    on_grid = grid_times(grid, settings.timezone, days.start, days.stop - 1)
    unused = set.intersection(*(set(part.unused_slots) for part in description.parts))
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
    return times, Wanted(names, series[kept], wall_minutes(times, settings.timezone), positions[kept])


def _expected(
    description: Description, names: list[str], series: Ints, row_days: Ints, filled: Mask, days: range
) -> Mask:
    """Series × day. When the whole feed has been silent, the series that were live in training are expected."""
    lookback, live_days = description.lookback_days, description.live_days
    has_rows = np.zeros((len(names), lookback + len(days)), dtype=bool)
    has_rows[series, row_days - days.start + lookback] = True
    had_target = np.zeros_like(has_rows)
    had_target[series[filled], row_days[filled] - days.start + lookback] = True
    windows = np.lib.stride_tricks.sliding_window_view(had_target[:, lookback - live_days : -1], live_days, axis=1)
    live = windows.any(axis=2)
    trained = np.isin(names, [name for part in description.parts for name in part.live_series])
    live |= trained[:, None] & ~live.any(axis=0)
    step_days = (description.step_minutes or 0) // DAY_MINUTES
    if step_days > 1 and description.last_day:
        live &= (np.array(days) - day_number(description.last_day)) % step_days == 0
    expected: Mask = live | has_rows[:, lookback:]
    return expected
