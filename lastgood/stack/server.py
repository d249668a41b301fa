"""A server as a child process: started on a socket that is already bound, and gone when its parent is."""

import errno
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lastgood.errors import LastgoodError
from lastgood.stack.settings import LOOPBACK

STOP_SECONDS = 15


@dataclass(frozen=True)
class Server:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            last_lines = self.log.read_text(errors="replace").strip().splitlines()[-1:]
            raise LastgoodError(" ".join([f"{self.name} stopped. Its log is {self.log}, and ends:", *last_lines]))


def listen(name: str, port: int) -> socket.socket:
    """Port 0 takes any free one."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        problem = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({os.strerror(error.errno or 0)})"
        raise LastgoodError(f"Port {port} {problem}. Give {name} another with --{name.lower()}-port.") from None


@contextmanager
def running(name: str, listener: socket.socket, environment: dict[str, str], logs: Path) -> Iterator[Server]:
    log = logs / f"{name.lower()}.log"
    # -P keeps the files of the current folder from being imported in place of libraries.
    command = [sys.executable, "-P", "-m", f"lastgood.stack.{name.lower()}_server", str(listener.fileno())]
    with log.open("wb") as output, listener:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    try:
        yield Server(name, process, log)
    finally:
        try:
            # This closes the server's standard input, which is its sign to stop. So does our own death.
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
