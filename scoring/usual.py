"""What is usual in a history that has gaps. NumPy's own nan-functions are slow, and warn about empty columns."""

import numpy as np

from training.grid import Floats


def quantile(values: Floats, share: float, axis: int = 0) -> Floats:
    """The nearest value that occurred, the upper of two, and NaN where there is none.

    >>> quantile(np.array([[1.0, np.nan], [3.0, np.nan], [np.nan, np.nan]]), 0.5).tolist()
    [3.0, nan]
    """
    if not values.shape[axis]:
        return np.full(np.delete(values.shape, axis), np.nan)
    present = (~np.isnan(values)).sum(axis=axis, keepdims=True)
    place = (np.maximum(present - 1, 0) * share + 0.5).astype(np.intp)
    return np.take_along_axis(np.sort(values, axis=axis), place, axis=axis).squeeze(axis)
