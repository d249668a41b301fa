"""Simulated measurements of three rose cultivars."""

import numpy as np
import pandas as pd

from lastgood.examples.bundle import copy_pipeline, deliver
from lastgood.home import Home

CULTIVARS = np.array(["damask", "tea", "floribunda"])
MONTHS = np.array(["April", "May", "June", "July", "August", "September"])
# For each size, in centimetres: the three cultivars' means, and the spread around them.
SIZES = {
    "petal_length": ([3.9, 5.1, 3.2], 0.5),
    "petal_width": ([3.3, 3.9, 2.7], 0.45),
    "stem_length": ([46.0, 62.0, 40.0], 8.0),
    "leaf_length": ([5.4, 7.2, 6.1], 0.8),
}
PEAK_MONTHS = np.array([1.5, 2.5, 3.5])


def write(home: Home) -> None:
    """Write the example: 900 roses of known cultivar, and 30 for the model to name."""
    copy_pipeline(home, "roses")
    deliver(home, "data/roses/named.csv", roses(900))
    deliver(home, "data/roses/unnamed.csv", roses(30, first=901).assign(cultivar=None))


def roses(count: int, first: int = 1) -> pd.DataFrame:
    random = np.random.default_rng(first)
    cultivar = random.choice(3, count, p=[0.35, 0.25, 0.4])
    frame = pd.DataFrame({"rose_id": [f"R{number:05}" for number in range(first, first + count)]})
    for name, (means, spread) in SIZES.items():
        frame[name] = (np.array(means)[cultivar] + spread * random.normal(size=count).clip(-3, 3)).round(1)
    month = random.normal(PEAK_MONTHS[cultivar], 1.1).round().clip(0, len(MONTHS) - 1).astype(int)
    return frame.assign(blooming_month=MONTHS[month], cultivar=CULTIVARS[cultivar])
