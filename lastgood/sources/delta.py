"""Reads one version of a Delta table as blocks of cells. Its log says which files are live, and which of their rows.

A table's files never change, so a block's digest needs no reading, and only new files are opened.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import xxhash

from lastgood.errors import UnavailableError, UsageError
from lastgood.sources import cells, parquet, s3
from lastgood.sources.cells import BLOCK_CELLS, Arrays, Block, Cells, Column, UnreadableError
from lastgood_core.arrays import Ints
from lastgood_core.settings import fold

PHYSICAL_NAME = "delta.columnMapping.physicalName"
# The operations that never drop rows for their age. A restore takes back a write.
NOT_DELETIONS = ("UPDATE", "RESTORE", "OPTIMIZE", "VACUUM", "SET TBLPROPERTIES", "ADD COLUMN")


@dataclass(frozen=True)
class _DataFile:
    path: str
    """Relative to the table, unless it is a shallow clone's."""
    rows: int | None
    """Its number of rows, or None where the log has no statistics."""
    partition: dict[str, str]
    deleted: Ints
    """The rows that its deletion vector takes out, counted from 0."""


@contextmanager
def open_blocks(snapshot: BinaryIO) -> Iterator[list[Block]]:
    """Open a Delta table's version as blocks of cells. `snapshot` is what `folders.delta_listing` wrote."""
    table = json.load(snapshot)
    address = table["address"]
    names, files = _read_log(address, table["version"])
    with ExitStack() as cleanup, ExitStack() as cleanup_of_arrays:
        reader, first_row = _Reader(address, names, cleanup), 0
        arrays = _Reader(address, names, cleanup_of_arrays).arrays  # With a position of its own.
        found: list[Block] = []
        for file in files:
            rows = reader.opened(file).rows if file.rows is None else file.rows
            digest = xxhash.xxh3_128_hexdigest(json.dumps([file.path, names]).encode() + file.deleted.tobytes())
            for start in range(0, rows, reader.step):
                place = file, start, first_row
                found.append(Block(partial(reader.read, *place), f"{digest}+{start}", partial(arrays, *place)))
            first_row += rows
        yield found or [Block(partial(Cells.without_rows, list(names.values())))]


def may_have_deleted(snapshot: BinaryIO, stamp: str) -> bool:
    """Whether a Delta table may have had rows deleted between the version in `stamp` and that in `snapshot`. Rows that
    a restore takes back do not count. True also if the log cannot tell, or the version is no newer."""
    listed = json.load(snapshot)
    if not stamp or (count := listed["version"] - int(stamp.split()[0])) <= 0:
        return True
    with _opened(listed["address"], listed["version"]) as table:
        commits = list(table.history(count))
    return len(commits) < count or not all(map(_deletes_nothing, commits))


def _deletes_nothing(commit: dict[str, Any]) -> bool:
    operation, parameters = commit.get("operation", ""), commit.get("operationParameters") or {}
    if operation == "MERGE":
        return "delete" not in str(parameters).lower()
    return operation.startswith(NOT_DELETIONS) or "Append" in (parameters.get("mode"), parameters.get("outputMode"))


@contextmanager
def _opened(address: str, version: int) -> Iterator[Any]:
    """Open a version of the table with deltalake, whose errors become ours."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise UsageError(f"{address} is a Delta table, which needs: pip install 'lastgood[delta]'") from None
    options = s3.settings_for_deltalake(address) if address.startswith("s3://") else None
    try:
        yield DeltaTable(address, version=version, storage_options=options)
    except DeltaError as error:
        raise UnreadableError(f"cannot be read as a Delta table's log ({str(error).splitlines()[0]}).") from None
    except OSError as error:
        raise UnavailableError(f"The log of {address} could not be read ({type(error).__name__}). Try again.") from None


def _read_log(address: str, version: int) -> tuple[dict[str, str], list[_DataFile]]:
    """Read the table's log: the columns' names by their physical names, and the live files, oldest first."""
    with _opened(address, version) as table:
        names = {one.metadata.get(PHYSICAL_NAME, one.name): one.name for one in table.schema().fields}
        added = pa.table(table.get_add_actions(flatten=True)).sort_by(
            [("modification_time", "ascending"), ("path", "ascending")]
        )
        deleted = _deleted_rows(table)
    cells.refuse_too_wide(len(names))
    parts = {name: name.removeprefix("partition.") for name in added.column_names if name.startswith("partition.")}
    files = []
    for action in added.select(["path", "num_records", *parts]).to_pylist():
        path = unquote(action["path"])
        partition = {names.get(name, name): cells.spell(action[key]) for key, name in parts.items()}
        gone = deleted.get(path.rpartition("/")[2], np.empty(0, np.int64))
        files.append(_DataFile(path, action["num_records"], partition, gone))
    return names, files


def _deleted_rows(table: Any) -> dict[str, Ints]:
    """The positions of the rows that deletion vectors take out, by file name, which writers make unique."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    vectors = pa.table(table.deletion_vectors())
    return {
        unquote(path.as_py()).rpartition("/")[2]: np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
        for path, kept in zip(vectors["filepath"], vectors["selection_vector"], strict=True)
    }


