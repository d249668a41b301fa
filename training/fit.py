"""One fit: rows and settings in, what was learned out. Equal keys mean equal fits, so callers may cache them."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from training import stand_ins
from training.encoding import encode_all, learn_feature, numbers
from training.ensemble import fit_ensemble
from training.errors import UnusableRowsError
from training.grid import days_of, infer_grid
from training.history import build_history
from training.model import Description, Grid, Model, Part, Recipe
from training.plain import MEMBER, fit_plain
from training.recipe_code import recipe_hashes
from training.rows import digest, known, row_shards, series_codes, shard_of, text_codes
from training.settings import Settings
from training.threads import threads_for

_LIVE_DAYS = 14
_LARGE_GRID = 200_000_000
_SETTINGS = TypeAdapter(Settings)


@dataclass(frozen=True)
class Fit:
    part: Part
    estimators: dict[str, Any]


Fitter = Callable[[pd.DataFrame, Settings], Fit]


def fingerprint(rows: pd.DataFrame, settings: Settings) -> str:
    """Sixteen hex digits that identify a version by its data, its settings and its recipe's code."""
    return _hash(rows, settings)[:16]


def fit_key(rows: pd.DataFrame, settings: Settings) -> str:
    # Outages and the holdout only choose rows, and the digest already says which were chosen.
    return _hash(rows, settings, without={"exclude", "holdout_days"})


def _hash(rows: pd.DataFrame, settings: Settings, without: set[str] | None = None) -> str:
    deciding = _SETTINGS.dump_python(settings, mode="json", exclude=without)
    constants = Recipe().model_dump() if settings.uses_history else None
    spelled = json.dumps([deciding, constants, recipe_hashes(settings), digest(rows, settings)], sort_keys=True)
    return hashlib.sha256(spelled.encode()).hexdigest()


def fit(rows: pd.DataFrame, settings: Settings) -> Fit:
    rows = known(rows, settings)
    if rows.empty:
        raise UnusableRowsError(f"No row has a value for {settings.target}, so there is nothing to learn from.")
    if not (settings.features or settings.uses_history):
        raise UnusableRowsError("The `plain` recipe learns from features alone. List some in `model.features`.")
    order_by = numbers(rows[settings.target]) if settings.uses_history else None
    features = [learn_feature(rows[name], order_by) for name in settings.features]
    part = Part(key=fit_key(rows, settings), features=features)
    with threads_for(len(rows)):
        return _fit_days(rows, settings, part) if settings.by_day else _fit_plain(rows, settings, part)


def _fit_days(rows: pd.DataFrame, settings: Settings, part: Part) -> Fit:
    grid, days, recipe = infer_grid(rows, settings), days_of(rows, settings), Recipe()
    series = series_codes(rows, settings)[1]
    span = range(days.min() - max(recipe.window_days, stand_ins.LOOKBACK_DAYS), days.max() + 1)
    _refuse_scattered(len(rows), len(series), len(span), grid)
    history = build_history(rows, settings, part.features, grid, span, series)
    pairs = history.pairs_with_targets()
    features = [stand_ins.learn_fill(history, feature, pairs) for feature in part.features]
    live = [series[place] for place in np.unique(pairs.series[pairs.days >= span.stop - _LIVE_DAYS])]
    learned = {
        "shard": shard_of(series[0], settings.shards),
        "features": features,
        "grid": grid,
        "unused_slots": np.flatnonzero(np.isnan(history.target).all(axis=(0, 1))).tolist(),
        "live_series": live,
    }
    part = part.model_copy(update=learned)
    if not settings.uses_history:
        return _fit_plain(rows, settings, part)
    habits, estimators = fit_ensemble(history, features, recipe, settings.params)
    return Fit(part.model_copy(update={"habits": habits}), estimators)


def _refuse_scattered(rows: int, series: int, days: int, grid: Grid) -> None:
    """Memory goes by the size of the grid, which rows of single events would make enormous and leave empty."""
    cells = series * days * grid.slots
    if cells > _LARGE_GRID and rows < cells / 20:
        raise UnusableRowsError(
            f"{rows:,} rows fill under 5% of their grid: {series:,} series, every {grid.step_minutes} minutes. "
            "Add them up to one row for each series and hour or day, with 0 where nothing happened."
        )


def _fit_plain(rows: pd.DataFrame, settings: Settings, part: Part) -> Fit:
    inputs = encode_all(rows, part.features)
    if settings.task == "regression":
        return Fit(part, {MEMBER: fit_plain(inputs, numbers(rows[settings.target]), part.features, settings)})
    codes, classes = text_codes(rows[settings.target])
    return Fit(
        part.model_copy(update={"classes": classes}), {MEMBER: fit_plain(inputs, codes, part.features, settings)}
    )


def split_shards(rows: pd.DataFrame, settings: Settings) -> list[pd.DataFrame]:
    """The rows of each shard that has any."""
    if settings.shards == 1 or not settings.by_day:
        return [rows]
    shards = row_shards(rows, settings)
    return [rows[shards == shard] for shard in np.unique(shards)]


def fit_model(rows: pd.DataFrame, settings: Settings, fitter: Fitter) -> Model:
    """A model that can predict, though it has no holdout and so no interval yet."""
    return _assemble([fitter(shard, settings) for shard in split_shards(rows, settings)], settings)


def _assemble(fits: Sequence[Fit], settings: Settings) -> Model:
    first = fits[0].part
    step = first.grid.step_minutes if first.grid else settings.step_minutes
    lookback = stand_ins.LOOKBACK_DAYS if settings.by_day else 0
    if first.habits:
        lookback = max(lookback, first.habits.recipe.window_days) + len(first.habits.recipe.feedback)
    description = Description(
        settings=settings,
        step_minutes=step,
        lookback_days=lookback,
        live_days=_LIVE_DAYS,
        text_features=[feature.name for feature in first.features if feature.categories is not None],
        parts=[one.part for one in fits],
    )
    estimators = {f"{one.part.shard}/{name}": estimator for one in fits for name, estimator in one.estimators.items()}
    return Model(description, estimators)
