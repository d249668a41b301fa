"""Reads the fits of model format 1, which kept all shards' estimators in one file and their state in the metadata."""

from pathlib import Path
from typing import Any

from lastgood_training.recipes import estimators
from lastgood_training.recipes.base import Model
from lastgood_training.recipes.day_ahead.inputs import DayAheadState
from lastgood_training.recipes.day_ahead.model import DayAheadModel
from lastgood_training.recipes.plain import PlainForecaster, PlainRowModel, PlainState
from lastgood_training.settings import Settings


def load_fits(folder: Path, parts: list[dict[str, Any]], settings: Settings) -> dict[int, Model]:
    stored = estimators.from_bytes((folder / estimators.FILE).read_bytes())
    fits: dict[int, Model] = {}
    for part in parts:
        prefix = f"{part['shard']}/"
        own = {name.removeprefix(prefix): one for name, one in stored.items() if name.startswith(prefix)}
        if habits := part["habits"]:
            renamed = {"constants": habits["recipe"], "day_type_embedding": habits["kinds"]}
            fits[part["shard"]] = DayAheadModel(settings, DayAheadState.model_validate(part | habits | renamed), own)
        else:
            kind = PlainForecaster if part["grid"] else PlainRowModel
            fits[part["shard"]] = kind(settings, PlainState.model_validate(part), own["plain"])
    return fits
