"""Airflow's own commands for its API server, DAG processor, triggerer and scheduler.

On Linux they are forked from one process, so that they import Airflow once and share its memory. Logs are read from
disk, and Airflow's log servers cannot be kept to loopback, so there are none.
"""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable

from lastgood.airflow.preload import preload_parsing, preload_services
from lastgood.stack import child, settings

# On macOS, a process that is forked after system libraries have loaded can crash in them, as in a DNS look-up.
# The variable lets the tests go the way of macOS on Linux.
START_METHOD = os.environ.get("LASTGOOD_START_METHOD") or ("fork" if sys.platform == "linux" else "spawn")
# Python's default of 700 has the API server's start, and each task, spend much of their time looking for garbage.
OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    multiprocessing.set_start_method(START_METHOD)
    if START_METHOD == "fork":
        with child.reporting_errors("set-up"), child.loading():
            preload_services()
            # The API server and the scheduler inherit one pipe. Without it, a trigger waits up to two seconds.
            import lastgood.stack.wakeup  # noqa: F401
    else:
        # Airflow 3.3's DAG processor and triggerer fork by themselves, and macOS would abort their children.
        os.environ.setdefault("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")

    # An SQLite connection must not cross a fork, so this process opens none until the others have started.
    migration = _start("set-up", ["db", "migrate"])
    migration.join()
    if migration.exitcode:
        sys.exit(1)
    others = [_start("API server", ["api-server"]), _start("DAG processor", ["dag-processor"], preload_parsing)]
    if os.environ.get(settings.WITH_TRIGGERER):
        others.append(_start("triggerer", ["triggerer", "--skip-serve-logs"]))
    with child.tied_to_parent("scheduler", others):
        child.run_command("airflow", "scheduler", "--skip-serve-logs")


def _start(part: str, arguments: list[str], preload: Callable[[], None] | None = None) -> multiprocessing.Process:
    process = multiprocessing.Process(target=_run, args=(part, arguments, preload), name=part)
    process.start()
    return process


def _run(part: str, arguments: list[str], preload: Callable[[], None] | None) -> None:
    with child.reporting_errors(part):
        with child.loading():
            if preload:
                preload()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        child.run_command("airflow", *arguments)


if __name__ == "__main__":
    main()
