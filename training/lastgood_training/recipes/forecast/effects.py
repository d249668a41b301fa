"""The effect of the calendar and the features on data that is daily or finer, apart from each series' level.

A neural network and boosted trees each fit a robust Poisson regression (least squares for a signed target) with fixed
effects for each series' fortnights and slots. Dividing the history by their mean leaves a level that last week's
weather or promotion has not distorted.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from lightgbm import Booster

from lastgood_core.arrays import Floats, Ints, fill_nan, lag, nan_mean, ratio, rolling_mean, stack
from lastgood_training.grid import weekday
from lastgood_training.metadata import Feature
from lastgood_training.recipes.forecast import trees
from lastgood_training.recipes.forecast.features import (
    HOLIDAY_COUNT,
    HOLIDAY_OFFSET,
    HOLIDAY_YEAR_AGO,
    feature_columns,
)
from lastgood_training.recipes.forecast.network import Network, shuffled_batches
from lastgood_training.recipes.forecast.panel import Panel, TargetKind

DAY_TYPE_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday", "no_weekday")
DAY_TYPES = len(DAY_TYPE_NAMES)
UNLIKE_ANY_WEEKDAY = 7
_BLOCK_DAYS = 14
_MOST_ROWS = 40_000
_ROWS_AT_ONCE = 20_000
_ROWS_WITHOUT_FOLDS = 3000
_ROWS_FOR_TREES = range(200, 300_000)  # Past this, they would take most of the time of each day's forecast.
_NETWORK_SHARE = 0.65
_ROWS_TO_TRAIN_ON = (60_000, 220_000)  # over all epochs, with one row a day and with more
_EPOCHS = (5, 12)  # at least and at most
_DECAY = 1.5
_ROWS_FOR_SCALES = 4000  # enough for the mean and spread of each of the network's inputs
_DAYS_FOR_A_YEARLY_SEASON = 150  # In a shorter history the time of year fits the weather's spells, and extends them.
_SMALL_COUNT = 10.0  # Smaller counts are mostly chance, so they get less weight.


@dataclass(frozen=True)
class Effects:
    """The estimated effects of the calendar and the features on each series, day and slot of a panel."""

    likeness: Floats  # day type × day type, from 0 to 1, over all series
    day_type: Ints  # series × day: the weekday that the day resembles, such as Sunday for a holiday
    effect: Floats  # series × day × slot: a factor's logarithm, or a term in units of a signed series' spread


@dataclass(frozen=True)
class EffectModel:
    day_curves: Floats  # (weekday or flag) × slot: its coefficient in a regression of each day's curve
    networks: list[Network]  # one for each fold
    boosters: list[Booster]  # the same, or none

    def predict(self, panel: Panel, features: list[Feature]) -> Effects:
        day_type = _day_types(panel, features, self.day_curves)
        table = _table(panel, features, day_type)
        # Series with the same features, such as one city's weather, are scored once.
        by_series = table.reshape(len(day_type), -1, table.shape[1])
        firsts: dict[bytes, int] = {}
        twins = [firsts.setdefault(one.tobytes(), place) for place, one in enumerate(by_series)]
        distinct, places = np.unique(twins, return_inverse=True)
        scores = _score(self.networks, self.boosters, np.concatenate(by_series[distinct]), panel.layout.slots)
        return Effects(_likeness(self.day_curves), day_type, scores.reshape(-1, *panel.target.shape[1:])[places])


def fit_effects(panel: Panel, features: list[Feature]) -> tuple[EffectModel, Effects]:
    """Fit the model of calendar and feature effects, and return it with its effects on the panel.

    A small table is easily overfitted, so there the effects are out of fold, and the learners do not overrate them.
    """
    shape = _, days, slots = panel.target.shape
    relative = _relative_target(panel.target, panel.kind)
    day_curves = _fit_day_curves(panel, features, relative)
    day_type = _day_types(panel, features, day_curves)
    table, target = _table(panel, features, day_type), relative.ravel()
    if days < _DAYS_FOR_A_YEARLY_SEASON:
        table[:, 2:4] = 0  # Neither the network nor the trees use a column that was constant in training.

    random = np.random.default_rng(0)
    series, day, slot = np.indices(shape, dtype=np.int32).reshape(3, -1)
    blocks = series * (days // _BLOCK_DAYS + 1) + (days - 1 - day) // _BLOCK_DAYS
    present = ~np.isnan(target)
    informed = panel.holidays.size > 0 or not all(feature.static for feature in features)
    # Whole blocks are sampled, since each has a fixed effect to estimate. Fine data gives each block some slots only.
    sampled = present & ((slot + blocks) % -(-slots // 96) == 0)
    most = _MOST_ROWS if informed else _MOST_ROWS // 3
    sampled &= (random.random(blocks.max() + 1) * sampled.sum() < most)[blocks]
    folds = 1 if present.sum() >= _ROWS_WITHOUT_FOLDS else 3
    networks, boosters, scores = [], [], np.zeros(len(table), dtype=np.float32)
    for fold in range(folds):
        held_out = blocks % folds == fold
        train = next(np.flatnonzero(some) for some in (sampled & ~held_out, sampled, present) if some.any())
        loss = _Loss(target[train], blocks[train], (series * slots + slot)[train], panel.kind.signed)
        networks.append(_fit_network(table[train], loss, slots, random))
        if informed and int(present.sum()) in _ROWS_FOR_TREES:
            boosters.append(_fit_trees(table[train], loss, slots))
        rows = table[held_out] if folds > 1 else table
        scores[held_out] = _score(networks[-1:], boosters[-1:], rows, slots)
    effects = Effects(_likeness(day_curves), day_type, scores.reshape(shape))
    return EffectModel(day_curves, networks, boosters), effects


class _Loss:
    """A Poisson loss, or a squared one for a signed target, made robust as Huber's is.

    Each series has a fixed effect for each block of days and one for each slot.
    """

    def __init__(self, target: Floats, blocks: Ints, slots: Ints, signed: bool) -> None:
        self.target, self.signed = target, signed
        self.groups = [np.unique(groups, return_inverse=True)[1] for groups in (slots, blocks)]
        self.totals = [np.bincount(groups, target) for groups in self.groups]
        fitted = _inverse_link(self.offset(np.zeros(len(target))), signed)
        noise = float(np.abs(fitted - target).sum() / np.sqrt(self.variance(fitted)).sum())
        zeros = float(np.average(target == 0, weights=self.variance(fitted)))
        # Among mostly zeros the few other values are the signal, and no outliers.
        self.threshold = noise * (0.5 + 4 * zeros**2) + 1e-6

    def offset(self, scores: Floats) -> Floats:
        """Each row's fixed effects for its fortnight and time of day, summed, and fitted to what `scores` leave."""
        offset = np.zeros(len(scores))
        for groups, totals in zip(self.groups, self.totals, strict=True):
            fitted = np.bincount(groups, _inverse_link(scores + offset, self.signed))
            best = (totals - fitted) / np.bincount(groups) if self.signed else np.log((totals + 1e-9) / (fitted + 1e-9))
            offset += best[groups]
        return offset

    def variance(self, fitted: Floats) -> Floats:
        return np.ones_like(fitted) if self.signed else fitted + 1e-4

    def gradient(self, fitted: Floats, target: Floats) -> Floats:
        limit = self.threshold * np.sqrt(self.variance(fitted))
        return np.maximum(np.minimum(fitted - target, limit), -limit)


