"""Samples the start of a source, and infers its time, series and target columns and those that must not be features."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.errors import LastgoodError, UsageError
from lastgood.ingest.rows import Converter
from lastgood.pipeline.load import nearest
from lastgood.pipeline.source import Source
from lastgood.sources import times
from lastgood.sources.cells import Cells, Column, UnreadableError
from lastgood.sources.delivery import Delivery
from lastgood.sources.formats import open_blocks
from lastgood.sources.listing import list_path
from lastgood.sources.times import NEVER, SPELLING, AmbiguousError
from lastgood_training.arrays import Ints
from lastgood_training.settings import fold

MOST_CELLS = 8_000_000
MOST_DELIVERIES = 60
HOUR_NAME = r"h|hr|hour|hour_?of_?day|stunde|heure|hora|uur"
CALENDAR_NAMES = ["year|yr", "month|mnth|mo", "day|dy"]
MOSTLY = 0.9
# A few repeats are a fault that ingest names; more mean that the rows are not one to a time.
NEARLY_ALL = 0.98
MINUTE = 60 * times.SECOND
TARGET_NAME = r"(^|_)(target|label|class|y|cnt|count|demand|sales|volume|rides|trips|total)($|[_(])"
ID_NAME = r"(^|_)(id|uuid|index|row|instant)$|^column_1$|^unnamed"
ROWS_FOR_LEAKS = 20_000
MOST_CATEGORIES = 255


@dataclass(frozen=True)
class Sample:
    cells: Cells
    frame: pd.DataFrame
    """By folded name: numbers as floats, and the rest as text."""

    @property
    def numbers(self) -> list[str]:
        return list(self.frame.select_dtypes("number"))

    def spelled(self, name: str) -> str:
        return self.cells.headers[name]

    def find(self, flag: str, name: str) -> str:
        if fold(name) not in self.frame:
            guess = nearest(name, self.cells.headers.values())
            raise UsageError(f"{flag} names the column {name}, which the data does not have. Did you mean `{guess}`?")
        return fold(name)


def take_sample(root: Path, source: Source, wanted: Collection[str]) -> Sample:
    listing = list_path(root, source.path)
    if not listing or not listing.deliveries:
        raise UsageError(f"There is no file to read at {source.path}.")
    try:
        cells = _joined(list(_blocks(listing.deliveries[:MOST_DELIVERIES], source, wanted)))
        if not len(cells.lines):
            raise UnreadableError("has no rows.")
        converter = Converter(cells, ZoneInfo(source.timezone), source.decimal)
        kinds = {name: "number" if converter.kind(name) == "number" else "text" for name in cells.columns}
        return Sample(cells, pa.table({name: converter.values(name, kinds[name]).array for name in kinds}).to_pandas())
    except UnreadableError as error:
        raise LastgoodError(f"{source.path} {error}") from None


def _blocks(deliveries: list[Delivery], source: Source, wanted: Collection[str]) -> Iterator[Cells]:
    size = 0
    for delivery in deliveries:
        with delivery.open() as file, open_blocks(file, delivery.name, source, wanted) as blocks:
            for block in blocks:
                yield (cells := block.read())
                size += len(cells.lines) * len(cells.columns)
                if size > MOST_CELLS:
                    return


def _joined(blocks: list[Cells]) -> Cells:
    """The blocks that have the last one's columns, as one."""
    last = blocks[-1]
    alike = [block for block in blocks if block.columns.keys() >= last.columns.keys()]
    columns = {}
    for name in last.columns:
        parts = [block.columns[name] for block in alike]
        columns[name] = Column.of(pa.concat_arrays([part.values.take(part.codes) for part in parts]))
    return Cells(columns, last.headers, np.concatenate([block.lines for block in alike]), delimiter=last.delimiter)


@dataclass(frozen=True)
class Clock:
    columns: list[str]
    moments: Ints

    @property
    def frequency(self) -> str | None:
        steps = np.diff(np.unique(self.moments[self.moments != NEVER])) // MINUTE
        minutes = int(pd.Series(steps).mode().iloc[0]) if len(steps) else 0
        if not minutes or 1440 % minutes:
            return None
        return "1d" if minutes == 1440 else f"{minutes // 60}h" if minutes % 60 == 0 else f"{minutes}min"

    def is_key(self, beside: pd.Series | None = None) -> bool:
        keys = pd.DataFrame({"time": self.moments, "beside": 0 if beside is None else beside})
        return bool(1 - keys.duplicated().mean() >= NEARLY_ALL)


def read_clock(sample: Sample, columns: list[str], source: Source) -> Clock | None:
    """None unless most rows have a time in these columns."""
    column = times.joined([sample.cells.columns[name] for name in columns])
    try:
        parsed = times.parse(column, ZoneInfo(source.timezone), source.time_format)
    except AmbiguousError as error:
        raise UsageError(f"{source.path} {error}".replace("Set `source.time_format`", "Give --time-format")) from None
    moments = parsed.moments[column.codes]
    return Clock(columns, moments) if (moments != NEVER).mean() >= MOSTLY else None


