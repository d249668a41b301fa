"""The files of one source, and a model of what they have said.

Each ingest turns the rows that are new or changed in their file into statements, and a key's newest statement stands.
A statement is in doubt where the manual allows two outcomes, as it does for the sound rows of a halted file.
"""

import gzip
import io
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import NamedTuple

import pandas as pd


class Row(NamedTuple):
    series: str
    period: int
    slot: date | datetime
    """The time of the published row that it belongs to."""
    units: int | None = None
    price: float | None = None
    at: date | datetime | None = None
    """When an event happened, or when a plan was issued."""
    number: int = 0
    """Tells apart the events of a slot, or the issues of a plan."""

    @property
    def key(self):
        return self.series.lower(), self.slot, self.number


@dataclass(frozen=True)
class File:
    rows: dict
    written: datetime
    flaw: str | None = None
    """A `bad cell`, a `lost column` or a `cut`."""


@dataclass
class Statement:
    path: str
    row: Row
    ingest: int
    in_doubt: bool = False
    dropped_by: set = field(default_factory=set)
    """The ingests that found it gone from its file, or rebuilt the table without it."""


class Publishes:
    """The ingests that `--undo` can take back, in the main table and its joins alike."""

    def __init__(self):
        self.count, self.standing, self.redoable = 0, [], []
        self.undone, self.in_doubt = set(), set()

    def add(self, is_certain):
        """`is_certain` is false for an ingest that may have published nothing."""
        self.standing.append((self.count, is_certain))

    def undo(self):
        ingest, is_certain = self.standing[-1] if self.standing else (None, False)
        if is_certain:
            self.undone.add(ingest)
            self.redoable.append(self.standing.pop())
            return
        self.redoable.append(None)
        for place, (ingest, is_certain) in reversed(list(enumerate(self.standing))):
            self.in_doubt.add(ingest)
            self.standing[place] = ingest, False
            if is_certain:
                break

    def redo(self):
        if self.redoable and (publish := self.redoable.pop()):
            self.undone.discard(publish[0])
            self.standing = sorted([*self.standing, publish])


