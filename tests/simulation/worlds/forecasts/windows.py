"""The invariants of sums over time."""

from datetime import date
from math import isclose
from random import Random

from tests.simulation.home import IS_0_2
from tests.simulation.world import expect
from tests.simulation.worlds.forecasts.issued import Issued

CALENDAR_WINDOWS = {"1h": ["day", "week"], "1d": ["week", "month"], "1w": ["week"], "1mo": ["quarter"]}


class Windows(Issued):
    def __init__(self, seed, home):
        super().__init__(seed, home)
        random = Random(f"windows {seed}")
        has_windows = random.random() < 0.4 and not IS_0_2
        self.calendar_window = has_windows and random.choice(CALENDAR_WINDOWS[self.periods.frequency])

    def sections(self):
        sections = super().sections()
        if self.calendar_window:
            sections["model"]["windows"] = [sections["model"]["horizon"], self.calendar_window]
        return sections

    def check(self):
        is_checked = super().check()
        if is_checked and self.calendar_window and (current := self._current()):
            self._check_windows(current)
        return is_checked

    def _check_windows(self, current):
        table = self.home.export("windows")
        expect(table is not None and len(table), "A forecast has windows")
        rows = table.to_dict("records")
        origin = self._period(next(row["start"] for row in rows if row["window"] != self.calendar_window))
        known = {key: units for key, units in self.targets.items() if self._is_known(key[1], origin)}
        newest = dict(sorted(known))
        ahead = [key for key in current if key[0] not in newest or key[1] > newest[key[0]]]
        alive = {key[0] for key in current if self.periods.of(key[1]) >= origin}
        come = max((self.periods.of(slot) for _, slot in known), default=origin - 10**6)
        ahead = [key for key in ahead if key[0] in alive or self.periods.of(key[1]) > come]
        means = {key: float(current[key]["mean"]) for key in ahead}
        for row in rows:
            self._check_window(row, known, means)

    def _check_window(self, row, known, means):
        span = range(self._period(row["start"]), self._period(row["end"]) + 1)
        name = None if row["level"] == "all" else self.series_of(row)
        own = [
            {key: value for key, value in values.items() if name in (None, key[0]) and self.periods.of(key[1]) in span}
            for values in (known, means)
        ]
        so_far, ahead = (sum(values.values()) for values in own)
        is_equal = isclose(float(row["so_far"]), so_far) and isclose(float(row["mean"]), so_far + ahead, rel_tol=1e-4)
        expect(is_equal, "A window is its actuals and its forecasts", f"{row}, and they make {so_far} and {ahead}")
        expect(float(row["lower"]) <= float(row["mean"]) <= float(row["upper"]), "A sum lies in its interval", row)
        if row["complete"] == "True" and row["window"] != self.calendar_window:
            expect(len(span) == self.horizon, "A complete window has all its periods", row)

    def _period(self, day):
        return self.periods.of(date.fromisoformat(day))

    def _is_known(self, slot, origin):
        return self.periods.of(slot) < origin - self.lead - self.delay
