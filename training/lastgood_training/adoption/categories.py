"""Reads the categories that a foreign model knows, and gives it published values in its own spelling and type."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.booleans import NO_VALUE, TRUTHS
from lastgood_core.settings import fold
from lastgood_training.dataset import labels


@dataclass(frozen=True)
class TrainedCategories:
    """The categories that an adopted model saw in training, for one of its inputs."""

    values: pd.Index
    """The categories, or none if the model knows them only by their codes."""
    is_categorical: bool = False
    """Whether the model takes a pandas categorical, and not text."""

    def cast(self, column: pd.Series) -> pd.Series:
        """Respell the column's values as the adopted model's own categories, in the type it takes, under a new index.
        Ingest trims text and respells booleans and numbers, which would make a known category look new."""
        codes, given = pd.factorize(labels(column))
        exact = {str(value): place for place, value in enumerate(self.values) if not pd.isna(value)}
        loose = {_loosely(text): place for text, place in exact.items()}
        places = [exact.get(text, loose.get(_loosely(text), -1)) for text in given]
        if self.is_categorical:
            return pd.Series(pd.Categorical.from_codes(np.array([*places, -1])[codes], self.values))
        empty = next((value for value in self.values if pd.isna(value)), np.nan)
        # `read_csv` gave the model no `NA` or `None` as text, unless that is one of its categories.
        spelled = [
            self.values[place] if place >= 0 else empty if text.lower() in NO_VALUE else text
            for text, place in zip(given, places, strict=True)
        ]
        return pd.Series(np.array([*spelled, empty], dtype=object)[codes], dtype=object)


def categories_of(estimator: Any) -> dict[str, TrainedCategories]:
    """The categories that a LightGBM or XGBoost model, or a scikit-learn pipeline's text encoders, saw in training.
    The keys are the inputs' names in lower case, with `_` for spaces."""
    booster = (
        estimator.get_booster() if hasattr(estimator, "get_booster") else getattr(estimator, "booster_", estimator)
    )
    if hasattr(booster, "pandas_categorical"):
        return {fold(name): TrainedCategories(values, True) for name, values in _of_lightgbm(booster)}
    if hasattr(booster, "feature_types") and hasattr(booster, "inplace_predict"):
        return {fold(name): TrainedCategories(values, True) for name, values in _of_xgboost(booster)}
    return {fold(name): TrainedCategories(values) for name, values in _of_encoders(estimator, [])}


def _of_lightgbm(booster: Any) -> Iterator[tuple[str, pd.Index]]:
    """Yield the name and categories of each categorical input of a LightGBM booster.
    It stores the two in separate lists, so nothing is yielded if their lengths differ."""
    names, known = booster.feature_name(), booster.pandas_categorical or []
    places = booster.params.get("categorical_column", booster.params.get("categorical_feature", ()))
    if len(places) == len(known):
        yield from ((names[place], pd.Index(values)) for place, values in zip(sorted(places), known, strict=True))


def _of_xgboost(booster: Any) -> Iterator[tuple[str, pd.Index]]:
    if not booster.feature_names or "c" not in (booster.feature_types or ()):
        return
    stored = booster.get_categories(export_to_arrow=True).to_arrow() if hasattr(booster, "get_categories") else []
    known = {name: values.to_pandas() for name, values in stored if values is not None}
    for name, kind in zip(booster.feature_names, booster.feature_types, strict=True):
        if kind == "c":
            yield name, pd.Index(known.get(name, []))


def _of_encoders(step: Any, names: list[str]) -> Iterator[tuple[str, pd.Index]]:
    """Yield the name and categories of each text input that an encoder in a scikit-learn step was fitted on.
    An encoder after any step but an imputer is skipped, since that step may change the values."""
    step = getattr(step, "best_estimator_", step)
    names = list(getattr(step, "feature_names_in_", names))
    for _, first in [one for one in getattr(step, "steps", ()) if not hasattr(one[1], "statistics_")][:1]:
        yield from _of_encoders(first, names)
    for _, part, _ in getattr(step, "transformers_", ()):
        yield from _of_encoders(part, [])
    if len(known := getattr(step, "categories_", ())) == len(names):
        for name, values in zip(names, known, strict=True):
            if any(isinstance(value, str) for value in values):
                yield name, pd.Index(values, dtype=object)


def _loosely(text: str) -> str | float:
    text = " ".join(text.split()).casefold()
    with suppress(ValueError):
        return float(TRUTHS.get(text, text))
    return text
