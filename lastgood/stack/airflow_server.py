"""Airflow's own commands for its API server, DAG processor, triggerer and scheduler.

They are forked from one process, so that they import Airflow once and share its memory. Logs are read from disk, and
Airflow's log servers cannot be kept to loopback, so there are none.
"""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable

from lastgood.airflow.preload import preload_parsing, preload_services
from lastgood.stack import child, settings


def main() -> None:
    multiprocessing.set_start_method("fork")
    with child.reporting_errors("set-up"), child.loading():
        preload_services()
        import lastgood.stack.wakeup  # noqa: F401  The API server and the scheduler must inherit one pipe.

    # An SQLite connection must not cross a fork, so this process opens none until the others have started.
    migration = _fork("set-up", ["db", "migrate"])
    migration.join()
    if migration.exitcode:
        sys.exit(1)
    others = [_fork("API server", ["api-server"]), _fork("DAG processor", ["dag-processor"], preload_parsing)]
    if os.environ.get(settings.WITH_TRIGGERER):
        others.append(_fork("triggerer", ["triggerer", "--skip-serve-logs"]))
    with child.tied_to_parent("scheduler", others):
        child.run_command("airflow", "scheduler", "--skip-serve-logs")


def _fork(part: str, arguments: list[str], preload: Callable[[], None] = lambda: None) -> multiprocessing.Process:
    def run() -> None:
        with child.reporting_errors(part):
            with child.loading():
                preload()
            # Python's default of 700 new objects has the API server spend much of its start looking for garbage.
            gc.set_threshold(50_000)
            child.run_command("airflow", *arguments)

    process = multiprocessing.Process(target=run, name=part)
    process.start()
    return process


if __name__ == "__main__":
    main()
