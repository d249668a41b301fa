"""Shortens the start and the end of a command, which take most of a daily run's time."""

import atexit
import gc
import sys
from contextlib import suppress
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lastgood.pipeline.file import Pipeline

# New objects between two garbage collections. At Python's 700, they take a third of a short command's time.
COLLECT_EVERY = 50_000
# After this many new modules, most new objects are theirs. Other work imports only a few at a time.
MANY_MODULES = 50


def reduce_garbage_collection() -> None:
    """Collect garbage seldom, and never among the libraries' half a million objects, which live to the end."""
    modules = len(sys.modules)

    def freeze_after_imports(phase: str, _: object) -> None:
        nonlocal modules
        if phase == "start" and len(sys.modules) > modules + MANY_MODULES:
            gc.freeze()
        modules = len(sys.modules)

    gc.set_threshold(COLLECT_EVERY, 20, 100)
    gc.callbacks.append(freeze_after_imports)
    atexit.register(gc.freeze)


def import_recipe(pipeline: "Pipeline") -> None:
    """Import the pipeline's recipe, if it is built in, with scikit-learn hidden from LightGBM to shorten start-up.

    LightGBM imports scikit-learn and most of SciPy if it can, for estimator classes that the recipes do not use. Only
    the recipe keeps this copy of LightGBM: a later import, such as the user's own, gets the whole library.
    """
    if not pipeline.model or pipeline.settings.recipe_spec.distribution or {"lightgbm", "sklearn"} & sys.modules.keys():
        return
    sys.modules["sklearn"] = None  # type: ignore[assignment]  # Python's way to make an import fail.
    try:
        # A recipe that needs scikit-learn, or that is broken, is imported again when a version loads.
        with suppress(ImportError, OSError, KeyError):
            resolve_name(pipeline.settings.recipe_spec.problems[pipeline.settings.problem])
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] in ("lightgbm", "sklearn")]:
            del sys.modules[name]
