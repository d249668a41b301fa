"""A delivery (one file, object or query result), and which files of a folder count as deliveries."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import BinaryIO

import xxhash

PACKED = {".gz", ".bz2", ".xz", ".zip"}
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
JSON_LINES = {".jsonl", ".ndjson", ".json"}
DELIMITED = {".csv", ".tsv", ".tab", ".psv", ".txt"}
READABLE = DELIMITED | PACKED | PARQUET | WORKBOOKS | JSON_LINES
NOT_DATA = {".tmp", ".part", ".partial", ".crdownload", ".bak", ".md", ".crc"}
DELTA_LOG = "_delta_log"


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
        """List the files oldest first, without hidden and unfinished ones. Only a pattern takes unknown endings."""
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
    digest = xxhash.xxh3_128(salt.encode())
    while chunk := file.read(min(1 << 17, start - file.tell())):
        digest.update(chunk)
    first = digest.hexdigest()
    while chunk := file.read(1 << 17):
        digest.update(chunk)
    size = file.tell()
    file.seek(0)
    return first, digest.hexdigest(), size


def file_of(text: str) -> BinaryIO:
    """A temporary file that holds the text, for a delivery that stands for something else, such as a log's sums."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(text.encode())
    file.seek(0)
    return file
