"""Simulated renewal notices of a subscription service. Whether a customer cancelled is known 30 days later."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd

from lastgood.examples.bundle import copy_pipeline, deliver
from lastgood.home import Home
from lastgood_core.calendar import DAY

HISTORY_DAYS = 180
DELAY = timedelta(days=30)
NOTICES_A_DAY = 200
FEES = {"basic": 9.0, "plus": 19.0, "family": 29.0}


def today() -> date:
    return datetime.now(UTC).date()


def write(home: Home, day: date | None = None) -> None:
    """Write the churn example as of that morning: earlier days' renewal notices, and their labels if 30 days old."""
    day = day or today()
    copy_pipeline(home, "churn")
    for back in range(HISTORY_DAYS, 0, -1):
        deliver_day(home, day - back * DAY, with_labels=back + DELAY.days <= HISTORY_DAYS)


def deliver_day(home: Home, day: date, with_labels: bool = True) -> None:
    """Write the churn example's files for a day that has ended: its notices, and the labels of 30 days before."""
    deliver(home, f"data/churn/notices/{day}.csv", notices(day).drop(columns="churned"))
    if with_labels:
        deliver(home, f"data/churn/labels/{day - DELAY}.csv", notices(day - DELAY)[["notice_id", "churned"]])


def notices(day: date, count: int = NOTICES_A_DAY) -> pd.DataFrame:
    """Simulate a day's renewal notices with their labels. The day is the seed, so the result is repeatable."""
    random = np.random.default_rng(day.toordinal())
    plan = random.choice(list(FEES), count, p=[0.5, 0.3, 0.2])
    tenure, interest = random.geometric(1 / 18, count), random.normal(size=count)
    logins, tickets = random.poisson(np.exp(2 + 0.8 * interest)), random.poisson(0.5, count)
    pays_by = random.choice(["card", "debit", "invoice"], count, p=[0.6, 0.3, 0.1])
    log_odds = (
        -1.6 - 1.3 * interest + 0.7 * tickets - 0.4 * np.log(tenure) + (pays_by == "invoice") + (plan == "basic") / 2
    )
    return pd.DataFrame(
        {
            "notice_id": [f"N{day:%y%m%d}-{number:04}" for number in range(count)],
            "sent_at": pd.Timestamp(day) + pd.to_timedelta(np.sort(random.integers(0, 86_400, count)), unit="s"),
            "plan": plan,
            "tenure_months": tenure,
            "monthly_fee": (pd.Series(plan).map(FEES) * random.choice([1, 0.9, 0.8], count)).round(2),
            "logins_30d": pd.Series(logins, dtype="Int64").mask(random.random(count) < 0.02),
            "tickets_90d": tickets,
            "pays_by": pays_by,
            "churned": np.where(random.logistic(size=count) < log_odds, "yes", "no"),
        }
    )
