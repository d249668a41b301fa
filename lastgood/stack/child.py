"""What runs inside the child process that `server.Server` starts."""

import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from lastgood.redaction import without_secrets

# How long running tasks and open requests get to finish.
GRACE_SECONDS = 5
STANDARD_INPUT = 0
# Names the file in which the parent looks for the cause of this server's end.
CAUSES = "LASTGOOD_CAUSES_FILE"
MAX_CAUSE_LENGTH = 400


def run_command(program: str, *arguments: str) -> None:
    """Run an installed command in this process, which keeps what has been imported."""
    sys.argv = [program, *arguments]
    entry_points(group="console_scripts")[program].load()()


@contextmanager
def loading() -> Iterator[None]:
    """Pause garbage collection during imports, then freeze what they made, which saves time and forks' memory."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def describe_exit(code: int | None) -> str:
    """Put a process's return code into words."""
    if code == -signal.SIGKILL:
        return "was killed by SIGKILL, which is also how the system ends a process when memory runs out"
    if code is not None and code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"


@contextmanager
def reporting_errors(part: str) -> Iterator[None]:
    """Write an exception from the block to the file where the supervising process looks for causes, and re-raise it."""
    try:
        yield
    except Exception as error:
        _report(f"its {part} failed with {type(error).__name__}: {error}")
        raise


@contextmanager
def tied_to_parent(part: str, others: Sequence[BaseProcess] = ()) -> Iterator[None]:
    """Run the block until it or one of the `others` ends, or the parent process closes our standard input.

    Then kill all descendants and exit this process. `part` names the block in the cause that is reported to the parent.
    """

    def watch() -> None:
        ended = wait([STANDARD_INPUT, *(other.sentinel for other in others)])
        for other in others:
            if other.sentinel in ended:
                other.join(1)
                _report(f"its {other.name} {describe_exit(other.exitcode)}")
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        _kill_descendants()
        os._exit(1)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    threading.Thread(target=watch, daemon=True).start()
    code = 1
    try:
        with reporting_errors(part):
            yield
        sys.exit()
    except SystemExit as ending:
        # A command that gives up has printed why, and the parent quotes that.
        if not ending.code:
            _report(f"its {part} was told to stop")
            code = 0
    except Exception:
        traceback.print_exc()
    finally:
        # Killing the others makes `watch` send SIGTERM, which must not interrupt this.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_descendants()
        # Tearing down thousands of modules in good order would take seconds.
        os._exit(code)


def _report(cause: str) -> None:
    line = without_secrets(" ".join(cause.split()))[:MAX_CAUSE_LENGTH]
    with suppress(OSError), Path(os.environ[CAUSES]).open("a", encoding="utf-8", errors="replace") as causes:
        causes.write(f"{line}\n")


def _kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.kill()
