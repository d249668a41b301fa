"""Finds two codes of a feature that have changed places, even when they are about equally common.

Such a swap leaves the histogram as it was, but reverses the codes' relation to the other features. A ridge regression
predicts each code from the other features. It is fitted on half of the baseline days and measured on the other half.
"""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from lastgood_core.arrays import Floats, Ints, Mask, ratio
from lastgood_scoring.samples import MOST_CODES, SampledColumn

# These two bound the time.
CODES_TRIED = 6
MOST_BASELINE_ROWS = 10_000
FEWEST_ROWS_OF_A_CODE = 5  # The mean score of fewer is mostly chance.
RIDGE = 0.05  # keeps the covariance invertible, since a feature's indicators are collinear
# In standard errors: how far the two codes' difference must be from its usual value, and how far below zero.
MIN_CHANGE = 5.0
MIN_REVERSAL = 1.5
# The usual difference needs this many days, and a low quantile of them must not be well reversed already.
FEWEST_USUAL_DAYS = 3
LOW_QUANTILE = 0.1


def swapped_codes(
    columns: Sequence[SampledColumn], suspects: Collection[str], days: Ints, today: Mask, baseline: Mask
) -> tuple[str, str] | None:
    """Find the feature among `suspects` in which two categories most clearly swapped meanings today, judged by their
    relation to the other features. Return (its name, the evidence in words), or None."""
    before = np.flatnonzero(baseline)
    rows = np.append(before[:: 1 + len(before) // MOST_BASELINE_ROWS], np.flatnonzero(today))
    places, is_today = np.unique(days[rows], return_inverse=True)[1], today[rows]
    fitted = ~is_today & ((places.max(initial=0) - places) % 2 == 0)
    if len(columns) < 2 or not fitted.any() or not is_today.any():
        return None
    blocks = [_encoded(column, column.values[rows], fitted) for column in columns]
    inputs = np.column_stack([block for block, _ in blocks])
    if not inputs.shape[1]:
        return None
    spread = np.maximum(inputs[fitted].std(axis=0), 1e-9)
    inputs = (inputs - inputs[fitted].mean(axis=0)) / spread
    precision = np.linalg.inv(inputs[fitted].T @ inputs[fitted] / fitted.sum() + RIDGE * np.eye(inputs.shape[1]))
    inputs, places, rows = inputs[~fitted], places[~fitted], rows[~fitted]
    found, start = [], 0
    for column, (block, codes) in zip(columns, blocks, strict=True):
        own, start = slice(start, start + block.shape[1]), start + block.shape[1]
        if column.name not in suspects or len(codes) < 2:
            continue
        # The regression of one block on all the others can be read from the inverse covariance.
        predicted = inputs[:, own] - inputs @ (precision[:, own] @ np.linalg.inv(precision[own, own]))
        values = column.values[rows]
        for one, other in combinations(range(len(codes)), 2):
            score = predicted[:, one] * spread[own][one] - predicted[:, other] * spread[own][other]
            if change := _reversal(score, places, values == codes[one], values == codes[other]):
                pair = f"{column.spell(codes[one])} and {column.spell(codes[other])}"
                found.append((change, column.name, f"seems to have {pair} swapped: each has rows like the other's."))
    return max(found)[1:] if found else None


def _encoded(column: SampledColumn, values: Floats, fitted: Mask) -> tuple[Floats, Floats]:
    """Encode a feature for regression, as learned on the `fitted` rows. Return (one-hot columns, their categories) for
    the commonest categories or, for a continuous number, (its percentile ranks, an empty array)."""
    distinct, counts = np.unique(values[fitted & ~np.isnan(values)], return_counts=True)
    if column.categories is None and len(distinct) > MOST_CODES:
        ranks = np.interp(values, distinct, counts.cumsum() / counts.sum())
        return np.nan_to_num(ranks, nan=0.5)[:, None], np.empty(0)
    codes = distinct[np.argsort(-counts, kind="stable")[: CODES_TRIED if len(distinct) > 1 else 0]]
    return (values[:, None] == codes).astype(float), codes


def _reversal(score: Floats, places: Ints, one: Mask, other: Mask) -> float:
    """Test whether two categories have swapped: return by how many standard errors the gap in mean `score` between the
    rows `one` and `other` has fallen, if it is now clearly negative, or else 0.

    `places` number the rows' days. The last day is judged alone, and together with the day before.
    """
    places = np.unique(places, return_inverse=True)[1]
    days = int(places[-1]) + 1
    counts = np.array([np.bincount(places[side], minlength=days) for side in (one, other)], dtype=float)
    sums = np.array([np.bincount(places[side], score[side], minlength=days) for side in (one, other)], dtype=float)
    differences = np.subtract(*ratio(sums, counts))
    usual = differences[:-2][~np.isnan(differences[:-2])]
    if (
        len(usual) < FEWEST_USUAL_DAYS
        or not differences[-1] < 0
        or np.quantile(usual, LOW_QUANTILE) < -usual.mean() / 2
    ):
        return 0
    variances = np.array([score[side & (places < days - 2)].var() for side in (one, other)])
    for length in (1, 2):
        rows = counts[:, -length:].sum(axis=1)
        difference = float(np.subtract(*(sums[:, -length:].sum(axis=1) / rows)))
        error = max(np.sqrt((variances / rows).sum()), usual.std() / np.sqrt(length), 1e-9)
        change = float((usual.mean() - difference) / error)
        if rows.min() >= FEWEST_ROWS_OF_A_CODE and change > MIN_CHANGE and difference < -MIN_REVERSAL * error:
            return change
    return 0
