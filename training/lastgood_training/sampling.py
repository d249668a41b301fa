"""Weighted samples of rows, so that time and memory stop growing with the table."""

import numpy as np

from lastgood_core.arrays import Floats, Ints


def weighted_sample(weights: Floats, most: int, classes: Ints | None = None) -> tuple[Ints, Floats]:
    """The positions of about `most` rows, in order, and weights under which they stand for all rows.

    This is Poisson sampling with Horvitz-Thompson weights. A row's chance grows with its weight, and with the rarity
    of its class, so that a rare class keeps its rows.
    """
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    priority = weights if classes is None else weights / np.sqrt(np.bincount(classes))[classes]
    scale = most / priority.sum()
    for _ in range(3):  # What rows with a chance above one cannot use goes to the others.
        scale *= most / np.minimum(priority * scale, 1).sum()
    chance = np.minimum(priority * scale, 1)
    chosen = np.flatnonzero(np.random.default_rng(0).random(len(weights)) < chance)
    return chosen, weights[chosen] / chance[chosen]
