"""Folders that are not read file by file: hidden ones, and tables whose files only a log can tell apart."""

import json
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile

from lastgood.errors import UsageError
from lastgood.sources.delivery import DELTA_LOG, PARQUET, Delivery, Listing, file_of

HIDDEN = (".", "_")
TABLE_FILES = (*PARQUET, ".orc", ".avro", ".metadata.json")
# By format, the subfolder that holds a table's log, and a pattern for the names in it.
TABLE_LOGS = {
    "a Delta": (DELTA_LOG, r".+"),
    "a Hudi": (".hoodie", r".+"),
    "an Iceberg": ("metadata", r".*\.metadata\.json(\.gz)?|snap-.*\.avro|.*-m\d+\.avro"),
}


def outside_hidden_folders(files: list[str], path: str) -> list[str]:
    """The files that `path` matched, without those under folders such as Spark's `_temporary`.

    A hidden folder is read if `path` names it, or if it is a partition such as `_day=2026-05-01`.
    """
    parts = path.split("/")
    fixed = len(list(takewhile(lambda part: not re.search(r"[*?[]", part), parts)))
    named = [part for part in parts[fixed:] if part.startswith(HIDDEN)]

    def is_hidden(name: str) -> bool:
        is_partition = name.startswith("_") and "=" in name
        return name.startswith(HIDDEN) and not is_partition and not any(fnmatchcase(name, one) for one in named)

    folders = {file.rpartition("/")[0] for file in files}
    hidden = {folder for folder in folders if any(map(is_hidden, folder.split("/")[fixed:]))}
    return [file for file in files if file.rpartition("/")[0] not in hidden]


def delta_listing(address: str, log: Iterable[Delivery]) -> Listing | None:
    """The Delta table at `address` as one delivery: the newest version in its log. None if there is no log."""
    commits = [one for one in log if re.search(rf"(^|/){DELTA_LOG}/\d{{20}}\.json$", one.name)]
    if not commits:
        return None
    newest = max(commits, key=lambda one: one.name)
    name, _, file = newest.name.rpartition("/")
    version = int(file.removesuffix(".json"))
    # A table that is dropped and made again counts its versions anew, so the stamp is part of the content.
    stamp = f"{version} {newest.stamp}"
    content = partial(file_of, json.dumps({"address": address, "version": version, "stamp": stamp}) + "\n")
    return Listing([Delivery(name, newest.modified, stamp, content)], growing=True)


def refuse_tables(files: Iterable[str], names_in: Callable[[str], Iterable[str]], scheme: str = "") -> None:
    """Raise UsageError if one of these Parquet, ORC, Avro or metadata files lies within a Delta, Iceberg or Hudi table.
    `names_in` lists a folder, and gives nothing for a missing one."""
    holding = {file.rpartition("/")[0] for file in files if file.lower().endswith(TABLE_FILES)}
    above = {folder[: slash.start()] for folder in holding for slash in re.finditer("/", folder)}
    for folder in sorted(holding | above):
        for kind, (log, pattern) in TABLE_LOGS.items():
            if any(re.fullmatch(pattern, name) for name in names_in(f"{folder}/{log}")):
                remedy = "Export the table to plain Parquet, or query it through `source.url`."
                raise UsageError(
                    f"{scheme}{folder} is {kind} table. It keeps files that were deleted or compacted, so rows would "
                    f"count twice. {'Name the folder of the table itself.' if log == DELTA_LOG else remedy}"
                )
