"""What befalls the shops' deliveries, and how people mend it."""

# ruff: noqa: RET503 (a step returns False only where it does nothing)

from math import inf

from tests.simulation.home import IS_0_2
from tests.simulation.world import step
from tests.simulation.worlds.forecasts.shops import NAMES, OTHER_NAMES, Shops

# A step names a shop, a file or a row by its place from the end, so that it makes sense in any scenario.
PLACES = [0, 0, 0, 1, 1, 2, 3, 5]


def in_folder(weight):
    return lambda world: weight * (world.layout in ("periods", "shops") and not world.names_by_file)


def with_series(weight):
    return lambda world: weight * world.has_series


def with_plan(weight, *plans):
    return lambda world: weight * (world.plan in plans)


class Accidents(Shops):
    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.overlaps = set()
        """The strategies that would read the files rightly, where they overlap in time."""
        self.withdrawn_slots, self.shortest_horizon, self.extra_files = set(), self.horizon, 0

    def may_overlap(self, strategy):
        """Whether files may overlap in the way that this strategy describes. People do not belie their settings."""
        if self.is_log and self.options.get("strategy", strategy) != strategy:
            return False
        self.overlaps.add(strategy)
        self.is_disturbed = True
        return True

    @property
    def needs_mending(self):
        has_flaw = any(file.flaw for file in self.sales.files.values())
        is_respelled = "spellings" not in self.options and any(shop.name.isupper() for shop in self.shops)
        is_unsettled = self.is_log and bool(self.overlaps) and not self.options.keys() & {"key", "strategy"}
        return has_flaw or is_respelled or is_unsettled or bool(self.plan_prefix)

    def _shop(self, place):
        shops = [shop for shop in self.shops if shop.last == inf]
        return shops[-1 - place % len(shops)]

    def _files(self):
        """The sound files that hold sales, oldest first."""
        files = {path: file for path, file in self.sales.files.items() if not file.flaw and self._sales_in(path)}
        return sorted(files, key=lambda path: (self._sales_in(path)[-1].period, path))

    def _file(self, place):
        paths = self._files()
        return paths[-1 - place % len(paths)] if paths else None

    def _sales_in(self, path):
        return [row for row in self.sales.files[path].rows.values() if row.units is not None]

    def _new_path(self, word):
        self.extra_files += 1
        return f"data/sales/{word}{self.extra_files}.{self.ending}"

    def sent(self, periods, series=None):
        """What is true of these periods, as far as it has been sent."""
        unsent = {row.key for row in self.unsent}
        found = [rows for (name, period), rows in self.facts.items() if period in periods and series in (None, name)]
        return [row for rows in found for row in rows if row.key not in unsent]

    def _revise(self, row, to):
        rows = self.facts[row.series.lower(), row.period]
        rows[:] = [one for one in rows if one.key != row.key] + ([to] if to else [])

    @step(0.7, shop=[None, 0, 1], periods=[1, 1, 2, 4])
    def be_late(self, shop, periods):
        """The files of one shop, or of all, stop coming for a while."""
        self.is_disturbed = True
        self.late_until[None if shop is None else self._shop(shop).name.lower()] = self.now + 1 + periods

    @step(lambda world: 0.4 * (world.layout == "periods"), periods=[2, 3])
    def lose_a_period(self, periods):
        """The next period's file comes after those that follow it."""
        if self.layout != "periods":
            return False
        self.is_disturbed = True
        self.late_until[self.newest + 1] = self.now + 1 + periods

    @step(in_folder(0.4), file=PLACES)
    def repeat_file(self, file):
        if not in_folder(1)(self) or not (path := self._file(file)):
            return False
        self.is_disturbed = True
        self.sales.copy(path, self._new_path("copy"))

    @step(in_folder(0.4), file=PLACES)
    def rename_file(self, file):
        if not in_folder(1)(self) or not (path := self._file(file)):
            return False
        self.sales.rename(path, self._new_path("renamed"))

    @step(lambda world: 0.4 * (world.layout == "periods"), files=[1, 2])
    def archive(self, files):
        if self.layout != "periods" or len(self._files()) <= files:
            return False
        for path in self._files()[:files]:
            self.sales.remove(path)

    @step(in_folder(0.6), files=[2, 3, 9], leaves_them=[False, False, True])
    def compact(self, files, leaves_them):
        """The oldest files are merged into one. The job may die before it has removed them."""
        paths = self._files()[:files]
        if not in_folder(1)(self) or len(paths) < 2 or (leaves_them and not self.may_overlap("replace")):
            return False
        self.is_disturbed = True
        paths.sort(key=lambda path: self.sales.files[path].written)
        rows = {row.key: row for path in paths for row in self._sales_in(path)}
        self.sales.write(self._new_path("compacted"), rows.values())
        for path in [] if leaves_them else paths:
            self.sales.remove(path)

    @step(in_folder(0.6), periods=[1, 2, 3, 99])
    def export_again(self, periods):
        """Someone exports the newest periods once more, into a new file."""
        rows = self.sent(range(self.newest - periods + 1, self.newest + 1))
        if not in_folder(1)(self) or not rows or not self.may_overlap("replace"):
            return False
        self.sales.write(self._new_path("export"), rows)

    @step(0.8, file=PLACES, row=PLACES, factor=[0, 0.5, 1.1, 2, -0.1], in_place=[True, False])
    def correct(self, file, row, factor, in_place):
        """A figure is corrected in its file, or its shop's period is sent again. Returns can outweigh sales."""
        if not (path := self._file(file)):
            return False
        rows = self._sales_in(path)
        old = rows[-1 - row % len(rows)]
        new = old._replace(units=round(old.units * factor))
        if not in_place and not (in_folder(1)(self) and self.may_overlap("replace")):
            return False
        self.is_disturbed = True
        self._revise(old, new)
        if in_place:
            self.sales.update(path, [new])
        else:
            self.sales.write(self._new_path("correction"), self.sent([old.period], old.series.lower()))

    @step(0.3, file=PLACES, row=PLACES)
    def withdraw(self, file, row):
        """A row that should never have been there is deleted, from between others of its series."""
        if not (path := self._file(file)):
            return False
        name = self._sales_in(path)[-1].series
        rows = [one for one in self._sales_in(path) if one.series == name][1:-1]
        is_local_hour = self.periods.frequency == "1h" and not self.has_offsets
        if not rows or self.layout == "window" or is_local_hour:
            return False
        gone = rows[-1 - row % len(rows)]
        if sum(gone.key in one.rows for one in self.sales.files.values()) > 1:
            return False
        self.is_disturbed = True
        self._revise(gone, None)
        self.withdrawn_slots.add(gone.key[:2])
        self.sales.withdraw(path, gone.key)

    @step(0.8, file=PLACES, flaw=["cut", "cut", "bad cell", "lost column"])
    def spoil(self, file, flaw):
        """A file is caught half written, or has words for a number, or another name for the target."""
        if not (path := self._file(file)) or len(self._sales_in(path)) < 2:
            return False
        self.is_disturbed = True
        self.sales.write(path, self.sales.files[path].rows.values(), flaw)

    @step(with_series(0.4), shop=PLACES, only_case=[True, False])
    def rename_series(self, shop, only_case):
        shop = self._shop(shop)
        if not self.has_series or shop.name not in NAMES or shop.first > self.newest:
            return False
        self.is_disturbed = True
        if only_case:
            shop.name = shop.name.upper()
        else:
            self.renamed[shop.name] = f"{shop.name}_mall"
            shop.name = self.renamed[shop.name]
            self.planned[shop.name] = self.newest + 1

    @step(with_series(0.2))
    def open_series(self):
        if not self.has_series or len(self.shops) == len(NAMES):
            return False
        self.open_shop(self.newest + 1)

    @step(with_series(0.2), shop=PLACES)
    def end_series(self, shop):
        if sum(one.last == inf for one in self.shops) < 2:
            return False
        self._shop(shop).last = self.newest

    @step(0.2)
    def change_units(self):
        """From now on the sales come in a unit that is a hundred times smaller."""
        self.unit = 100

    @step(0.3, horizon=[1, 2, 7])
    def change_horizon(self, horizon):
        self.horizon, self.shortest_horizon = horizon, min(horizon, self.shortest_horizon)
        self.deliver()

    @step(with_plan(0.5, "column", "by day", "by shop", "issued"))
    def stop_plan(self):
        self.plan_has_stopped = True

    @step(with_plan(0.5, "by day", "by shop", "offers"), factor=[1.1, 100])
    def revise_plan(self, factor):
        """The plan's newest two weeks of prices change, rightly or not."""
        if self.plan not in ("by day", "by shop", "offers"):
            return False
        rows = [row for row in self.plans.files["data/plan.csv"].rows.values() if row.period > self.newest - 14]
        self.plans.update("data/plan.csv", [row._replace(price=round(row.price * factor, 2)) for row in rows])

    @step(with_plan(0.4, "by shop"))
    def respell_plan(self):
        """The plan is exported from another system, which has its own names for the shops."""
        if self.plan != "by shop":
            return False
        self._spell_plan(OTHER_NAMES)

    def _spell_plan(self, prefix):
        rows = self.plans.files["data/plan.csv"].rows
        self.plans.withdrawn |= {("data/plan.csv", key) for key in rows}
        names = {row.series: prefix + row.series.removeprefix(self.plan_prefix) for row in rows.values()}
        self.plans.write("data/plan.csv", [row._replace(series=names[row.series]) for row in rows.values()])
        self.plans.withdrawn -= {("data/plan.csv", key) for key in self.plans.files["data/plan.csv"].rows}
        self.plan_prefix = prefix

    @step(with_plan(0.3, "column", "by day", "by shop", "issued"))
    def rename_feature(self):
        """From the newest file on, the price has another name, and the pipeline file follows."""
        if not self.plan or self.feature != "price" or not self._files():
            return False
        self.feature = "unit_price"
        feed, path = (self.plans, "data/plan.csv") if self.has_join else (self.sales, self._file(0))
        feed.update(path, [])
        feed.reheaded.add(path)

    @step(lambda world: 0.2 + 1.5 * world.needs_mending, accident=False)
    def mend(self):
        """People repair the files, and do what the halts advise."""
        for path, file in list(self.sales.files.items()):
            if file.flaw:
                self.sales.write(path, file.rows.values())
        if self.plan_prefix:
            self._spell_plan("")
        self.plan_has_stopped, self.late_until = False, {}
        self.plan_has_frequency |= self.plan == "offers"
        if not IS_0_2 and any(shop.name.isupper() for shop in self.shops):
            self.options["spellings"] = "merge"
        if not IS_0_2 and self.is_log and len(self.overlaps) == 1 and "key" not in self.options:
            self.options["strategy"] = min(self.overlaps)
        self.deliver()
