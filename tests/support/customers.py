"""Simulated timed rows whose true probabilities are known."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from lastgood_core.calendar import Duration
from lastgood_core.settings import Settings

FIRST_DAY = date(2024, 1, 1)
FEATURES = ("usage", "plan", "noise")
CHURN = Settings(
    "churned", FEATURES, "tabular", "classification", key=("id",), holdout_days=21, delay=Duration(hours=7 * 24)
)
SPEND = Settings("spend", FEATURES, "tabular", key=("id",), holdout_days=21)


def day(number):
    return FIRST_DAY + timedelta(days=number)


def customers(days=120, per_day=40, base=0.0, seed=0):
    """`chance` is the true probability of `churned`. The noise in `spend` is ten times larger on the plan `pro`."""
    random, count = np.random.default_rng(seed), days * per_day
    seconds = np.sort(np.repeat(np.arange(days), per_day) * 86400 + random.integers(86400, size=count))
    usage, plan = random.normal(size=count), random.choice(["free", "plus", "pro"], count, p=[0.5, 0.3, 0.2])
    chance = 1 / (1 + np.exp(-(base - 1.5 * usage + 1.5 * (plan == "free") - 0.75)))
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "time": pd.Timestamp(FIRST_DAY, tz="UTC") + pd.to_timedelta(seconds, unit="s"),
            "usage": usage,
            "plan": plan,
            "noise": random.normal(size=count),
            "chance": chance,
            "churned": (random.random(count) < chance).astype(float),
            "spend": 100 + 20 * usage + random.normal(size=count) * np.where(plan == "pro", 20, 2),
        }
    )


def until(rows, number):
    """The rows of the days before that one."""
    return rows[rows["time"].dt.date < day(number)]