def _fit_trees(table: Floats, loss: _Loss, slots: int) -> Booster:
    offset, calls = np.zeros(len(table)), itertools.count()

    def objective(scores: Floats, _: Any) -> tuple[Floats, Floats]:
        if next(calls) % 4 == 0:
            offset[:] = loss.offset(scores)
        fitted = _inverse_link(scores + offset, loss.signed)
        gradient, variance = loss.gradient(fitted, loss.target), loss.variance(fitted)
        return gradient - variance * (gradient.sum() / variance.sum()), variance

    params = {
        "objective": objective,
        "learning_rate": 0.4,
        "num_leaves": 20,
        "min_data_in_leaf": 10,
        "lambda_l2": 5,
        # With one row a day there is little to learn, and a split must gain more than noise would.
        "min_gain_to_split": 5 * loss.threshold**2 if slots == 1 else 0,
        "max_delta_step": 1,
        "feature_fraction": 0.5,
    }
    return trees.boost(params, table, loss.target, rounds=100 if slots > 1 else 50)


def _fit_network(table: Floats, loss: _Loss, slots: int, random: np.random.Generator) -> Network:
    network = Network.initial(_network_table(table[random.integers(len(table), size=_ROWS_FOR_SCALES)], slots), random)
    epochs = int(np.clip(_ROWS_TO_TRAIN_ON[slots > 1] // len(table), *_EPOCHS))
    batches = shuffled_batches(np.arange(len(table)), epochs, random)
    scores, offset, calls = np.zeros(len(table)), np.zeros(len(table)), itertools.count()

    def gradient(rows: Ints, outputs: Floats) -> Floats:
        if next(calls) % max(len(batches) // epochs, 1) == 0:
            offset[:] = loss.offset(scores)
        scores[rows] = outputs
        return loss.gradient(_inverse_link(outputs + offset[rows], loss.signed), loss.target[rows])

    decay = _DECAY * max(500 / len(table), 1) ** 0.5
    network.train(_network_table(table, slots, network), batches, gradient, rate=0.01, decay=decay)
    return network


def _network_table(table: Floats, slots: int, network: Network | None = None) -> Floats:
    """Encode a table for the neural network: its first column, the time of day, as harmonics and one-hot hours, and its
    second, the day type, one-hot. With a `network`, the result is standardised by that one's scales."""
    angles = np.arange(slots)[:, None] * np.arange(1, min(slots // 2, 4) + 1) * (2 * np.pi / slots)
    hours = np.eye(min(slots, 24))[np.arange(slots) * min(slots, 24) // slots]
    clock = np.column_stack([np.sin(angles), np.cos(angles), hours]).astype(np.float32)
    own, types = table[:, 2:], np.eye(DAY_TYPES, dtype=np.float32)
    if network:
        starts = 0, own.shape[1], own.shape[1] + clock.shape[1]
        own, clock, types = map(network.standardise, (own, clock, types), starts)
    return np.column_stack([own, clock[table[:, 0].astype(int)], types[table[:, 1].astype(int)]])


def _score(networks: list[Network], boosters: list[Booster], table: Floats, slots: int) -> Floats:
    scores = np.empty(len(table), dtype=np.float32)
    for start in range(0, len(table), _ROWS_AT_ONCE):
        some = table[start : start + _ROWS_AT_ONCE]
        score = np.mean([network.predict(_network_table(some, slots, network)) for network in networks], axis=0)
        if boosters:
            score += (1 - _NETWORK_SHARE) * (np.mean([trees.predict(one, some) for one in boosters], axis=0) - score)
        scores[start : start + len(some)] = score
    return scores.clip(-8, 8)


def _inverse_link(scores: Floats, signed: bool) -> Floats:
    return scores if signed else np.exp(np.minimum(np.maximum(scores, -12), 8))


def _relative_target(target: Floats, kind: TargetKind) -> Floats:
    """The target divided by its local level, so that every series and season counts alike.
    A target that is often negative is centred on that level instead, and divided by its local spread."""
    days = target.shape[1]
    middles = np.maximum(days - 1 - np.arange(days)[::-1] // _BLOCK_DAYS * _BLOCK_DAYS - _BLOCK_DAYS // 2, 0)

    def around(values: Floats) -> Floats:
        return rolling_mean(nan_mean(values, 2), _BLOCK_DAYS, _BLOCK_DAYS)[:, middles, None]

    level = around(target)
    if kind.signed:
        return ((target - level) / (around(np.abs(target - level)) + np.float32(1e-30))).clip(-10, 10)
    size = (
        level.clip(0) + 0.1 * nan_mean(np.abs(target), (1, 2))[:, None, None] + (_SMALL_COUNT if kind.whole else 1e-30)
    )
    relative: Floats = (target / size).clip(0, 30)
    return relative


def _day_design(panel: Panel, features: list[Feature]) -> Floats:
    """The design matrix of days, as series × day × column: the weekday, one-hot, then the flags and holidays."""
    weekdays = [(weekday(panel.periods) == day).astype(np.float32) for day in range(7)]
    flags = [
        (np.abs(cube - np.float32(feature.typical)) > 0).mean(axis=2).round()
        for feature, cube in zip(features, panel.features, strict=True)
        if feature.flag
    ]
    holiday = [panel.holidays[:, HOLIDAY_COUNT].clip(0, 1)] if panel.holidays.size else []
    return stack([*weekdays, *flags, *holiday], panel.target.shape[:2])


def _fit_day_curves(panel: Panel, features: list[Feature], relative: Floats) -> Floats:
    curves = (relative - rolling_mean(relative, 10, 10)).reshape(-1, relative.shape[2])
    seen = ~np.isnan(curves).all(axis=1)
    design = _day_design(panel, features)[seen].astype(float)
    gram = design.T @ design + 0.5 * np.eye(design.shape[1])
    return np.linalg.solve(gram, design.T @ fill_nan(curves[seen], 0.0).clip(-3, 3))


def _weekday_gaps(day_curves: Floats) -> Floats:
    gaps: Floats = np.square(day_curves[:7, None] - day_curves[:7]).sum(axis=2)
    return gaps


def _likeness(day_curves: Floats) -> Floats:
    gaps, likeness = _weekday_gaps(day_curves), np.eye(DAY_TYPES, dtype=np.float32)
    likeness[:7, :7] = np.exp(-5 * gaps / (gaps.max() + 0.05 * day_curves.shape[1]))
    return likeness


def _day_types(panel: Panel, features: list[Feature], day_curves: Floats) -> Ints:
    """Each series' days' types: the weekday, unless flags make the day clearly more like another, or like none."""
    design = _day_design(panel, features)
    parts = (design[start : start + _ROWS_AT_ONCE] for start in range(0, len(design), _ROWS_AT_ONCE))
    return np.concatenate([_nearest_weekdays(part, day_curves) for part in parts]).reshape(panel.target.shape[:2])


def _nearest_weekdays(design: Floats, day_curves: Floats) -> Ints:
    products = day_curves @ day_curves.T
    weighted = design @ products
    distances = (weighted * design).sum(axis=1, keepdims=True) - 2 * weighted[:, :7] + products.diagonal()[:7]
    gaps = _weekday_gaps(day_curves)
    own = design[:, :7].argmax(axis=1)
    moved = distances[np.arange(len(own)), own] > 2 * distances.min(axis=1) + 0.1 * gaps.max() + 1e-9
    # A weekday that never has a target, and so no curve, is nothing to resemble.
    nearest = distances.argmin(axis=1)
    moved &= products.diagonal()[nearest] > 0
    unlike = distances.min(axis=1) > 1.5 * gaps.max() + 1e-9
    if day_curves.shape[1] == 1:
        # With no curve to compare, a promotion would pass for the busiest weekday, and have little effect on that one.
        is_lowered = (design @ day_curves)[:, 0] <= day_curves[own, 0]
        moved, unlike = moved & is_lowered, unlike & is_lowered
    return np.where(unlike, UNLIKE_ANY_WEEKDAY, np.where(moved, nearest, own))


def _table(panel: Panel, features: list[Feature], day_type: Ints) -> Floats:
    series, days, slots = panel.target.shape
    angle = panel.layout.year_angle(panel.periods)
    by_day = [np.sin(angle), np.cos(angle), *panel.holidays.T[:HOLIDAY_YEAR_AGO]]
    if panel.holidays.size:
        by_day += [panel.holidays[:, HOLIDAY_OFFSET] == offset for offset in (-2, -1, 1, 2)]
    types = day_type.astype(np.float32)
    columns = [np.arange(slots, dtype=np.float32), types.reshape(-1, 1)]
    columns += [np.tile(column, series)[:, None] for column in by_day]
    for place, (feature, cube) in enumerate(zip(features, panel.features, strict=True)):
        previous = fill_nan(lag(cube, 1), cube)
        columns += feature_columns(feature, cube.reshape(-1, slots), previous.reshape(-1, slots)).values()
        if feature.continuous and not feature.within_day and not feature.categories:
            columns.append(ratio(cube, panel.summary.feature_sizes[:, place, None, None]).reshape(-1, slots))
    return stack(columns, (series * days, slots))
