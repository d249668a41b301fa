"""What the deliveries say, by the rules of docs/sources.md: a log of what each ingest saw, replayed from the start."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

SOURCES, JOINS = {"rows": "main", "labels": "main"}, ("customers", "orders")


class Version(NamedTuple):
    """A row or a label, as one delivery had it."""

    delivery: int
    record: dict
    is_held: bool = True
    """False once a rebuild has found it gone from the source. It may then still give a row's features."""


@dataclass
class Publish:
    """What one ingest changed. Each entry starts with the table's name and the row's key."""

    added: list = field(default_factory=list)
    removed: list = field(default_factory=list)
    """With the delivery that took the row out."""
    dropped: list = field(default_factory=list)
    """With the delivery in which a rebuild did not find it."""
    is_undone: bool = False

    def of_source(self, source):
        """Its part in the main source, which has the rows and the labels, or in a join."""
        parts = self.added, self.removed, self.dropped
        return Publish(*([one for one in part if SOURCES.get(one[0], one[0]) == source] for part in parts))


class Log:
    def __init__(self, published_rows):
        self.published_rows = published_rows
        """A function that gives the main table."""
        self.publishes, self.done, self.undone = [], [], []
        """`done` and `undone` have, for each ingest or redo that changed something, its publishes by source."""
        self.versions = defaultdict(lambda: defaultdict(list))
        """For each table and key, the versions from the oldest on."""

    def append(self, publish):
        before, parts = self._contents(), {source: [publish.of_source(source)] for source in ("main", *JOINS)}
        self.publishes += [part for [part] in parts.values()]
        self._apply(publish)
        self._note(parts, before)

    def undo(self):
        if self.done:
            self.undone.append(self.done.pop())
            self._replay(self.undone[-1], is_undone=True)

    def redo(self):
        if self.undone:
            before, parts = self._contents(), self.undone.pop()
            self._replay(parts, is_undone=False)
            self._note(parts, before)

    def join_since(self, count):
        """Makes one ingest of those after the first `count`."""
        joined = {}
        for source, found in (item for one in self.done[count:] for item in one.items()):
            joined.setdefault(source, []).extend(found)
        self.done[count:] = [joined] if joined else []

    def copy(self, original, delivery, records, pending):
        """A copy says what its original said, at the same place, so what was undone stays out."""
        left = dict(records)
        for publish in reversed([*self.publishes, pending]):
            for place, (table, key, version) in reversed(list(enumerate(publish.added))):
                if version.delivery == original and left.pop(key, None):
                    publish.added.insert(place, (table, key, version._replace(delivery=delivery)))
        self._replay({}, is_undone=False)

    def _contents(self):
        labels = {(key, one.record["y"]) for key, found in self.versions["labels"].items() for one in found}
        return {"main": (self.published_rows(), labels)} | {join: self.newest(join) for join in JOINS}

    def _note(self, parts, before):
        """What changes nothing cannot be undone by itself, and goes with the last that changed its table."""
        after = self._contents()
        changed = {source: found for source, found in parts.items() if before[source] != after[source]}
        for source in parts.keys() - changed.keys():
            next((one[source] for one in reversed(self.done) if source in one), []).extend(parts[source])
        self.done += [changed] if changed else []

    def _replay(self, parts, is_undone):
        for publish in (one for found in parts.values() for one in found):
            publish.is_undone = is_undone
        self.versions.clear()
        for publish in self.publishes:
            if not publish.is_undone:
                self._apply(publish)

    def _apply(self, publish):
        for table, key, version in publish.added:
            self.versions[table][key].append(version)
        for table, key, delivery in publish.removed:
            self.versions[table][key] = [one for one in self.versions[table][key] if one.delivery != delivery]
        for table, key, delivery in publish.dropped:
            found = self.versions[table][key]
            found[:] = [one._replace(is_held=False) if one.delivery == delivery else one for one in found]

    def newest(self, table):
        """Each key's last record."""
        return {key: held[-1].record for key in self.versions[table] if (held := self.held(table, key))}

    def held(self, table, key):
        return [one for one in self.versions[table].get(key, ()) if one.is_held]

    def label(self, key):
        """The last label from a file of labels, or else from a row. Each delivery counts with its last word."""
        for table in ("labels", "rows"):
            last_words = {}
            for one in self.held(table, key):
                last_words.pop(one.delivery, None)
                last_words[one.delivery] = one.record.get("y")
            if given := [label for label in last_words.values() if label is not None]:
                return given[-1]
        return None

    def timed_rows(self, rules):
        """Each key's row. `rules` has each feature's `changed_features`, which may be None."""
        rows = self.newest("rows")
        for key, newest in rows.items():
            records = [one.record for one in self.versions["rows"][key]]
            unlabelled = [record for record in records if record.get("y") is None]
            sources = {"apply": newest, "ignore": records[0], None: unlabelled[-1] if unlabelled else records[0]}
            rows[key] = newest | {name: sources[rule][name] for name, rule in rules.items()} | {"y": self.label(key)}
        return rows

    def untimed_rows(self):
        """Each key's last row that has a target, or else its last."""
        rows = self.newest("rows")
        for key in rows:
            last_words = {one.delivery: one for one in self.held("rows", key)}
            current = [one.record for one in self.held("rows", key) if last_words[one.delivery] is one]
            rows[key] = ([record for record in current if record["y"] is not None] or current)[-1]
        return rows
