"""Samples a source, and tells which of its columns are dates, ids and the target."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.errors import LastgoodError, UsageError
from lastgood.ingest.stage import reshape
from lastgood.ingest.stage.rows import Converter
from lastgood.init.address import as_pipeline
from lastgood.init.choice import Choice, UndecidedError
from lastgood.init.missing import find_codes
from lastgood.pipeline.source import Source
from lastgood.sources import intervals, periods, times
from lastgood.sources.cells import Cells, Column, UnreadableError
from lastgood.sources.database import list_query
from lastgood.sources.delivery import Delivery
from lastgood.sources.formats import open_blocks
from lastgood.sources.listing import list_path
from lastgood.sources.times import SPELLING, SUFFIX
from lastgood_core.settings import fold
from lastgood_core.spelling import did_you_mean

MOST_CELLS = 8_000_000
MOST_CELLS_ON_RETRY = 40_000_000
MOST_LABEL_COLUMNS = 4
MOSTLY = 0.9
TARGET_NAME = r"(^|_)(target|label|class|y|cnt|count|demand|sales|volume|rides|trips|total)($|[_(])"
WEAKER_TARGET_NAME = r"(^|_)(units|quantity|qty|churn|churned|fraud)$"
UNNAMED = r"^column_1$|^unnamed"
ID_NAME = rf"(^|_)(id|uuid|index|row|instant)$|{UNNAMED}"
TIME_NAME = r"date|datum|time|zeit|day|fecha|period|month|week|_(on|at)$|^(ts|dt|ds|tag|jour|data)$"
WHOLE_TIME_NAME = (
    r"(^|_)(date|datum|datetime|timestamp|fecha)($|_)|_(on|at)$|^(time|zeit|day|week|month|period|ts|dt|ds)$"
)
YEAR_AND_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
DIGITS_OF_A_DATE = rf"{YEAR_AND_MONTH}(0[1-9]|[12]\d|3[01])"
EXCEL_SERIALS = (25_569, 55_000)
"""The years 1970 to 2050."""
DATES_TO_TRY = 200


@dataclass(frozen=True)
class Sample:
    """Rows sampled from a source, as raw cells and as a typed frame."""

    cells: Cells
    frame: pd.DataFrame
    """The columns by folded name: numbers as floats, and the rest as text."""
    label: str | None = None
    """The column that was joined on from files of labels."""
    codes: dict[str, list[str]] = field(default_factory=dict)
    """The codes, such as -9999, that stand for an empty number in each column, by folded name."""

    @property
    def numbers(self) -> list[str]:
        return list(self.frame.select_dtypes("number"))

    def spelled(self, name: str) -> str:
        return self.cells.headers[name]

    def find(self, flag: str, name: str) -> str:
        if fold(name) not in self.frame:
            guess = did_you_mean(name, self.cells.headers.values())
            raise UsageError(f"{flag} names the column {name}, which the data does not have.{guess}")
        return fold(name)


def take_sample(root: Path, source: Source, wanted: Collection[str], is_retry: bool = False) -> Sample:
    """Read the source's first rows, up to a limit on cells, as a typed sample. `is_retry` raises the limit.

    Separate files of labels are joined on. `wanted` holds the columns that the user named.
    """
    listing = list_query(root, as_pipeline(source), date(1800, 1, 1)) if source.url else list_path(root, source.path)
    if not listing or not listing.deliveries:
        raise UsageError(f"There is no file to read at {source.path}.")
    deliveries = listing.deliveries
    most = MOST_CELLS_ON_RETRY if is_retry else MOST_CELLS
    try:
        blocks = list(_blocks(deliveries, source, wanted, most))
        return _with_labels(blocks, source, wanted) or typed_sample(_joined(blocks), source)
    except UnreadableError as error:
        raise LastgoodError(f"{source.path or deliveries[0].name} {error}") from None


def _blocks(deliveries: list[Delivery], source: Source, wanted: Collection[str], most: int) -> Iterator[Cells]:
    size = 0
    for delivery in deliveries:
        in_path = {} if source.url else reshape.path_columns(delivery.name)
        unasked = {reshape.FILENAME, reshape.FOLDER}.difference(wanted)
        constants = {name: value for name, value in in_path.items() if name not in unasked}
        with delivery.open() as file, open_blocks(file, delivery.name, source, wanted) as blocks:
            for block in blocks:
                yield (cells := reshape.with_constants(block.read(), constants))
                size += _size(cells)
                if size > most:
                    return


def _size(cells: Cells) -> int:
    return len(cells.lines) * len(cells.columns)


def typed_sample(cells: Cells, source: Source) -> Sample:
    if not len(cells.lines):
        raise UnreadableError("has no rows.")
    converter = Converter(cells, ZoneInfo(source.timezone), source.decimal)
    codes = {} if source.missing else find_codes(converter)
    converter.missing_in = lambda name: codes.get(name) or source.missing_in(name)
    kinds = {name: "number" if converter.kind(name) == "number" else "text" for name in cells.columns}
    frame = pa.table({name: converter.values(name, kinds[name]).array for name in kinds}).to_pandas()
    return Sample(cells, frame, codes=codes)


def _with_labels(blocks: list[Cells], source: Source, wanted: Collection[str]) -> Sample | None:
    """The rows joined to their labels, if some files hold only an id, one value and perhaps times or notes."""
    widest = max((block.columns.keys() for block in blocks), key=len)
    elsewhere = set(wanted) - widest
    narrow = [
        block
        for block in blocks
        if 2 <= len(block.columns) <= min(MOST_LABEL_COLUMNS, len(widest) - 2)
        or (elsewhere & block.columns.keys() and len(widest & block.columns.keys()) == 1)
    ]
    if not sum(map(_size, narrow)):
        return None
    wide = [block for block in blocks if not any(block is one for one in narrow)]
    rows, labels = (typed_sample(_joined(some), source) for some in (wide, narrow))
    dates = [name for name in labels.frame if looks_like_a_date(labels, name)]
    shared = [name for name in labels.frame if name in rows.frame and name not in dates]
    key = [name for name in shared if re.search(ID_NAME, name) or is_row_id(rows, name)][:1]
    values = [name for name in labels.frame if name not in (*key, *dates)]
    values = [name for name in values if name in elsewhere] or values
    if not key or len(values) != 1:
        return None
    [label] = values
    key += [] if is_row_id(rows, key[0]) else [name for name in dates if name in rows.frame]
    given = labels.frame[[*key, label]].drop_duplicates(key, keep="last")
    found = rows.frame[key].astype(str).merge(given.astype(dict.fromkeys(key, str)), how="left")[label]
    frame = rows.frame.assign(**{label: found.fillna(rows.frame[label]) if label in rows.frame else found})
    column = Column.of(pa.array(frame[label].astype("string").fillna(""), pa.string()))
    columns, headers = rows.cells.columns | {label: column}, labels.cells.headers | rows.cells.headers
    return Sample(replace(rows.cells, columns=columns, headers=headers), frame, label, labels.codes | rows.codes)


def _joined(blocks: list[Cells]) -> Cells:
    """Concatenate the blocks of cells that have all the last block's columns. Other blocks and columns are dropped."""
    last = blocks[-1]
    alike = [block for block in blocks if block.columns.keys() >= last.columns.keys()]
    columns = {}
    for name in last.columns:
        parts = [block.columns[name] for block in alike]
        columns[name] = Column.of(pa.concat_arrays([part.values.take(part.codes) for part in parts]))
    lines = np.concatenate([block.lines for block in alike])
    summaries = {line: kind for block in alike for line, kind in block.summaries.items()}
    return Cells(columns, last.headers, lines, delimiter=last.delimiter, summaries=summaries)