def find_clock(sample: Sample, source: Source) -> Clock | None:
    """Of the columns, alone or with a time of day, that read as times: the one that tells most rows apart."""
    names = list(sample.frame)
    dates = [[name] for name in names if _looks_like_a_date(sample, name) or source.time_format]
    calendar = [next((name for name in names if re.fullmatch(word, name)), "") for word in CALENDAR_NAMES]
    hours = [name for name in names if re.fullmatch(HOUR_NAME, name) or _share(sample, name, r"^\d\d?:\d\d") > MOSTLY]
    candidates = dates + ([calendar] if all(calendar) and not dates else [])
    candidates += [[*day, hour] for day in candidates for hour in hours if hour not in day]
    clocks = [clock for columns in candidates if (clock := read_clock(sample, columns, source))]
    return max(clocks, key=lambda clock: len(pd.unique(clock.moments)), default=None)


def find_series(sample: Sample, clock: Clock, besides: list[str]) -> str | None:
    """The column with the fewest values that, with the time, identifies a row. A name is preferred to a number."""
    frame = sample.frame
    sizes = {name: frame[name].nunique() for name in frame if name not in (*clock.columns, *besides)}
    whole = [name for name in sizes if name not in sample.numbers or (frame[name] % 1 == 0).all()]
    # A series has a row for a good share of the times; a flight number does not.
    most = min(len(frame) / 2, 10 * len(frame) / len(pd.unique(clock.moments)))
    fitting = [name for name in whole if frame[name].notna().all() and 1 < sizes[name] <= most]
    fitting.sort(key=lambda name: (sizes[name], name in sample.numbers))
    return next((name for name in fitting if clock.is_key(frame[name])), None)


def _looks_like_a_date(sample: Sample, name: str) -> bool:
    if name in sample.numbers:
        return bool(re.search("date|time|day|^ts$|^dt$", name)) and _share(sample, name, r"^\d{8,13}$") > MOSTLY
    return _share(sample, name, times.SPELLING) > MOSTLY


def _share(sample: Sample, name: str, pattern: str) -> float:
    column = sample.cells.columns[name]
    return float(column.matching(pattern)[column.codes].mean())


def find_target(sample: Sample, candidates: list[str], timed: bool) -> str:
    usable = [name for name in candidates if not is_row_id(sample, name) and (name in sample.numbers or not timed)]
    named = [name for name in usable if re.search(TARGET_NAME, name)]
    for choices in (named, usable):
        if len(choices) == 1:
            return choices[0]
    choices = [sample.spelled(name) for name in usable[:30]]
    raise UsageError(f"Which column should be predicted? Give --target with one of: {', '.join(choices)}.")


def is_row_id(sample: Sample, name: str) -> bool:
    column = sample.frame[name]
    if column.nunique() < 0.98 * len(column):
        return False
    if re.search(ID_NAME, name):
        return True
    return name not in sample.numbers or bool((column.sort_values().diff() == 1).mean() > 0.9)


def left_out(sample: Sample, candidates: list[str], target: str) -> dict[str, str]:
    """The reason for each column that should not be a feature."""
    reasons = {name: reason for name in candidates if (reason := _useless(sample, name))}
    rest = [name for name in candidates if name not in reasons]
    known = sample.frame.loc[sample.frame[target].notna(), [*rest, target]]
    known = known.sample(min(len(known), ROWS_FOR_LEAKS), random_state=0)
    spelled = sample.spelled(target)
    reasons |= {name: f"it gives {spelled} away" for name in rest if _reveals(known[name], known[target])}
    if target in sample.numbers:
        numbers = [name for name in rest if name in sample.numbers and name not in reasons]
        for terms in _formulas(known, numbers, target):
            together = " and ".join(map(sample.spelled, terms))
            reasons |= dict.fromkeys(terms, f"{spelled} can be worked out from {together}, which gives it away")
    return reasons


def _useless(sample: Sample, name: str) -> str | None:
    column, is_text = sample.frame[name], name not in sample.numbers
    if column.nunique() < 2:
        return "it never changes"
    if is_text and sample.cells.columns[name].matching(SPELLING).mean() > 0.9:
        return "it is a date"
    if is_row_id(sample, name):
        return "it is a row id"
    if is_text and column.nunique() > MOST_CATEGORIES:
        return f"it has {column.nunique():,} different values, too many to learn from"
    return None


def _reveals(column: pd.Series, target: pd.Series) -> bool:
    """It rises and falls with the target, or is another name for it."""
    pairs = pd.DataFrame({"column": column, "target": target}).dropna()
    if len(pairs) < 30 or min(pairs.nunique()) < 2:
        return False
    if pd.api.types.is_numeric_dtype(column) and pd.api.types.is_numeric_dtype(target):
        return bool(abs(pairs.rank().corr().iloc[0, 1]) > 0.995)
    return bool(len(pairs.drop_duplicates()) == pairs["column"].nunique() <= min(len(pairs) / 10, 2 * target.nunique()))


def _formulas(known: pd.DataFrame, numbers: list[str], target: str) -> Iterator[list[str]]:
    """Sets of columns whose weighted sum, or product, is the target."""
    numbers = [name for name in numbers if known[name].notna().mean() > 0.8]
    rows = known[[*numbers, target]].dropna()
    positive = rows[rows[target] > 0]
    positive = positive.loc[:, (positive > 0).all()]
    for table in (rows, np.log(positive)):
        table = table.loc[:, table.std() > 0]
        if target in table and len(table) > 5 * table.shape[1] > 5:
            scaled = (table - table.mean()) / table.std()
            terms = scaled.drop(columns=target)
            weights = np.linalg.lstsq(terms, scaled[target])[0]
            if (scaled[target] - terms @ weights).std() < 0.005:
                yield list(terms.columns[np.abs(weights) > 0.002])
