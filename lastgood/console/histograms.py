"""Histograms of one column in one or two sets of rows, on the same bins."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lastgood_core.arrays import figure
from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE
from lastgood_training.dataset import is_text, labels

MOST_BINS = 12
MOST_CATEGORIES = 8
OTHERS = "(others)"
EMPTY = "(empty)"


def percentages(*sides: pd.Series, anonymous: bool = False) -> pd.DataFrame:
    """Histograms of several series on shared bins, in percent: a row for each bin, and a column for each series.

    `anonymous` keeps rare numbers and all text out of the bins' labels, since even a common text may be a name.
    """
    known = [side.dropna() if is_text(side) else side[np.isfinite(side.astype(float))] for side in sides]
    if any(map(is_text, known)):
        counts = _by_category(known, anonymous)
    else:
        counts = _by_number([side.astype(float) for side in known], anonymous)
    empty = [len(side) - len(kept) for side, kept in zip(sides, known, strict=True)]
    if any(empty):
        counts = pd.concat([counts, pd.DataFrame([empty], index=[EMPTY])])
    return 100 * counts / counts.sum()


def _by_category(sides: Sequence[pd.Series], anonymous: bool) -> pd.DataFrame:
    counts = _side_by_side([labels(side) for side in sides])
    counts = counts.loc[(counts / counts.sum()).max(axis=1).sort_values(ascending=False, kind="stable").index]
    if anonymous:
        counts.index = pd.Index([f"value {place}" for place in range(1, len(counts) + 1)])
    if len(counts) <= MOST_CATEGORIES:
        return counts
    return pd.concat([counts[:MOST_CATEGORIES], counts[MOST_CATEGORIES:].sum().to_frame(OTHERS).T])


def _by_number(sides: Sequence[pd.Series], anonymous: bool) -> pd.DataFrame:
    """Count each series' numbers in shared bins, a column for each series. With few distinct values, each is a bin.

    Otherwise the bins span the 1st to 99th percentile, and the outer two take what lies beyond.
    """
    pooled = pd.concat(sides)
    if pooled.nunique() <= MOST_BINS:
        counts = _side_by_side(sides).sort_index()
        hidden = (counts.sum(axis=1) < FEWEST_ROWS_OF_A_VALUE) & anonymous
        return (
            counts.rename(index=lambda value: OTHERS if hidden[value] else figure(value))
            .groupby(level=0, sort=False)
            .sum()
        )
    ends = pd.concat([side.quantile([0.01, 0.99]) for side in sides])
    ends = ends if ends.max() > ends.min() else pooled
    width = _round_width((ends.max() - ends.min()) / MOST_BINS, whole=bool((pooled % 1 == 0).all()))
    first, last = int(np.floor(ends.min() / width)), int(np.floor(ends.max() / width))
    bins = [np.floor((side / width).round(9)).clip(first, last).astype(int) for side in sides]
    counts = _side_by_side(bins).reindex(range(first, last + 1), fill_value=0)
    return counts.rename(index=lambda number: f"{number * width:,.10g} to {(number + 1) * width:,.10g}")


def _round_width(least: float, *, whole: bool) -> float:
    """Round a bin's width up to 1, 2 or 5 times a power of ten, and to at least 1 for `whole` numbers."""
    power = 10.0 ** np.floor(np.log10(least))
    return float(max(next(step * power for step in (1, 2, 5, 10) if step * power >= least), whole))


def _side_by_side(sides: Sequence[pd.Series]) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(side.value_counts() for side in sides))).fillna(0)
