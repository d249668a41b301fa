"""Runs the checks of a pipeline file, on each row and on the whole table. Their SQL runs in a sandboxed DuckDB."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.errors import UsageError
from lastgood.ingest.layout import Layout
from lastgood.ingest.merge import merging
from lastgood.ingest.merge.labels import has_role
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.sections import Check
from lastgood.sources.cells import spell
from lastgood.store.data.failed_checks import FailedRows
from lastgood.store.packed import DAY, DELIVERY, LABEL, LINE
from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import fold

if TYPE_CHECKING:
    import duckdb

Scope = Mapping[int, tuple[str, ...]]
"""By the number of each check that runs on a source, the columns that it judges there."""


@dataclass(frozen=True)
class CheckFailure:
    check: int
    """The check's number in the pipeline file, from 1."""
    problem: str
    rows: pa.Table | None = None
    """The offending rows, with the columns worth showing. None for a count."""
    places: Ints | None = None
    """The offending rows' positions in the table that was checked."""

    def of_staged_rows(self) -> "CheckFailure":
        """The failure with only its staged rows, and without the published ones, which have no line."""
        assert self.rows is not None and self.places is not None
        is_staged = np.asarray(self.rows[LINE].is_valid())
        return replace(self, rows=self.rows.filter(is_staged), places=self.places[is_staged])