def looks_like_a_date(sample: Sample, name: str) -> bool:
    if name in sample.numbers:
        digits = (
            r"^\d{8,14}(\.0)?$" if re.search(TIME_NAME, name) else rf"^{DIGITS_OF_A_DATE}([012]\d(00|15|30|45)?(00)?)?$"
        )
        is_id = re.search(ID_NAME, name) and not re.search(TIME_NAME, name)
        return (not is_id and share_matching(sample, name, digits) > MOSTLY) or bool(number_format(sample, name))
    column = sample.cells.columns[name]
    if share_matching(sample, name, "|".join([periods.SPELLING, intervals.SPELLING, SUFFIX]), filled=True) > MOSTLY:
        return True
    if share_matching(sample, name, SPELLING, filled=True) <= MOSTLY:
        return False
    # Codes such as 750-67-8428 have a date's form, so some cells are read.
    some = Column.of(column.values.filter(~column.blank)[:DATES_TO_TRY])
    try:
        return bool((times.parse(some, ZoneInfo("UTC")).days != times.NEVER).mean() > 0.5)
    except times.AmbiguousError:
        return True


def number_format(sample: Sample, name: str, is_time: bool = False) -> str | None:
    """The `time_format` of a column of numbers that spell times, such as `%Y%m` or `excel`.

    None if no format fits or is needed. `is_time` says that the user named it as the time, so that its name need not
    suggest one.
    """
    if name not in sample.numbers:
        return None
    # Without a format, ten digits that start with 1 are seconds since 1970.
    if share_matching(sample, name, rf"^{DIGITS_OF_A_DATE}([01]\d|2[0-4])(\.0)?$") > MOSTLY:
        return "%Y%m%d%H" if sample.frame[name].min() < 2e9 else None
    if not is_time and not re.search(f"{TIME_NAME}|^(yyyymm|ym)$", name):
        return None
    if "week" not in name and share_matching(sample, name, f"^{YEAR_AND_MONTH}$") == 1:
        return "%Y%m"
    is_serial = sample.frame[name].between(*EXCEL_SERIALS).mean() > MOSTLY
    return "excel" if is_serial and (is_time or re.search(WHOLE_TIME_NAME, name)) else None


