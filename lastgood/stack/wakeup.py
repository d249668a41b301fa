"""An Airflow plugin through which the API server wakes the scheduler when a task ends or a person changes a run."""

import os
import select
from contextlib import suppress

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin
from starlette.types import ASGIApp, Receive, Scope, Send

from lastgood.stack.database import OneWriteAtATime

_READ_END, _WRITE_END = os.pipe()
os.set_blocking(_WRITE_END, False)


def wait(seconds: float) -> bool:
    """Wait up to `seconds` for the API server to wake the scheduler. Return whether it has since the last call."""
    ready, _, _ = select.select([_READ_END], [], [], seconds)
    return bool(ready and os.read(_READ_END, 4096))


class WakeAfterChanges:
    """ASGI middleware that wakes the scheduler after a write to the REST API, or a task's report of its final state."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.app(scope, receive, send)
        is_change = scope["type"] == "http" and scope["method"] != "GET"
        if is_change and ("/api/v2/" in scope["path"] or scope["path"].endswith("/state")):
            with suppress(BlockingIOError):
                os.write(_WRITE_END, b".")


class WakeupPlugin(AirflowPlugin):
    name = "lastgood_wakeup"
    fastapi_root_middlewares = [{"name": "Wake the scheduler", "middleware": WakeAfterChanges}]
    if conf.get("database", "sql_alchemy_conn").startswith("sqlite"):
        fastapi_root_middlewares.append({"name": "One write at a time", "middleware": OneWriteAtATime})
