"""Simulated timed rows: sign-ups, with a class of two, a class of three and a number to predict."""

import numpy as np
import pandas as pd

SIGNUPS_SOURCE = {"path": "data/signups.csv", "time": "time", "key": "id", "delay": "3d"}
QUICK_CLASSIFIER = {"target": "left", "features": ["usage", "plan", "shoe_size"], "task": "classification"}


def signups(first="2024-02-01", days=45, per_day=200, seed=0):
    random, count = np.random.default_rng(seed), days * per_day
    seconds = np.arange(days).repeat(per_day) * 86400 + random.integers(86400, size=count)
    usage, plan = random.lognormal(1, 0.6, count), random.choice(["free", "plus", "team"], count, p=[0.6, 0.3, 0.1])
    odds = 2.5 - 3 * np.log(usage) + 1.2 * (plan == "free")
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "time": pd.Timestamp(first) + pd.to_timedelta(np.sort(seconds), unit="s"),
            "usage": usage.round(3),
            "plan": plan,
            "shoe_size": random.normal(41, 3, count).round(1),
            "left": (odds > random.logistic(size=count)).astype(int),
            "tier": np.array(["low", "mid", "high"])[np.digitize(odds + random.logistic(size=count), [-1, 1.5])],
            "spend": (10 * usage + usage * random.normal(size=count)).round(2),
        }
    )
