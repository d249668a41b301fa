"""Airflow's API server, DAG processor and scheduler, forked from one process so that they import Airflow once.

No task defers, so there is no triggerer, and logs are read from disk, so there is no log server.
"""

import multiprocessing
import socket
from typing import Any

from lastgood.stack import child


def main() -> None:
    multiprocessing.set_start_method("fork")
    with child.reporting_errors("set-up"), child.loading():
        from airflow.jobs.job import Job
        from airflow.jobs.scheduler_job_runner import SchedulerJobRunner

        _prepare_database()
    with child.inherited_listener() as listener:
        api = multiprocessing.Process(target=_serve_api, args=[listener], name="API server")
        api.start()
    processor = multiprocessing.Process(target=_process_dags, name="DAG processor")
    processor.start()
    with child.tied_to_parent("scheduler", [api, processor]):
        _run(SchedulerJobRunner(job=Job(), num_runs=-1))


def _prepare_database() -> None:
    from airflow import settings
    from airflow.providers_manager import ProvidersManager
    from airflow.utils import db

    ProvidersManager().initialize_providers_configuration()
    db.initdb()
    # An SQLite connection must not cross a fork.
    settings.get_engine().dispose()


@child.reporting_errors("API server")
def _serve_api(listener: socket.socket) -> None:
    with child.loading():
        _speak_only_the_newest_task_api()
        from airflow.api_fastapi.app import create_app

        app = create_app()
    child.serve(app, listener)


def _speak_only_the_newest_task_api() -> None:
    """Building the routes for older workers would hold up the first task for seconds, and here there are none."""
    from airflow.api_fastapi.execution_api import versions
    from airflow.api_fastapi.execution_api.routes import execution_api_router as router
    from cadwyn import HeadVersion, Version, VersionBundle

    versions.bundle = VersionBundle(HeadVersion(), Version(versions.bundle.versions[0].value))
    router.routes[:] = [route for route in router.routes if "_CADWYN_DELETED_ROUTE" not in getattr(route, "tags", ())]


@child.reporting_errors("DAG processor")
def _process_dags() -> None:
    with child.loading():
        from airflow.dag_processing.manager import DagFileProcessorManager
        from airflow.jobs.dag_processor_job_runner import DagProcessorJobRunner
        from airflow.jobs.job import Job

        from lastgood.airflow.preload import preload_parsing

        preload_parsing()
        runner = DagProcessorJobRunner(job=Job(), processor=DagFileProcessorManager(max_runs=-1))
    _run(runner)


def _run(runner: Any) -> None:
    from airflow.jobs.job import run_job

    run_job(job=runner.job, execute_callable=runner._execute)


if __name__ == "__main__":
    main()
