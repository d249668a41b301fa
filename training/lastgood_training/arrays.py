"""Statistics that skip NaN. NumPy's own are slow, and warn about empty columns."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer]
Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]


def nan_mean(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    present = ~np.isnan(values)
    return ratio(np.where(present, values, 0).sum(axis=axis, dtype=float), present.sum(axis=axis))


def nan_median_low(values: Floats) -> Floats:
    """The lower median along the second axis: always a value that occurred, so it suits category codes too."""
    middle = np.maximum((~np.isnan(values)).sum(axis=1, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(np.sort(values, axis=1), middle, axis=1)[:, 0].astype(float)


def nan_quantile(values: Floats, share: float, axis: int = 0) -> Floats:
    """The nearest value that occurred, the upper of two, and NaN where there is none.

    >>> nan_quantile(np.array([[1.0, np.nan], [3.0, np.nan], [np.nan, np.nan]]), 0.5).tolist()
    [3.0, nan]
    """
    if not values.shape[axis]:
        return np.full(np.delete(values.shape, axis), np.nan)
    present = (~np.isnan(values)).sum(axis=axis, keepdims=True)
    place = (np.maximum(present - 1, 0) * share + 0.5).astype(np.intp)
    return np.take_along_axis(np.sort(values, axis=axis), place, axis=axis).squeeze(axis)


def ratio(above: Floats, below: Floats | Ints) -> Floats:
    """NaN where the denominator is 0."""
    return above / np.where(below == 0, np.nan, below)


def fill_nan(values: Floats, fallback: Floats | float) -> Floats:
    return np.where(np.isnan(values), fallback, values)


def figure(value: float | np.number) -> str:
    """A number as messages show it.

    >>> figure(1234.5), figure(47.835), figure(0.04321)
    ('1,234', '47.8', '0.0432')
    """
    return f"{value:,.0f}" if abs(float(value)) >= 100 else f"{value:.3g}"
