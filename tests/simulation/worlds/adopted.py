"""The steady world, whose first version another team trained and registered, so that every operation meets one."""

import io
import warnings
from contextlib import redirect_stderr
from datetime import timedelta

import mlflow
import numpy as np
from mlflow.models import infer_signature
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from tests.simulation.home import NAME
from tests.simulation.tables import days_of
from tests.simulation.world import expect
from tests.simulation.worlds.steady import Steady
from tests.support.foreign import register

INPUTS = ["weekday", "price"]


class Adopted(Steady):
    kind = "adopted"
    first_step = "adopt"

    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.theirs = self.random.choice([DecisionTreeRegressor(), LinearRegression()])
        self.last_learned = self.start.date() - timedelta(days=self.random.choice([1, 5, 30]))
        self.is_day_known = self.random.random() < 0.5
        self.entry = None

    def train_elsewhere(self):
        rows = self.truth[self.truth.day <= self.last_learned]
        given = rows[INPUTS].astype("int64")
        self.theirs.fit(given, rows.units)
        self.uri = self.home.project.home.tracking_uri
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            register(self.uri, NAME, mlflow.sklearn, self.theirs, signature=infer_signature(given))
        self.entry = self._entry()
        return ["--trained-through", self.last_learned] * self.is_day_known

    def _entry(self):
        """Their version, for as long as it exists."""
        found = mlflow.MlflowClient(self.uri, self.uri).search_model_versions(f"name = '{NAME}'")
        return next(((one.source, one.tags, one.description) for one in found if "fingerprint" not in one.tags), None)

    def check(self):
        super().check()
        if self.entry is None or "error" in self.home.status() or (entry := self._entry()) is None:
            return
        expect(entry == self.entry, "An adopted version stays as its owners left it", entry)
        scored = self.home.query("SELECT day FROM scores WHERE version = 1 AND value IS NOT NULL")
        seen = [day for (day,) in scored if str(day) <= str(self.last_learned)]
        expect(not seen, "An adopted version is not scored on days that it learned", seen)
        forecasts = self.home.export("forecasts")
        if forecasts is not None and len(own := forecasts[forecasts["version"] == "1"] if len(forecasts) else ()):
            rows = self.truth.set_index(self.truth.day.astype(str)).loc[days_of(own)]
            is_same = np.allclose(own["prediction"].astype(float), self.theirs.predict(rows[INPUTS]))
            expect(is_same, "An adopted version predicts what it does for its owners", own)
