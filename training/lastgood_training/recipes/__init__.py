"""The recipes. Each is a module with an object that implements `base.Recipe`, and an entry in the catalog."""

from pkgutil import resolve_name

from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.recipes.base import Recipe


def recipe_of(settings: Settings) -> Recipe:
    """The recipe's module is imported on first use, since each brings in large libraries."""
    spec = settings.recipe_spec
    if settings.problem not in spec.problems:
        raise UnusableRowsError(f"`recipe: {settings.recipe}` cannot predict {settings.problem.replace('_', ' ')}.")
    recipe: Recipe = resolve_name((settings.estimator and spec.with_estimator) or spec.problems[settings.problem])
    if settings.prepare:
        recipe = resolve_name(f"{__name__}.prepared:PreparedRecipe")(recipe)
    return recipe
