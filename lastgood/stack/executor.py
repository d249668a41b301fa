"""Airflow's LocalExecutor, with workers that start warm and a scheduler that wakes as soon as a task ends."""

import gc
import multiprocessing
import time
from typing import Any

import requests
from airflow.configuration import conf
from airflow.executors.local_executor import LocalExecutor
from airflow.sdk.listener import get_listener_manager
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import now

from lastgood.airflow.preload import preload_tasks
from lastgood.home import Home
from lastgood.stack import child, wakeup
from lastgood.stack.client import START_SECONDS, direct_session, wait_until

# One event can take the scheduler several loops, as when it marks an empty task done and then ends the run. So the
# pause between loops starts short after each event, and grows. Running tasks need the CPU more than those loops do.
FIRST_PAUSE_SECONDS = 0.002
BUSY_PAUSE_SECONDS = 0.5
IDLE_PAUSE_SECONDS = 2.0
PAUSE_GROWTH = 4
POLL_SECONDS = 0.005


@compiles(now, "sqlite")
def _now_in_milliseconds(*_: Any, **__: Any) -> str:
    """Compile `now()` for SQLite with milliseconds. In whole seconds, a triggered run would wait for the next."""
    return "strftime('%Y-%m-%d %H:%M:%f000', 'now')"


def _task_api_responds() -> bool:
    try:
        direct_session().get(f"{conf.get('core', 'execution_api_server_url')}health", timeout=START_SECONDS)
    except requests.RequestException:
        return False
    return True


class WarmExecutor(LocalExecutor):
    """A LocalExecutor with preloaded workers, which waits for events in place of the scheduler's sleep (set to 0)."""

    def start(self) -> None:
        self._unfinished: set[Any] = set()
        self._has_queued = False
        self._pause = FIRST_PAUSE_SECONDS
        with child.loading():
            if multiprocessing.get_start_method() == "fork":
                preload_tasks()
                # Imported here, since it needs MLflow, which `preload_tasks` imports with Lastgood's settings.
                from lastgood.registry.warm_up import warm_up

                warm_up(Home.find())
            get_listener_manager()
        # The API for tasks builds its routes at its first request, which takes longer than a task would wait.
        wait_until(_task_api_responds, "the API server", START_SECONDS)
        super().start()
        # LocalExecutor thaws everything after forking, and a full collection would then stall a run for a second.
        gc.freeze()

    def queue_workload(self, workload: Any, session: Any) -> None:
        super().queue_workload(workload, session)
        self._unfinished.add(workload.key)
        self._has_queued = True

    def change_state(self, key: Any, state: Any, *args: Any, **kwargs: Any) -> None:
        super().change_state(key, state, *args, **kwargs)
        if state != "running":
            self._unfinished.discard(key)

    def heartbeat(self) -> None:
        super().heartbeat()
        pause = max(self._pause, BUSY_PAUSE_SECONDS) if self._unfinished else self._pause
        was_woken = self._wait_for_event(pause)
        self._pause = FIRST_PAUSE_SECONDS if was_woken else min(PAUSE_GROWTH * pause, IDLE_PAUSE_SECONDS)

    def end(self) -> None:
        """Wait for running tasks, but not for idle workers, on which LocalExecutor can hang. Those are killed later."""
        while self._unfinished:
            time.sleep(POLL_SECONDS)
            self.sync()

    def _wait_for_event(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        # A task's report wakes a forked scheduler before the task's process exits. If that has queued the next tasks,
        # and no others wait for a slot, another loop for the exit would only slow their start.
        ignores_exits = self._has_queued and self.slots_available > 0 and multiprocessing.get_start_method() == "fork"
        self._has_queued = False
        while (ignores_exits or not self.event_buffer) and (left := deadline - time.monotonic()) > 0:
            if wakeup.wait(min(left, POLL_SECONDS) if self._unfinished else left):
                return True
            self.sync()
        return bool(self.event_buffer)
