"""Arithmetic on arrays that skips NaN. NumPy's own is slow, and warns about empty columns.

Single precision stays single, since that halves the time and the memory.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer]
Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]


def nan_mean(values: Floats, axis: int | tuple[int, ...], weights: Floats | None = None) -> Floats:
    """The weighted mean of the values that are present, or NaN where none is."""
    present = ~np.isnan(values)
    filled = np.where(present, values, 0)
    if weights is None:
        return ratio(filled.sum(axis=axis), present.sum(axis=axis))
    return ratio((filled * weights).sum(axis=axis), (present * weights).sum(axis=axis))


def nan_median(values: Floats, axis: int) -> Floats:
    """The median of the values that are present. On short axes it is much faster than `np.nanmedian`."""
    ordered = np.sort(values, axis=axis)
    count = (~np.isnan(values)).sum(axis=axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, middle, axis) for middle in (np.maximum(count - 1, 0) // 2, count // 2))
    return np.squeeze((low + high) / 2, axis)


def nan_quantile(values: Floats, share: float, axis: int = 0) -> Floats:
    """The quantile of the values that are present, without interpolation. It is NaN where there is none.

    >>> nan_quantile(np.array([[1.0, np.nan], [3.0, np.nan], [np.nan, np.nan]]), 0.5).tolist()
    [3.0, nan]
    """
    if not values.shape[axis]:
        return np.full(np.delete(values.shape, axis), np.nan)
    present = (~np.isnan(values)).sum(axis=axis, keepdims=True)
    place = (np.maximum(present - 1, 0) * share + 0.5).astype(np.intp)
    return np.take_along_axis(np.sort(values, axis=axis), place, axis=axis).squeeze(axis)


def ratio(above: Floats, below: Floats | Ints, fallback: float = np.nan) -> Floats:
    """The quotient, or `fallback` where the divisor is not positive."""
    result = np.full(np.broadcast(above, below).shape, fallback, dtype=np.result_type(above, 1.0))
    np.divide(above, below, out=result, where=below > 0, casting="unsafe")
    return result


def fill_nan(values: Floats, fallback: Floats | float) -> Floats:
    return np.where(np.isnan(values), fallback, values)


def forward_fill(values: Floats, axis: int) -> Floats:
    shape = [-1 if dimension == axis else 1 for dimension in range(values.ndim)]
    places = np.where(np.isnan(values), 0, np.arange(values.shape[axis], dtype=np.int32).reshape(shape))
    return np.take_along_axis(values, np.maximum.accumulate(places, axis=axis), axis)


def lag(values: Floats, steps: int) -> Floats:
    """`values` moved later along axis 1, with NaN at the start."""
    moved = np.full(values.shape, np.nan, dtype=values.dtype)
    moved[:, steps:] = values[:, : max(values.shape[1] - steps, 0)]
    return moved


def running_totals(values: Floats) -> tuple[Floats, Ints]:
    """Cumulative sums and counts of the non-NaN values along axis 1. Both start with 0, so that axis grows by one."""
    present = ~np.isnan(values)
    shape = (len(values), values.shape[1] + 1, *values.shape[2:])
    totals, counts = np.zeros(shape), np.zeros(shape, dtype=np.int32)
    np.cumsum(np.where(present, values, 0), axis=1, dtype=float, out=totals[:, 1:])
    np.cumsum(present, axis=1, out=counts[:, 1:])
    return totals, counts


def rolling_mean(values: Floats, before: int, after: int) -> Floats:
    """The mean along axis 1 of what is present from `before` steps earlier to `after` steps later."""
    length = values.shape[1]
    start, stop = np.maximum(np.arange(length) - before, 0), np.minimum(np.arange(length) + after + 1, length)
    totals, counts = running_totals(values)
    return ratio(totals[:, stop] - totals[:, start], counts[:, stop] - counts[:, start]).astype(values.dtype)


def decay(age: Floats | Ints, half_life: float) -> Floats:
    weights: Floats = np.exp2(age * (-1 / half_life), dtype=np.float32)
    return weights


def take(cube: Floats, series: Ints, periods: Ints) -> Floats:
    """`cube[series, periods]`, with NaN for periods outside it."""
    values: Floats = cube[series, periods.clip(0, cube.shape[1] - 1)]
    values[(periods < 0) | (periods >= cube.shape[1])] = np.nan
    return values


def stack(columns: Sequence[Floats | Ints | Mask], shape: tuple[int, ...]) -> Floats:
    """Broadcast the columns to `shape`, and stack them as a float32 table with one row for each cell of it."""
    table = np.empty((len(columns), *shape), dtype=np.float32)
    for place, column in enumerate(columns):
        table[place] = column
    return table.reshape(len(columns), int(np.prod(shape))).T


def figure(value: float | np.number) -> str:
    """A number as messages show it.

    >>> figure(1234.5), figure(47.835), figure(0.04321)
    ('1,234', '47.8', '0.0432')
    """
    return f"{value:,.0f}" if abs(float(value)) >= 100 else f"{value:.3g}"
