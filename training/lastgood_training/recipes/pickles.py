"""Stores the user's own objects. Loading a pickle runs code, so workers first check a version's files by digest."""

import pickle
from typing import Any

import cloudpickle

from lastgood_core.catalog import is_reference
from lastgood_core.settings import Settings
from lastgood_training import user_code
from lastgood_training.libraries import distributions_of

FILE = "model.pickle"


def dumps(fitted: Any) -> bytes:
    with user_code.running("Saving the fitted model"):
        content: bytes = cloudpickle.dumps(fitted)
    return content


def loads(content: bytes, settings: Settings) -> Any:
    user_code.register(settings.code)
    with user_code.running("Loading the fitted model"):
        return pickle.loads(content)


def libraries_of(settings: Settings) -> list[str]:
    """The distributions that the user's estimator and files import, and those that running them takes."""
    modules = user_code.imported_libraries(settings.code)
    if settings.estimator and not is_reference(settings.estimator):
        modules.add(settings.estimator)
    return distributions_of([*modules, "cloudpickle", "joblib"] if modules or settings.code else [])
