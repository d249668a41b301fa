"""The invariants of forecasts: what they cover, what they may know, their totals and their scores."""

from datetime import date, timedelta
from math import inf, isclose
from statistics import fmean

from tests.simulation.home import IS_0_2
from tests.simulation.world import expect
from tests.simulation.worlds.forecasts.accuracy import check_accuracy
from tests.simulation.worlds.forecasts.published import Published

SCORED = ("all_clear", "warning", "incident")
# The manual promises a forecast for targets that are this many periods late, at any frequency.
MOST_LATE = 2
TRAINED_IN_TIME = timedelta(hours=3)


class Issued(Published):
    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.by_deadline = {}
        """For each period, the forecasts that may have been current when its deadline passed."""
        self.last_daily_run, self.forecast_faults = None, []
        self.ever_negative = set()

    def faults(self):
        return super().faults() + self.forecast_faults

    def check(self):
        self.forecast_faults = []
        is_checked = super().check()
        self.ever_negative |= {name for (name, _), units in self.targets.items() if units < 0}
        current = self._current()
        self._note_deadlines(current)
        self._check_rows(current)
        if self.has_totals and current:
            self._check_totals(current)
        if is_checked and self._was_daily_run():
            self.last_daily_run = self.now
            self._check_scores()
            if not IS_0_2:
                check_accuracy(self, current)
            self._check_todays_forecast(current)
        return is_checked

    def next_run(self):
        self._note_deadlines(self._current())  # A command that was killed may have changed them, unchecked.
        return super().next_run()

    def _current(self):
        exported = self.home.export("forecasts")
        rows = [] if exported is None else exported.to_dict("records")
        return {(self.series_of(row), self.periods.slot_of(row["time"])): row for row in rows}

    def _was_daily_run(self):
        """Whether the last command was this period's first daily run, and had a version to predict with."""
        is_daily_run = tuple(self.home.last_call) == ("score",) and self.home.last.code == 0
        return is_daily_run and self.last_daily_run != self.now and self.home.status().get("production")

    def _note_deadlines(self, current):
        first, ahead = self.now + self.lead, {}
        for key, row in current.items():
            if (period := self.periods.of(key[1])) >= first:
                ahead.setdefault(period, {})[key] = row
        # Later on the day of the deadline, a forecast counts unless its version was trained too late.
        is_late = self.home.now > self.periods.instant(self.today, self.ready_by) + TRAINED_IN_TIME
        earlier = self.by_deadline.get(first, []) if is_late else []
        self.by_deadline = {period: found for period, found in self.by_deadline.items() if period < first}
        self.by_deadline |= {period: [rows] for period, rows in ahead.items()}
        self.by_deadline[first] = earlier + self.by_deadline.get(first, [])

    def _check_rows(self, current):
        for (name, slot), row in current.items():
            is_on_grid = slot in self.periods.slots(self.periods.of(slot))
            expect(is_on_grid, "A forecast is for the times that the data has", f"{slot}, in {self.periods}")
            lower, middle, upper = (float(row[column]) for column in ("lower", "prediction", "upper"))
            expect(lower <= middle <= upper, "A prediction lies in its interval", row)
            expect(
                lower >= 0 or name in self.ever_negative, "A series that never was negative has no bound under 0", row
            )

    def _check_totals(self, current):
        sums = {}
        for (_, slot), row in current.items():
            sums[slot] = sums.get(slot, 0) + float(row["mean"])
        totals = self.home.export("totals").to_dict("records")
        got = {self.periods.slot_of(row["time"]): float(row["mean"]) for row in totals}
        for slot, total in sums.items():
            is_equal = isclose(got.get(slot, inf), total, rel_tol=1e-4, abs_tol=1e-3)
            expect(is_equal, "A total is the sum of its series", f"{got.get(slot)} at {slot}, and they make {total}")

    def _check_scores(self):
        for score in self.home.export("scores").to_dict("records"):
            period = self.periods.of(date.fromisoformat(score["day"][:10]))
            actuals = {key: units for key, units in self.targets.items() if self.periods.of(key[1]) == period}
            issues = self.by_deadline.get(period, [])
            is_whole = len(actuals) % len(self.periods.slots(period)) == 0
            if score["status"] not in SCORED:
                continue
            expect(actuals, "A period with no targets has no score", score)
            if issues and is_whole and all(actuals.keys() <= rows.keys() for rows in issues):
                errors = [
                    fmean(abs(actuals[key] - float(rows[key]["prediction"])) for key in actuals) for rows in issues
                ]
                versions = {row["version"] for rows in issues for row in rows.values()}
                is_equal = any(isclose(float(score["mae"]), error, rel_tol=1e-4, abs_tol=1e-3) for error in errors)
                expect(
                    is_equal and score["version"] in versions,
                    "A period is scored on the last forecast by its deadline",
                    f"{score}, and that forecast, of version {versions}, has an error of {errors}",
                )

    def _check_todays_forecast(self, current):
        origin, due = self.now + self.lead, self.now - 1 - self.delay
        shops = [shop for shop in self.shops if shop.last == inf and not shop.is_slow]
        behind = {shop.name.lower(): due - self.last_known(shop.name.lower()) for shop in shops}
        slots = [
            slot for period in range(origin, origin + self.shortest_horizon) for slot in self.periods.slots(period)
        ]
        if min(behind.values(), default=inf) > MOST_LATE:
            return
        for name, late in behind.items():
            for slot in slots if late <= MOST_LATE and self._has_whole_week(name) else []:
                expect(
                    (name, slot) in current, "The daily run forecasts every series' horizon", f"not {name} at {slot}"
                )
                place, got = self.periods.of(slot) - origin + 1, current[name, slot]["lead"]
                expect(
                    place <= float(got) <= place + late,
                    "The daily run's forecast is current",
                    f"{slot} has lead {got}, not {place}",
                )
                got = current[name, slot]["late"]
                expect(
                    float(got) == late,
                    "A forecast says how late its targets are",
                    f"{name} at {slot}: {got}, not {late}",
                )
        for old, new in self.renamed.items():
            is_handed_over = self.last_known(new) > self.last_known(old) and not self._is_slow(old)
            if is_handed_over and not any(behind.values()) and self._is_steady():
                twice = [slot for slot in slots if (old, slot) in current and (new, slot) in current]
                expect(not twice, "A renamed series is forecast once", f"{old} and {new} at {twice}")
        self._note_missing_plan(min(behind, key=behind.get), slots[-1])

    def _has_whole_week(self, name):
        """Whether a series has had targets on every weekday, at which alone it is forecast."""
        return len({self.periods.of(slot) % 7 for series, slot in self.targets if series == name}) == 7

    def _is_steady(self):
        """Whether nothing else changed among the shops, so that the data shows a rename for what it is."""
        return self.unit == 1 and all(shop.first < -7 and shop.last == inf for shop in self.shops)

    def _note_missing_plan(self, name, slot):
        if self.plan in (None, "offers") or self.feature != "price":
            return
        feed, owner = self.plans if self.has_join else self.sales, name if self.plan in ("by shop", "column") else ""
        period = self.periods.of(slot)
        planned = [row for rows in feed.options().values() for row in rows if row and row.period == period]
        if not any(row.series.lower() == owner for row in planned) and (self.plan_has_stopped or self.plan_prefix):
            self.forecast_faults.append(f"the plan has no price for {name} at {slot}")

    def error(self, predictions):
        shops = {shop.name.lower(): shop for shop in self.shops if not shop.is_slow}
        errors = []
        for row in predictions.to_dict("records"):
            if shop := shops.get(self.series_of(row)):
                slot = self.periods.slot_of(self.periods.local(row["time"]).isoformat())
                errors.append(abs(row["prediction"] - self.usual_sales(shop, self.periods.of(slot), slot)))
        return fmean(errors) if errors else None

    def change_unknown(self, twin, day):
        """Triples the sales from which a forecast that starts on `day` is barred by its lead and delay."""
        first = self.periods.of(day) - self.lead - self.delay
        is_settled = self.sales.is_read and self.plans.is_read and self.settings_read == self.sections()
        if not is_settled or self.halts or self.causes or self.feature != "price":
            return False
        paths = [path for path in self.sales.files if any(row.period >= first for row in self._sales_in(path))]
        for path in paths:
            rows = self.sales.files[path].rows.values()
            changed = [row._replace(units=row.units * 3) if row.units and row.period >= first else row for row in rows]
            twin.write(path, self.sales.encode(changed))
        return bool(paths)
