"""Items with stock-outs, a footfall that is counted beside their sales, and one item that is new."""

from datetime import timedelta

import numpy as np
import pandas as pd

from tests.simulation.home import IS_0_2
from tests.simulation.world import World, expect, step

HISTORY_DAYS, FUTURE_DAYS, PLANNED_DAYS = 98, 120, 30
LEVELS = {"a": 90, "b": 100, "c": 110, "back": 300, "new": 100}
NOISE = 0.04
# It takes whatever history it is given for demand, so a stock-out in it would show in the forecast.
MODEL = """
class Mean:
    lookback_days = 28

    def fit(self, history):
        pass

    def predict(self, history, future):
        assert "footfall" not in future
        usual = (history["units"] / (1 + history["offer"])).groupby(history["series"]).mean()
        return future["series"].map(usual).fillna(0) * (1 + future["offer"])
"""


class Stock(World):
    kind = "stock"
    keys = ("time", "series")

    def __init__(self, seed, home):
        super().__init__(seed, home)
        numbers, first = np.random.default_rng(seed), self.start.date()
        self.horizon, self.is_own = self.random.choice([1, 3, 7]), self.random.random() < 0.8
        self.blanks, self.words = self.random.random() < 0.3, self.random.random() < 0.3
        self.launch = first + timedelta(days=self.random.choice([-3, 0, 2]))
        ago = np.arange(HISTORY_DAYS, -FUTURE_DAYS, -1)
        days, each = [first - timedelta(days=int(back)) for back in ago], []
        for item, level in LEVELS.items():
            offer, stocked = 1 * (numbers.random(len(days)) < 0.3), numbers.random(len(days)) > 0.2 * (item != "a")
            stocked &= (item != "back") | (ago < 0) | (ago > 45)
            demand = (level * (1 + offer) * numbers.uniform(1 - NOISE, 1 + NOISE, len(days))).round()
            columns = {"offer": offer, "stocked": stocked, "footfall": 3 * demand, "demand": demand}
            each.append(pd.DataFrame({"day": days, "item": item, **columns}))
        truth = pd.concat(each).sort_values(["day", "item"])
        self.truth = truth[(truth["item"] != "new") | (truth["day"] >= self.launch)]
        self.days_taken_in, self.undos, self.lost_history = set(), 0, False

    def sections(self):
        model = {"target": "units", "features": ["offer"], "horizon": f"{self.horizon}d", "holdout_days": 21}
        model |= {} if IS_0_2 else {"available": "stocked", "past_features": ["footfall"]}
        model |= {"recipe": "mean.py:Mean"} if self.is_own else {}
        return {"source": {"path": "data/sales.csv", "time": "day", "series": "item"}, "model": model}

    def known(self):
        rows = self.truth[self.truth["day"] < self.today + timedelta(days=PLANNED_DAYS)]
        has_come, stocked = rows["day"] < self.today, rows["stocked"]
        units = rows["demand"].where(stocked, np.nan if self.blanks else 0).where(has_come)
        spelled = stocked.map({True: "yes", False: "no"}) if self.words else stocked.astype(int)
        return rows.drop(columns="demand").assign(
            units=units, footfall=rows["footfall"].where(has_come), stocked=spelled
        )

    def deliver(self):
        self.home.update("pipelines/mean.py", MODEL)
        self.home.write("data/sales.csv", self.known())

    def took_in(self):
        self.days_taken_in.add(self.today)

    rebuilt = took_in

    def undone(self):
        """Each day's file is one publish. The first held the history and the plan, which then stay out."""
        self.undos += 1
        self.lost_history |= self.undos >= len(self.days_taken_in)

    def redone(self):
        self.undos -= 1

    @step(0.5, horizon=[1, 3, 7])
    def change_horizon(self, horizon):
        self.horizon = horizon

    def _beside_truth(self, forecasts):
        days = pd.to_datetime(forecasts["time"].astype(str).str[:10]).dt.date
        return forecasts.assign(day=days, item=forecasts["series"]).merge(self.truth, on=["day", "item"])

    def check(self):
        forecasts, scores = self.home.export("forecasts"), self.home.export("scores")
        can_be_judged = forecasts is not None and not forecasts.empty and not self.lost_history
        for row in self._beside_truth(forecasts).to_dict("records") if can_be_judged else []:
            if not row["stocked"]:
                expect(float(row["upper"]) == float(row["mean"]) == 0, "What is not available is forecast as 0", row)
                continue
            is_near = 0.75 < float(row["prediction"]) / row["demand"] < 1.33
            expect(is_near or not self.is_own, "Stock-outs and a lack of history do not lower a forecast", row)
            is_cold, is_new = row["cold_start"] == "True", row["item"] == "new"
            expect(not is_cold or is_new or row["item"] == "back", "An established series is no cold start", row)
            expect(is_cold or not is_new or row["day"] > self.launch + timedelta(3), "A new series is marked", row)
        for score in [] if scores is None else scores.to_dict("records"):
            rows = self.truth[self.truth["day"].astype(str) == score["day"][:10]]
            is_right = not score["mae"] or int(score["rows"]) == rows["stocked"].sum()
            expect(is_right, "A day is scored on its available rows alone", score)

    def error(self, predictions):
        rows = self._beside_truth(predictions).query("stocked")
        return max((rows["prediction"] - rows["demand"]).abs().mean(), NOISE * max(LEVELS.values()))

    def request(self):
        return [{"time": str(self.today), "item": "a", "offer": 1}]

    def change_unknown(self, twin, day):
        rows = self.known()
        is_unknown = rows["day"] >= day
        changed = {name: rows[name] * (1 + is_unknown) for name in ("units", "footfall")}
        twin.write("data/sales.csv", rows.assign(**changed))
        return rows["footfall"][is_unknown].notna().any()
