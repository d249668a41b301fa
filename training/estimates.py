"""What a model says for given series and times, each as of its own day's morning."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from training.encoding import encode, encode_all
from training.ensemble import forecast_days
from training.grid import DAY_MINUTES, Floats, Ints, Mask, days_of, slots_of, wall_minutes
from training.history import History, SeriesDays, build_history, otherwise
from training.intervals import signs_of
from training.model import Model, Part
from training.plain import MEMBER
from training.rows import select, series_codes, shard_of
from training.settings import TIME, Settings
from training.stand_ins import day_values, features_came
from training.threads import threads_for

_DAYS_AT_ONCE = 400


@dataclass(frozen=True)
class Wanted:
    """The times to predict. `rows` gives each one's position in the table, or -1 where it has no row."""

    names: list[str]
    series: Ints
    minutes: Ints
    rows: Ints


@dataclass(frozen=True)
class Estimates:
    prediction: Floats
    signs: Floats
    with_features: Mask


def wanted_rows(rows: pd.DataFrame, settings: Settings, chosen: Mask) -> Wanted:
    some = select(rows, chosen)
    codes, names = series_codes(some, settings)
    return Wanted(names, codes, wall_minutes(some[TIME], settings.timezone), np.flatnonzero(chosen))


def estimate_rows(model: Model, rows: pd.DataFrame, chosen: Mask, blind: bool = False) -> Estimates:
    """For the chosen rows, of which there must be some. `blind` predicts as if the day's features had not come."""
    settings = model.description.settings
    if settings.timed:
        return estimate(model, rows, wanted_rows(rows, settings, chosen), blind)
    part = model.description.parts[0]
    with threads_for(int(chosen.sum())):
        prediction = model.estimators_of(part)[MEMBER].predict(encode_all(rows[chosen], part.features))
    return Estimates(prediction, signs_of(prediction, []), np.ones(len(prediction), dtype=bool))


def estimate(model: Model, rows: pd.DataFrame, wanted: Wanted, blind: bool = False) -> Estimates:
    description = model.description
    # A series whose shard had no rows in training is served by the first shard.
    places = {part.shard: place for place, part in enumerate(description.parts)}
    owners = np.array([places.get(shard_of(name, description.settings.shards), 0) for name in wanted.names])
    blocks = (wanted.minutes - wanted.minutes.min()) // (DAY_MINUTES * _DAYS_AT_ONCE)
    groups = blocks * len(places) + owners[wanted.series]
    row_days = days_of(rows, description.settings)
    members, pieces = [], []
    with threads_for(len(groups)):
        for group in np.unique(groups):
            some = np.flatnonzero(groups == group)
            used, series = np.unique(wanted.series[some], return_inverse=True)
            piece = Wanted([wanted.names[code] for code in used], series, wanted.minutes[some], wanted.rows[some])
            pieces.append(_estimate_part(model, description.parts[group % len(places)], rows, row_days, piece, blind))
            members.append(some)
    order = np.argsort(np.concatenate(members), kind="stable")
    return Estimates(
        np.concatenate([piece.prediction for piece in pieces])[order],
        np.concatenate([piece.signs for piece in pieces])[order],
        np.concatenate([piece.with_features for piece in pieces])[order],
    )


def _estimate_part(
    model: Model, part: Part, rows: pd.DataFrame, row_days: Ints, wanted: Wanted, blind: bool
) -> Estimates:
    assert part.grid is not None
    days = wanted.minutes // DAY_MINUTES
    span = range(days.min() - model.description.lookback_days, days.max() + 1)
    near = select(rows, (row_days >= span.start) & (row_days < span.stop))
    history = build_history(near, model.description.settings, part.features, part.grid, span, wanted.names)
    pairs, places = SeriesDays(wanted.series, days).distinct()
    cells = (places, slots_of(wanted.minutes, part.grid))
    came = features_came(history, part.features, pairs)[places]
    estimators = model.estimators_of(part)
    if part.habits is None:
        own = rows.iloc[:0] if blind else rows.iloc[wanted.rows[wanted.rows >= 0]]
        inputs = _plain_inputs(history, part, pairs, cells, own, (wanted.rows >= 0) & (not blind), blind)
        prediction = estimators[MEMBER].predict(inputs)
        return Estimates(prediction, signs_of(prediction, []), came)
    by_day, others = forecast_days(history, pairs, part.features, part.habits, estimators, blind)
    return Estimates(by_day[cells], signs_of(by_day[cells], [other[cells] for other in others]), came)


def _plain_inputs(
    history: History,
    part: Part,
    pairs: SeriesDays,
    cells: tuple[Ints, Ints],
    own: pd.DataFrame,
    has_row: Mask,
    blind: bool,
) -> Floats:
    """A row's own features to the last digit, and stand-ins for the rest."""
    columns = []
    for feature in part.features:
        values = day_values(history, feature, pairs, blind)[cells]
        values[has_row] = otherwise(encode(own[feature.name], feature), values[has_row])
        columns.append(values)
    return np.column_stack(columns)
