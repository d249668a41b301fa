"""Airflow's LocalExecutor, with workers that start warm and a scheduler that wakes as soon as a task ends."""

import gc
import sqlite3
import time
from typing import Any

from airflow import settings
from airflow.executors.local_executor import LocalExecutor
from airflow.sdk.listener import get_listener_manager
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import now

from lastgood.airflow.preload import preload_registry, preload_tasks
from lastgood.home import Home
from lastgood.stack import child

IDLE_SECONDS = 2.0
POLL_SECONDS = {"running": 0.005, "idle": 0.05}
# What the scheduler acts on. Heartbeats and its own bookkeeping leave it unchanged.
PROGRESS = """
    SELECT run.id, run.state, count(*), count(task.end_date)
    FROM (SELECT id, state, dag_id, run_id FROM dag_run WHERE state = 'queued'
          UNION ALL SELECT id, state, dag_id, run_id FROM dag_run WHERE state = 'running') AS run
    JOIN task_instance AS task USING (dag_id, run_id)
    GROUP BY run.id
"""


@compiles(now, "sqlite")
def _now_in_milliseconds(*_: Any, **__: Any) -> str:
    """SQLite's CURRENT_TIMESTAMP has whole seconds, so a run that is triggered would not be due until the next."""
    return "strftime('%Y-%m-%d %H:%M:%f000', 'now')"


class WarmExecutor(LocalExecutor):
    """The scheduler's own sleep is a fixed second between any two tasks. Set it to 0, and this waits in its place."""

    def start(self) -> None:
        with child.loading():
            preload_tasks()
            preload_registry(Home.find())
            get_listener_manager()
        settings.get_engine().dispose()
        super().start()
        # LocalExecutor thaws everything after forking, and a full collection would then stall a run for a second.
        gc.freeze()
        self._database = sqlite3.connect(str(settings.get_engine().url.database), timeout=60)
        self._progress: list[Any] = []

    def heartbeat(self) -> None:
        super().heartbeat()
        self._wait_for_progress()
        self.sync()

    def end(self) -> None:
        # LocalExecutor sends a stop for each worker still alive, so it sends too few if one takes another's at once.
        for _ in self.workers:
            self.activity_queue.put(None)
        super().end()

    def _wait_for_progress(self) -> None:
        deadline = time.monotonic() + IDLE_SECONDS
        last_commit = None
        while time.monotonic() < deadline:
            commit = self._database.execute("PRAGMA data_version").fetchall()
            if commit != last_commit:
                last_commit, before = commit, self._progress
                self._progress = self._database.execute(PROGRESS).fetchall()
                if self._progress != before:
                    return
            time.sleep(POLL_SECONDS["running" if self._progress else "idle"])
