"""Writes a pipeline's tables as files, a piece at a time."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import fields
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, TextIO, get_args

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.export_tables import Table
from lastgood.progress import Progress, silent
from lastgood.steps.daily.base import output_names
from lastgood.steps.daily.runs import run_of
from lastgood.store.monitoring import drift, incidents, scores
from lastgood.store.predictions import prediction_log
from lastgood_scoring.drift import Drift

TABLES = get_args(Table)
EXCEL_ROWS = 1_048_575
# Text that a spreadsheet would run. A signed number is harmless, and stays as it is.
FORMULA = re.compile(r"(?![-+]?[\d.,]*$)(\s*[=+\-@]|[\t\r])")
Pieces = Iterable[pd.DataFrame]


def pieces(ctx: PipelineContext, table: str, progress: Progress = silent) -> Iterator[pd.DataFrame]:
    """Yield the rows of the named `lastgood export` table as DataFrames, in time order.

    There is always at least one, so that an empty table still has its header.
    """
    if table == "data":
        yield from (ctx.rows.read(*span) for span in ctx.spans(ctx.rows.revisions(), progress))
    elif table in ("forecasts", "issues", "accuracy", "totals", "windows", "leads"):
        yield from run_of(ctx).table(table, progress)
    elif table == "selected":
        yield selected_rows(ctx)[1]
    elif table == "scores":
        yield _table(scores.read(ctx.store, ctx.name), ["day", "version", "mae", "limit", "status"])
    elif table == "drift":
        yield pd.DataFrame(map(vars, drift.read(ctx.store, ctx.name)), columns=[one.name for one in fields(Drift)])
    else:
        yield _table(incidents.read(ctx.store, ctx.name), ["opened", "closed", "cause", "evidence"])


def selected_rows(ctx: PipelineContext, day: date | None = None) -> tuple[date | None, pd.DataFrame]:
    """Return a day and the predictions that `model.decision` selects on it, in order of rank.

    The day is by default the newest with predictions, and is None for a pipeline without a time column.
    """
    if not ctx.pipeline.decision:
        raise UsageError(f"{ctx.pipeline.file} has no `model.decision`, so {ctx.name} selects no rows.")
    day = (day or prediction_log.newest(ctx.store, ctx.pipeline, "day")) if ctx.pipeline.timed else None
    run, issues = run_of(ctx), prediction_log.current(ctx.store, ctx.pipeline, day or date.min, day or date.max)
    rows = run.with_source_keys(run.rows_of(issues, output_names(issues))).drop(columns="issue")
    return day, rows[rows["selected"].eq(True)].sort_values("rank", ignore_index=True)


def _table(records: Iterable[Any], header: list[str]) -> pd.DataFrame:
    rows = [record.as_json() for record in records]
    return pd.DataFrame(rows, columns=None if rows else header)


def writer_for(file: Path) -> Callable[[Pieces, Path], None]:
    """The writer of the format that the file's name says. Raises UsageError if there is none."""
    write = WRITERS.get(file.suffix.lower())
    if write is None:
        raise UsageError(f"{file.name} does not end in a format that can be written: {', '.join(WRITERS)}.")
    return write


def write_file(frames: Pieces, file: Path) -> int:
    """Write the frames to a file, atomically, in the format that its name says. Returns the number of rows."""
    write = writer_for(file)
    sizes = []

    def counted() -> Iterator[pd.DataFrame]:
        for frame in frames:
            sizes.append(len(frame))
            yield frame

    draft = file.with_name(f".draft-{file.name}")
    try:
        write(counted(), draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    return sum(sizes)


def write_csv(frames: Pieces, stream: TextIO, separator: str = ",") -> None:
    for number, frame in enumerate(frames):
        safe = _spelled(frame).apply(_column_without_formulas).rename(columns=_without_formula)
        safe.to_csv(stream, sep=separator, index=False, header=number == 0)


def write_json_object(key: str, frames: Pieces, stream: TextIO) -> None:
    """Write the rows as `{key: [...]}`, through a temporary file, so that an error leaves no half object."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
        _write_array(frames, file, ascii_only=True)
        file.seek(0)
        stream.write(f'{{"{key}": ')
        shutil.copyfileobj(file, stream)
    stream.write("}\n")


def _write_array(frames: Pieces, stream: TextIO, *, ascii_only: bool = False) -> None:
    stream.write("[")
    for number, frame in enumerate(filter(len, frames)):
        stream.write("," * bool(number) + _as_json(frame, ascii_only=ascii_only)[1:-1])
    stream.write("]")


def _as_json(frame: pd.DataFrame, *, lines: bool = False, ascii_only: bool = False) -> str:
    text: str = _spelled(frame).to_json(orient="records", lines=lines, double_precision=15, force_ascii=ascii_only)
    return text


def _spelled(frame: pd.DataFrame) -> pd.DataFrame:
    """Format a frame for export: columns that are not numeric become text, and columns of whole floats integers."""

    def spell(column: pd.Series) -> pd.Series:
        if pd.api.types.is_float_dtype(column):
            return column.convert_dtypes() if column.abs().max() < 2**53 else column
        if pd.api.types.is_numeric_dtype(column):
            return column
        return column.astype("category").map(str, na_action="ignore")

    return pd.DataFrame({name: spell(column) for name, column in frame.items()})


def _column_without_formulas(column: pd.Series) -> pd.Series:
    return column if pd.api.types.is_numeric_dtype(column) else column.map(_without_formula, na_action="ignore")


def _without_formula(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def _write_separated(frames: Pieces, file: Path, separator: str) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        write_csv(frames, stream, separator)


def _write_json_lines(frames: Pieces, file: Path) -> None:
    with file.open("w", encoding="utf-8") as stream:
        stream.writelines(_as_json(frame, lines=True) for frame in frames if len(frame))


def _write_json(frames: Pieces, file: Path) -> None:
    with file.open("w", encoding="utf-8") as stream:
        _write_array(frames, stream)


def _write_parquet(frames: Pieces, file: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for frame in frames:
            plain = frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str"))
            table = pa.Table.from_pandas(plain, preserve_index=False)
            writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table.cast(writer.schema))


def _write_excel(frames: Pieces, file: Path) -> None:
    kept: list[pd.DataFrame] = []
    for frame in frames:
        kept.append(_spelled(frame))
        if sum(map(len, kept)) > EXCEL_ROWS:
            raise LastgoodError(
                f"An Excel sheet holds {EXCEL_ROWS:,} rows, and this table has more. Use .csv or .parquet."
            )
    with pd.ExcelWriter(file, engine="xlsxwriter") as book:
        sheet = book.book.add_worksheet("Sheet1")
        # Left to itself, the writer makes formulas and links of text that looks like them.
        sheet.add_write_handler(
            str, lambda own, row, column, text, *_: own.write_string(row, column, text) if text else 0
        )
        pd.concat(kept).to_excel(book, index=False)


WRITERS: dict[str, Callable[[Pieces, Path], None]] = {
    ".csv": partial(_write_separated, separator=","),
    ".tsv": partial(_write_separated, separator="\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_excel,
    ".json": _write_json,
    ".jsonl": _write_json_lines,
}
