"""Simulated sales and sign-ups whose effects are known, so that an explanation can be checked against them."""

import numpy as np
import pandas as pd

LEVELS = {"north": 100.0, "south": 200.0, "fixed": 150.0}
WEEKDAYS = np.array([-10, -10, -10, -10, 0, 30, 10])
PROMOTION, PER_EURO, HOLIDAY = 40, -8, -50
USUAL_PRICE = 10.0


def sales(first="2023-01-01", last="2024-06-30", holidays=(), seed=0):
    """Daily units of three shops, as a sum of the effects above. The price of `fixed` never moves."""
    random, days = np.random.default_rng(seed), pd.date_range(first, last, unit="us")
    each = []
    for shop, level in LEVELS.items():
        price = random.choice([8, 9, 10, 10, 10, 11, 12.0], len(days)) if shop != "fixed" else USUAL_PRICE
        rows = pd.DataFrame({"time": days, "shop": shop, "region": "west" if shop == "fixed" else "east"})
        rows = rows.assign(price=price, promotion=1.0 * (random.random(len(days)) < 0.2))
        rows["noise"] = random.normal(size=len(days)).round(2)
        units = level + WEEKDAYS[days.day_of_week] + HOLIDAY * np.array([day in holidays for day in days.date])
        units = units + PROMOTION * rows["promotion"] + PER_EURO * (rows["price"] - USUAL_PRICE)
        each.append(rows.assign(units=(units + random.normal(0, 2, len(days))).round(1)))
    return pd.concat(each).sort_values(["time", "shop"], ignore_index=True)


def accounts(count, idle_features=1, seed=0):
    """`spend` and its `effects`: `usage` counts 10 a unit, and `tickets` count -15 each, but only on the plan `pro`."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": np.arange(count), "usage": random.normal(size=count).round(2)})
    rows = rows.assign(plan=random.choice(["free", "pro"], count), tickets=1.0 * random.integers(-2, 3, count))
    rows = rows.assign(**{f"noise_{n}": random.normal(size=count).round(2) for n in range(idle_features)})
    spend = 100 + 10 * rows["usage"] - 15 * rows["tickets"] * (rows["plan"] == "pro") + random.normal(size=count)
    return rows.assign(spend=spend.round(2), left=np.where(spend < 80, "yes", "no"))