def share_matching(sample: Sample, name: str, pattern: str, filled: bool = False) -> float:
    """The share of the column's cells that match the regex `pattern`. With `filled`, blank cells are not counted."""
    column = sample.cells.columns[name]
    counted = column.counts[~column.blank].sum() if filled else len(column.codes)
    return float(column.counts[column.matching(pattern)].sum() / max(counted, 1))


def find_target(sample: Sample, candidates: list[str], timed: bool) -> str:
    usable = [name for name in candidates if not is_row_id(sample, name) and not is_index(sample, name)]
    usable = [name for name in usable if name in sample.numbers or not (timed or looks_like_a_date(sample, name))]
    named = [name for name in usable if re.search(TARGET_NAME, name)]
    for choices in (named, named or [name for name in usable if re.search(WEAKER_TARGET_NAME, name)], usable):
        if len(choices) == 1:
            return choices[0]
    choices = [sample.spelled(name) for name in usable[:30]]
    raise UndecidedError(Choice("--target", "Which column should be predicted?", choices, has_default=False))


def is_row_id(sample: Sample, name: str) -> bool:
    column = sample.frame[name]
    if column.nunique() < 0.98 * len(column):
        return False
    if re.search(ID_NAME, name):
        return True
    return name not in sample.numbers or bool((column.sort_values().diff() == 1).mean() > 0.9)


def is_index(sample: Sample, name: str) -> bool:
    """Whether the column looks like an exported pandas index: unnamed or `index`, of integers from 1 or lower."""
    is_whole = name in sample.numbers and (sample.frame[name] % 1 == 0).all()
    return bool(is_whole and sample.frame[name].min() <= 1 and re.search(f"{UNNAMED}|^index$", name))
