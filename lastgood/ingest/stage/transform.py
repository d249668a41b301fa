"""The user's own SQL or Python, run on each delivery before it is checked."""

import traceback
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.ingest.merge import checks
from lastgood.ingest.plan import Entry, with_kinds
from lastgood.ingest.stage.rows import Converter, faults_of
from lastgood.ingest.stage.survey import transform_text
from lastgood.pipeline.file import Pipeline
from lastgood.sources import cells, limits
from lastgood.sources.cells import Block, Cells, UnreadableError
from lastgood.sources.delivery import Delivery
from lastgood.sources.formats import open_blocks
from lastgood.store import packed
from lastgood.store.data.deliveries import OPEN_KINDS
from lastgood_core.settings import fold

LINE = "_line"


@dataclass(frozen=True)
class Transform:
    pipeline: Pipeline
    text: str
    lookups: dict[str, pa.Table]
    runner: Any
    """A DuckDB connection, or the user's function."""

    @classmethod
    def load(cls, ctx: PipelineContext, deliveries: dict[str, Delivery]) -> "Transform":
        pipeline, text, lookups = ctx.pipeline, transform_text(ctx), {}
        for name, delivery in deliveries.items():
            try:
                with delivery.open() as file, open_blocks(file, delivery.name, _for_lookups(pipeline), ()) as blocks:
                    lookups[name] = _table(pipeline, blocks)[0].drop_columns(LINE)
            except UnreadableError as error:
                raise UnreadableError(f"cannot be joined: the lookup {delivery.name} {error}") from None
        is_sql = str(pipeline.source.transform).endswith(".sql")
        return cls(
            pipeline,
            text,
            lookups,
            checks.connect_duckdb(pipeline.source.timezone) if is_sql else _function(pipeline, text),
        )

    def block(self, blocks: list[Block], entry: Entry, inputs: dict[str, str] | None = None) -> Block:
        """Run the user's transform on a whole delivery, giving one block. `inputs` gains the input columns' types."""
        given, unit, kinds = _table(self.pipeline, blocks)
        if inputs is not None:
            inputs |= with_kinds(inputs, kinds)
        if not len(given):
            return Block(lambda: Cells.without_rows([]))
        result = self._apply(given)
        if len(result) < len(given):
            entry.warnings["transform"] = f": {self._file} made {len(result):,} rows of its {len(given):,}."
        if LINE in result.column_names and result[LINE].type in (pa.int64(), pa.float64()):
            lines, result = result[LINE].fill_null(0).cast(pa.int64(), safe=False).to_numpy(), result.drop_columns(LINE)
        else:
            lines, unit = np.arange(1, len(result) + 1), "transformed row"
        found = cells.from_table(result, lines, unit)
        texts = [field.name for field in result.schema if field.type in (pa.string(), pa.large_string())]
        return Block(lambda: replace(found, kinds=found.kinds | {fold(name): "text" for name in texts}))

    def of_cells(self, given: Cells) -> pa.Table:
        """Run the transform on rows that come from a caller and not from a delivery."""
        return self._apply(_table(self.pipeline, [Block(lambda: given)])[0])

    def _apply(self, rows: pa.Table) -> pa.Table:
        return self._python(rows) if callable(self.runner) else self._sql(rows)

    @property
    def _file(self) -> str:
        return f"pipelines/{self.pipeline.source.transform}"

    def _sql(self, delivery: pa.Table) -> pa.Table:
        import duckdb

        for name, table in {**self.lookups, "delivery": delivery}.items():
            self.runner.register(name, table)
        params = {name: value for name, value in self.pipeline.source.params.items() if f"${name}" in self.text}
        try:
            if (result := self.runner.sql(self.text, params=params or None)) is None:
                raise UsageError(f"{self._file} must end with a SELECT that reads the table `delivery`.")
            return result.to_arrow_table()
        except (duckdb.ParserException, duckdb.CatalogException, duckdb.PermissionException) as error:
            raise UsageError(f"{self._file} cannot be run: {checks.duckdb_message(error)}") from None
        except duckdb.Error as error:
            raise UnreadableError(f"fails in {self._file}: {checks.duckdb_message(error)}") from None

    def _python(self, delivery: pa.Table) -> pa.Table:
        frames = {name: table.to_pandas() for name, table in self.lookups.items()}
        try:
            result = self.runner(delivery.to_pandas(), **frames, **self.pipeline.source.params)
            if isinstance(result, pd.DataFrame):
                return pa.Table.from_pandas(result, preserve_index=any(result.index.names))
        except Exception as error:
            raise UnreadableError(f"fails in {_where(self._file, error)}") from None
        raise UsageError(f"{self._file}: `transform` must return a pandas DataFrame.")


def _for_lookups(pipeline: Pipeline) -> Any:
    return pipeline.source.model_copy(update={"url": None, "sheet": None})


def _function(pipeline: Pipeline, text: str) -> Any:
    file = f"pipelines/{pipeline.source.transform}"
    names: dict[str, Any] = {"__name__": "transform"}
    try:
        exec(compile(text, file, "exec"), names)
    except Exception as error:
        raise UsageError(_where(file, error)) from None
    if not callable(names.get("transform")):
        raise UsageError(f"{file} must define `transform(delivery, ...)`, which returns a pandas DataFrame.")
    return names["transform"]


def _where(file: str, error: Exception) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{file}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"


def _table(pipeline: Pipeline, blocks: list[Block]) -> tuple[pa.Table, str, dict[str, str]]:
    """Return all blocks as one typed table with a `_line` column, what that counts ("line" or "row"), and the columns'
    types. Raise UnreadableError for any bad cell."""
    source, tables = pipeline.source, []
    stated = {fold(name): "text" for name in (*source.key, *source.series_columns)}
    stated |= {fold(name): "text" if kind == "boolean" else kind for name, kind in source.types.items()}
    kinds: dict[str, str] = {}
    size = 0
    for block in blocks:
        found = block.read()
        converter = Converter(found, pipeline.zone, source.decimal, missing_in=source.missing_in)
        still_open = [name for name in found.columns if kinds.get(name, "empty") in OPEN_KINDS]
        kinds = with_kinds(kinds, {name: converter.kind(name) for name in still_open})
        kinds |= {name: kind for name, kind in stated.items() if name in kinds}
        values = {name: converter.values(name, kinds[name], inferred=name not in stated) for name in found.columns}
        flaws = [*found.flaws, *(column.flaw for column in values.values())]
        if faults := faults_of(found, flaws, np.zeros(len(found.lines), np.int64)):
            raise UnreadableError(f"has a fault in {faults[0].text.removeprefix(', ')}")
        tables.append(pa.table({name: column.array for name, column in values.items()} | {LINE: found.lines}))
        if (size := size + len(found.lines) * len(kinds)) > limits.CELLS_IN_MEMORY:
            raise UnreadableError(f"is over the limit of {limits.CELLS_IN_MEMORY:,} cells for a transform. Split it.")
    schema = packed.schema_of(kinds).append(pa.field(LINE, pa.int64()))
    table = pa.concat_tables([packed.conform(table, schema) for table in tables])
    return pa.table([_whole_as_integers(column) for column in table.columns], table.column_names), found.unit, kinds


def _whole_as_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column as integers if all its numbers are whole, so that an id joined to text reads 12, and not 12.0."""
    if column.type == pa.float64() and pc.all(pc.equal(pc.floor(column), column)).as_py():
        return column.cast(pa.int64()) if pc.max(pc.abs(column)).as_py() < 2**53 else column
    return column
