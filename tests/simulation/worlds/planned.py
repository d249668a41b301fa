"""Daily sales of a few shops and items, whose forecasts a planner overrides by command and in a file."""

# ruff: noqa: RET503 (a step returns False only where it does nothing)

from dataclasses import dataclass, replace
from datetime import date, timedelta
from math import isclose

import pandas as pd

from tests.simulation.world import expect, step
from tests.simulation.worlds.steady import Steady

SIZES = {("a", "x"): 1, ("a", "y"): 2, ("b", "x"): 4}
CHOICES = [["a", "x"], ["b", "x"], ["a", ""], ["", "x"], ["", ""]]
CHANGES = [["value", 0], ["value", 500], ["factor", 0.5], ["factor", 3]]
DRAWS = {"series": CHOICES, "ahead": [0, 0, 1, 2, 9], "days": [1, 2, 5], "change": CHANGES}
FILE = "data/overrides.csv"


@dataclass(eq=False)
class Change:
    series: tuple
    first: date
    last: date
    kind: str
    number: float
    reason: str
    id: int | None = None
    made: date | None = None
    withdrawn: date = date.max

    def narrowness(self):
        """Of rows that are otherwise alike, one for an item goes before one for a shop, by the columns' names."""
        return sum(map(bool, self.series)), self.first - self.last, self.first, self.series


