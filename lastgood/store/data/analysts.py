"""`data_NAME`: the published rows as a plain, typed SQL table. It changes in the transaction that publishes them."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, time

import pyarrow as pa
import sqlalchemy as sa

from lastgood.errors import LastgoodError
from lastgood.pipeline.file import Pipeline
from lastgood.sources.names import quoted
from lastgood.store import bulk, packed
from lastgood_core.calendar import as_date
from lastgood_core.settings import TIME

SQL_TYPES = {"number": "DOUBLE PRECISION", "date": "DATE", "timestamp": "TIMESTAMP WITH TIME ZONE"}
POSTGRES_OWN = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}


def table_name(pipeline: str) -> str:
    return f"data_{pipeline.lower()}"


@dataclass(frozen=True)
class AnalystsTable:
    connection: sa.Connection
    pipeline: Pipeline
    kinds: dict[str, str]
    key: list[str]
    """The columns that identify a row, if the time is the first of them."""

    @property
    def _name(self) -> str:
        return quoted(table_name(self.pipeline.name))

    @property
    def _columns(self) -> dict[str, str]:
        """The SQL type of each column of the analysts' table. Empty for a join with `windows`, which gets no table."""
        return {} if self.pipeline.source.keeps_instants else _sql_types(self.kinds)

    @property
    def _in_key_order(self) -> bool:
        return self.connection.dialect.name == "sqlite" and bool(self.key) and set(self.key) <= self._columns.keys()

    def reshape(self, before: dict[str, str], rekeyed: bool) -> bool:
        """Alter the analysts' SQL table from the column kinds `before` to the current ones.

        Returns True if it had to be dropped and made anew, and so is empty, as after a changed key (`rekeyed`).
        """
        had = _sql_types(before)
        definitions = {name: f"{_column(name)} {kind}" for name, kind in self._columns.items()}
        exists = sa.inspect(self.connection).has_table(table_name(self.pipeline.name))
        if exists and not had:
            raise LastgoodError(
                f"The store has a table {self._name} that is not Lastgood's. Rename it, or the pipeline."
            )
        only_grew = not rekeyed and had.items() <= _sql_types(self.kinds).items()
        if only_grew and exists != self.pipeline.source.keeps_instants:
            for name in [name for name in definitions if name not in had]:
                self._run(f"ALTER TABLE {self._name} ADD COLUMN {definitions[name]}")
            return False
        try:
            self._run(f"DROP TABLE IF EXISTS {self._name}")
        except sa.exc.InternalError:
            raise LastgoodError(
                f"The columns of {self._name} must change, and a view depends on it. Drop the view, then try again."
            ) from None
        if definitions:
            # Kept in the order of its key, a SQLite table needs no index, which would take half as long again.
            end = f", PRIMARY KEY ({', '.join(map(_column, self.key))})) WITHOUT ROWID" if self._in_key_order else ")"
            self._run(f"CREATE TABLE {self._name} ({', '.join(definitions.values())}{end}")
        return True

    def index(self) -> None:
        """Create the index on the time, if one is needed. Call it after filling a new table, which is faster."""
        if self._columns and self.kinds.get(TIME) == "timestamp" and not self._in_key_order:
            self._run(
                f"CREATE INDEX {quoted('ix_' + table_name(self.pipeline.name))} ON {self._name} ({_column(TIME)})"
            )

    def delete(self, day: int) -> None:
        if self.pipeline.source.keeps_instants:
            return
        if not self.pipeline.timed:
            self._run(f"DELETE FROM {self._name}")
            return
        bounds = [datetime.combine(as_date(day + step), time(), self.pipeline.zone) for step in (0, 1)]
        start, end = bulk.as_text(self.connection, pa.array(bounds, packed.TYPES["timestamp"])).to_pylist()
        self._run(f"DELETE FROM {self._name} WHERE {_column(TIME)} >= '{start}' AND {_column(TIME)} < '{end}'")

    def insert(self, table: pa.Table) -> None:
        if len(table) and self._columns:
            into = f"{self._name} ({', '.join(map(_column, self._columns))})"
            bulk.insert(self.connection, into, table.select(list(self._columns)))

    def _run(self, statement: str) -> None:
        # Without parameters, a % or : in a column's name stays what it is.
        self.connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def _sql_types(kinds: dict[str, str]) -> dict[str, str]:
    return {name: SQL_TYPES.get(kind, "TEXT") for name, kind in kinds.items() if kind != "empty"}


def _column(name: str) -> str:
    """Quote a column's name for SQL, altering one that is over Postgres's 63 bytes or that Postgres reserves."""
    if len(name.encode()) > 63:
        name = f"{name.encode()[:54].decode(errors='ignore')}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return quoted(f"{name}_" if name in POSTGRES_OWN else name)
