"""The invariants of the published table: it equals what the deliveries say, or a halt stands that names the cause."""

from collections import Counter
from math import inf, isclose

from tests.simulation.world import expect
from tests.simulation.worlds.forecasts.accidents import Accidents

TABLE = "The published table equals what the deliveries say"
# By the manual, a series with fewer rows or events may be a slow one, whose silence is 0.
FEWEST_ROWS_OF_BUSY = 7
# So may one with a gap after this share of its periods.
BUSY_GAPS = 0.05


class Published(Accidents):
    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.halts, self.causes = [], {}
        self.settings_read, self.plan_matches_nothing = None, False
        self.targets = {}
        """The published target of each series and slot, once it has been checked."""

    def took_in(self, is_rebuild=False, of_sales=True):
        notices = self.home.table("notices")
        self.halts = list(notices.loc[notices["kind"].str.contains("halt"), "text"])
        self.causes, before = self._causes(), self._options()
        self.publishes.count += 1
        suspects = set(self.sales.files) & set(self.causes) if self.halts else set()
        is_new = self.sales.take_in(set(self.sales.files) if suspects and self.is_log else suspects)
        is_new |= self.plans.take_in(set(self.plans.files) & set(self.causes) if self.halts else set())
        if is_rebuild and of_sales:
            self.sales.rebuild()
        if is_rebuild and self.plan != "issued":
            self.plans.rebuild()
        settings = self.sections()
        if is_new or is_rebuild or settings != self.settings_read:
            after = self._options()
            self.publishes.add(any(not set(rows) & set(before.get(key, [None])) for key, rows in after.items()))
        self.settings_read = settings

    def rebuilt(self):
        """A rebuild that the sales' files refuse has rebuilt only the plan. A person then runs an ingest."""
        is_refused = "a rebuild needs" in self.home.last.text
        if is_refused:
            self.home.run("ingest")
        self.took_in(is_rebuild=True, of_sales=not is_refused)

    def undone(self):
        self.publishes.undo()
        self.is_disturbed = True

    def redone(self):
        """A redo of a log's sums ends with an ingest. One of the plan alone does not, so a person runs it."""
        self.publishes.redo()
        if self.is_log:
            if not (self.sales.is_read and self.plans.is_read and self.settings_read == self.sections()):
                self.home.run("ingest")
            self.took_in()

    def _options(self):
        feeds = {"sales": self.sales, "plans": self.plans}
        return {(name, key): rows for name, feed in feeds.items() for key, rows in feed.options().items()}

    def _causes(self):
        """Why each file might halt."""
        causes = {}
        for path, file in self.sales.files.items():
            if file.flaw:
                causes[path] = file.flaw
            elif "spellings" not in self.options and any(row.series.isupper() for row in file.rows.values()):
                causes[path] = "a respelled series"
            elif self.is_log and self.is_disturbed and ("key" not in self.options or self.periods.is_coarse):
                causes[path] = "overlapping or missing files"
            elif self.plan == "column" and self.feature != "price":
                causes[path] = "a renamed feature"
            elif not self.is_log and self.periods.frequency == "1h" and "replace" in self.overlaps:
                causes[path] = "a correction that may be another shop's file"
        if self.has_join and (self.feature != "price" or (self.plan == "offers" and not self.plan_has_frequency)):
            causes["data/plan.csv"] = "a renamed feature, or days that may be weeks"
        return causes

    def faults(self):
        found = [f"{path} has a {cause}" for path, cause in self.causes.items() if cause in ("bad cell", "lost column")]
        if self.plan_matches_nothing:
            found.append("the plan has other names for the shops")
        return found + [f"a halt: {text}" for text in self.halts]

    def check(self):
        if self.settings_read != self.sections():
            return False
        for text in self.halts:
            # A log's sums are made of many files, so a halt of theirs names the folder.
            is_named = any(
                path.rsplit("/")[-1] in text or (self.is_log and "data/sales" in text) for path in self.causes
            )
            expect(
                is_named,
                "A halt has a cause, and names its file",
                f"{text} The causes are {set(self.causes.values())}.",
            )
        data = self.home.export("data")
        rows = [] if data is None or data.empty else [row for row in data.to_dict("records") if row.get("units")]
        names = {row[self.series_column] for row in rows} if self.has_series else set()
        expect(len(names) == len({name.lower() for name in names}), "A series is published under one spelling", names)
        by_key = {(self.series_of(row), self.periods.slot_of(row["time"])): row for row in rows}
        expect(len(by_key) == len(rows), "A series has one row for each time", f"{len(rows)} for {len(by_key)} times")
        self.targets = {key: float(row["units"]) for key, row in by_key.items()}
        self._check_targets()
        planned = {row.series for rows in self.plans.options().values() for row in rows if row}
        self.plan_matches_nothing = self.plan == "by shop" and bool(planned and names) and not planned & names
        if self.plan and self.feature == "price":
            self._check_prices(by_key)
        return True

    def series_of(self, row):
        name = row.get("series") or row.get(self.series_column) if self.has_series else self.shops[0].name
        return name.lower()

    def _check_targets(self):
        said, rows_of = {}, Counter()
        for key, rows in self.sales.options().items():
            units = [None if row is None else row.units for row in rows]
            if any(one is not None for one in units):
                said.setdefault(key[:2], []).append(units)
                rows_of[key[0]] += 1
        for key, parts in said.items():
            got, may_be_absent = self.targets.get(key), all(None in units for units in parts)
            if self.is_log:
                low, high = (sum(pick(one or 0 for one in units) for units in parts) for pick in (min, max))
                may_be_absent |= any(None in units for units in parts) or bool(self.halts)
                is_right = may_be_absent if got is None else low <= got <= high
                wanted = low if low == high else f"{low} to {high}"
            else:
                wanted = parts[0]
                is_right = got in wanted or (may_be_absent and got == 0 and self.fills_zeros)
            expect(is_right, TABLE, f"{key[0]} has {got} at {key[1]}, and they say {wanted}. Halts: {self.halts}")
        for key in self.targets.keys() - said.keys():
            is_busy = not self._is_slow(key[0]) and rows_of[key[0]] >= FEWEST_ROWS_OF_BUSY
            may_be_zero = self.fills_zeros and (key in self.withdrawn_slots or not is_busy)
            expect(self.targets[key] == 0, TABLE, f"{key[0]} has {self.targets[key]} at {key[1]}, and they have none")
            expect(may_be_zero, "Sales that have not been delivered are not 0", f"{key[0]} has 0 at {key[1]}")
        self._check_quiet_periods({key for key, parts in said.items() if all(None not in units for units in parts)})

    @property
    def fills_zeros(self):
        return self.is_log or "absent" in self.options

    def _is_slow(self, name):
        return any(shop.is_slow and name.startswith(shop.name.lower().split("_")[0]) for shop in self.shops)

    def _check_quiet_periods(self, certain):
        """Between two of a slow shop's sales, a day that the other shops have reported is 0."""
        days = {slot for _, slot in certain}
        for shop in (shop for shop in self.shops if shop.is_slow and not self.halts and not self.is_disturbed):
            own = [self.periods.of(slot) for name, slot in certain if name == shop.name.lower()]
            for period in range(min(own, default=0), max(own, default=0)):
                day = self.periods.start(period)
                if self.is_quiet(shop, period) and day in days and not self._is_unlikely_silence(own, period):
                    got = self.targets.get((shop.name.lower(), day))
                    expect(got == 0, "A delivered day without sales is 0", f"{shop.name} has {got} on {day}")

    def _is_unlikely_silence(self, sold, period):
        """By the manual, a log's series is busy until it has shown gaps, and a gap of two days is then missing."""
        before = {one for one in sold if one < period}
        gaps, length = sum(one + 1 not in before for one in before) - 1, min(set(sold) - before) - max(before) - 1
        return self.is_log and len(before) > 1 and gaps < BUSY_GAPS * len(before) and length > 1

    def _check_prices(self, by_key):
        options = self.plans.options() if self.has_join else self.sales.options()
        for (name, slot), row in by_key.items():
            got = float(row["price"]) if row.get("price") else None
            wanted = self.prices_known(options, name, slot)
            is_right = any(one == got or (one and got and isclose(one, got)) for one in wanted)
            expect(is_right, "A row has the feature that was known for it", f"{name} has {got} at {slot}, not {wanted}")

    def prices_known(self, options, name, slot):
        """The prices that a row may have. Of issues, it has the newest that its earliest forecast had."""
        period = self.periods.of(slot)
        day = slot if self.periods.is_coarse or self.plan == "column" else self.periods.start(period)
        owner = name if self.plan in ("by shop", "column") else ""
        newest = period - self.horizon + 1 - self.lead
        found = []
        for number in range(newest, newest - 12, -1) if self.plan == "issued" else [0]:
            rows = options.get((owner, day, number), [None])
            found += [row.price for row in rows if row]
            if None not in rows:
                return found
        return [*found, None]

    def last_known(self, name):
        """The newest period in which a series has a published target."""
        return max((self.periods.of(slot) for series, slot in self.targets if series == name), default=-inf)
