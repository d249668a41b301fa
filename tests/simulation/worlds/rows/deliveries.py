"""The deliveries of a world of rows: writing them, and what an ingest should make of each."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field

from tests.simulation.worlds.rows.expected import Publish, Version
from tests.simulation.worlds.rows.spelling import Style, as_csv

DATABASE = "data/system.db"
UNREADABLE_NUMBER = "12..5x"


@dataclass(eq=False)
class Delivery:
    number: int
    table: str
    """`rows`, `labels`, or a join's name."""
    path: str
    records: list
    style: Style
    damage: str = ""
    """`cell` for a bad number in the last row, or `line` for a last line that is cut off."""
    copies: int = 0
    is_read: bool = False
    """Whether an ingest has seen it as it stands."""
    seen: dict = field(default_factory=dict)
    """The last record of each key that an ingest has taken from it."""
    halt: str = ""
    """A word that the halt which stands on it must hold."""

    def text(self):
        lines = self.style.lines(self.records, self.table == "labels")
        if self.damage == "cell":
            lines[-1][lines[0].index("amount")] = UNREADABLE_NUMBER
        return as_csv(lines) if self.damage != "line" else as_csv([*lines[:-1], lines[-1][:2]])

    def keyed(self):
        """Its records under the keys that they match. A number with `.0` still matches."""
        spelt = self.style.label_key.removesuffix(".0") if self.table == "labels" else "{}"
        return {spelt.format(record.get("id") or record["customer"]): record for record in self.records}


class Deliveries:
    """The files in the source, from the one that was written first."""

    def __init__(self, home, log):
        self.home, self.log, self.files, self.count = home, log, [], 0
        self.originals = {}
        """By its text, the number of the delivery that was first taken in whole with it."""

    def of(self, table):
        return [one for one in self.files if one.table == table]

    def put(self, table, path, records, style):
        """Writes a new delivery, or overwrites the one at that path."""
        if not records:
            return
        self.count += 1
        found = next((one for one in self.files if one.path == path), None)
        delivery = found or Delivery(self.count, table, path, records, style)
        delivery.records, delivery.style, delivery.damage = records, style, ""
        self.write(delivery)

    def write(self, delivery):
        self.files = [*(one for one in self.files if one is not delivery), delivery]
        delivery.is_read = False
        if delivery.path != DATABASE:
            self.home.write(delivery.path, delivery.text())
            return
        header, *rows = delivery.style.lines(delivery.records)
        with closing(sqlite3.connect(self.home.root / DATABASE)) as database, database:
            database.execute("drop table if exists cases")
            database.execute(f"create table cases ({', '.join(header)})")
            cells = [[cell or None for cell in row] for row in rows]
            database.executemany(f"insert into cases values ({', '.join('?' * len(header))})", cells)

    def remove(self, delivery):
        self.files.remove(delivery)
        self.home.remove(delivery.path)

    def take_in(self, hold_back, takes_out, is_rebuild=False):
        """Logs what is new or changed.

        `hold_back(delivery, changed, earlier)` gives the word of a halt and the keys that it keeps out, where
        `earlier` has the newest record of each key. `takes_out(delivery, keys)` says which of the keys that a
        delivery has lost leave the table.
        """
        publish, earlier = Publish(), self.log.newest("rows")
        for delivery in [one for one in self.files if not one.is_read]:
            records, table = delivery.keyed(), delivery.table
            changed = {key: record for key, record in records.items() if delivery.seen.get(key) != record}
            delivery.is_read, text = True, delivery.text()
            if not delivery.seen and text in self.originals:
                self.log.copy(self.originals[text], delivery.number, records, publish)
                delivery.seen, delivery.halt = records, ""
                continue
            delivery.halt, kept_out = hold_back(delivery, changed, earlier)
            if delivery.halt and kept_out >= records.keys():
                continue
            if not delivery.halt:
                self.originals.setdefault(text, delivery.number)
            changed = {key: record for key, record in changed.items() if key not in kept_out}
            lost = takes_out(delivery, delivery.seen.keys() - records.keys()) if table == "rows" else ()
            publish.added += [(table, key, Version(delivery.number, record)) for key, record in changed.items()]
            publish.removed += [(table, key, delivery.number) for key in lost]
            delivery.seen = {key: record for key, record in (delivery.seen | changed).items() if key not in lost}
            earlier |= changed if table == "rows" else {}
        if is_rebuild:
            held = {(one.number, key) for one in self.files for key in (one.seen if one.halt else one.keyed())}
            publish.dropped = [
                (table, key, one.delivery)
                for table, keys in self.log.versions.items()
                for key in keys
                for one in self.log.held(table, key)
                if (one.delivery, key) not in held
            ]
        self.log.append(publish)
