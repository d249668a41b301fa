"""The simplest world: one daily series whose deliveries are always right, so that most steps are operations."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.simulation.home import IS_0_2
from tests.simulation.settings import TREE
from tests.simulation.tables import days_of
from tests.simulation.world import World, expect, step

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
        self.path = "data/sales" if self.random.random() < 0.3 and not IS_0_2 else "data/sales.csv"
        """The first is a Delta table."""
        self.delivered = self.taken_in = None
        self.was_undone = False

    def sections(self):
        model = {"target": "units", "features": ["weekday", "price"], "holdout_days": 21}
        model |= {"horizon": f"{self.horizon}d", "lead": f"{self.lead}d"}
        model |= {"recipe": "plain", "estimator": TREE, "params": {"random_state": 0}}
        return {"source": {"path": self.path, "time": "day"}, "model": model}

    def known(self):
        rows = self.truth[self.truth.day < self.today + timedelta(days=10)]
        return rows.assign(units=rows.units.where(rows.day < self.today))

    def deliver(self):
        self.delivered = self.known()
        self._write(self.home, self.delivered)

    def _write(self, home, rows):
        """Of a Delta table, only the rows from the first change on are replaced."""
        # An index with gaps would be written as a column.
        folder, rows = home.root / self.path, rows.reset_index(drop=True)
        if self.path.endswith(".csv"):
            home.write(self.path, rows)
        elif not folder.exists():
            write_deltalake(folder, rows)
        else:
            old = pa.table(DeltaTable(folder).scan()).to_pandas()
            changed = rows.merge(old, how="left", indicator=True).query("_merge == 'left_only'")
            if len(changed):
                first = changed.day.min()
                newer = rows[rows.day >= first].reset_index(drop=True)
                write_deltalake(folder, newer, mode="overwrite", predicate=f"day >= '{first}'")

    @step(lambda self: 0 if self.path.endswith(".csv") else 1, accident=False)
    def compact_and_vacuum(self):
        if not self.path.endswith(".csv"):
            table = DeltaTable(self.home.root / self.path)
            table.optimize.compact()
            table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)

    def took_in(self):
        self.taken_in = self.delivered

    def undone(self):
        self.was_undone = True

    def check(self):
        if self.taken_in is self.delivered and not self.was_undone and (rows := self.home.export("data")) is not None:
            published = sorted((day, float(one)) for day, one in zip(days_of(rows), rows.units, strict=True) if one)
            wanted = sorted((str(row.day), row.units) for row in self.delivered.dropna().itertuples())
            is_same = published == [(day, pytest.approx(units)) for day, units in wanted]
            expect(is_same, "The published table equals the source", f"{published[-3:]}, not {wanted[-3:]}")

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

    def effects(self, day, explanation):
        """Against the usual price that the explanation names. Each of two leaves errs by at most the noise."""
        price = self.truth.price[self.truth.day.astype(str) == day].iloc[0]
        usual = float(explanation.details.get("price", f"{price}").split()[-1])
        return {"price": (-30 * (price - usual), 2 * NOISE)}

    def request(self):
        return [{"time": str(self.today + timedelta(days=self.lead)), "price": 2}]

    def change_unknown(self, twin, day):
        rows = self.known()
        is_unknown = rows.day >= day - timedelta(days=self.lead)
        self._write(twin, rows.assign(units=rows.units + 9 * is_unknown))
        return rows.units[is_unknown].notna().any()
