"""Loads a version that Lastgood did not train, through its pyfunc flavour."""

from __future__ import annotations

import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pandas as pd

from lastgood_training.adoption.categories import categories_of
from lastgood_training.dataset import labels
from lastgood_training.model import TrainedModel
from lastgood_training.recipes.adopted import AdoptedMetadata, AdoptedModel, ForeignModel

if TYPE_CHECKING:
    from mlflow.pyfunc import PyFuncModel

_IMPORTS_LOCK = threading.RLock()
# What LightGBM calls the columns of an array.
_NO_NAME = re.compile(r"Column_\d+")


@dataclass
class _OwnImports:
    """Isolates a version's own modules, which MLflow would leave in `sys.modules` for the next version to get."""

    folder: str
    paths: list[str] = field(default_factory=list)
    modules: dict[str, ModuleType] = field(default_factory=dict)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with _IMPORTS_LOCK, warnings.catch_warnings(action="ignore"):
            sys.path[:0] = self.paths
            sys.modules.update(self.modules)
            try:
                yield
            finally:
                self.paths = [path for path in sys.path if str(path).startswith(self.folder)]
                if self.paths:
                    self.modules = {name: one for name, one in sys.modules.copy().items() if self._holds(one)}
                    sys.path[:] = [path for path in sys.path if path not in self.paths]
                    for name in self.modules:
                        del sys.modules[name]

    def _holds(self, module: ModuleType) -> bool:
        spec = getattr(module, "__dict__", {}).get("__spec__")
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        return any(str(place).startswith(self.folder) for place in places)


def load(folder: Path) -> ForeignModel:
    """Load an MLflow pyfunc model, which runs its code. It may read its files later, so the folder must stay."""
    import mlflow.pyfunc

    imports = _OwnImports(str(folder))
    with imports():
        model = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
        raw = None
        with suppress(NotImplementedError):
            raw = model.get_raw_model()

    def guarded(call: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def run(given: Any) -> Any:
            try:
                with imports():
                    return call(given)
            except mlflow.exceptions.MlflowException as error:
                # Before its reason, a breach of the signature quotes the rows and the whole schema.
                raise ValueError(str(error).rpartition("Error: ")[2]) from None

        return run

    categories, predict = categories_of(raw), model.predict
    if raw is not None and any(one.is_categorical for one in categories.values()):
        # Neither a signature nor the pyfunc of an XGBoost booster lets a pandas categorical through.
        predict = getattr(raw, "inplace_predict", raw.predict)
    return ForeignModel(
        guarded(predict),
        guarded(raw.predict_proba) if raw is not None and hasattr(raw, "predict_proba") else None,
        labels(pd.Series(list(getattr(raw, "classes_", ())))).tolist(),
        categories=categories,
        **_inputs(model, raw),
    )


def load_adopted(metadata: AdoptedMetadata, folder: Path) -> TrainedModel:
    return TrainedModel(metadata, {0: AdoptedModel(metadata.settings, metadata.contract, load(folder))})


def _inputs(model: PyFuncModel, raw: Any) -> dict[str, Any]:
    """The names and types of a model's inputs, from its signature or else from the estimator or input example."""
    schema, names = model.metadata.get_input_schema(), _own_names(model, raw)
    if schema is None:
        return {"names": names, "dtypes": [None] * getattr(raw, "n_features_in_", 0)}
    specs = schema.inputs
    if schema.is_tensor_spec() and not schema.has_input_names():
        width = specs[0].shape[-1] if len(specs[0].shape) > 1 else 1
        dtype = str(specs[0].type)
        return {"names": names, "dtypes": [dtype if "float" in dtype else None] * width, "array_dtype": dtype}
    types = (one.type if schema.is_tensor_spec() else one.type.to_numpy() for one in specs)
    dtypes = [{"U": "object", "S": "object", "M": "datetime64[ns]"}.get(one.kind, str(one)) for one in types]
    if not schema.has_input_names():
        return {"names": names, "dtypes": dtypes}
    return {"names": schema.input_names(), "dtypes": dtypes, "optional": frozenset(schema.optional_input_names())}


def _own_names(model: PyFuncModel, raw: Any) -> list[str]:
    """The feature names that the estimator (scikit-learn, LightGBM, XGBoost) or the input example gives, if any."""
    names = raw.feature_name() if callable(getattr(raw, "feature_name", None)) else getattr(raw, "feature_names", None)
    names = getattr(raw, "feature_names_in_", names)
    names = list(getattr(model.input_example, "columns", ()) if names is None else names)
    return names if all(isinstance(name, str) and not _NO_NAME.fullmatch(name) for name in names) else []