class Feed:
    def __init__(self, home, publishes, ending, to_frame, is_log=False):
        """`to_frame` spells a list of rows as the columns of a file."""
        self.home, self.publishes, self.ending, self.to_frame = home, publishes, ending, to_frame
        self.files, self.read, self.statements, self.is_log = {}, {}, {}, is_log
        self.withdrawn, self.halted = set(), set()
        self.former_names = {}
        self.reheaded = set()
        """The files with a renamed column, which changes each of their rows."""
        self.contents = []
        """The name and rows of every file that was read whole, by which a copy or a rename is known."""

    def write(self, path, rows, flaw=None):
        rows = sorted(rows, key=lambda row: (row.period, row.series.lower(), row.slot, row.number))
        self.home.write(path, self.encode(rows, flaw))
        self.files[path] = File({row.key: row for row in rows}, self.home.now, flaw)

    def update(self, path, rows):
        """Adds rows to a file, or replaces them. That completes a cut file, and leaves any other flaw."""
        file = self.files.get(path, File({}, None))
        merged = file.rows | {row.key: row for row in rows}
        self.write(path, merged.values(), None if file.flaw == "cut" else file.flaw)

    def withdraw(self, path, key):
        self.withdrawn.add((path, key))
        file = self.files[path]
        self.write(path, [row for row in file.rows.values() if row.key != key], file.flaw)

    def copy(self, path, to):
        self.home.write(to, (self.home.root / path).read_bytes())
        self.files[to] = replace(self.files[path], written=self.home.now)

    def rename(self, path, to):
        self.home.rename(path, to)
        self.files[to] = self.files.pop(path)
        self.former_names[to] = {path, *self.former_names.get(path, ())}

    def remove(self, path):
        self.home.remove(path)
        del self.files[path]

    def encode(self, rows, flaw=None):
        frame = self.to_frame(rows)
        if flaw == "bad cell":
            frame = frame.astype({"units": object})
            frame.loc[frame["units"].last_valid_index(), "units"] = "see note"
        if flaw == "lost column":
            frame = frame.rename(columns={"units": "quantity"})
        content = _as_bytes(frame, self.ending)
        if flaw != "cut":
            return content
        last_line = content.rfind(b"\n", 0, len(content) - 1)
        return content[: last_line + 4] if self.ending.endswith(("csv", "jsonl")) else content[:-20]

    @property
    def is_read(self):
        return self.files == self.read

    def take_in(self, halted):
        """Records what is new in the files, and returns whether anything is. `halted` may have stayed out."""
        is_new = False
        for path, file in sorted(self.files.items(), key=lambda item: item[1].written):
            before = self.read.get(path)
            if before == file and (path in halted) == (path in self.halted):
                continue
            is_new = True
            in_doubt = path in halted or file.flaw == "cut"
            original = next((name for name, rows in self.contents if rows == file.rows), None)
            if before is None and original and not file.flaw:
                self._inherit(path, file, original)
            else:
                self._state(path, file, before.rows if before else {}, in_doubt)
            if file.flaw == "cut":
                self._drop(self.statements[list(file.rows)[-1]], {path}, in_doubt=True)
            if not in_doubt:
                self.contents.append((path, file.rows))
        for path, key in self.withdrawn:
            self._drop(self.statements.get(key, []), {path}, in_doubt=path in halted or path not in self.files)
            # If no ingest saw the file between its renaming and the change, it is a new delivery.
            is_known = path in self.read and path not in halted and path in self.files
            self._drop(self.statements.get(key, []), self.former_names.get(path, ()), in_doubt=not is_known)
        self.halted = set(halted) | {path for path, file in self.files.items() if file.flaw == "cut"}
        self.read, self.withdrawn = dict(self.files), set()
        return is_new

    def rebuild(self):
        for key, statements in self.statements.items():
            gone = {
                one.path for one in statements if one.path not in self.files or key not in self.files[one.path].rows
            }
            self._drop(statements, gone, in_doubt=bool(self.halted))
            for one in statements:
                one.in_doubt |= one.path in self.halted

    def options(self):
        """For each key, the rows that may stand, the likeliest first. None stands for no row."""
        return {key: self._options(statements) for key, statements in self.statements.items()}

    def _options(self, statements):
        found, undone, unsure = [], self.publishes.undone, self.publishes.in_doubt
        for one in reversed(statements):
            drops = one.dropped_by - undone
            if one.ingest in undone or drops - unsure or (one.row.units is None and one.row.price is None):
                continue
            if one.row.units is None and any(other.row.units is not None for other in statements):
                continue
            found.append(one.row)
            if not (one.in_doubt or drops or one.ingest in unsure):
                return list(dict.fromkeys(found))
        return [*dict.fromkeys(found), None]

    def _state(self, path, file, before, in_doubt):
        changed = {key[:2] for key, row in file.rows.items() if before.get(key) != row or path in self.reheaded}
        self.reheaded.discard(path)
        for key, row in file.rows.items():
            statements = self.statements.setdefault(key, [])
            own = [one for one in statements if one.path == path]
            if before.get(key) != row:
                # A log's sums are one delivery, so a new file that repeats an undone sum need not bring it back.
                is_undone = any(one.row == row and one.ingest in self.publishes.undone for one in statements)
                statements.append(Statement(path, row, self.publishes.count, in_doubt or (is_undone and self.is_log)))
            elif key[:2] in changed and own and own[-1].ingest in self.publishes.undone:
                # An undone sum stays out until it changes, which any of its events can bring about.
                statements.append(Statement(path, row, self.publishes.count, in_doubt=True))
            elif path in self.halted and not in_doubt and own and own[-1].in_doubt:
                # It got in either now or when it first came, which matters if it was corrected or undone since.
                is_open = statements[-1].row != row or own[-1].ingest in self.publishes.undone | self.publishes.in_doubt
                statements.append(Statement(path, row, self.publishes.count, is_open))

    def _inherit(self, path, file, original):
        """A copy says what its original said, and no later."""
        for key in file.rows:
            statements = self.statements[key]
            for place, one in reversed(list(enumerate(statements))):
                if one.path == original:
                    statements.insert(place, replace(one, path=path, dropped_by=set(one.dropped_by)))

    def _drop(self, statements, paths, in_doubt):
        for one in statements:
            if one.path in paths and in_doubt:
                one.in_doubt = True
            elif one.path in paths:
                one.dropped_by.add(self.publishes.count)


def _as_bytes(frame, ending):
    if ending == "parquet":
        buffer = io.BytesIO()
        mixed = frame.select_dtypes(object, exclude="str").columns
        frame.astype(dict.fromkeys(mixed, "string")).to_parquet(buffer, index=False)
        return buffer.getvalue()
    if ending == "jsonl":
        return frame.to_json(orient="records", lines=True).encode()
    if ending == "de.csv":
        return frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").encode("utf-8-sig")
    text = frame.to_csv(index=False).encode()
    return gzip.compress(text, mtime=0) if ending == "csv.gz" else text


def frame_of(columns):
    """A frame whose whole numbers stay whole beside empty cells."""
    return pd.DataFrame(
        {name: pd.array(cells, dtype="Int64") if name == "units" else cells for name, cells in columns.items()}
    )
