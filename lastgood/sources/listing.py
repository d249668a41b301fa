"""Lists the deliveries of a source without reading them. It runs before every step, so it imports little."""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

PACKED = {".gz", ".bz2", ".xz", ".zip"}
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
JSON_LINES = {".jsonl", ".ndjson", ".json"}
READABLE = {".csv", ".tsv", ".tab", ".psv", ".txt"} | PACKED | PARQUET | WORKBOOKS | JSON_LINES
NOT_DATA = {".tmp", ".part", ".partial", ".crdownload", ".bak", ".md", ".crc"}


@dataclass(frozen=True)
class Delivery:
    name: str
    modified: int
    """In nanoseconds since 1970."""
    stamp: str
    """Differs whenever the content may."""
    open: Callable[[], AbstractContextManager[BinaryIO]]


@dataclass(frozen=True)
class Listing:
    deliveries: list[Delivery]
    growing: bool = False
    """The source is one file or query, where a bad row halts only its own day."""
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def of_many(cls, found: list[Delivery], by_pattern: bool) -> "Listing":
        """Oldest first, without hidden and unfinished files. A pattern takes any ending; a folder, known ones."""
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


def list_path(root: Path, path: str) -> Listing | None:
    """None if there is no such file or folder."""
    if path.startswith("s3://"):
        from lastgood.sources import s3

        return s3.list_objects(path)
    place = Path(os.path.normpath(root / Path(path).expanduser()))
    if place.is_file():
        return Listing(list(_files(root, [str(place)])), growing=True)
    is_folder = place.is_dir()
    if not is_folder and not glob.has_magic(path):
        return None
    pattern = f"{glob.escape(str(place))}/**" if is_folder else str(Path(path).expanduser())
    matches = glob.glob(pattern, root_dir=root, recursive=True)
    files = _files(root, [os.path.normpath(os.path.join(root, match)) for match in matches])
    return Listing.of_many(list(files), by_pattern=not is_folder)


def _files(root: Path, paths: list[str]) -> Iterator[Delivery]:
    """The paths stay text: a folder may hold years of deliveries, and pathlib would triple the time to list them."""
    for path in paths:
        try:
            status = os.stat(path)
        except FileNotFoundError:  # Renamed since it was listed, as a finished upload is.
            continue
        if S_ISREG(status.st_mode):
            # The change time, unlike the modification time, cannot be set back by a copy.
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            name = path.removeprefix(f"{root}/").encode(errors="replace").decode()
            yield Delivery(name, status.st_mtime_ns, stamp, partial(_open, path))


def _open(path: str) -> BinaryIO:
    return open(path, "rb")
