"""A server's log: appended to across starts, and rotated by size."""

import os
from datetime import datetime
from itertools import pairwise
from pathlib import Path

MAX_BYTES = 10_000_000
BACKUPS = 3
TAIL_BYTES = 2000


def note(log: Path, text: str) -> None:
    with log.open("a", encoding="utf-8") as file:
        file.write(f"{datetime.now().astimezone().isoformat(timespec='seconds')} [lastgood] {text}\n")


def last_line(log: Path) -> str:
    lines = _tail(log, TAIL_BYTES).decode(errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1] if lines else ""


def rotate(log: Path) -> None:
    """Move a full log to NAME.1, and so on. It is copied and truncated, since the server keeps it open."""
    if not log.exists() or log.stat().st_size < MAX_BYTES:
        return
    backups = [log.with_name(f"{log.name}.{number}") for number in range(1, BACKUPS + 1)]
    for newer, older in reversed(list(pairwise(backups))):
        if newer.exists():
            newer.replace(older)
    # Twice the limit leaves room for what was written since the last look, and still bounds a flood.
    backups[0].write_bytes(_tail(log, 2 * MAX_BYTES))
    os.truncate(log, 0)


def _tail(log: Path, size: int) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read(size)
