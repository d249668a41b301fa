"""The recipes. Each is a module with an object that implements `base.Recipe`, and a line in `RECIPES`."""

from pkgutil import resolve_name

from lastgood_training.recipes.base import Recipe
from lastgood_training.settings import Settings

# By problem and `model.recipe`. They are imported when first used, since each brings in large libraries.
RECIPES = {
    ("forecast", "forecast"): "day_ahead.fit:RECIPE",
    ("forecast", "plain"): "plain:FOR_FORECASTS",
    ("rows", "plain"): "plain:FOR_ROWS",
}


def recipe_of(settings: Settings) -> Recipe:
    recipe: Recipe = resolve_name(f"{__name__}.{RECIPES[settings.problem, settings.recipe]}")
    return recipe
