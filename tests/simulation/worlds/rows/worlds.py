"""The kinds of world of rows, and the requests that they send to serve."""

from dataclasses import replace
from statistics import fmean

from tests.simulation.home import IS_0_2
from tests.simulation.world import expect, step
from tests.simulation.worlds.rows.accidents import PICKS, Accidents
from tests.simulation.worlds.rows.cases import CUSTOMERS
from tests.simulation.worlds.rows.invariants import Invariants, agree


class TimedRows(Accidents, Invariants):
    kind = "rows"
    keys = ("time", "id")
    is_trained = True

    def __init__(self, seed, home):
        super().__init__(seed, home)
        random = self.random
        self.delay = random.choice([0, 2, 2, 5, 12])
        self.has_label_files = self.layout != "database" and random.random() < 0.5
        self.is_rolling = self.layout == "export" and random.random() < 0.3
        self.positives_come_early = random.random() < 0.4
        self.orders = random.choice([None, None, None, "frequency", "frequency" if IS_0_2 else "windows"])
        self.rows_come_ahead = not self.orders and random.random() < 0.3
        self.segments = dict(CUSTOMERS) if random.random() < 0.2 else None
        drawn = {
            "label_due": random.choice([None, None, None, "due"]),
            "default_label": random.choice([None, None, self.style.cell("y", False)]),
            "changed_features": random.choice([None, None, None, "ignore", "apply"]),
        }
        if len(self.classes) != 2:
            del drawn["default_label"]
        self.settings |= {name: value for name, value in drawn.items() if value and not IS_0_2}
        if not self.delay and self.layout != "database" and not self.settings.keys() & {"label_due", "default_label"}:
            # Nine labels in ten may take days, of which the pipeline file says nothing.
            self.label_wait = random.choice([0, 4])
            self.starts_with_accident = bool(self.label_wait)

    def request(self):
        return self.as_published(list(self.expected().values())[-3:]) or None

    @step(
        lambda self: 1.5 * self.is_trained,
        accident=False,
        spelling=["source", "published", "json"],
        pick=PICKS,
        changed=[False, True],
    )
    def post_published_rows(self, spelling, pick, changed):
        """Serve answers them as the daily run did. Trying other values on them changes nothing."""
        rows, before = self.expected(), self.current_predictions()
        production = str(self.home.status().get("production"))
        keys = [key for key, one in before.items() if one["version"] == production and key[0] in rows]
        keys = [key for key in keys if key[0] not in self.requested][int(pick * len(keys)) :][:40]
        if not keys:
            return
        some = [rows[number] | ({"amount": 1.0} if changed else {}) for number, _ in keys]
        answers = self._post(some, spelling)
        for key, answer in zip(keys, answers, strict=True):
            if not changed and self.predicted_from.get(key) == self.as_published([rows[key[0]]])[0]:
                expect(agree(before[key], answer), "Serve answers as the daily run does", f"{answer}, {before[key]}")
        after = self.current_predictions()
        differing = [(before.get(key), one) for key, one in after.items() if before.get(key) != one]
        expect(not differing, "A request for a published row changes no prediction", differing[:1])

    @step(lambda self: self.is_trained, accident=False, spelling=["source", "published", "json"], count=[1, 5])
    def post_new_rows(self, spelling, count):
        """Cases are sent as they happen, before any delivery has them. The answers become their predictions."""
        if self.home.status().get("production") is None or self.rows_come_ahead or self.orders == "windows":
            return
        some = [case.values for case in self.cases_of(self.today)[:count] if case.values["id"] not in self.requested]
        if not some:
            return
        answers = self._post(some, spelling)
        self.requested |= {row["id"] for row in some}
        current = self.current_predictions()
        for row, answer in zip(some, answers, strict=True):
            stored = current.get((row["id"], str(self.today)))
            expect(stored and agree(stored, answer), "Serve's answer for a new row is recorded", f"{answer}, {stored}")

    def _post(self, rows, spelling):
        """Posts rows with their cells as the source has them, as they are published, or with JSON's booleans."""
        body = self.as_published(rows)
        for sent, row in zip(body, rows, strict=True):
            if spelling == "source":
                del sent["time"]
                spelt = self.first_style.cells({name: row[name] for name in row.keys() & {"at", "signup"}})
                missing = float(self.style.missing) if self.style.missing else None
                sent |= spelt | ({"visits": missing} if row.get("visits", 0) is None else {})
            if spelling == "json" and "member" in row:
                sent["member"] = row["member"]
        status, answer = self.home.post(body)
        expect(status == 200, "Serve takes a row that a delivery could hold", f"{status} {answer} for {body[0]}")
        return answer["rows"]

    def error(self, predictions):
        found = predictions.to_dict("records") if "id" in predictions else []
        return fmean(self.loss(one, self.cases[one["id"]].label) for one in found) if found else None

    def change_unknown(self, twin, day):
        """Labels that were not due by then become others, and later orders larger."""
        changed = False
        for file in self.deliveries.files:
            if file.table == "orders":
                records = [one | {"spent": 999.0} if one["at"].date() > day else one for one in file.records]
            elif file.table == "labels" or (self.layout != "database" and "y" in file.records[0]):
                records = [self._relabelled(one, day) for one in file.records]
            else:
                continue
            if records != file.records and file.is_read and not file.halt:
                twin.write(file.path, replace(file, records=records).text())
                changed = True
        return changed

    def _relabelled(self, record, day):
        was_due = (day - self.cases[record["id"]].values["at"].date()).days > self.delay
        if was_due or record["y"] is None:
            return record
        return record | {"y": next((one for one in self.classes if one != record["y"]), 1.0)}


class OnlyIngested:
    """Never trains, which is so cheap that it can have many more accidents."""

    operator_steps = ("skip_day", "ingest", "undo", "redo", "rebuild")
    second_version_share, step_factor, is_trained = 0, 2, False

    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.rows_a_day = 4

    @step(0, accident=False)
    def train(self):
        self.home.run("ingest")
        self.took_in()

    @step(4, accident=False)
    def next_day(self):
        self.home.clock.move_to(self.next_run())
        self.deliver()
        self.train()


class IngestedRows(OnlyIngested, TimedRows):
    kind = "rows-ingested"


class UntimedRows(Accidents, Invariants):
    """A table without a time. Its labels come in its rows, two days after them."""

    kind = "table"
    is_timed = False

    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.rows_a_day, self.delay = 8, 2
        self.features = [name for name in self.features if name != "signup"]
        if self.layout == "export" and self.random.random() < 0.5:
            self.key = []
        self.keys = tuple(self.key) or ("serial",)
        self.segments = dict(CUSTOMERS) if self.random.random() < 0.2 else None

    def request(self):
        return self.as_published(list(self.expected().values())[-3:]) or None


class IngestedTable(OnlyIngested, UntimedRows):
    kind = "table-ingested"