@dataclass
class _Reader:
    """Reads blocks of rows from a Delta table's data files, keeping only the last used file open."""

    address: str
    names: dict[str, str]
    cleanup: ExitStack
    _open: dict[str, parquet.RowGroups] = field(default_factory=dict)

    @property
    def step(self) -> int:
        return BLOCK_CELLS // len(self.names)

    @cached_property
    def _download(self) -> Callable[[str], AbstractContextManager[BinaryIO]]:
        return s3.downloader()

    def opened(self, file: _DataFile) -> parquet.RowGroups:
        if file.path not in self._open:
            self._open.clear()
            self.cleanup.close()
            is_absolute = file.path.startswith("/") or "://" in file.path
            place = file.path.removeprefix("file://") if is_absolute else f"{self.address}/{file.path}"
            self._open[file.path] = parquet.whole_file(self._content_of(place), self.names, self.step)
        return self._open[file.path]

    def _content_of(self, place: str) -> BinaryIO:
        if place.startswith("s3://"):
            return self.cleanup.enter_context(self._download(place))
        try:
            return self.cleanup.enter_context(open(place, "rb"))  # noqa: PTH123
        except OSError as error:
            raise UnavailableError(f"{place}, which the log names, cannot be opened: {error.strerror}.") from None

    def arrays(
        self, file: _DataFile, start: int, first_row: int, wanted: Collection[str]
    ) -> Callable[[], Arrays | None]:
        """Read the `wanted` and partition columns of a Delta data file's block at row `start`, without deleted rows.
        Return a function that gives them as Arrow arrays. `first_row` counts the rows of the files before it."""
        groups = self.opened(file)
        stored = [name for name in groups.names if fold(self.names[name]) in wanted]
        table, lines = groups.table(start, stored)
        if len(file.deleted):
            live = ~np.isin(lines - 1, file.deleted)
            table, lines = table.filter(live), lines[live]
        found = Arrays.of(table.rename_columns([self.names[name] for name in stored]), lines + first_row)
        found.columns.update({fold(name): pa.repeat(value, len(found.lines)) for name, value in file.partition.items()})
        return lambda: found

    def read(self, file: _DataFile, start: int, first_row: int) -> Cells:
        """Read a Delta data file's block at row `start`, without its deleted rows. Partition columns are added, and
        columns that the file lacks are blank. `first_row` counts the rows of the files before it."""
        found = self.opened(file).read(start)
        if len(file.deleted):
            found = found.without(np.flatnonzero(np.isin(found.lines - 1, file.deleted)))
        columns: dict[str, Column] = {}
        kinds: dict[str, str] = {}
        for stored, name in self.names.items():
            constant = Column(pa.array([file.partition.get(name, "").strip()]), np.zeros(len(found.lines), np.int64))
            columns[fold(name)] = constant if name in file.partition else found.columns.get(fold(stored), constant)
            kinds |= {fold(name): kind} if (kind := found.kinds.get(fold(stored))) else {}
        headers = {fold(name): name for name in self.names.values()}
        found = replace(found, lines=found.lines + first_row, unit="", data_file=(file.path, first_row))
        return replace(found, columns=columns, headers=headers, kinds=kinds)
