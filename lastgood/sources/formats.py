"""Opens a delivery of any format as blocks of cells."""

import bz2
import errno
import gzip
import json
import lzma
import os
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import numpy as np

from lastgood.pipeline.source import Source
from lastgood.sources import cells, delimited, limits, summaries, text
from lastgood.sources.cells import BLOCK_CELLS, Block, Cells, Flaw, UnreadableError
from lastgood.sources.delivery import JSON_LINES, PACKED, PARQUET, WORKBOOKS, is_delta_table


@contextmanager
def open_blocks(file: BinaryIO, name: str, source: Source, wanted: Collection[str]) -> Iterator[list[Block]]:
    """Open a file of any format as blocks of cells. `wanted` names columns by which to tell the header from titles."""
    with ExitStack() as cleanup:
        path = PurePosixPath(name.lower())
        if path.suffix in PACKED and not source.url:
            unpacked = cleanup.enter_context(tempfile.TemporaryFile())
            path, file = _unpack(file, path, unpacked), unpacked
        if source.url:
            yield _json_lines(file, "row")
        elif is_delta_table(name):
            from lastgood.sources import delta

            yield cleanup.enter_context(delta.open_blocks(file))
        elif path.suffix in PARQUET:
            from lastgood.sources import parquet

            yield parquet.blocks(file)
        elif path.suffix in WORKBOOKS:
            from lastgood.sources import workbook

            yield summaries.left_out([Block(partial(workbook.read, file, source.sheet, wanted))], source)
        elif path.suffix in JSON_LINES:
            decoded = text.as_utf8(file, source.encoding, cleanup)
            yield _json_array(decoded) or _json_lines(decoded, "line")
        else:
            yield summaries.left_out(delimited.blocks(text.as_utf8(file, source.encoding, cleanup), wanted), source)


def _unpack(file: BinaryIO, path: PurePosixPath, target: BinaryIO) -> PurePosixPath:
    stream: Any
    try:
        if path.suffix == ".zip":
            archive = zipfile.ZipFile(file)
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(members) != 1:
                raise UnreadableError(f"holds {len(members)} files. Deliver an archive of one, or unpack it.")
            stream, inner = archive.open(members[0]), members[0].lower()
        else:
            openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
            stream, inner = openers[path.suffix](file), path.stem
        while chunk := stream.read(1 << 20):
            target.write(chunk)
            if target.tell() > (most := limits.unpacked_bytes(file.tell())):
                raise UnreadableError(
                    f"unpacks to over {most // 10**6:,} MB, the limit for its size. Deliver it unpacked."
                )
    except (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EIO):  # Our disk, and not the delivery.
            raise
        raise UnreadableError(f"cannot be unpacked ({error}). It may be cut off: deliver it again.") from None
    target.seek(0)
    return PurePosixPath(inner)


def _json_array(file: BinaryIO) -> list[Block] | None:
    """Read a JSON array of records, bare or the only one in an object, as blocks. None for JSON Lines."""
    lines = os.pread(file.fileno(), limits.LINE_BYTES, 0).strip().splitlines() or [b""]
    is_array = lines[0].startswith(b"[")
    if not is_array and not (lines[0].startswith(b"{") and (len(lines) == 1 or lines[1].lstrip()[:1] != b"{")):
        return None
    if os.fstat(file.fileno()).st_size > limits.JSON_BYTES:
        raise UnreadableError(f"is one JSON value of over {limits.JSON_BYTES // 10**6} MB, the limit. Use JSON Lines.")
    try:
        found = _parse_json(file.read().decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        if is_array:
            raise UnreadableError(f"is not a whole JSON array ({error}). Is it cut off?") from None
        found = {}
    file.seek(0)
    arrays = (
        [found] if is_array else [v for v in found.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    )
    if len(arrays) != 1:
        return None
    [records] = arrays
    if others := [number for number, record in enumerate(records, 1) if not isinstance(record, dict)]:
        raise UnreadableError(f'is not an array of records: item {others[0]} is not an object such as {{"units": 3}}.')
    step = BLOCK_CELLS // max(len(records[0]) if records else 1, 1)
    return [Block(partial(_records, records[at : at + step], at + 1)) for at in range(0, max(len(records), 1), step)]


def _records(records: list[dict[str, Any]], first: int) -> Cells:
    names = list(dict.fromkeys(name for record in records for name in record))
    cells.refuse_too_wide(len(names))
    rows = [[_json_cell(record.get(name)) for name in names] for record in records]
    return cells.from_rows(
        list(map(_json_cell, names)), rows, range(first, first + len(rows)), unit="record", sparse=True
    )


def _parse_json(content: str) -> Any:
    return json.loads(content, parse_int=str, parse_constant=lambda name: None if name == "NaN" else name)


def _json_cell(value: Any) -> str:
    return cells.spell(value).encode(errors="replace").decode()


def _json_lines(file: BinaryIO, unit: str) -> list[Block]:
    return [Block(partial(_objects, part, unit), part.digest) for part in text.chunks(file, 1, quoted=False)]


def _objects(chunk: text.Chunk, unit: str) -> Cells:
    objects, lines, broken = [], [], []
    names: dict[str, None] = {}
    for line, content in enumerate(chunk.content().decode(errors="replace").split("\n"), chunk.first_line):
        if not content.strip():
            continue
        try:
            row = {name: _json_cell(value) for name, value in _parse_json(content).items()}
        except (ValueError, AttributeError, RecursionError):
            broken.append(line)
            row = {}
        names |= dict.fromkeys(row)
        cells.refuse_too_wide(len(names))
        objects.append(row)
        lines.append(line)
    problem = "not one whole JSON object. Is the line cut off?"
    if broken and not names:
        raise UnreadableError(f"is not JSON Lines: line {broken[0]} is {problem}")
    # A broken line keeps a cell, or it would pass for an empty row.
    marked = set(broken)
    rows = [
        ["\ufffd"] if line in marked else [row.get(name, "") for name in names]
        for line, row in zip(lines, objects, strict=True)
    ]
    read = cells.from_rows(list(map(_json_cell, names)), rows, lines, unit=unit, sparse=True)
    return replace(read, flaws=[Flaw(np.flatnonzero(np.isin(read.lines, broken)), lambda _: problem)])
