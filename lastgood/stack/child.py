"""A server's own side of `server.running`."""

import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any

import psutil

# How long running tasks and open requests get to finish.
GRACE_SECONDS = 5
STANDARD_INPUT = 0


def inherited_listener() -> socket.socket:
    return socket.socket(fileno=int(sys.argv[1]))


@contextmanager
def loading() -> Iterator[None]:
    """What is imported lives for good, so looking for garbage in it only costs time, and memory shared with forks."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def serve(app: Any, listener: socket.socket) -> None:
    import uvicorn

    config = uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False, timeout_graceful_shutdown=1)
    uvicorn.Server(config).run(sockets=[listener])


@contextmanager
def tied_to_parent(sentinels: Sequence[int] = ()) -> Iterator[None]:
    """Stop when the parent closes our input or one of the sentinels' processes ends, and leave no process behind."""

    def watch() -> None:
        wait([STANDARD_INPUT, *sentinels])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        _kill_descendants()
        os._exit(1)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except SystemExit:
        # Tearing down thousands of modules in good order would take seconds.
        _kill_descendants()
        os._exit(0)
    finally:
        _kill_descendants()


def _kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
