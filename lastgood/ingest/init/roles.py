"""Which column is the target, and which must not be features."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lastgood.errors import UsageError
from lastgood.ingest.init.sample import Sample
from lastgood.sources.times import SPELLING

TARGET_NAME = r"(^|_)(target|label|class|y|cnt|count|demand|sales|volume|rides|trips|total)($|[_(])"
ID_NAME = r"(^|_)(id|uuid|index|row|instant)$|^column_1$|^unnamed"
ROWS_FOR_LEAKS = 20_000
MOST_CATEGORIES = 255


def find_target(sample: Sample, candidates: list[str], timed: bool) -> str:
    usable = [name for name in candidates if not is_row_id(sample, name) and (name in sample.numbers or not timed)]
    named = [name for name in usable if re.search(TARGET_NAME, name)]
    for choices in (named, usable):
        if len(choices) == 1:
            return choices[0]
    choices = [sample.spelled(name) for name in usable[:30]]
    raise UsageError(f"Which column should be predicted? Give --target with one of: {', '.join(choices)}.")


def is_row_id(sample: Sample, name: str) -> bool:
    column = sample.frame[name]
    if column.nunique() < 0.98 * len(column):
        return False
    if re.search(ID_NAME, name):
        return True
    return name not in sample.numbers or bool((column.sort_values().diff() == 1).mean() > 0.9)


def left_out(sample: Sample, candidates: list[str], target: str) -> dict[str, str]:
    """The reason for each column that should not be a feature."""
    reasons = {name: reason for name in candidates if (reason := _useless(sample, name))}
    rest = [name for name in candidates if name not in reasons]
    known = sample.frame.loc[sample.frame[target].notna(), [*rest, target]]
    known = known.sample(min(len(known), ROWS_FOR_LEAKS), random_state=0)
    spelled = sample.spelled(target)
    reasons |= {name: f"it gives {spelled} away" for name in rest if _reveals(known[name], known[target])}
    if target in sample.numbers:
        numbers = [name for name in rest if name in sample.numbers and name not in reasons]
        for terms in _formulas(known, numbers, target):
            together = " and ".join(map(sample.spelled, terms))
            reasons |= dict.fromkeys(terms, f"{spelled} can be worked out from {together}, which gives it away")
    return reasons


def _useless(sample: Sample, name: str) -> str | None:
    column, is_text = sample.frame[name], name not in sample.numbers
    if column.nunique() < 2:
        return "it never changes"
    if is_text and sample.cells.columns[name].matching(SPELLING).mean() > 0.9:
        return "it is a date"
    if is_row_id(sample, name):
        return "it is a row id"
    if is_text and column.nunique() > MOST_CATEGORIES:
        return f"it has {column.nunique():,} different values, too many to learn from"
    return None


def _reveals(column: pd.Series, target: pd.Series) -> bool:
    """It rises and falls with the target, or is another name for it."""
    pairs = pd.DataFrame({"column": column, "target": target}).dropna()
    if len(pairs) < 30 or min(pairs.nunique()) < 2:
        return False
    if pd.api.types.is_numeric_dtype(column) and pd.api.types.is_numeric_dtype(target):
        return bool(abs(pairs.rank().corr().iloc[0, 1]) > 0.995)
    return bool(len(pairs.drop_duplicates()) == pairs["column"].nunique() <= min(len(pairs) / 10, 2 * target.nunique()))


def _formulas(known: pd.DataFrame, numbers: list[str], target: str) -> Iterator[list[str]]:
    """Sets of columns whose weighted sum, or product, is the target."""
    numbers = [name for name in numbers if known[name].notna().mean() > 0.8]
    rows = known[[*numbers, target]].dropna()
    positive = rows[rows[target] > 0]
    positive = positive.loc[:, (positive > 0).all()]
    for table in (rows, np.log(positive)):
        table = table.loc[:, table.std() > 0]
        if target in table and len(table) > 5 * table.shape[1] > 5:
            scaled = (table - table.mean()) / table.std()
            terms = scaled.drop(columns=target)
            weights = np.linalg.lstsq(terms, scaled[target])[0]
            if (scaled[target] - terms @ weights).std() < 0.005:
                yield list(terms.columns[np.abs(weights) > 0.002])
