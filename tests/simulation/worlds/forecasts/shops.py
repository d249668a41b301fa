"""The truth about a few shops' sales and prices, and the deliveries that report them when nothing goes wrong."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from math import inf, sin, tau
from random import Random

from tests.simulation.home import IS_0_2
from tests.simulation.settings import TREE
from tests.simulation.world import World
from tests.simulation.worlds.forecasts.feed import Feed, Publishes, Row, frame_of
from tests.simulation.worlds.forecasts.periods import DAY, Periods

# Each world starts a few days before its zone's clocks change. Santiago's change at midnight.
CLOCK_CHANGES = {
    "UTC": [date(2024, 2, 29), date(2024, 1, 1)],
    "Asia/Kolkata": [date(2024, 6, 1)],
    "Europe/Berlin": [date(2024, 3, 31), date(2024, 10, 27)],
    "America/New_York": [date(2024, 3, 10), date(2024, 11, 3)],
    "Australia/Sydney": [date(2024, 4, 7), date(2024, 10, 6)],
    "America/Santiago": [date(2024, 4, 7), date(2024, 9, 8)],
}
# Enough periods to train on, and few enough to be quick.
HISTORY = {"1h": 35, "1d": 70, "1w": 40, "1mo": 40}
NAMES = ("north", "south", "east", "west", "harbour")
# Sales stay this close to what is expected, so that a world with no accident has no unusual day.
NOISE = 0.04
QUIET_SHARE = 0.4
# What another system puts before the shops' names.
OTHER_NAMES = "s-"


@dataclass
class Shop:
    name: str
    level: int
    first: int
    last: float = inf
    is_slow: bool = False
    """It sells nothing in some periods, and then has no rows."""


class Shops(World):
    is_log = False

    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.seed, choose = seed, self.random.choice
        self._draw_calendar()
        self.horizon, self.lead, self.delay = choose([1, 2, 3, 5]), choose([0, 0, 0, 1, 2]), choose([0, 0, 0, 1])
        count = choose([1, 2, 2] if self.periods.frequency == "1h" else [1, 2, 3, 3])
        self.has_series, self.has_totals = count > 1, count > 1 and choose([True, False])
        self.keys = ("time", "series") if self.has_series else ("time",)
        self.shops = []
        for _ in range(count):
            self.open_shop(-HISTORY[self.periods.frequency])
        self.shops[-1].is_slow = self.has_series and self.periods.frequency == "1d" and self.random.random() < 0.25
        self._draw_files()
        self._draw_plan()
        # On months without prices, last year's value is better than a small tree, which the gate rightly refuses.
        self.has_default_learners = self.random.random() < 0.2 or (self.periods.frequency == "1mo" and not self.plan)
        if self.plan == "by shop" and self.random.random() < 0.15:
            self.plan_prefix = OTHER_NAMES
        self.starts_with_accident = bool(self.plan_prefix) or (self.plan == "offers" and not self.plan_has_frequency)
        self.facts, self.unsent, self.newest = {}, [], self.shops[0].first - 1
        self.unit, self.late_until, self.renamed = 1, {}, {}
        self.is_disturbed = False
        """Whether a file came out of turn or changed, after which a log without a key may halt and ask."""
        self.publishes = Publishes()
        self.sales = Feed(home, self.publishes, self.ending, self._sales_frame, self.is_log)
        self.plans = Feed(home, self.publishes, "csv", self._plan_frame)

    def _draw_calendar(self):
        choose = self.random.choice
        frequency, self.zone = choose(["1h", "1d", "1d", "1d", "1d", "1w", "1mo"]), choose(list(CLOCK_CHANGES))
        day, stamp = choose(CLOCK_CHANGES[self.zone]) - self.random.randrange(5) * DAY, "first"
        if frequency == "1w" and self.is_log:
            day -= day.weekday() * DAY
        if frequency == "1mo":
            day, stamp = day.replace(day=1), "first" if self.is_log else choose(["first", "last", "last working"])
        self.periods, self.ready_by = Periods(frequency, self.zone, day, stamp), choose([time(6), time(10, 30)])
        self.start = self._run_of(0)

    def _draw_files(self):
        choose, frequency = self.random.choice, self.periods.frequency
        self.layout = choose(["growing", "periods", "periods", "window", "shops" if self.has_series else "growing"])
        self.ending = choose(["csv", "csv", "csv", "de.csv", "csv.gz", "jsonl", "parquet"])
        self.names_by_file = self.layout == "shops" and self.ending != "de.csv" and choose([True, False])
        self.has_offsets = choose([True, False]) or (self.is_log and frequency == "1h")
        self.window = choose([1, 3])
        self.options = {}
        """Settings of `source` that worlds draw and operators change."""
        if self.ending == "de.csv" and frequency != "1h" and not self.is_log:
            self.options["time_format"] = "%d.%m.%Y"
        if self.is_log or choose([True, False]):
            self.options["frequency"] = frequency
        if self.shops[-1].is_slow and not self.is_log and not IS_0_2:
            self.options["absent"] = "zero"

    def _draw_plan(self):
        """Prices come in the sales' own rows, or in a join: by day, by shop, with issues, or as a list of offers."""
        plans = [None, None, "by day"] + ["by shop"] * self.has_series
        plans += ["column"] * 2 * (not self.is_log and not self.shops[-1].is_slow)
        plans += ["issued", "issued", "offers"] * (not self.periods.is_coarse)
        self.plan, self.feature = self.random.choice(plans), "price"
        self.plan_has_frequency = self.random.random() < 0.5
        self.planned, self.plan_has_stopped, self.plan_prefix = {}, False, ""

    def open_shop(self, first):
        self.shops.append(Shop(NAMES[len(self.shops)], 200 * 2 ** len(self.shops), first))

    @property
    def now(self):
        """The period that it is."""
        return self.periods.of(self.home.now)

    @property
    def series_column(self):
        return "filename" if self.names_by_file else "shop"

    @property
    def has_join(self):
        return self.plan not in (None, "column")

    def sections(self):
        is_folder = self.layout in ("periods", "shops")
        source = {"path": "data/sales/" if is_folder else self._path(None), "time": "at", "timezone": self.zone}
        source |= {"ready_by": f"{self.ready_by:%H:%M}", "delay": self.periods.duration(self.delay), **self.options}
        model = {"target": "units", "horizon": self.periods.duration(self.horizon)}
        model["lead"] = self.periods.duration(self.lead)
        # The days between two weeks or months are skipped, so no weekly retrain may be due on them.
        model |= {"schedule": "0 6 1 1 *"} if self.periods.is_coarse else {"holdout_days": 14}
        if not self.has_default_learners:
            # A small leaf fits one origin's chance errors, and the gate rightly refuses a refit that serves it.
            model |= {"estimator": TREE, "params": {"max_depth": 3, "min_samples_leaf": 0.2}}
        if self.has_series:
            source["series"] = self.series_column
        if self.has_totals:
            model["totals"] = ["all"]
        if self.plan:
            model["features"] = [self.feature]
        if self.has_join:
            source["join"] = {"plan": self._join()}
        return {"source": source, "model": model}

    def _join(self):
        join = {"path": "data/plan.csv", "time": "day"}
        if self.plan == "by shop":
            join["on"] = [self.series_column]
        if self.plan == "issued":
            join["issued"] = "issued_at"
        if self.plan_has_frequency:
            join["frequency"] = self.periods.duration(1)
        return join

    def next_run(self):
        return self._run_of(self.now + 1)

    def _run_of(self, period):
        return self.periods.instant(self.periods.start(period), self.ready_by) + timedelta(minutes=5)

    def chance(self, *about):
        """A number from 0 to 1 that depends on nothing but the seed and `about`."""
        return Random(f"{self.seed} {about}").random()

    def price(self, shop, period):
        if self.plan == "offers":  # So few days cannot teach a large effect, which would then be a true surprise.
            return 1.48 if period % 7 == 0 and period % 28 else None
        owner = shop.level if self.plan in ("by shop", "column") else None
        return round(1.01 + self.chance("price", owner, period), 2) if self.plan else None

    def usual_sales(self, shop, period, slot):
        """What a shop sells in a slot, but for the noise."""
        turn = period / (12 if self.periods.is_coarse else 7)
        if isinstance(slot, datetime):
            turn += self.periods.local(slot).hour / 24
        return self.unit * shop.level * (1 + 0.3 * sin(tau * turn)) * 1.5 / (self.price(shop, period) or 1.5)

    def is_quiet(self, shop, period):
        return shop.is_slow and period > shop.first and self.chance("quiet", period) < QUIET_SHARE

    def happen(self, shop, period):
        """The rows of a shop's period."""
        raise NotImplementedError

    def sold(self, shop, period, slot):
        return round(self.usual_sales(shop, period, slot) * (1 + NOISE * (2 * self.chance(shop.level, slot) - 1)))

    def deliver(self):
        while self.newest < self.now - 1 - self.delay:
            self.newest += 1
            for shop in self.shops:
                if shop.first <= self.newest <= shop.last and not self.is_quiet(shop, self.newest):
                    self.facts[shop.name.lower(), self.newest] = rows = self.happen(shop, self.newest)
                    self.unsent += rows
        due = [row for row in self.unsent if not self._is_late(row)]
        self.unsent = [row for row in self.unsent if self._is_late(row)]
        self._send(due)
        if self.plan and not self.plan_has_stopped:
            self._send_plan()

    def _is_late(self, row):
        names = (None, row.series.lower(), row.period)
        return any(self.late_until.get(name, -inf) > self.now for name in names)

    def _path(self, row):
        if self.layout == "shops":
            return f"data/sales/{row.series}.{self.ending}"
        if self.layout == "periods":
            return f"data/sales/{self.periods.start(max(row.period, -4))}.{self.ending}"
        return f"data/sales.{self.ending}"

    def _send(self, rows):
        if self.layout == "window" and rows:
            path, oldest = self._path(None), self.newest - self.window
            self.is_disturbed |= not self.sales.is_read  # An export is overwritten before anyone has read it.
            before = self.sales.files[path].rows.values() if self.sales.files else []
            kept = [row for row in before if row.period > oldest or row.units is None]
            self.sales.write(path, {row.key: row for row in [*kept, *rows]}.values())
        else:
            self._append(rows)

    def _append(self, rows):
        by_path = {}
        for row in rows:
            by_path.setdefault(self.path_for(row), []).append(row)
        for path, part in by_path.items():
            self.sales.update(path, part)

    def path_for(self, row):
        """The file that a row goes into. A period's stragglers come in a file of their own."""
        path = self._path(row)
        is_behind = self.layout == "periods" and self.now > 0 and row.period < self.newest
        return path.replace("sales/", f"sales/sent{self.now}_") if is_behind else path

    def _send_plan(self):
        reach = self.now + self.lead + self.horizon + 1
        if self.plan == "issued":
            issues = range(self.now if self.plans.files else self.shops[0].first, self.now + 1)
            rows = [self._issue(at, at + ahead) for at in issues for ahead in range(reach - self.now + 1)]
            self.plans.write("data/plan.csv", rows)
            return
        shops = self.shops if self.plan in ("by shop", "column") else self.shops[:1]
        rows = []
        for shop in shops:
            name = shop.name.lower() if self.plan in ("by shop", "column") else ""
            first = self.planned.get(name, shop.first if self.has_join else self.newest + 1)
            last = reach if self.plan in ("by day", "offers") else min(reach, shop.last)
            self.planned[name] = max(first, last + 1)
            rows += [row for period in range(first, last + 1) for row in self._plan_rows(shop, name, period)]
        if self.has_join and rows:
            self.plans.update("data/plan.csv", rows)
        elif self.layout == "periods" and rows:
            self.sales.update(f"data/sales/plan.{self.ending}", rows)
        else:
            self._append(rows)

    def _plan_rows(self, shop, name, period):
        price, slots = self.price(shop, period), self.periods.slots(period)
        if self.plan == "column":
            return [Row(shop.name, period, slot, price=price) for slot in slots if period > self.newest]
        day = slots[0] if self.periods.is_coarse else self.periods.start(period)
        return [Row(name and self.plan_prefix + name, period, day, price=price)] if price else []

    def _issue(self, issued, period):
        """An issue is a cent too high for each day that it looks ahead, so each has its own value."""
        price = round(self.price(self.shops[0], period) + (period - issued) / 100, 2)
        at = self.periods.instant(self.periods.start(issued), time(4))
        return Row("", period, self.periods.start(period), price=price, at=at, number=issued)

    def _spelled(self, moment):
        if not isinstance(moment, datetime):
            return f"{moment:%d.%m.%Y}" if "time_format" in self.options else str(moment)
        local = self.periods.local(moment)
        return local.isoformat() if self.has_offsets else f"{local:%Y-%m-%d %H:%M}"

    def _sales_frame(self, rows):
        columns = {"at": [self._spelled(row.at or row.slot) for row in rows]}
        if self.has_series and not self.names_by_file:
            columns["shop"] = [row.series for row in rows]
        if "key" in self.options:
            columns["receipt"] = [f"{row.series.lower()}-{row.slot:%Y%m%d%H}-{row.number}" for row in rows]
        if self.plan == "column":
            columns[self.feature] = [row.price for row in rows]
        return frame_of(columns | {"units": [row.units for row in rows]})

    def _plan_frame(self, rows):
        columns = {"day": [str(row.slot) for row in rows]}
        if self.plan == "by shop":
            columns[self.series_column] = [row.series for row in rows]
        if self.plan == "issued":
            columns["issued_at"] = [self.periods.local(row.at).isoformat() for row in rows]
        return frame_of(columns | {self.feature: [row.price for row in rows]})
