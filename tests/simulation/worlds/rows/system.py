"""The system that a world of rows takes its data from: its settings, its cases, and what it sends each morning."""

from dataclasses import replace
from datetime import UTC, date, datetime, time
from random import Random
from zoneinfo import ZoneInfo

from tests.simulation.home import IS_0_2
from tests.simulation.world import World
from tests.simulation.worlds.rows import cases, witness
from tests.simulation.worlds.rows.cases import DAY, Case
from tests.simulation.worlds.rows.deliveries import DATABASE, Deliveries
from tests.simulation.worlds.rows.expected import Log
from tests.simulation.worlds.rows.spelling import BOOLEANS, MISSING_CODE, Style

ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Pacific/Auckland")
# Each is shortly before a clock change, a leap day or a new year.
FIRST_DAYS = (date(2024, 2, 26), date(2024, 3, 7), date(2024, 3, 28), date(2024, 10, 24), date(2024, 12, 28))
LABELLED_DAYS = 30
ROLLING_WINDOW = 25 * DAY
CLASSES = {"two": (False, True), "several": ("low", "mid", "high"), "number": ()}
DECISIONS = (
    None,
    None,
    {"top": 5},
    {"top": 5},
    {"threshold": 0.3},
    {"costs": {"false_positive": 1, "false_negative": 3}},
)
OPTIONAL_FEATURES = ("visits", "rate", "plan", "member", "signup", "note", "status")


