"""The simplest world: one daily series whose deliveries never go wrong, so that only operations can."""

from datetime import timedelta

import numpy as np
import pandas as pd

from tests.simulation.world import World

HISTORY_DAYS, FUTURE_DAYS = 84, 120


class Steady(World):
    kind = "steady"

    def __init__(self, seed, home):
        super().__init__(seed, home)
        numbers = np.random.default_rng(seed)
        self.horizon = self.random.choice([1, 3, 7])
        days = pd.date_range(self.start.date() - timedelta(days=HISTORY_DAYS), periods=HISTORY_DAYS + FUTURE_DAYS)
        price = numbers.integers(1, 4, len(days))
        units = np.where(days.day_of_week < 5, 200, 120) - 30 * price + numbers.uniform(-4, 4, len(days))
        self.truth = pd.DataFrame(
            {"day": days.date, "weekday": days.day_of_week, "price": price, "units": units.round(1)}
        )
        self.delivered = self.published = self.before = None

    def sections(self):
        model = {"target": "units", "features": ["weekday", "price"], "horizon": f"{self.horizon}d", "holdout_days": 21}
        model |= {"recipe": "plain", "estimator": "sklearn.tree.DecisionTreeRegressor", "params": {"random_state": 0}}
        return {"source": {"path": "data/sales.csv", "time": "day"}, "model": model}

    def deliver(self):
        today = self.home.now.date()
        rows = self.truth[self.truth.day < today + timedelta(days=self.horizon + 2)]
        self.delivered = rows.assign(units=rows.units.where(rows.day < today))
        self.home.write("data/sales.csv", self.delivered)
