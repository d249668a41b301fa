"""The simplest world: one daily series whose deliveries are always right, so that most steps are operations."""

from datetime import timedelta

import numpy as np
import pandas as pd

from tests.simulation.settings import TREE
from tests.simulation.tables import days_of
from tests.simulation.world import World, step

HISTORY_DAYS, FUTURE_DAYS = 84, 120
NOISE = 4


class Steady(World):
    kind = "steady"
    second_version_share = 0.7

    def __init__(self, seed, home):
        super().__init__(seed, home)
        numbers = np.random.default_rng(seed)
        self.horizon, self.lead = self.random.choice([1, 3, 7]), self.random.choice([0, 0, 1])
        days = pd.date_range(self.start.date() - timedelta(days=HISTORY_DAYS), periods=HISTORY_DAYS + FUTURE_DAYS)
        price = numbers.integers(1, 4, len(days))
        units = np.where(days.day_of_week < 5, 200, 120) - 30 * price + numbers.uniform(-NOISE, NOISE, len(days))
        columns = {"day": days.date, "weekday": days.day_of_week, "price": price, "units": units.round(1)}
        self.truth = pd.DataFrame(columns)

    def sections(self):
        model = {"target": "units", "features": ["weekday", "price"], "holdout_days": 21}
        model |= {"horizon": f"{self.horizon}d", "lead": f"{self.lead}d"}
        model |= {"recipe": "plain", "estimator": TREE, "params": {"random_state": 0}}
        return {"source": {"path": "data/sales.csv", "time": "day"}, "model": model}

    def known(self):
        rows = self.truth[self.truth.day < self.today + timedelta(days=10)]
        return rows.assign(units=rows.units.where(rows.day < self.today))

    def deliver(self):
        self.home.write("data/sales.csv", self.known())

    @step(1, factor=[0.4, 1.8])
    def shift_demand(self, factor):
        self.truth.loc[self.truth.day >= self.today, "units"] *= factor

    @step(0.5, horizon=[1, 3, 7])
    def change_horizon(self, horizon):
        self.horizon = horizon

    def error(self, predictions):
        """At least the noise, so that a lucky day makes no version look far better than another."""
        truth = self.truth.set_index(self.truth.day.astype(str)).units[days_of(predictions.astype({"time": str}))]
        return max(np.abs(predictions.prediction.to_numpy() - truth.to_numpy()).mean(), NOISE)

    def request(self):
        return [{"time": str(self.today + timedelta(days=self.lead)), "price": 2}]

    def change_unknown(self, twin, day):
        rows = self.known()
        is_unknown = rows.day >= day - timedelta(days=self.lead)
        twin.write("data/sales.csv", rows.assign(units=rows.units + 9 * is_unknown))
        return rows.units[is_unknown].notna().any()
