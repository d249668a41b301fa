"""A version's folder, as stock MLflow expects it: the model, its signature, its requirements and its code."""

import platform
from pathlib import Path

import mlflow.pyfunc
import yaml
from mlflow.models import ModelSignature
from mlflow.types.schema import ColSpec, Schema

from lastgood.registry import stored_code
from lastgood_core.settings import Settings
from lastgood_training.candidate import Candidate
from lastgood_training.libraries import installed_version
from lastgood_training.pyfunc import required_columns
from lastgood_training.recipes import recipe_of
from lastgood_training.recipes.pickles import libraries_of

LIBRARIES = ("mlflow", "numpy", "pandas", "pydantic", "python-dateutil", "scipy")


def save(candidate: Candidate, folder: Path) -> None:
    """Write a pyfunc model's folder as `mlflow.pyfunc.save_model` does, without its slow scan of every package."""
    folder.mkdir()
    settings = candidate.model.metadata.settings
    manifest = mlflow.models.Model(signature=_signature(candidate), metadata=_inputs(settings))
    mlflow.pyfunc.add_to_model(
        manifest, loader_module=stored_code.write(folder), code=stored_code.FOLDER, python_env="python_env.yaml"
    )
    manifest.save(folder / "MLmodel")
    environment = {
        "python": platform.python_version(),
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment))
    pins = [f"{name}=={version}\n" for name, version in requirements(settings).items()]
    (folder / "requirements.txt").write_text("".join(pins))
    # For people to read. What runs is the same text in the settings.
    for path, text in settings.code.items():
        file = folder / "user_code" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    candidate.model.save(folder)


def requirements(settings: Settings) -> dict[str, str]:
    """The installed version of each library that is needed to serve a model with these settings, by name."""
    added_by = filter(None, [settings.recipe_spec.distribution])
    names = sorted({*LIBRARIES, *added_by, *recipe_of(settings).libraries, *libraries_of(settings)})
    return {name: version for name in names if (version := installed_version(name))}


def _inputs(settings: Settings) -> dict[str, list[str]]:
    required = required_columns(settings)
    return {"required_columns": required, "other_columns": [name for name in settings.columns if name not in required]}


def _signature(candidate: Candidate) -> ModelSignature:
    """An MLflow signature of only the outputs. The model checks its own inputs, as none of MLflow's types suits them.

    `double` refuses whole numbers, `long` refuses empty cells, and `any` is checked cell by cell in Python.
    """
    kinds = {name: candidate.holdout[name].dtype.kind for name in candidate.model.metadata.outputs}
    outputs = [ColSpec({"f": "double", "M": "datetime"}.get(kind, "string"), name) for name, kind in kinds.items()]
    return ModelSignature(outputs=Schema([*outputs]))
