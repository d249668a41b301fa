"""The roles and kinds of feature columns, and their ordinal encoding, all learned from the training rows."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints
from lastgood_core.booleans import boolean_spellings
from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE, RARE
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.dataset import is_text, series_codes, text_codes
from lastgood_training.metadata import ColumnKind, Feature

_OPTIONAL_SHARE = 0.2
_ROWS_FOR_A_MEDIAN = 100_000
_CELLS_TO_TELL_A_KIND = 20_000
_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"


def learn_features(rows: pd.DataFrame, settings: Settings) -> list[Feature]:
    """Learn each feature's kind and encoding from the rows, and mark as static those constant within series."""
    series = series_codes(rows, settings)[0]
    features = [learn_feature(rows[name]) for name in settings.features]
    return [
        one.model_copy(update={"role": "static"}) if _is_static(rows[one.name], one, series) else one
        for one in features
    ]


def _is_static(column: pd.Series, feature: Feature, series: Ints) -> bool:
    """Whether no series has two values. In an optional feature, an empty cell is a value too."""
    values = pd.factorize(column)[0] if is_text(column) else numbers(column)
    present = np.asarray(column.notna()) | feature.optional
    values, series = values[present], series[present]
    last = np.zeros(series.max(initial=0) + 1)
    last[series] = values
    return np.array_equal(last[series], values, equal_nan=True)


def kind_of_text(column: pd.Series) -> ColumnKind:
    """Whether a text column holds dates, booleans or other text, judged by a sample of its values."""
    distinct = column.array[:: 1 + len(column) // _CELLS_TO_TELL_A_KIND].unique()
    values = [str(value) for value in distinct[~distinct.isna()].tolist()]
    if values and all(re.fullmatch(_DATE, value) for value in values):
        return "date"
    return "boolean" if boolean_spellings(values) else "text"


def learn_feature(column: pd.Series, order_by: Floats | None = None) -> Feature:
    """Learn a column's kind, typical value and categories. With `order_by`, categories are ordered by their mean of it
    (target encoding), which suits trees."""
    if is_text(column):
        return _learn_text(column, order_by)
    values = numbers(column)
    present = values[~np.isnan(values)]
    if not len(present):
        return Feature(name=str(column.name), typical=0.0, optional=True, varies=False)
    low, high = present.min(), present.max()
    optional = len(present) < (1 - _OPTIONAL_SHARE) * len(values)
    flag = bool(low < high and ((present == low) | (present == high)).all())
    return Feature(
        name=str(column.name),
        kind="boolean" if flag and (low, high) == (0, 1) else "number",
        typical=np.quantile(present[:: 1 + len(present) // _ROWS_FOR_A_MEDIAN], 0.5, method="lower"),
        optional=optional,
        varies=bool(low < high or optional),
        flag=flag,
    )


def _learn_text(column: pd.Series, order_by: Floats | None) -> Feature:
    codes, names = text_codes(column)
    optional = names[0] == "" and (codes == 0).mean() > _OPTIONAL_SHARE
    varies = len(names) - (names[0] == "" and not optional) > 1
    codes, names = _pool_rare_values(codes, names)
    counts = np.bincount(codes)
    order = np.arange(len(names))
    if order_by is not None:
        order = np.argsort(np.bincount(codes, weights=order_by) / counts, kind="stable")
    order = np.array([code for code in order if names[code] or optional])
    return Feature(
        name=str(column.name),
        kind=kind_of_text(column),
        categories=[names[code] for code in order],
        rare_share=counts[-1] / len(codes) if names[-1] == RARE else 0.0,
        typical=counts[order].argmax(),
        optional=bool(optional),
        varies=bool(varies),
        flag=bool(len(order) > 1 and counts.max() > len(codes) / 2),
    )


def _pool_rare_values(codes: Ints, names: list[str]) -> tuple[Ints, list[str]]:
    """Merge a text column's rare categories into one last category, and return the new codes and names. The empty
    category is never merged."""
    counts = np.bincount(codes).tolist()
    kept = [
        code for code, name in enumerate(names) if not name or (counts[code] >= FEWEST_ROWS_OF_A_VALUE and name != RARE)
    ]
    if len(kept) == len(names):
        return codes, names
    pooled = np.full(len(names), len(kept), dtype=codes.dtype)
    pooled[kept] = np.arange(len(kept))
    return pooled[codes], [*(names[code] for code in kept), RARE]


def numbers(column: pd.Series) -> Floats:
    try:
        values: Floats = column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise UnusableRowsError(f"The model needs numbers in the column {column.name}: {error}.") from error
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def encode(column: pd.Series, feature: Feature) -> Floats:
    """Encode a feature's column as numbers, text as category codes. An empty cell is NaN unless it is a category. An
    unseen category gets the code of the pooled rare ones or, if there are none, of the commonest."""
    if feature.categories is None:
        return numbers(column)
    places = {"": np.nan} | {name: float(place) for place, name in enumerate(feature.categories)}
    codes, names = text_codes(column)
    unknown = places[RARE] if feature.rare_share else feature.typical
    return np.array([places.get(name, unknown) for name in names], dtype=float)[codes]


def encode_all(rows: pd.DataFrame, features: list[Feature]) -> Floats:
    return np.column_stack([encode(rows[feature.name], feature) for feature in features])


def decode(columns: Iterable[Floats], features: Iterable[Feature]) -> dict[str, Any]:
    """Undo the features' ordinal encoding: return each column by name, with category codes turned back into text."""
    named: dict[str, Any] = {}
    for values, feature in zip(columns, features, strict=True):
        if feature.categories is None:
            named[feature.name] = values
        else:
            names = pd.array([name or None for name in feature.categories], dtype="str")
            named[feature.name] = names.take(np.nan_to_num(values, nan=-1).round().astype(int), allow_fill=True)
    return named
