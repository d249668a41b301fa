"""Imports done once, in a process that then forks, so that no task or parse spends seconds on them."""

import os
import warnings
from importlib import import_module

PARSING = (
    "airflow.dag_processing.dagbag",
    "airflow.providers.standard.operators.empty",
    "airflow.sdk.execution_time.task_runner",
    "lastgood.airflow.dags",
)
TASKS = (
    "airflow.sdk.execution_time.supervisor",
    "lastgood.registry.run_record",
    "lastgood.registry.tracking",
    "lastgood.airflow.failures",
    "lastgood.ingest.phases",
    "lastgood.steps.forecast",
    "lastgood.steps.health",
    "lastgood.steps.ingest",
    "lastgood.steps.label",
    "lastgood.steps.retrain",
    "lastgood.steps.score",
    "lastgood.steps.shards",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
)


def preload_parsing() -> None:
    for module in PARSING:
        import_module(module)


def preload_tasks() -> None:
    from lastgood.registry.connection import CLIENT_SETTINGS
    from lastgood.registry.model_files import skops_io

    # MLflow reads some of them as it is imported.
    for name, value in CLIENT_SETTINGS.items():
        os.environ.setdefault(name, value)
    preload_parsing()
    with warnings.catch_warnings(action="ignore"):
        for module in TASKS:
            import_module(module)
    skops_io()