class Planned(Steady):
    kind = "planned"
    keys = ("time", "series")

    def __init__(self, seed, home):
        super().__init__(seed, home)
        each = [self.truth.assign(shop=shop, item=item, size=size) for (shop, item), size in SIZES.items()]
        self.truth = pd.concat(each, ignore_index=True).assign(units=lambda rows: rows.units * rows["size"])
        self.zone = self.random.choice(["UTC", "America/New_York", "Australia/Sydney"])
        self.changes, self.in_file, self.is_spoilt, self.has_met_spoilt, self.count = [], [], False, False, 0

    def sections(self):
        sections = super().sections()
        sections["source"] |= {"series": ["shop", "item"], "timezone": self.zone}
        sections["model"] |= {"features": ["weekday", "price", "size"], "totals": ["shop"]}
        return sections | {"overrides": {"path": FILE}}

    def deliver(self):
        super().deliver()
        self._save()

    def _save(self):
        rows = [
            f"{one.first},{one.last},{','.join(one.series)},{self._numbers(one)},{one.reason}" for one in self.in_file
        ]
        lines = ["from,to,shop,item,value,factor,reason", *rows, *["soon,,a,x,1,,slip"] * self.is_spoilt]
        self.home.update(FILE, "\n".join(lines) + "\n")

    def _numbers(self, one):
        return f"{one.number}," if one.kind == "value" else f",{one.number}"

    def _new(self, series, ahead, days, change):
        self.count, first = self.count + 1, self.today + timedelta(days=ahead)
        return Change(tuple(series), first, first + timedelta(days=days - 1), *change, f"reason {self.count}")

    def _read_file(self):
        """Saves the file and has a command read it, so that the world knows when its rows came and went."""
        self._save()
        expect(not self.home.run("override").code, "The overrides can be listed", self.home.last.text)
        self.has_met_spoilt = self.is_spoilt
        counting = {(one.series, one.first, one.last): one for one in self.in_file}.values()
        standing = [one for one in self.changes if one.id is None and one.withdrawn == date.max]
        for one in standing:
            if one.reason not in [row.reason for row in counting] and not self.is_spoilt:
                one.withdrawn = self.today
        known = [one.reason for one in standing]
        self.changes += [replace(one, made=self.today) for one in counting if one.reason not in known]

    @step(4, accident=False, **DRAWS)
    def override(self, series, ahead, days, change):
        one = self._new(series, ahead, days, change)
        named = [f"--series={column}={value}" for column, value in zip(("shop", "item"), series, strict=True) if value]
        dates = "--from", one.first, "--to", one.last
        done = self.home.run("override", *named, *dates, f"--{one.kind}", one.number, "--reason", one.reason)
        expect(not done.code, "A sound override is recorded", done.text)
        one.id, one.made = done.json["id"], self.today
        self.changes.append(one)

    @step(2, accident=False, place=[0, -1])
    def withdraw(self, place):
        standing = [one for one in self.changes if one.id and one.withdrawn == date.max and one.last >= self.today]
        if not standing:
            return False
        expect(not self.home.run("override", "--withdraw", standing[place].id).code, "An override can be withdrawn")
        standing[place].withdrawn = self.today

    @step(3, accident=False, **DRAWS)
    def add_row(self, series, ahead, days, change):
        row = self._new(series, ahead, days, change)
        by_hand = [one for one in self.changes if one.id and one.withdrawn == date.max and one.series == row.series]
        if any(one.first <= row.last and row.first <= one.last for one in by_hand):
            return False
        self.in_file.append(row)
        self._read_file()

    @step(1, change=CHANGES)
    def add_row_that_is_overruled(self, change):
        """People are told of such a row, so it is an accident."""
        by_hand = [one for one in self.changes if one.id and one.withdrawn == date.max and one.last >= self.today]
        if not by_hand:
            return False
        self.in_file.append(self._new(by_hand[-1].series, (by_hand[-1].last - self.today).days, 1, change))
        self._read_file()

    @step(2, accident=False, place=[0, -1])
    def remove_row(self, place):
        if not self.in_file:
            return False
        del self.in_file[place]
        self._read_file()

    @step(1.5)
    def spoil_or_mend_file(self):
        self.is_spoilt = not self.is_spoilt
        self._read_file()

    @step(2, accident=False, place=[0, -1])
    def reword_row(self, place):
        if not self.in_file or self.in_file[place].last < self.today:
            return False
        self.in_file[place].reason += " again"
        self._read_file()

    def faults(self):
        return ["a row of overrides cannot be read"] * self.has_met_spoilt

    def _finals(self, day, means):
        """By the manual's rules, from the means by (shop, item)."""
        standing = [one for one in self.changes if max(one.first, one.made) <= day <= one.last and day < one.withdrawn]
        rows = sorted((one for one in standing if one.id is None), key=Change.narrowness)
        standing = rows + [one for one in standing if one.id]
        finals = dict(means)
        for one in standing:
            if [other for other in standing if other.series == one.series][-1] is not one:
                continue
            own = [name for name in means if all(part in ("", has) for part, has in zip(one.series, name, strict=True))]
            weights = next(by for by in (finals, means, dict.fromkeys(own, 1)) if any(by[name] for name in own))
            shared = {name: one.number * weights[name] / sum(weights[other] for other in own) for name in own}
            finals |= shared if one.kind == "value" else {name: finals[name] * one.number for name in own}
        return finals

    def check(self):
        super().check()
        current = self.home.export("forecasts")
        if current is None or current.empty or (current["mean"] == "").any():
            return
        sums = {}
        for time, rows in current.groupby("time"):
            means, got = (
                {(row.shop, row.item): float(getattr(row, name)) for row in rows.itertuples()}
                for name in ("mean", "final")
            )
            wanted = self._finals(date.fromisoformat(time[:10]), means)
            is_right = all(isclose(got[name], wanted[name], rel_tol=1e-9, abs_tol=1e-9) for name in wanted)
            expect(is_right, "`final` is the mean with the overrides that stood", f"{time}: {got}, not {wanted}")
            for (shop, _), final in wanted.items():
                sums[time, shop] = sums.get((time, shop), 0) + final
        for row in self.home.export("totals").itertuples():
            is_right = isclose(float(row.final), sums[row.time, row.series], rel_tol=1e-6, abs_tol=1e-3)
            expect(is_right, "A total's `final` is the sum of its series'", f"{row}, not {sums[row.time, row.series]}")

    def error(self, predictions):
        totals = self.truth.groupby(self.truth.day.astype(str)).units.sum()
        predicted = predictions.groupby(predictions["time"].astype(str).str[:10]).prediction.sum()
        return max((predicted - totals[predicted.index]).abs().mean(), 4 * sum(SIZES.values()))

    def request(self):
        return [row | {"shop": "a", "item": "x"} for row in super().request()]
