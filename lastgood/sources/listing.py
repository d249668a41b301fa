"""Lists the deliveries of a source without reading them. It runs before every step, so it imports little."""

import glob
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

from lastgood.sources import folders
from lastgood.sources.delivery import DELTA_LOG, Delivery, Listing


def list_path(root: Path, path: str) -> Listing | None:
    """List the deliveries at a file, folder, pattern or S3 address. None if there is no such file or folder."""
    if path.startswith("s3://"):
        from lastgood.sources import s3

        return s3.list_objects(path)
    place = Path(os.path.normpath(root / Path(path).expanduser()))
    if place.is_file():
        _refuse_tables([str(place)])
        return Listing(list(_files(root, [str(place)])), growing=True)
    is_folder = place.is_dir()
    if not is_folder and not glob.has_magic(path):
        return None
    log = [f"{place}/{DELTA_LOG}/{name}" for name in _names_in(f"{place}/{DELTA_LOG}")]
    if table := folders.delta_listing(str(place), _files(root, log)):
        return table
    pattern = f"{glob.escape(str(place))}/**" if is_folder else str(Path(path).expanduser())
    matches = glob.glob(pattern, root_dir=root, recursive=True)
    paths = [os.path.normpath(os.path.join(root, match)) for match in matches]
    paths = folders.outside_hidden_folders(paths, str(place))
    _refuse_tables(paths)
    return Listing.of_many(list(_files(root, paths)), by_pattern=not is_folder)


def _refuse_tables(paths: list[str]) -> None:
    """Raise if a file lies within a Delta, Iceberg or Hudi table, also by way of a link."""
    one_per_folder = {os.path.dirname(path): path for path in paths if path.lower().endswith(folders.TABLE_FILES)}
    folders.refuse_tables(map(os.path.realpath, one_per_folder.values()), _names_in)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _files(root: Path, paths: list[str]) -> Iterator[Delivery]:
    """Yield a delivery for each path that is a regular file. Paths stay text, as pathlib would triple the time."""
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
