"""The recipes. Each is a module with an object that implements `base.Recipe`, and a line in `RECIPES`."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from lastgood_training.recipes.base import Recipe
from lastgood_training.settings import Settings, UnusableRowsError
from lastgood_training.user_code import is_reference

# By problem and `model.recipe`. They are imported when first used, since each brings in large libraries.
RECIPES = {
    ("forecast", "forecast"): "forecast.fit:RECIPE",
    ("forecast", "naive"): "naive:RECIPE",
    ("forecast", "plain"): "plain:FOR_FORECASTS",
    ("forecast", "pretrained"): "pretrained:RECIPE",
    ("rows", "plain"): "plain:FOR_ROWS",
    ("rows", "tabular"): "tabular.fit:RECIPE",
    ("timed_rows", "plain"): "plain:FOR_ROWS",
    ("timed_rows", "tabular"): "tabular.fit:RECIPE",
}


def recipe_of(settings: Settings) -> Recipe:
    """Every problem but a forecast predicts rows, and takes the user's code in the same way."""
    forecast = settings.problem == "forecast"
    if settings.prepare:
        inner = recipe_of(replace(settings, prepare=None))
        recipe: Recipe = _imported("prepared:PreparedRecipe")(
            _imported("prepared:PreparedForecaster" if forecast else "prepared:PreparedRowModel"), inner
        )
    elif is_reference(settings.recipe):
        recipe = _imported(
            "own:FOR_FORECASTS" if forecast else "own:FOR_TIMED_ROWS" if settings.timed else "own:FOR_ROWS"
        )
    elif settings.estimator and settings.recipe == "forecast":
        recipe = _imported("forecast.estimator:RECIPE")
    elif (settings.problem, settings.recipe) in RECIPES:
        recipe = _imported(RECIPES[settings.problem, settings.recipe])
    else:
        raise UnusableRowsError(f"`recipe: {settings.recipe}` cannot predict {settings.problem.replace('_', ' ')}.")
    return recipe


def _imported(name: str) -> Any:
    return resolve_name(f"{__name__}.{name}")
