"""Fits a recipe to rows, shard by shard. Equal keys mean equal fits, so callers may cache them or fit elsewhere."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from lastgood_core import settings as core_settings
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.dataset import digest, known, row_shards
from lastgood_training.encoding import learn_feature, learn_features
from lastgood_training.metadata import ModelMetadata, ShardProfile
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes import recipe_of
from lastgood_training.recipes.base import GlobalRecipe, Model
from lastgood_training.table import TrainingTable

_SETTINGS = TypeAdapter(Settings)
_PROFILE_FILE = "profile.json"


@dataclass(frozen=True)
class ShardFit:
    """One shard's fitted model, with a profile of the data that it saw."""

    profile: ShardProfile
    model: Model

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, file in {**self.model.save(), _PROFILE_FILE: self.profile.model_dump_json().encode()}.items():
                archive.writestr(name, file)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, settings: Settings) -> "ShardFit":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        return cls(ShardProfile.model_validate_json(files[_PROFILE_FILE]), recipe_of(settings).load(files, settings))


Fitter = Callable[[pd.DataFrame, Settings], ShardFit]
"""A retrain may call it from two threads at once, with different rows."""


@cache
def package_source() -> dict[str, bytes]:
    """Return this package's files by path, with the core's under `core/`.

    They are read once, so that an upgrade on disk does not relabel the code that runs.
    """
    roots = {"": Path(__file__).parent, "core/": Path(core_settings.__file__).parent}
    return {
        prefix + file.relative_to(root).as_posix(): file.read_bytes()
        for prefix, root in roots.items()
        for file in sorted(root.rglob("*.py"))
    }


def source_digest() -> str:
    return hashlib.sha256(b"\0".join(package_source().values())).hexdigest()[:16]


def fingerprint(rows: pd.DataFrame | TrainingTable, settings: Settings) -> str:
    """Sixteen hex digits that identify a version by its data, its settings and the code that trains it."""
    return _hash(TrainingTable.of(rows).digest(settings), settings)[:16]


def fit_key(rows: pd.DataFrame, settings: Settings) -> str:
    # Outages and the holdout only choose rows, and the digest already says which were chosen.
    return _hash(digest(rows, settings), settings, without={"exclude", "holdout_days"})


def _hash(data_digest: str, settings: Settings, without: set[str] | None = None) -> str:
    deciding = _SETTINGS.dump_python(settings, mode="json", exclude=without)
    spelled = json.dumps([deciding, source_digest(), data_digest], sort_keys=True)
    return hashlib.sha256(spelled.encode()).hexdigest()


def fit(rows: pd.DataFrame, settings: Settings) -> ShardFit:
    """Fit one shard's rows."""
    rows = known(rows, settings)
    if rows.empty:
        raise UnusableRowsError(f"No row has a value for {settings.target}, so there is nothing to learn from.")
    return ShardFit(profile_of(rows, settings, fit_key(rows, settings)), recipe_of(settings).fit(rows, settings))


def try_fit(key: str, rows: pd.DataFrame, settings: Settings) -> tuple[str, ShardFit | None]:
    """Fit the rows in a worker process, and return the key with the fit, or with None if they are unusable."""
    with suppress(UnusableRowsError):
        return key, fit(rows, settings)
    return key, None


def profile_of(rows: pd.DataFrame, settings: Settings, key: str = "") -> ShardProfile:
    past = [learn_feature(rows[name]).model_copy(update={"role": "past_only"}) for name in settings.past_features]
    return ShardProfile(key=key, features=learn_features(rows, settings) + past, **problem_of(settings).profile(rows))


def _add_series(fitted: ShardFit, rows: pd.DataFrame, settings: Settings) -> ShardFit:
    recipe = recipe_of(settings)
    assert isinstance(recipe, GlobalRecipe)
    return ShardFit(fitted.profile.joined(profile_of(rows, settings)), recipe.add_series(fitted.model, rows))


def remembering(fitter: Fitter = fit) -> Fitter:
    """Wrap a fitter in a cache, so that the same rows and settings are fitted only once."""
    done: dict[str, ShardFit] = {}

    def once(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        key = fit_key(rows, settings)
        return done[key] if key in done else done.setdefault(key, fitter(rows, settings))

    return once


def split_shards(rows: pd.DataFrame, settings: Settings) -> list[pd.DataFrame]:
    """The rows of each shard that has any."""
    if settings.shards == 1:
        return [rows]
    shards = row_shards(rows, settings)
    return [rows[shards == shard] for shard in np.unique(shards)]


def shard_groups(table: TrainingTable, settings: Settings) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield (shard number, training rows) for each shard or, in a large table, for each group of series on disk."""
    for rows in chain(split_shards(known(table.rows, settings), settings), table.others(settings)):
        # The fit of a table that is one empty group says what is wrong with it.
        if len(rows) or table.groups is None:
            yield int(row_shards(rows.head(1), settings).sum()), rows


def fitted_groups(table: TrainingTable, settings: Settings) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield (shard number, rows) for the rows that each shard's model is fitted on: its first group of series."""
    seen = set()
    for shard, rows in shard_groups(table, settings):
        if shard not in seen:
            seen.add(shard)
            yield shard, rows
        if len(seen) == settings.shards:
            return


def fit_model(rows: pd.DataFrame | TrainingTable, settings: Settings, fitter: Fitter) -> TrainedModel:
    """Fit every shard, and return a model that can predict, though it has no holdout and so no interval yet."""
    by_shard: dict[int, ShardFit] = {}
    for shard, some in shard_groups(TrainingTable.of(rows), settings):
        by_shard[shard] = _add_series(by_shard[shard], some, settings) if shard in by_shard else fitter(some, settings)
    fits = [by_shard[shard] for shard in sorted(by_shard)]
    first = fits[0].profile
    metadata = ModelMetadata(
        settings=settings,
        step_minutes=first.grid.step_minutes if first.grid else settings.step_minutes,
        lookback_days=max(one.model.lookback_days for one in fits),
        text_features=[feature.name for feature in first.features if feature.categories is not None],
        parts=[one.profile for one in fits],
    )
    return TrainedModel(metadata, {one.profile.shard: one.model for one in fits})
