"""Imports done once, in a process that then forks, so that no task or parse spends seconds on them."""

import warnings
from contextlib import nullcontext, suppress
from importlib import import_module

from airflow.sdk import Asset

from lastgood.registry.client_settings import client_settings

SERVICES = (
    "airflow.cli.cli_parser",
    "airflow.jobs.scheduler_job_runner",
    "airflow.utils.db",
    "alembic.command",
    "fastapi",
)
PARSING = (
    "airflow.dag_processing.bundles.local",
    "airflow.dag_processing.dagbag",
    "airflow.providers.common.io.assets.file",
    "airflow.providers.standard.operators.empty",
    "airflow.sdk.execution_time.task_runner",
    "airflow.sdk.execution_time.timeout",
    "airflow.utils.docs",
    "jinja2.ext",
    "lastgood.airflow.approval",
    "lastgood.airflow.dags",
    "lastgood.airflow.outputs",
)
TASKS = (
    "airflow.sdk.execution_time.supervisor",
    "encodings.cp437",
    "lastgood.outputs.destinations",
    "lastgood.outputs.relay",
    "lastgood.registry.run_record",
    "lastgood.registry.tracking",
    "lastgood.ingest.phases",
    "lastgood.ingest.publish.failures",
    "lastgood_training.recipes.forecast.fit",
    "lastgood_training.recipes.plain",
    "scipy.optimize",
    "lastgood.steps.daily.job",
    "lastgood.steps.train.retrain",
    "lastgood.steps.train.shards",
    "lastgood.store.task_runs",
    "matplotlib.backends.backend_agg",
    "pandas.core.arrays.arrow.extension_types",
    "pandas.io.formats.csvs",
    "PIL.GifImagePlugin",
    "PIL.JpegImagePlugin",
    "pyarrow.acero",
    "pyarrow.dataset",
    "pyarrow.pandas_compat",
    "pyarrow.parquet",
)


def preload_services() -> None:
    _preload(SERVICES)


def preload_parsing() -> None:
    _preload(PARSING)
    # The first asset with a scheme imports the URI handlers of all providers.
    Asset("lastgood://preload")


def preload_tasks() -> None:
    """Import what tasks need, leaving MLflow's settings as they were, since every DAG's tasks fork from here."""
    preload_parsing()
    with warnings.catch_warnings(action="ignore"), client_settings():
        _preload(TASKS)
    from lastgood_training.fitting import package_source
    from lastgood_training.recipes.skops_files import import_skops
    from lastgood_training.threads import one_blas_thread

    import_skops()
    # A version must carry the code that was just imported, even if an upgrade replaces the files later.
    package_source()
    with one_blas_thread():  # Its first use scans the libraries that are loaded.
        pass


def _preload(modules: tuple[str, ...]) -> None:
    """Import the modules. A third-party one that is not found is skipped, and a missing one of Lastgood's raises."""
    for module in modules:
        with nullcontext() if module.startswith("lastgood") else suppress(ModuleNotFoundError):
            import_module(module)
