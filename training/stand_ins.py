"""Stand-ins for features that have not come: last week's calendar, the last days' weather."""

from typing import get_args

import numpy as np

from training.grid import Floats, Mask
from training.history import History, SeriesDays, mean, median, otherwise
from training.model import Feature, Fill

LOOKBACK_DAYS = 21
_PAIRS_TO_LEARN_FROM = 400


def learn_fill(history: History, feature: Feature, pairs: SeriesDays) -> Feature:
    """The feature with the stand-in that would have been nearest in training."""
    pairs = pairs[:: 1 + len(pairs) // _PAIRS_TO_LEARN_FROM]
    values = history.features[feature.name]
    actual, past = history.on(values, pairs), history.before(values, pairs, LOOKBACK_DAYS)
    within_day = bool((np.fmax.reduce(actual, axis=1) > np.fmin.reduce(actual, axis=1)).any())
    # Midnight's weather held all day is near on average, but a day like no other.
    fills = [fill for fill in get_args(Fill) if not (within_day and fill == "last_value")]
    errors = {fill: np.nansum(np.abs(_stand_in(past, fill, feature.usual) - actual)) for fill in fills}
    return feature.model_copy(update={"fill": min(errors, key=errors.__getitem__), "within_day": within_day})


def day_values(history: History, feature: Feature, pairs: SeriesDays, blind: bool = False) -> Floats:
    """Pair × slot: the feature on the day, with stand-ins where it is empty, or everywhere when `blind`."""
    cube = history.features[feature.name]
    values = np.full((len(pairs), cube.shape[2]), np.nan) if blind else history.on(cube, pairs)
    if feature.optional and feature.categories is None:
        return values
    lacking = np.flatnonzero(np.isnan(values).any(axis=1))
    if len(lacking):
        past = history.before(cube, pairs[lacking], LOOKBACK_DAYS)
        values[lacking] = otherwise(values[lacking], _stand_in(past, feature.fill, feature.usual))
    return values


def features_came(history: History, features: list[Feature], pairs: SeriesDays) -> Mask:
    came = np.ones(len(pairs), dtype=bool)
    for feature in features:
        if not feature.optional:
            came &= ~np.isnan(history.on(history.features[feature.name], pairs)).all(axis=1)
    return came


def _stand_in(past: Floats, fill: Fill, usual: float) -> Floats:
    if fill == "same_weekday":
        guess = median(past[:, 6::7])
    elif fill == "last_days":
        guess = median(past[:, :7])
    else:
        guess = mean(past[:, :1, -1:], axis=1).repeat(past.shape[2], axis=1)
    if np.isnan(guess).any():
        guess = otherwise(guess, median(past))
    return otherwise(guess, usual)
