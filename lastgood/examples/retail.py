"""Simulated daily sales of a small chain: sparse counts that follow prices, weekdays, seasons and holidays."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from holidays import country_holidays

from lastgood.examples.bundle import copy_pipeline, deliver
from lastgood.home import Home

ZONE = ZoneInfo("America/Chicago")
HISTORY = timedelta(days=730)
PLANNED = timedelta(days=56)
STORES = {"austin": 1.4, "dallas": 1.0, "tulsa": 0.5}
"""Each store's size."""
# Each item's category, list price, and units a day in a store of size 1.
ITEMS = {
    "coffee": ("grocery", 9.5, 7.0),
    "olive_oil": ("grocery", 12.0, 2.0),
    "saffron": ("grocery", 18.0, 0.2),
    "candles": ("home", 6.0, 1.2),
    "kettle": ("home", 35.0, 0.3),
    "sunscreen": ("health", 11.0, 1.5),
}
FAIR_STORE = "austin"
FAIR_FACTOR = 2.5
WEEKDAYS = np.array([0.85, 0.8, 0.85, 0.9, 1.1, 1.4, 1.1])


def today() -> date:
    return datetime.now(ZONE).date()


def fair_days(day: date) -> tuple[date, date]:
    """The first and last day of the retail example's street fair, which lifts one store's sales weeks before `day`."""
    return day - timedelta(days=24), day - timedelta(days=22)


def write(home: Home, day: date | None = None) -> None:
    """Write the example: two years of sales before the day, and eight weeks of planned prices from it on."""
    day = day or today()
    copy_pipeline(home, "retail")
    rows = sales(day - HISTORY, day + PLANNED)
    at_the_fair = rows["date"].dt.date.between(*fair_days(day)) & (rows["store"] == FAIR_STORE)
    rows["units"] = rows["units"].mask(at_the_fair, (rows["units"] * FAIR_FACTOR).round().astype(int))
    past = rows["date"] < pd.Timestamp(day)
    deliver(home, "data/sales/history.csv", rows[past])
    deliver(home, "data/sales/planned_prices.csv", rows[~past].assign(units=None))


def sales(first: date, last: date) -> pd.DataFrame:
    random, days = np.random.default_rng(0), pd.date_range(first, last)
    holidays = country_holidays("US", years=range(first.year, last.year + 2))
    traffic = WEEKDAYS[days.day_of_week] * [0.5 if day in holidays else 1.0 for day in days]
    traffic *= [1.4 if day + timedelta(days=1) in holidays else 1.0 for day in days]
    summer, weeks = -np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365), np.arange(len(days)) // 7
    series = []
    for store, size in STORES.items():
        for item, (category, price, rate) in ITEMS.items():
            promotion = (random.random(weeks[-1] + 1) < 0.15)[weeks]
            paid = np.where(promotion, 0.75, 1.0)
            season = np.exp(summer * {"health": 0.8, "home": -0.3}.get(category, 0.0))
            mean = size * rate * traffic * season * paid**-2 * random.gamma(20, 1 / 20, len(days))
            columns = {"date": days, "store": store, "item": item, "category": category}
            plan = {"price": (price * paid).round(2), "promotion": promotion.astype(int)}
            series.append(pd.DataFrame(columns | plan | {"units": random.poisson(mean)}))
    return pd.concat(series).sort_values("date", kind="stable", ignore_index=True)
