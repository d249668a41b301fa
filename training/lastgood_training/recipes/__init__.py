"""The recipes. Each is a module with an object that implements `base.Recipe`, and an entry in the catalog."""

from dataclasses import replace
from pkgutil import resolve_name

from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.recipes.base import Recipe


def recipe_of(settings: Settings) -> Recipe:
    """Import the settings' recipe on first use, and wrap it for any ensemble, past features or `model.prepare`."""
    if settings.members:
        ensemble: Recipe = resolve_name(f"{__name__}.ensemble:EnsembleRecipe")(settings.by_member)
        return ensemble
    spec = settings.recipe_spec
    if settings.problem not in spec.problems:
        raise UnusableRowsError(f"`recipe: {settings.recipe}` cannot predict {settings.problem.replace('_', ' ')}.")
    name = (settings.estimator and spec.with_estimator) or spec.problems[settings.problem]
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UnusableRowsError(f"`recipe: {settings.recipe}` cannot import {name}: {error}.") from error
    except OSError as error:
        if "libomp" not in str(error) and "libgomp" not in str(error):
            raise
        raise UnusableRowsError(
            f"`recipe: {settings.recipe}` needs the OpenMP runtime. "
            "Run `brew install libomp` on macOS, or install `libgomp1` on Debian and Ubuntu."
        ) from error
    if isinstance(found, type):
        found = replace(resolve_name(f"{__name__}.own:BY_PROBLEM")[settings.problem], make=found)
    if not all(hasattr(found, member) for member in ("refits", "libraries", "check", "fit", "load")):
        raise UnusableRowsError(
            f"{name} must be a class with `fit` and `predict`, not an instance, or else a `Recipe`."
        )
    recipe: Recipe = found
    if settings.past_features and spec.takes_lags:
        recipe = resolve_name(f"{__name__}.lagged:with_lags")(recipe)
    if settings.prepare:
        recipe = resolve_name(f"{__name__}.prepared:PreparedRecipe")(recipe)
    return recipe
