"""Imports done once, in a process that then forks, so that no task or parse spends seconds on them."""

import warnings
from contextlib import nullcontext, suppress
from importlib import import_module

from lastgood.errors import LastgoodError
from lastgood.home import Home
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
    "lastgood_training.recipes.forecast.fit",
    "lastgood_training.recipes.plain",
    "scipy.optimize",
    "skops.io",
    "lastgood.steps.daily.job",
    "lastgood.steps.train.retrain",
    "lastgood.steps.train.shards",
    "lastgood.store.task_runs",
    "matplotlib.backends.backend_agg",
    "pandas.core.arrays.arrow.extension_types",
    "PIL.GifImagePlugin",
    "PIL.JpegImagePlugin",
    "pyarrow.dataset",
    "pyarrow.pandas_compat",
    "pyarrow.parquet",
)


def preload_services() -> None:
    _preload(SERVICES)


def preload_parsing() -> None:
    _preload(PARSING)


def preload_tasks() -> None:
    """Import what tasks need, leaving MLflow's settings as they were, since every DAG's tasks fork from here."""
    preload_parsing()
    with warnings.catch_warnings(action="ignore"), client_settings():
        _preload(TASKS)


def _preload(modules: tuple[str, ...]) -> None:
    """Import the modules, skipping any that the installed release of another library lacks."""
    for module in modules:
        with nullcontext() if module.startswith("lastgood") else suppress(ModuleNotFoundError):
            import_module(module)


def preload_registry(home: Home) -> None:
    """Warm up MLflow's client on the home's own database, then close its connections so that forks inherit none."""
    import sqlalchemy as sa

    from lastgood.registry.tracking import MlflowRegistry

    if home.has_mlflow_server:
        return
    registry = MlflowRegistry(home, "any")
    engines: set[sa.Engine] = set()

    def note(connection: sa.Connection) -> None:
        engines.add(connection.engine)

    sa.event.listen(sa.Engine, "engine_connect", note)
    with suppress(LastgoodError):
        registry.version_of("any")
        registry.get(1)
        registry.find("none")
    sa.event.remove(sa.Engine, "engine_connect", note)
    for engine in engines:
        engine.dispose()
