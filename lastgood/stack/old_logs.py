"""Deletes Airflow's old logs of tasks and of parsing, which Airflow itself keeps for ever.

`python -m lastgood.stack.old_logs FOLDER DAYS` does so until it is stopped.
"""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from lastgood.errors import UsageError

VARIABLE = "LASTGOOD_LOG_DAYS"
# Long enough to look into a quarter's retrains. The ledger and the scores are in the store, and stay.
DEFAULT_DAYS = 90
LOOK_AGAIN = timedelta(hours=6)


def days_to_keep(text: str | None) -> int:
    """Parse LASTGOOD_LOG_DAYS, or give the default. 0 keeps everything."""
    if text and not (text.isdecimal() and len(text) < 6):
        raise UsageError(f"{VARIABLE} must be a whole number of days below 100,000, or 0 to keep every log.")
    return int(text or DEFAULT_DAYS)


def remove_old_logs(folder: Path, days: int) -> None:
    """Remove the logs last written over `days` ago, and the folders that this leaves empty."""
    oldest = time.time() - timedelta(days=days).total_seconds()
    for log in list(folder.rglob("*.log")):
        with suppress(OSError):
            if log.stat().st_mtime < oldest:
                log.unlink()
                for parent in log.relative_to(folder).parents[:-1]:
                    (folder / parent).rmdir()


def keep_removing(folder: Path, days: int) -> None:
    while days:
        remove_old_logs(folder, days)
        time.sleep(LOOK_AGAIN.total_seconds())


if __name__ == "__main__":
    keep_removing(Path(sys.argv[1]), days_to_keep(sys.argv[2]))
