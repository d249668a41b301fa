"""What befalls the deliveries of rows and labels. A `pick` is a share of the way through what can be picked."""

from dataclasses import replace

from tests.simulation.home import IS_0_2
from tests.simulation.world import step
from tests.simulation.worlds.rows.cases import CUSTOMERS, DAY
from tests.simulation.worlds.rows.spelling import BOOLEANS
from tests.simulation.worlds.rows.system import System

PICKS = [0.0, 0.3, 0.6, 0.8, 0.9, 0.95, 0.99]


def chosen(items, pick):
    return items[int(pick * len(items))] if items else None


class Accidents(System):
    def _settled_files(self):
        """The files of rows and labels that were taken in whole, and that nobody has copied."""
        files = [one for one in self.deliveries.files if one.table == "labels" or self.layout == "daily"]
        files = [one for one in files if one.table in ("rows", "labels") and one.is_read and not one.halt]
        return [one for one in files if not one.copies and one.style.label_key in ("{}", "{}.0")]

    def _resend(self, some, with_label=True):
        if self.layout == "daily":
            self.send("rows", [self.record(case, with_label) for case in some])
        else:
            self.export()

    @step(0.7, what=["rows", "labels"], days=[1, 2, 4])
    def come_late(self, what, days):
        """What tomorrow should bring comes some days later, after newer deliveries."""
        if what == "labels" and self.layout == "database":
            return False  # `:since` leaves those to the next retrain.
        tomorrow = self.today + DAY
        self.cases_of(self.today + self.rows_come_ahead * DAY)
        for case in self.cases.values():
            if what == "rows" and case.row_arrives == tomorrow:
                case.row_arrives += days * DAY
            if what == "labels" and case.label_arrives == tomorrow:
                case.label_arrives += days * DAY
        return True

    @step(0.4, pick=PICKS)
    def repeat_file(self, pick):
        if not (file := chosen(self._settled_files(), pick)):
            return False
        file.copies += 1
        self.home.write(file.path.replace(".csv", " (1).csv"), file.text())
        return True

    @step(0.4, pick=PICKS)
    def rename_file(self, pick):
        if not (file := chosen(self._settled_files(), pick)):
            return False
        path = file.path.replace(".csv", "-final.csv")
        self.home.rename(file.path, path)
        file.path, file.is_read = path, False
        return True

    @step(0.4, pick=PICKS)
    def archive_file(self, pick):
        files = self._settled_files()
        if not (file := chosen(files, pick)) or len(self.deliveries.of(file.table)) < 2:
            return False
        self.deliveries.remove(file)
        return True

    @step(0.5, days=[2, 4, 9])
    def overlap(self, days):
        """The newest days' rows come again, as they stand."""
        if self.layout != "daily":
            return False
        self._resend([case for case in self.cases.values() if case.row_sent][-days * self.rows_a_day :])
        return True

    @step(0.5, how=["rows", "line", "cell"])
    def damage_newest_file(self, how):
        """It loses its last rows or the end of its last line, or gets a number that is none."""
        file = chosen(self.deliveries.of("rows"), 0.999)
        if not file or file.copies or file.style.renamed or not self.log.publishes or self.layout == "database":
            return False
        if file.path.endswith("-final.csv") and not file.is_read:
            return False  # Renamed and changed between two ingests, it would be another delivery.
        if how == "rows":
            file.records = file.records[: max(len(file.records) - 5, 1)]
        else:
            file.damage = how
        self.deliveries.write(file)
        return True

    @step(1.2, column=["amount", "amount", "at", "y"], pick=PICKS, how=["in place", "with label", "without label"])
    def correct(self, column, pick, how):
        """The system corrects a case. Where it sends a file a day, it edits the old file or sends the row again."""
        sent = [case for case in self.cases.values() if case.label_sent or column != "y"]
        sent = [case for case in sent if case.row_sent and case.values["id"] in self.log.versions["rows"]]
        case = chosen(sent[-3 * self.rows_a_day :] if self.layout == "database" else sent, pick)
        if not case or (column == "at" and not self.is_timed) or (column, self.layout) == ("y", "database"):
            return False
        if column == "y":
            others = [label for label in self.classes if label != case.label]
            case.label = others[0] if others else round(case.label + 7, 2)
        else:
            case.values[column] = case.values["at"] - DAY if column == "at" else round(case.values[column] + 9, 2)
        table = "labels" if column == "y" and self.has_label_files else "rows"
        key = case.values["id"]
        files = [one for one in self._settled_files() if one.table == table and key in one.seen]
        if how == "in place" and files:
            value = case.label if column == "y" else case.values[column]
            files[-1].records = [one | {column: value} if one["id"] == key else one for one in files[-1].records]
            self.deliveries.write(files[-1])
        elif table == "labels":
            self.send("labels", [self.label_record(case)])
        else:
            self._resend([case], with_label=how != "without label" or column == "y")
        return True

    @step(0.8)
    def show_later_state(self):
        """From here on, the system changes a case's `status` when its outcome is known."""
        self.shows_later_state = "status" in self.features
        return self.shows_later_state

    @step(0.8, what=["labels", "member", "plan"], booleans=range(len(BOOLEANS)))
    def respell(self, what, booleans):
        """Another tool writes the files from here on."""
        if not self.log.publishes:
            return False
        if what == "member":
            self.style = replace(self.style, booleans=BOOLEANS[booleans])
        elif what == "plan" or len(self.classes) > 2:
            self.style = replace(self.style, capitals="plan" if what == "plan" else "y")
        else:
            self.style = replace(self.style, label_booleans=BOOLEANS[booleans])
        return True

    @step(lambda self: 0.8 * self.has_label_files, change=["decimal", "prefix", "note"])
    def change_label_files(self, change):
        """Their keys are written as decimals or get a prefix, which matches no row, or they gain a column of notes."""
        if not self.has_label_files or (change == "decimal" and self.id_format != "{}"):
            return False
        changes = {"decimal": {"label_key": "{}.0"}, "prefix": {"label_key": "case-{}"}, "note": {"label_note": True}}
        self.style = replace(self.style, **changes[change])
        return True

    @step(0.3)
    def rename_column(self):
        if not self.log.publishes:
            return False
        self.style = replace(self.style, renamed="amount")
        return True

    @step(0.4)
    def change_unit(self):
        """New cases have their amounts in cents."""
        self.amount_factor = 100

    @step(0.4, accident=False)
    def raise_rates(self):
        """An ordinary change, too small to matter."""
        self.rate_step = 0.01

    @step(0.4, padded=[False, True])
    def join_customers(self, padded):
        """The team adds a feature from a table of customers, whose numbers may be padded with zeros."""
        if self.segments:
            return False
        self.segments = {customer.zfill(6 * padded): segment for customer, segment in CUSTOMERS.items()}
        self.send_segments()
        return True

    @step(lambda self: 0.3 * bool(self.segments), pick=PICKS)
    def move_customer(self, pick):
        if not self.segments:
            return False
        customer = chosen(list(self.segments), pick)
        self.segments[customer] = "trade" if self.segments[customer] == "retail" else "retail"
        self.send_segments()
        return True

    @step(lambda self: 4 * bool(self.faults()), accident=False, by_setting=[False, True])
    def mend(self, by_setting):
        """Someone does what the halts ask for, or has the system write as it did, and send its files again."""
        halts, before = {one.halt for one in self.deliveries.files}, dict(self.settings)
        if "changed_features" in halts:
            by_column = {"amount": "apply"} | ({"status": "ignore"} if "status" in self.features else {})
            self.settings["changed_features"] = by_column if by_setting else "ignore"
        if "spellings" in halts and by_setting and not IS_0_2:
            self.settings["spellings"] = "merge"
        capitals = self.style.capitals if "spellings" in self.settings else ""
        self.style = replace(self.style, capitals=capitals, renamed="", label_key="{}")
        for file in list(self.deliveries.files):
            if file.halt and self.settings != before:
                file.is_read = False
            if file.damage or file.style.renamed or (file.style.capitals and not capitals and not file.copies):
                file.damage, file.style = "", replace(file.style, capitals=capitals, renamed="")
                self.deliveries.write(file)
            if file.table == "labels" and file.style.label_key.startswith("case"):
                file.style = replace(file.style, label_key="{}")
                self.deliveries.write(file)