@dataclass(frozen=True)
class Checker:
    """Runs those of a pipeline's checks that have this `on_failure` and are in `scope`."""

    pipeline: Pipeline
    on_failure: str
    scope: Scope

    @cached_property
    def checks(self) -> dict[int, Check]:
        numbered = ((number, self.pipeline.checks[number - 1]) for number in self.scope)
        return {number: check for number, check in numbered if check.on_failure == self.on_failure}

    def of_rows(self, table: pa.Table) -> Iterator[CheckFailure]:
        """Run the row checks and yield the failures. As in SQL, an empty cell fails only `not_null`. Rows of labels are
        judged only on the columns that they have."""
        layout = Layout.of(self.pipeline)
        key, is_label = layout.key, has_role(table, LABEL)
        for number, check in self.checks.items():
            on_columns = not (check.sql or check.where)
            if is_label.all() and not on_columns:
                continue
            for problem, columns, broken in self._rules(number, check, table):
                wrong = broken if on_columns and set(columns) <= {*key, layout.target} else broken & ~is_label
                if wrong.any() and (offending := wrong & self._subset(number, check, table)).any():
                    shown = _shown(table.filter(offending), [*key, *columns])
                    yield CheckFailure(number, problem, shown, np.flatnonzero(offending))

    def of_uniqueness(self, batches: Iterable[pa.Table]) -> Iterator[CheckFailure]:
        """Run the `unique` checks over all batches. Of equal rows, all but the first fail, and published ones lead."""
        checks = {number: check for number, check in self.checks.items() if check.unique}
        parts: dict[int, list[pa.Table]] = {number: [] for number in checks}
        for table in batches if checks else ():
            for number, check in checks.items():
                shown = _shown(table.filter(self._subset(number, check, table)), check.column)
                for name in merging.values_of(shown):
                    shown = shown.filter(shown[name].is_valid())
                parts[number].append(shown)
        for number, tables in parts.items():
            if tables:
                table = pa.concat_tables(tables)
                table = table.take(np.argsort(np.asarray(table[LINE].is_valid()), kind="stable"))
                repeated = merging.occurrences(merging.groups(table, merging.values_of(table))) > 0
                if repeated.any():
                    yield CheckFailure(number, "is not unique", table.filter(repeated), np.flatnonzero(repeated))

    def of_counts(self, batches: Iterable[pa.Table]) -> Iterator[CheckFailure]:
        counts = {number: 0 for number, check in self.checks.items() if check.counts_rows}
        for table in batches if counts else ():
            for number in counts:
                counts[number] += int(self._subset(number, self.checks[number], table).sum())
        for number, count in counts.items():
            check = self.checks[number]
            rows = f"{count:,} rows" + (f" where {check.where}" if check.where else "")
            if check.min_rows is not None and count < check.min_rows:
                yield CheckFailure(number, f"{rows}, under the least of {check.min_rows:,}")
            if check.max_rows is not None and count > check.max_rows:
                yield CheckFailure(number, f"{rows}, over the most of {check.max_rows:,}")

    def counted(self, failures: Iterable[CheckFailure]) -> list[FailedRows]:
        """Count one table's failing rows by check, delivery and day. A row that fails a check twice counts once."""
        frames = [
            one.rows.select([DELIVERY, DAY]).to_pandas().assign(rule=self.checks[one.check].rule, place=one.places)
            for one in failures
            if one.rows is not None
        ]
        if not frames:
            return []
        counts = pd.concat(frames).drop_duplicates().groupby(["rule", DELIVERY, DAY]).size().reset_index()
        return [FailedRows(rule, *map(int, numbers)) for rule, *numbers in counts.itertuples(index=False)]

    def try_out(self, schema: pa.Schema) -> None:
        """Raise for a check that cannot run, before anything is published."""
        for number, check in self.checks.items():
            self._subset(number, check, schema.empty_table())
            list(self._rules(number, check, schema.empty_table()))

    def _rules(self, number: int, check: Check, table: pa.Table) -> Iterator[tuple[str, list[str], Mask]]:
        for name in map(fold, self.scope[number]):
            column = table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table))])
            if check.not_null:
                yield "must have a value", [name], np.asarray(column.is_null())
            if column.type == pa.null():
                continue
            if check.has_range and column.type != pa.float64():
                raise UsageError(
                    f"{self.pipeline.file}: `checks[{number}]` gives a range for {name}, which is no number."
                )
            if check.min is not None:
                yield f"is under {spell(check.min)}", [name], _true(pc.less(column, check.min))
            if check.max is not None:
                yield f"is over {spell(check.max)}", [name], _true(pc.greater(column, check.max))
            if check.allowed:
                known = pc.is_in(column, self._allowed(number, check, column.type))
                yield (
                    f"is not one of {', '.join(check.allowed)[:200]}",
                    [name],
                    _true(column.is_valid()) & ~_true(known),
                )
        if check.sql:
            used = [
                name
                for name in merging.values_of(table)
                if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", check.sql)
            ]
            holds = self._condition(f"checks[{number}].sql", check.sql, table)
            yield f"fails `{' '.join(check.sql.split())}`", used, _true(pc.invert(holds))

    def _allowed(self, number: int, check: Check, kind: pa.DataType) -> pa.Array:
        try:
            return pa.array(check.allowed).cast(kind)
        except pa.ArrowInvalid:
            raise UsageError(
                f"{self.pipeline.file}: `checks[{number}].allowed` lists text for a column that does not hold text. "
                "Set its kind in `source.types`."
            ) from None

    def _subset(self, number: int, check: Check, table: pa.Table) -> Mask:
        if not check.where:
            return np.ones(len(table), bool)
        return _true(self._condition(f"checks[{number}].where", check.where, table))

    def _condition(self, key: str, condition: str, table: pa.Table) -> Any:
        import duckdb

        try:
            rows = self._duckdb.from_arrow(table.select(merging.values_of(table)))
            result = rows.select(duckdb.SQLExpression(condition)).to_arrow_table().column(0)
        except duckdb.Error as error:
            raise UsageError(f"{self.pipeline.file}: `{key}` cannot be run: {duckdb_message(error)}") from None
        if result.type != pa.bool_() or len(result) != len(table):
            raise UsageError(f"{self.pipeline.file}: `{key}` must be true or false for each row, as `a <= b` is.")
        return result

    @cached_property
    def _duckdb(self) -> Any:
        return connect_duckdb(self.pipeline.source.timezone)


def _true(flags: Any) -> Mask:
    return np.asarray(flags.fill_null(False))


def _shown(table: pa.Table, columns: Iterable[str]) -> pa.Table:
    names = [name for name in dict.fromkeys(map(fold, columns)) if name in table.column_names]
    return table.select([*names, DELIVERY, DAY, LINE])


def connect_duckdb(timezone: str) -> "duckdb.DuckDBPyConnection":
    """DuckDB for checks and transforms: it sees only registered tables, and no files, network or extensions."""
    import duckdb

    off = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")
    connection = duckdb.connect(config=dict.fromkeys(off, False) | {"threads": 1})
    connection.execute("SET python_enable_replacements = false")
    connection.execute("SET TimeZone = ?", [timezone])
    return connection


def duckdb_message(error: Exception) -> str:
    """DuckDB's message without its excerpt of the statement."""
    return " ".join(str(error).split("\n\n")[0].split("\nLINE ")[0].split())
