"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run. Stored versions name this module: never move it."""

import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
import yaml
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from lastgood.registry import model_files
from lastgood.sources.names import fold
from training.candidate import Candidate
from training.errors import UnusableRowsError
from training.model import Model
from training.predict import predict
from training.settings import TIME, Settings

# Lastgood itself is left out: it is not on a public index, where its name could be a stranger's package.
LIBRARIES = ("mlflow", "numpy", "pandas", "pydantic", "scikit-learn", "scipy", "skops")


def save(candidate: Candidate, folder: Path) -> None:
    """What `mlflow.pyfunc.save_model` writes, without its scan of every installed package, which outlasts a fit."""
    folder.mkdir()
    manifest = mlflow.models.Model(signature=_signature(candidate))
    mlflow.pyfunc.add_to_model(manifest, loader_module=__name__, python_env="python_env.yaml")
    manifest.save(folder / "MLmodel")
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment))
    (folder / "requirements.txt").write_text("".join(f"{name}=={version(name)}\n" for name in LIBRARIES))
    model_files.write(candidate.model, folder)


def _signature(candidate: Candidate) -> ModelSignature:
    """Inputs are `any` and cast on arrival: MLflow's `double` refuses whole numbers and its `long` empty cells."""
    settings = candidate.model.description.settings
    # MLflow drops columns that the signature lacks, so it also holds each name as `data_NAME` spells it.
    required = {name for name in _required(settings) if name == fold(name)}
    names = dict.fromkeys([*settings.columns, *map(fold, settings.columns)])
    inputs = [ColSpec(AnyType(), name, required=name in required) for name in names]
    outputs = [
        ColSpec("string" if name == "prediction" and settings.task == "classification" else "double", name)
        for name in candidate.holdout
        if name in ("prediction", "lower", "upper") or name.startswith("probability_")
    ]
    return ModelSignature(Schema([*inputs]), Schema([*outputs]))


def _required(settings: Settings) -> list[str]:
    optional = {*settings.key, settings.target} - {TIME, settings.series, *settings.features}
    return [name for name in settings.columns if name not in optional]


@dataclass(frozen=True)
class ServedModel:
    model: Model

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        description = self.model.description
        try:
            rows = _as_published(model_input.reset_index(drop=True), description.settings, description.text_features)
            predicted = predict(self.model, rows)
        except UnusableRowsError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return predicted.set_axis(model_input.index[predicted.index])


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(model_files.read(Path(path)))


def _as_published(given: pd.DataFrame, settings: Settings, text_features: list[str]) -> pd.DataFrame:
    """Give the columns the types that they have in the published table, whatever CSV or JSON made of them."""
    text = {settings.series, *text_features, *(set(settings.key) - set(settings.features))}
    if settings.task == "classification":
        text.add(settings.target)
    given = given.rename(columns={fold(name): name for name in settings.columns if name not in given})
    history = [settings.target] if settings.recipe == "forecast" else []
    if missing := [name for name in (*_required(settings), *history) if name not in given]:
        raise UnusableRowsError(f"The rows have no column `{missing[0]}`.")
    rows = given.reindex(columns=settings.columns)
    for name in rows:
        try:
            if name == TIME and settings.timed:
                rows[name] = _times(rows, settings)
            else:
                rows[name] = _text(rows[name]) if name in text else pd.to_numeric(rows[name]).astype(float)
        except (ValueError, TypeError) as error:
            raise UnusableRowsError(f"Column `{name}` cannot be read: {error}") from None
    return rows


def _text(values: pd.Series) -> pd.Series:
    # A reader that meets an empty cell makes 12.0 of the id 12.
    return values.convert_dtypes().astype("str")


def _times(rows: pd.DataFrame, settings: Settings) -> pd.Series:
    given = rows[TIME]
    if given.isna().any():
        raise ValueError("it has empty cells")
    if given.empty or pd.Timestamp(given.iloc[0]).tzinfo:
        return pd.to_datetime(given, utc=True, format="ISO8601").dt.tz_convert(settings.timezone)
    wall_clock = pd.to_datetime(given, format="ISO8601")
    first_occurrence = ~rows.duplicated([TIME, settings.series] if settings.series else [TIME]).to_numpy()
    return wall_clock.dt.tz_localize(settings.timezone, ambiguous=first_occurrence)
