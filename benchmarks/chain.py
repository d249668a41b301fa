"""A simulated retail chain in the manner of M5: ten stores, sparse daily counts, prices and promotions."""

from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

FIRST = date(2020, 1, 5)
STORES = 10
HORIZON = 28
DOCUMENT = {
    "source": {"path": "sales/", "time": "date", "series": ["store", "item"]},
    "checks": [{"column": "units", "min": 0}],
    "model": {
        "target": "units",
        "features": ["price", "promotion"],
        "horizon": f"{HORIZON}d",
        "totals": ["store", "all"],
    },
}


def day(number: int) -> date:
    return FIRST + timedelta(number)


def simulate(series: int, days: int, seed: int = 0) -> Iterator[pd.DataFrame]:
    """Each day's rows in turn. Most series sell under one unit a day; they drift, and run out of stock for weeks."""
    random, items = np.random.default_rng(seed), series // STORES
    store, item = np.arange(STORES).repeat(items), np.tile(np.arange(items), STORES)
    names = {
        "store": pd.Categorical.from_codes(store, [f"S{number}" for number in range(STORES)]),
        "item": pd.Categorical.from_codes(item, [f"I{number:05}" for number in range(items)]),
    }
    size = random.lognormal(-0.5, 1.1, items)[item] * random.lognormal(0, 0.3, STORES)[store]
    size *= random.lognormal(0, 0.4, len(size))
    list_price, elasticity = random.lognormal(1.2, 0.7, items)[item], random.uniform(0.5, 3, items)[item]
    swing, peak = random.exponential(0.15, items)[item], random.uniform(0, 2 * np.pi, items)[item]
    weekend = random.normal(0.25, 0.12, items)[item]
    drift, stocked = np.zeros(len(size)), np.ones(len(size), dtype=bool)
    for number in range(days):
        today = day(number)
        if number % 7 == 0:
            promotion = random.random(len(size)) < 0.08
            paid = np.where(promotion, random.uniform(0.65, 0.9, len(size)), 1.0)
        drift = 0.997 * drift + random.normal(0, 0.03, len(size))
        stocked ^= random.random(len(size)) < np.where(stocked, 0.003, 0.06)
        season = swing * np.cos(2 * np.pi * today.timetuple().tm_yday / 365 - peak)
        calendar = weekend * (today.weekday() >= 5) + 0.1 * (today.day <= 10) + random.normal(0, 0.04, STORES)[store]
        rate = size * stocked * paid**-elasticity * np.exp(drift + season + calendar)
        units = random.poisson(rate * random.gamma(5, 1 / 5, len(size)))
        plan = {"price": (list_price * paid).round(2), "promotion": promotion.astype("int8")}
        yield pd.DataFrame({"date": pd.Timestamp(today), **names, **plan, "units": units.astype("float32")})


def deliver(days: list[pd.DataFrame], file: Path, *, planned: bool = False) -> None:
    """Planned days have their prices and no sales yet."""
    rows = pd.concat(days, ignore_index=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    (rows.assign(units=np.nan) if planned else rows).to_parquet(file, index=False)
