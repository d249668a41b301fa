"""The start of a source, read as an ingest would read it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.errors import LastgoodError, UsageError
from lastgood.ingest.values import Converter
from lastgood.pipeline.load import nearest
from lastgood.pipeline.source import Source
from lastgood.sources.cells import Cells, Column, UnreadableError
from lastgood.sources.delivery import Delivery
from lastgood.sources.formats import open_blocks
from lastgood.sources.listing import list_path
from lastgood_training.settings import fold

MOST_CELLS = 8_000_000
MOST_DELIVERIES = 60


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
