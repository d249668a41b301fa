"""The recipes that `model.recipe` may name, and what each can do. Nothing else tests a recipe's name.

Pipeline files are checked against it while Airflow parses DAGs, so it needs the standard library alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import entry_points

from lastgood_core.spelling import did_you_mean

ENTRY_POINT_GROUP = "lastgood.recipes"


@dataclass(frozen=True, kw_only=True)
class RecipeSpec:
    """A recipe's capabilities. Its code is named as `module:object`, and imported only to fit or load a model."""

    problems: Mapping[str, str]
    """Its `Recipe` for each problem that it serves, of `forecast`, `timed_rows` and `rows`."""
    takes_estimator: bool = False
    with_estimator: str | None = None
    """The `Recipe` to use when `model.estimator` is set, if that is another."""
    features_only: bool = False
    """It never reads earlier targets. So it needs features, and the gate does not ask it to beat seasonal naive."""
    predicts_by_origin: bool = False
    """Each origin of a forecast costs a call of its own, so side measurements take only a few origins."""
    takes_lags: bool = False
    """It does not read `model.past_features`, so its forecasts are corrected by a regression on their lags."""
    fewest_periods: int | None = None
    """The fewest periods of history from which it can forecast, if that differs from the usual minimum."""
    spells_labels: bool = False
    """Whether it spells the class 1.0 as `1` in a table without a time, as every recipe does in one with a time."""
    calibrated: bool = False
    """Its probabilities are calibrated, so its classes are judged on log loss without a time too, and not on F1."""
    folder_params: tuple[str, ...] = ()
    """The `model.params` that may name a folder, relative to the home."""
    fallback: str | None = None
    """The name of the seasonal naive recipe, if that is to serve when this one's defaults are clearly worse."""
    distribution: str | None = None
    """The package that adds it. This is filled in from its entry point."""
    thread_safe: bool = False
    """Two threads may fit and predict at once, so a retrain makes its two fits side by side."""

    @property
    def forecasts(self) -> bool:
        return "forecast" in self.problems


_IN = "lastgood_training.recipes"
_BUILT_IN = {
    "forecast": RecipeSpec(
        problems={"forecast": f"{_IN}.forecast.fit:RECIPE"},
        takes_estimator=True,
        with_estimator=f"{_IN}.forecast.estimator:RECIPE",
        takes_lags=True,
        fallback="naive",
        thread_safe=True,
    ),
    "plain": RecipeSpec(
        problems={
            "forecast": f"{_IN}.plain:FOR_FORECASTS",
            "timed_rows": f"{_IN}.plain:FOR_ROWS",
            "rows": f"{_IN}.plain:FOR_ROWS",
        },
        takes_estimator=True,
        features_only=True,
    ),
    "tabular": RecipeSpec(
        problems={"timed_rows": f"{_IN}.tabular.fit:RECIPE", "rows": f"{_IN}.tabular.fit:RECIPE"},
        takes_estimator=True,
        features_only=True,
        spells_labels=True,
        calibrated=True,
    ),
    "pretrained": RecipeSpec(
        problems={"forecast": f"{_IN}.pretrained:RECIPE"},
        predicts_by_origin=True,
        fewest_periods=4,
        folder_params=("model",),
    ),
}
# Versions may have these, and pipeline files may not name them.
FALLBACKS = {"naive": RecipeSpec(problems={"forecast": f"{_IN}.naive:RECIPE"})}
ADOPTED_RECIPES = {"forecast": "adopted_forecast", "timed_rows": "adopted", "rows": "adopted"}
FALLBACKS |= {
    name: RecipeSpec(
        problems={problem: f"{_IN}.adopted:RECIPE" for problem, own in ADOPTED_RECIPES.items() if own == name},
        features_only=True,
        spells_labels=True,
    )
    for name in ADOPTED_RECIPES.values()
}
_USERS_CLASS = RecipeSpec(
    problems={
        "forecast": f"{_IN}.own:FOR_FORECASTS",
        "timed_rows": f"{_IN}.own:FOR_TIMED_ROWS",
        "rows": f"{_IN}.own:FOR_ROWS",
    },
    predicts_by_origin=True,
)
DEFAULT_RECIPES = {"forecast": "forecast", "timed_rows": "tabular", "rows": "tabular"}


def is_reference(name: str | None) -> bool:
    """Whether a setting names something in a file of the user's, as `features.py:prepare` does."""
    return ".py:" in (name or "")


@cache
def spec_of(name: str) -> RecipeSpec:
    """Look up the named recipe's capabilities. Raises ValueError if there is none, or its package is broken."""
    if is_reference(name):
        return _USERS_CLASS
    if name in _BUILT_IN | FALLBACKS:
        return (_BUILT_IN | FALLBACKS)[name]
    entries = list(entry_points(group=ENTRY_POINT_GROUP, name=name))
    packages = [entry.dist.name for entry in entries if entry.dist]
    if not packages:
        raise unknown_recipe(name)
    if len(packages) > 1:
        raise ValueError(f"{' and '.join(sorted(packages))} each add a recipe `{name}`. Keep one of those packages")
    try:
        spec: RecipeSpec = replace(entries[0].load(), distribution=packages[0])
    except Exception as error:  # It runs another package's code.
        raise ValueError(f"the package {packages[0]} gives no RecipeSpec for `{name}`: {error!r}") from error
    return spec


def ensemble_spec(members: Sequence[RecipeSpec], *, prepares: bool) -> RecipeSpec:
    """The capabilities of an ensemble of these recipes. `prepares` says that a member runs a `model.prepare`."""
    fewest = [one.fewest_periods for one in members]
    return RecipeSpec(
        problems=members[0].problems,
        features_only=all(one.features_only for one in members),
        predicts_by_origin=prepares or any(one.predicts_by_origin for one in members),
        fewest_periods=None if None in fewest else max(filter(None, fewest)),
        spells_labels=any(one.spells_labels for one in members),
        calibrated=any(one.calibrated for one in members),
        fallback=next((one.fallback for one in members if one.fallback), None),
        distribution=next((one.distribution for one in members if one.distribution), None),
    )


def unknown_recipe(name: str) -> ValueError:
    names = [*_BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - {*_BUILT_IN, *FALLBACKS})]
    return ValueError(
        f"the recipe must be one of {', '.join(names)}, or file.py:Class.{did_you_mean(name, names)} "
        f"If a package adds `{name}`, install it wherever Lastgood runs"
    )
