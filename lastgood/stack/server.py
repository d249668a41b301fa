"""A server as a child process: logged to a rotating file, and restarted if it dies."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import psutil

from lastgood.errors import LastgoodError
from lastgood.redaction import without_secrets
from lastgood.stack.child import CAUSES, describe_exit
from lastgood.stack.settings import LOOPBACK

STOP_SECONDS = 15
# The wait before a restart doubles with each failure in a row. A server that ran for STABLE_SECONDS begins a new count.
FIRST_DELAY_SECONDS = 1
MAX_DELAY_SECONDS = 60
STABLE_SECONDS = 300
MAX_FAILURES = 10
# A server that has never answered is most likely set up wrongly, and someone is waiting to hear why.
MAX_FAILURES_AT_START = 3
MAX_LOG_BYTES = 10_000_000
BACKUPS = 3
TAIL_BYTES = 2000


def reserve_port(name: str, port: int) -> socket.socket:
    """Bind a loopback port, any free one for 0, or raise. Close the socket before the server starts."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        problem = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({os.strerror(error.errno or 0)})"
        raise LastgoodError(f"Port {port} {problem}. Give {name} another with --{name.lower()}-port.") from None


class Server:
    """Airflow or MLflow as a supervised child process, which runs for the length of a `with` block."""

    def __init__(self, name: str, environment: dict[str, str], log_folder: Path) -> None:
        self.name = name
        self.log = log_folder / f"{name.lower()}.log"
        self.has_answered = False
        self._causes = self.log.with_suffix(".causes")
        self._environment = environment
        self._failures = 0
        self._restart_at: float | None = None

    def __enter__(self) -> "Server":
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._restart_at is None:
            self._stop()

    def supervise(self, report: Callable[[str], None]) -> None:
        """Rotate the log, and restart the server if it has died or raise on giving up. Call it every second or so."""
        if self._restart_at is not None:
            if time.monotonic() >= self._restart_at:
                self._start()
        elif self.process.poll() is not None:
            report(self._plan_restart())
        # A full disk is no reason to stop a server that still runs.
        with suppress(OSError):
            rotate(self.log)

    def _plan_restart(self) -> str:
        cause = without_secrets(self._cause()).rstrip(".")
        self._stop()
        self._failures = 1 if time.monotonic() - self._started > STABLE_SECONDS else self._failures + 1
        delay = min(FIRST_DELAY_SECONDS * 2 ** (self._failures - 1), MAX_DELAY_SECONDS)
        self._restart_at = time.monotonic() + delay
        with suppress(OSError):
            note(self.log, f"{self.name} stopped: {cause}.")
        if self._failures >= (MAX_FAILURES if self.has_answered else MAX_FAILURES_AT_START):
            problem = "keeps stopping" if self.has_answered else "cannot start"
            raise LastgoodError(
                f"{self.name} {problem}: {cause}. Gave up after {self._failures} tries. Its log is {self.log}."
            )
        return f"{self.name} stopped: {cause}. Restarting it in {delay} s. Its log is {self.log}."

    def _cause(self) -> str:
        """The first cause that the server's processes reported, since later ones follow from it."""
        with suppress(OSError, IndexError):
            return self._causes.read_text(encoding="utf-8", errors="replace").splitlines()[0]
        ending = f"it {describe_exit(self.process.returncode)}"
        return f"{ending} after printing: {last_line(self.log)}" if self.process.returncode > 0 else ending

    def _start(self) -> None:
        with suppress(OSError):
            note(self.log, f"Starting {self.name}.")
        self._causes.unlink(missing_ok=True)
        # -P keeps the files of the current folder from being imported in place of libraries.
        command = [sys.executable, "-P", "-m", f"lastgood.stack.{self.name.lower()}_server"]
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**self._environment, CAUSES: str(self._causes)},
                start_new_session=True,
            )
        self._started, self._restart_at = time.monotonic(), None

    def _stop(self) -> None:
        try:
            # This closes the server's standard input, which is its sign to stop. So does our own death.
            with suppress(subprocess.TimeoutExpired):
                self.process.communicate(timeout=STOP_SECONDS)
        finally:
            _kill_session(self.process.pid)
            self.process.wait()
            self._causes.unlink(missing_ok=True)


def _kill_session(leader: int) -> None:
    """Kill every process in a server's session, since Airflow's tasks have process groups of their own."""
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


def note(log: Path, text: str) -> None:
    with log.open("a", encoding="utf-8") as file:
        file.write(f"{datetime.now().astimezone().isoformat(timespec='seconds')} [lastgood] {text}\n")


def last_line(log: Path) -> str:
    lines = _tail(log, TAIL_BYTES).decode(errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1] if lines else ""


def rotate(log: Path) -> None:
    """Move a full log to NAME.1, and so on. It is copied and truncated, since the server keeps it open."""
    if not log.exists() or log.stat().st_size < MAX_LOG_BYTES:
        return
    backups = [log.with_name(f"{log.name}.{number}") for number in range(1, BACKUPS + 1)]
    for newer, older in reversed(list(pairwise(backups))):
        if newer.exists():
            newer.replace(older)
    # Twice the limit leaves room for what was written since the last look, and still bounds a flood.
    backups[0].write_bytes(_tail(log, 2 * MAX_LOG_BYTES))
    os.truncate(log, 0)


def _tail(log: Path, size: int) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read(size)
