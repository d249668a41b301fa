"""Winsorises a lone spike in a forecast's window, so that a typo or one bulk order does not lift weeks of forecasts."""

import numpy as np

from lastgood_core.arrays import Floats, fill_nan

# Noise and ordinary peaks stay well under this many times the next largest period, and an extra digit does not.
_SPIKE = 3


def without_spike(past: Floats, season: int, effect: Floats | float = 1.0) -> Floats:
    """Cap each window at the size of its second largest period, where the largest is several times that.

    `past` is origin × period × slot. The cap is raised by `effect`, the factor that the features give each value.
    A window is left alone unless two seasons of its periods, and half of those with a target, are not 0: with less,
    the spike may be the season's peak, or ordinary for intermittent demand.
    """
    sizes = np.fmax.reduce(np.abs(past), axis=2)
    cap = np.partition(fill_nan(sizes, 0.0), -2, axis=1)[:, -2, None, None] * np.maximum(effect, 1)
    is_dense = (sizes > 0).sum(axis=1) >= np.maximum(2 * season, (sizes >= 0).sum(axis=1) / 2)
    has_spike = is_dense & (np.abs(past) > _SPIKE * cap).any(axis=(1, 2))
    return np.where(has_spike[:, None, None], past.clip(-cap, cap), past).astype(past.dtype)
