"""A delivery (one file, object or query result), and which files of a folder count as deliveries."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

import xxhash

from lastgood.sources.prefetch import THREADS, prefetch

PACKED = {".gz", ".bz2", ".xz", ".zip"}
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
JSON_LINES = {".jsonl", ".ndjson", ".json"}
DELIMITED = {".csv", ".tsv", ".tab", ".psv", ".txt"}
READABLE = DELIMITED | PACKED | PARQUET | WORKBOOKS | JSON_LINES
NOT_DATA = {".tmp", ".part", ".partial", ".crdownload", ".bak", ".md", ".crc"}
DELTA_LOG = "_delta_log"
PIECE_BYTES = 1 << 21


@dataclass(frozen=True)
class Delivery:
    name: str
    modified: int
    """When it was last modified, in nanoseconds since 1970."""
    stamp: str
    """A cheap marker of its content, which changes whenever the content may have."""
    open: Callable[[], AbstractContextManager[BinaryIO]]


def is_delta_table(name: str) -> bool:
    """Whether the delivery of this name is a whole Delta table, which is named by its log."""
    return name.rpartition("/")[2] == DELTA_LOG


@dataclass(frozen=True)
class Listing:
    deliveries: list[Delivery]
    growing: bool = False
    """Whether the source is one file, query or Delta table, where a bad row halts only its own day."""
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def of_many(cls, found: list[Delivery], by_pattern: bool) -> "Listing":
        """List the files oldest first, without hidden, temporary and README files. Those with an unknown extension go
        to `skipped`, unless a glob pattern matched them (`by_pattern`)."""
        taken, skipped = [], []
        for delivery in sorted(found, key=lambda delivery: (delivery.modified, delivery.name)):
            name = delivery.name.lower().rpartition("/")[2]
            if name.startswith((".", "_", "~$", "readme")) or name.endswith(("~", *NOT_DATA)):
                continue
            if by_pattern or name.endswith(tuple(READABLE)):
                taken.append(delivery)
            else:
                skipped.append(delivery.name)
        return cls(taken, skipped=skipped)


def digests_of(file: BinaryIO, start: int, salt: str) -> tuple[str, str, int]:
    """The digest of the first `start` bytes, that of the whole file, and its size."""
    digest, size = xxhash.xxh3_128(salt.encode()), file.seek(0, os.SEEK_END)
    file.seek(0)
    start = min(start, size)
    for piece in _pieces(file, 0, start):
        digest.update(piece)
    first = digest.hexdigest()
    for piece in _pieces(file, start, size):
        digest.update(piece)
    return first, digest.hexdigest(), size


def _pieces(file: BinaryIO, start: int, end: int) -> Iterator[bytearray]:
    """Yield this byte range of the file in pieces. Each is valid only until the next, as its buffer is reused."""
    free: list[bytearray] = []

    def read(at: int, buffer: bytearray) -> bytearray:
        del buffer[min(os.preadv(file.fileno(), [buffer], at), end - at) :]
        return buffer

    starts = range(start, end, PIECE_BYTES)
    reads = (partial(read, at, free.pop() if free else bytearray(min(PIECE_BYTES, end - at))) for at in starts)
    for result in prefetch(reads, THREADS if len(starts) > THREADS else 0):
        yield (piece := result())
        free.append(piece)


def file_of(text: str) -> BinaryIO:
    """Return an open temporary file that holds the text, positioned at its start."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(text.encode())
    file.seek(0)
    return file
