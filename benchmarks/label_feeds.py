"""How often the alarm for a stopped feed of labels goes off on simulated feeds that are healthy, and on ones that stop.

python -m benchmarks.label_feeds [--seeds 5]

Each feed lists only the cases that happened, and `source.delay` is long enough for them to come. The alarm is asked on
each morning of a year, after eight weeks of history. Then the feed stops.
"""

from collections.abc import Callable
from datetime import date, timedelta

import numpy as np
import pandas as pd

from benchmarks.measure import parser_for
from lastgood.pipeline.file import Document, Pipeline
from lastgood.store.data.due_labels import DueLabels
from lastgood_core.arrays import Floats
from lastgood_training.dataset import MemoryDataset

MONDAY = date(2024, 1, 1)
HISTORY, HEALTHY, DEAD = 56, 365, 120
DAYS = np.arange(HISTORY + HEALTHY + DEAD)
WORKING = (DAYS % 7 < 5) & ~np.isin(DAYS % 365, [88, 91, 126, 147, 238, 358, 359, 360])
# Rows a day, each day's share of cases, and the days between two deliveries of labels.
FEEDS: dict[str, Callable[[np.random.Generator], tuple[Floats | int, Floats | float, int]]] = {
    "daily": lambda random: (50, 0.1, 1),
    "rows on working days only": lambda random: (50.0 * WORKING, 0.1, 1),
    "cases on working days only": lambda random: (50, 0.2 * WORKING, 1),
    "weekly batches": lambda random: (50, 0.1, 7),
    "sparse": lambda random: (20, 0.01, 1),
    "in bursts": lambda random: (50, np.minimum(random.gamma(0.2, 0.5, len(DAYS)), 1), 1),
    "seasonal": lambda random: (50, 0.03 * (1 + 0.9 * np.cos(DAYS * 2 * np.pi / 365)), 1),
}


def alarms(feed: str, seed: int) -> tuple[int, int]:
    """How many alarms began while the feed was healthy, and how many days of due rows it took to notice its end."""
    random = np.random.default_rng(seed)
    volume, share, interval = FEEDS[feed](random)
    days = np.repeat(DAYS, random.poisson(volume, len(DAYS)))
    happened = random.random(len(days)) < np.broadcast_to(share, len(DAYS))[days]
    delivered = np.where(happened & (days < HISTORY + HEALTHY), (days // interval + 1) * interval, np.inf)
    rows = pd.DataFrame({"time": pd.Timestamp(MONDAY, tz="UTC") + pd.to_timedelta(days, "D")})
    source = {"path": "rows.csv", "time": "time", "key": "id", "default_label": 0, "delay": f"{interval - 1}d"}
    model = {"target": "y", "task": "classification", "features": ["x"]}
    document = Document.model_validate({"source": source, "model": model})
    pipeline = Pipeline(name="feed", file="feed.yaml", **dict(document))

    def is_stalled(last_due: int) -> bool:
        known = MemoryDataset(rows.assign(y=np.where(delivered <= last_due + interval, 1, np.nan)), "y")
        return DueLabels(known, pipeline, lambda: MONDAY + timedelta(last_due + interval)).stall is not None

    raised = np.array([0, *map(is_stalled, range(HISTORY, HISTORY + HEALTHY))])
    noticed = next((day + 1 for day in range(DEAD) if is_stalled(HISTORY + HEALTHY + day)), DEAD)
    return int((np.diff(raised) > 0).sum()), noticed


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    for feed in FEEDS:
        false, noticed = zip(*(alarms(feed, seed) for seed in range(seeds)), strict=True)
        print(f"{feed}: {sum(false)} false alarms in {seeds} years; a stop took {np.median(noticed):.0f} days")


if __name__ == "__main__":
    main()
