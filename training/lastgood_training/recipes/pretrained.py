"""`recipe: pretrained`: Chronos-2, which forecasts without being fitted. `Chronos2` is written like a user's recipe.

A version holds the model's name and revision, not its weights.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints
from lastgood_core.settings import TIME, Settings, UnusableRowsError
from lastgood_training import user_code
from lastgood_training.dataset import is_text
from lastgood_training.grid import DAY_MINUTES, infer_grid, period_numbers, slots_of, wall_minutes
from lastgood_training.intervals import quantile_name
from lastgood_training.metadata import Grid
from lastgood_training.recipes.base import Model
from lastgood_training.recipes.origins import SERIES
from lastgood_training.recipes.own import STATE_FILE, OwnForecaster, OwnState
from lastgood_training.user_code import UserCodeError

_WEIGHTS_FILE = "pretrained.json"
_PARAMS = ("model", "revision", "context")
# Its attention across series is quadratic in the batch, so on a CPU small batches are quicker.
_BATCH_SIZE = 32


@dataclass
class Chronos2:
    settings: Settings = field(repr=False)
    model: str = "amazon/chronos-2"
    revision: str | None = None
    """After `fit`, the hub's commit or the hash of the folder's files."""
    context: int = 1024
    """How many steps of each series it reads."""
    step_minutes: int = DAY_MINUTES
    never_negative: bool = False

    @property
    def lookback_days(self) -> int:
        return min(-(-self.context * self.step_minutes // DAY_MINUTES), 36_500)

    def fit(self, history: pd.DataFrame) -> None:
        self.revision = _locate(self.model, self.revision)[1]
        self.step_minutes = infer_grid(history, self.settings).step_minutes
        self.never_negative = bool(history[self.settings.target].min() >= 0)

    def predict(self, history: pd.DataFrame, future: pd.DataFrame) -> pd.DataFrame:
        settings, past, ahead = self.settings, self._steps(history), self._steps(future)
        start = int(past.max()) + 1 if len(past) else int(ahead.min())
        first, length = max(int(past.min(initial=start - 1)), start - self.context), int(ahead.max()) - start + 1
        both, steps = pd.concat([history, future], ignore_index=True), np.concatenate([past, ahead]) - first
        codes, names = pd.factorize(future[SERIES])
        series = names.get_indexer(both[SERIES])
        inside, split = (series >= 0) & (steps >= 0), start - first

        def on_grid(name: str) -> Any:
            """Lay out a column as series × step, empty where there is no row."""
            text = is_text(both[name])
            grid = np.full((len(names), split + length), "" if text else np.nan, dtype=object if text else np.float32)
            grid[series[inside], steps[inside]] = (both[name].fillna("") if text else both[name]).to_numpy()[inside]
            return grid.astype(str) if text else grid

        target, features = on_grid(settings.target), {name: on_grid(name) for name in settings.features}
        inputs = [
            {
                "target": target[place, :split],
                "past_covariates": {name: grid[place, :split] for name, grid in features.items()},
                "future_covariates": {name: grid[place, split:] for name, grid in features.items()},
            }
            for place in range(len(names))
        ]
        levels = sorted({0.1, 0.5, 0.9, *settings.quantiles})
        quantiles, _ = _pipeline(self.model, self.revision).predict_quantiles(
            inputs, length, levels, batch_size=_BATCH_SIZE
        )
        values: Floats = np.sort(np.stack([one[0].numpy() for one in quantiles])[codes, ahead - start])
        answer = pd.DataFrame(values.clip(0) if self.never_negative else values, columns=map(quantile_name, levels))
        return answer.assign(prediction=answer["q50"])

    def _steps(self, rows: pd.DataFrame) -> Ints:
        """Each row's local time as a step number, such that consecutive time steps of the data differ by 1."""
        grid, minutes = Grid(step_minutes=self.step_minutes), wall_minutes(rows[TIME], self.settings.timezone)
        steps: Ints = period_numbers(minutes // DAY_MINUTES, self.settings.calendar) * grid.slots
        return steps + slots_of(minutes, grid)


def _locate(model: str, revision: str | None) -> tuple[str, str]:
    """The folder that holds the weights, which are downloaded if need be, and their exact revision."""
    if not Path(model).is_absolute():
        from huggingface_hub import snapshot_download

        with user_code.running(f"Getting {model} from the Hugging Face hub"):
            folder = snapshot_download(model, revision=revision, allow_patterns=["config.json", "*.safetensors"])
        return folder, Path(folder).name
    total, files = hashlib.sha256(), [Path(model, "config.json"), *sorted(Path(model).glob("*.safetensors"))]
    if len(files) < 2 or not files[0].is_file():
        raise UserCodeError(f"{model} does not hold a config.json and weights in .safetensors files.")
    for file in files:
        with file.open("rb") as content:
            total.update(hashlib.file_digest(content, "sha256").digest())
    if revision not in (None, total.hexdigest()):
        raise UserCodeError(f"The weights in {model} are not those of revision {revision}. Put those back, or retrain.")
    return model, total.hexdigest()


@lru_cache(maxsize=2)
def _pipeline(model: str, revision: str | None) -> Any:
    from chronos import Chronos2Pipeline  # It takes seconds, and is an optional dependency.

    return Chronos2Pipeline.from_pretrained(_locate(model, revision)[0], device_map="cpu")


class PretrainedModel(OwnForecaster):
    def save(self) -> dict[str, bytes]:
        kept = {name: value for name, value in asdict(self.fitted).items() if name != "settings"}
        return {STATE_FILE: self.state.model_dump_json().encode(), _WEIGHTS_FILE: json.dumps(kept, indent=1).encode()}


class PretrainedRecipe:
    refits = False
    libraries = ("chronos-forecasting", "huggingface-hub", "joblib", "torch", "transformers")

    def check(self, settings: Settings) -> None:
        if unknown := [name for name in settings.params if name not in _PARAMS]:
            raise UnusableRowsError(f"`recipe: pretrained` has no param {unknown[0]}. It takes {', '.join(_PARAMS)}.")
        context = settings.params.get("context", 8)
        if not isinstance(context, int) or not 8 <= context <= 8192:
            raise UnusableRowsError(f"`model.params` must give context a whole number from 8 to 8192, not {context}.")
        _require_chronos()

    def fit(self, rows: pd.DataFrame, settings: Settings) -> Model:
        return PretrainedModel.fit(Chronos2(settings, **settings.params), rows, settings)

    def load(self, files: Mapping[str, bytes], settings: Settings) -> Model:
        _require_chronos()
        fitted = Chronos2(settings, **json.loads(files[_WEIGHTS_FILE]))
        return PretrainedModel(settings, OwnState.model_validate_json(files[STATE_FILE]), fitted)


def _require_chronos() -> None:
    if find_spec("chronos") is None:
        raise UserCodeError("`recipe: pretrained` needs Chronos-2: pip install 'lastgood[pretrained]'")


RECIPE = PretrainedRecipe()
