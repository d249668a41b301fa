"""A trained model: its metadata, and a recipe's fit for each shard. It predicts, and is saved as a folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from lastgood_training.dataset import is_available, shard_of, withhold
from lastgood_training.metadata import ModelMetadata
from lastgood_training.recipes import recipe_of
from lastgood_training.recipes.base import Model, Predictions, Predictor, Query

METADATA_FILE = "description.json"
_DAYS_AT_ONCE = 400


@dataclass(frozen=True)
class TrainedModel:
    metadata: ModelMetadata
    fits: Mapping[int, Predictor]
    """The recipe's fit for each shard, in order of shard."""

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        """Predict a query that is not empty. Each shard's fit answers for its series, about a year at a time."""
        settings = self.metadata.settings
        if settings.available:
            rows = withhold(rows, settings, ~is_available(rows, settings))
        fits, shards = list(self.fits.values()), settings.shards
        # A series whose shard had no rows in training is served by the first shard.
        places = {shard: place for place, shard in enumerate(self.fits)}
        owners = np.array([places.get(shard_of(name, shards), 0) for name in query.names])
        blocks = (query.known_before - query.known_before.min()) // _DAYS_AT_ONCE
        groups = blocks * len(fits) + owners[query.series]
        members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        pieces = [fits[int(groups[some[0]]) % len(fits)].predict(rows, query.take(some)) for some in members]
        if len(pieces) == 1:
            return replace(pieces[0], leads=query.leads)
        order = np.argsort(np.concatenate(members), kind="stable")
        return Predictions(
            np.concatenate([piece.values for piece in pieces])[order],
            np.concatenate([piece.with_features for piece in pieces])[order],
            [np.concatenate(same)[order] for same in zip(*(piece.difficulty for piece in pieces), strict=True)],
            pieces[0].classes,
            np.concatenate([piece.values if piece.mean is None else piece.mean for piece in pieces])[order],
            query.leads,
            {name: np.concatenate([piece.quantiles[name] for piece in pieces])[order] for name in pieces[0].quantiles},
        )

    def save(self, folder: Path) -> None:
        """Write the model's metadata, without its sample of training rows, and each shard's fit to the folder. A model
        that was loaded from an earlier release cannot be saved."""
        description = self.metadata.model_dump_json(indent=1, exclude={"sample"})
        (folder / METADATA_FILE).write_text(description, encoding="utf-8")
        for place, fit in enumerate(self.fits.values()):
            _shard_folder(folder, place).mkdir(exist_ok=True)
            for name, content in cast(Model, fit).save().items():
                (_shard_folder(folder, place) / name).write_bytes(content)

    @classmethod
    def load(cls, folder: Path) -> "TrainedModel":
        """Load a model from a folder that this same release saved. A later release loads an old model by calling this
        method in the copy of the code that is stored with it."""
        metadata = ModelMetadata.model_validate_json((folder / METADATA_FILE).read_bytes())
        recipe, fits = recipe_of(metadata.settings), {}
        for place, part in enumerate(metadata.parts):
            files = {file.name: file.read_bytes() for file in _shard_folder(folder, place).iterdir() if file.is_file()}
            fits[part.shard] = recipe.load(files, metadata.settings)
        return cls(metadata, fits)


def _shard_folder(folder: Path, place: int) -> Path:
    return folder / f"shard-{place}" if place else folder