class System(World):
    """`layout` is `daily` for a file a day, `export` for one that is overwritten, or `database`."""

    is_forecast = False
    is_timed = True

    def __init__(self, seed, home):
        super().__init__(seed, home)
        random, self.seed = self.random, seed
        self.zone, self.first_day = random.choice(ZONES), random.choice(FIRST_DAYS)
        self.start = datetime.combine(self.first_day, time(6, 5), ZoneInfo(self.zone)).astimezone(UTC)
        self.classes = CLASSES[random.choice(["two", "two", "several", "number"])]
        self.layout = random.choice(["daily", "daily", "daily", "export", "export", "database"])
        self.features = ["serial", "amount", *(name for name in OPTIONAL_FEATURES if random.random() < 0.65)]
        self.key = random.choice([["id"], ["id"], ["id", "customer"]])
        self.id_format = random.choice(["{}", "N{}"])
        self.rows_a_day = random.choice([12, 24])
        self.has_default_recipe = random.random() < 0.05
        self.style = Style(
            self.zone,
            with_offset=random.random() < 0.3 and self.layout != "database",
            date_format=random.choice(["%Y-%m-%d", "%d.%m.%Y"]),
            missing=random.choice(["", str(MISSING_CODE)]),
            booleans=random.choice(BOOLEANS),
            label_booleans=random.choice(BOOLEANS),
        )
        self.first_style = self.style
        self.decision = Random(f"decision {seed}").choice(DECISIONS) if self.classes and not IS_0_2 else None
        self.settings = {"missing": [MISSING_CODE]} if self.style.missing else {}
        self.delay = self.label_wait = 0
        self.has_label_files = self.is_rolling = self.rows_come_ahead = self.positives_come_early = False
        self.orders = self.segments = None
        self.shows_later_state = False
        self.amount_factor, self.rate_step = 1, 0
        self.cases, self.drawn_days, self.order_days = {}, set(), set()
        self.unclear_keys = set()
        """Of the rows that this ingest has held back for changed features. Their later deliveries wait with them."""
        self.log = Log(self.delivered_rows)
        self.deliveries = Deliveries(home, self.log)
        witness.FITS.clear()

    @property
    def joined_features(self):
        orders = {"windows": ["orders_spent_3d", "orders_n_3d"], "frequency": ["spent", "n"], None: []}[self.orders]
        return [*orders, *(["segment"] if self.segments else [])]

    @property
    def is_one_file(self):
        return self.layout != "daily" and not self.has_label_files

    def sections(self):
        source = {"path": "data/cases/export.csv" if self.is_one_file else "data/cases/"}
        if self.layout == "database":
            query = "select * from cases" + " where at >= :since" * self.is_timed
            source = {"url": f"sqlite:///{DATABASE}", "query": query}
        source |= {"timezone": self.zone} | ({"key": self.key} if self.key else {}) | self.settings
        if self.is_timed:
            source |= {"time": "at", "delay": f"{self.delay}d"}
        if IS_0_2 and "signup" in self.features:
            source["types"] = {"signup": "date"}
        if joins := self._joins():
            source["join"] = joins
        model = {"target": "y", "features": self.features + self.joined_features, "recipe": "tabular"}
        model |= {"task": "classification"} if self.classes else {}
        model |= {"holdout_days": 8} if self.is_timed else {}
        if self.decision:
            model["decision"] = self.decision | ({"positive": self.classes[-1]} if len(self.classes) > 2 else {})
        if not self.has_default_recipe:
            model["estimator"] = f"{witness.__name__}.{'Classifier' if self.classes else 'Regressor'}"
        return {"source": source, "model": model}

    def _joins(self):
        joins = {"customers": {"path": "data/customers.csv", "on": ["customer"]}} if self.segments else {}
        if self.orders:
            step = {"windows": ["3d"]} if self.orders == "windows" else {"frequency": "1d"}
            sums = {"aggregate": {"spent": "sum", "n": "count"}, **step}
            joins["orders"] = {"path": "data/orders/", "time": "at", "on": ["customer"], **sums}
        return joins

    def cases_of(self, day):
        """The cases of a day, which are drawn when they are first asked for."""
        numbers = [self.id_format.format(day.toordinal() % 1000 * 100 + 10_000 + n) for n in range(self.rows_a_day)]
        if day not in self.drawn_days:
            self.drawn_days.add(day)
            random = Random(f"cases {self.seed} {day}")
            self.cases |= {number: self._draw_case(random, number, day) for number in numbers}
        return [self.cases[number] for number in numbers]

    def _draw_case(self, random, number, day):
        values = cases.draw_values(random, number, day)
        label = cases.draw_label(random, values, self.classes)
        final = values["due"] if "label_due" in self.settings else day
        arrives = final + (1 + self.delay + self.label_wait * (random.random() < 0.9)) * DAY
        if self.positives_come_early and label is True:
            arrives = min(arrives, day + random.randint(1, 3) * DAY)
        values["amount"] = round(values["amount"] * self.amount_factor, 2)
        values["rate"] += self.rate_step
        named = {"id", "customer", *self.features, *(["at"] * self.is_timed), self.settings.get("label_due")}
        values = {name: value for name, value in values.items() if name in named}
        is_listed = label is True or "default_label" not in self.settings
        return Case(values, label, day if self.rows_come_ahead else day + DAY, arrives if is_listed else None)

    def record(self, case, with_label=True):
        """A case's row as the system has it now."""
        if self.has_label_files:
            return dict(case.values)
        return case.values | {"y": case.label if case.label_sent and with_label else None}

    def label_record(self, case):
        return {name: case.values[name] for name in self.key} | {"y": case.label}

    def deliver(self):
        first = self.first_day - (LABELLED_DAYS + self.delay + self.label_wait) * DAY
        for count in range((self.today - first).days + self.rows_come_ahead):
            self.cases_of(first + count * DAY)
        everyone = list(self.cases.values())
        rows = [case for case in everyone if not case.row_sent and case.row_arrives <= self.today]
        labels = [case for case in everyone if not case.label_sent and (case.label_arrives or date.max) <= self.today]
        for case in labels:
            case.label_sent = True
            if self.shows_later_state and case.row_sent:
                case.values["status"] = "closed" if case.label == max(self.classes, default=None) else "settled"
        for case in rows:
            case.row_sent = True
        if self.layout != "daily":
            self.export()
        else:
            again = [] if self.has_label_files else [case for case in labels if case.row_sent and case not in rows]
            self.send("rows", [self.record(case) for case in again + rows])
        if self.has_label_files:
            self.send("labels", [self.label_record(case) for case in labels])
        self._deliver_orders(first - 2 * cases.ORDER_WINDOW)
        if self.segments and not self.deliveries.of("customers"):
            self.send_segments()

    def send(self, table, records):
        path = f"data/cases/{table}-{self.today}-{self.deliveries.count:03}.csv"
        self.deliveries.put(table, path, records, self.style)

    def export(self):
        sent = [case for case in self.cases.values() if case.row_sent]
        if self.is_rolling and self.today > self.first_day:
            sent = [case for case in sent if case.values["at"].date() >= self.today - ROLLING_WINDOW]
        path = DATABASE if self.layout == "database" else "data/cases/export.csv"
        self.deliveries.put("rows", path, [self.record(case) for case in sent], self.style)

    def send_segments(self):
        records = [{"customer": customer, "segment": segment} for customer, segment in self.segments.items()]
        self.deliveries.put("customers", "data/customers.csv", records, self.first_style)

    def _deliver_orders(self, first):
        days = sorted({first + count * DAY for count in range((self.today - first).days)} - self.order_days)
        if self.orders and days:
            self.order_days.update(days)
            orders = [order for day in days for order in cases.draw_orders(self.seed, day)]
            style = replace(self.first_style, with_offset=False)
            self.deliveries.put("orders", f"data/orders/{days[-1]}.csv", orders, style)

    def hold_back(self, delivery, changed, earlier):
        """The word that a halt of this delivery must hold, if it should halt, and the keys that then stay out."""
        style, records = delivery.style, delivery.keyed()
        columns = delivery.records[0].keys()
        if style.renamed in columns:
            return style.renamed, set(records)
        asks = style.capitals in columns and "spellings" not in self.settings and not IS_0_2
        causes = {
            "amount" if delivery.damage == "cell" else "line": delivery.records[-1:] if delivery.damage else [],
            "spellings": [record for record in delivery.records if asks and record[style.capitals]],
            "changed_features": self._unclear_changes(changed, earlier) if delivery.table == "rows" else [],
        }
        word = next((word for word, some in causes.items() if some), "")
        bad = [record for some in causes.values() for record in some]
        if bad and self.is_timed and (self.is_one_file or word == "changed_features"):
            days = {record["at"].date() for record in bad}
            return word, {key for key, record in records.items() if record["at"].date() in days}
        return word, set(records) if bad else set()

    @property
    def feature_rules(self):
        said = self.settings.get("changed_features")
        return {name: said.get(name) if isinstance(said, dict) else said for name in self.features}

    def _unclear_changes(self, changed, earlier):
        """The rows, before and after, whose features changed while their label did not: a correction or a leak."""
        open_ = [name for name, rule in self.feature_rules.items() if rule is None]
        if not self.is_timed or IS_0_2:
            return []
        pairs = {key: (earlier[key], record) for key, record in changed.items() if key in earlier}
        self.unclear_keys |= {
            key
            for key, (old, new) in pairs.items()
            if old.get("y") == new.get("y") and any(old[name] != new[name] for name in open_)
        }
        return [record for key in self.unclear_keys & pairs.keys() for record in pairs[key]]

    def takes_out(self, delivery, lost):
        """Which of the rows that a delivery has lost leave the table. Its oldest stay, as in a rolling window."""
        if not self.is_timed:
            return lost if not self.key or delivery.keyed().keys() <= delivery.seen.keys() else set()
        if delivery.halt:
            return set()  # They may have moved to a halted day.
        oldest = min(record["at"] for record in delivery.records)
        return {key for key in lost if delivery.seen[key]["at"] > oldest}

    def delivered_rows(self):
        return self.log.timed_rows(self.feature_rules) if self.is_timed else self.log.untimed_rows()

    def expected(self):
        """The rows that should be published, by their id, with the columns of the joins."""
        rows = self.delivered_rows()
        if "default_label" in self.settings:
            rows |= {key: row | {"y": False} for key, row in rows.items() if row["y"] is None and self.is_due(row)}
        return rows

    def joined(self, rows):
        """These rows with what the joins give them."""
        segments, orders = self.log.newest("customers"), {customer: [] for customer in cases.CUSTOMERS}
        for order in self.log.newest("orders").values():
            orders[order["customer"]].append(order)
        summed = {"windows": cases.orders_in_window, "frequency": cases.orders_of_day_before}.get(self.orders)
        return [
            row
            | ({"segment": segments.get(row["customer"], {}).get("segment")} if self.segments else {})
            | (summed(orders[row["customer"]], row["at"]) if summed else {})
            for row in rows
        ]

    def is_due(self, row):
        """Whether its label is final, with the delay passed."""
        return not self.is_timed or max(row["at"].date(), row.get("due", date.min)) + self.delay * DAY < self.today
