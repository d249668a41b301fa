"""The source uses other libraries only through public interfaces, so that their next release does not break it."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = {
    str(file.relative_to(ROOT)): ast.parse(file.read_text())
    for folder in ("core", "dags", "lastgood", "scoring", "training")
    for file in (ROOT / folder).rglob("*.py")
}
WATCHED = ("airflow", "cadwyn", "mlflow")
# What the two projects document for DAGs, plugins and clients, each with its submodules.
DOCUMENTED = (
    "airflow.api_fastapi.auth.managers.models",
    "airflow.api_fastapi.core_api.security",
    "airflow.configuration",
    "airflow.executors",
    "airflow.listeners",
    "airflow.plugins_manager",
    "airflow.providers",
    "airflow.sdk",
    "mlflow.MlflowClient",
    "mlflow.artifacts",
    "mlflow.entities",
    "mlflow.exceptions",
    "mlflow.models",
    "mlflow.pyfunc",
    "mlflow.server.auth",
    "mlflow.types",
)
# Airflow 2's public interface, for the DAGs that `lastgood dags` writes.
AIRFLOW_2 = (
    "airflow.DAG",
    "airflow.exceptions",
    "airflow.models.baseoperator",
    "airflow.models.param",
    "airflow.timetables.trigger",
)
# Not in their API references, but how their own plugins and providers do it. There is no other way.
FOR_EXTENSIONS = (
    "airflow.api_fastapi.app.get_auth_manager",
    "mlflow.store.artifact.artifact_repository_registry.get_artifact_repository",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.utils.credentials.get_default_host_creds",
    "mlflow.utils.rest_utils.http_request",
)
# Public in the standard library and in SQLAlchemy, despite the underscore.
PUBLIC_ATTRIBUTES = {"_asdict", "_exit", "_fields", "_make", "_mapping", "_replace"}


def nodes(*kinds):
    return [(file, node) for file, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kinds)]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_only_public_names_are_imported():
    def is_allowed(name):
        if name.startswith("lastgood"):
            return True
        is_listed = any(f"{name}.".startswith(f"{known}.") for known in DOCUMENTED + FOR_EXTENSIONS)
        return not any(map(is_private, name.split("."))) and (is_listed or name.partition(".")[0] not in WATCHED)

    imported = [
        (file, f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name)
        for file, node in nodes(ast.Import, ast.ImportFrom)
        for alias in node.names
        if not (
            file.endswith("portable_dags.py") and f"{getattr(node, 'module', '')}.{alias.name}".startswith(AIRFLOW_2)
        )
    ]
    assert [(file, name) for file, name in imported if name not in WATCHED and not is_allowed(name)] == []


def test_a_private_attribute_is_used_only_in_the_file_that_defines_it():
    attributes = [(file, node) for file, node in nodes(ast.Attribute) if is_private(node.attr)]
    defined = {(file, node.name) for file, node in nodes(ast.FunctionDef, ast.AsyncFunctionDef)}
    foreign = [
        (file, node.attr)
        for file, node in attributes
        if ast.unparse(node.value) not in ("self", "cls", "super()") and (file, node.attr) not in defined
    ]
    assert [(file, name) for file, name in foreign if name not in PUBLIC_ATTRIBUTES] == []


def test_no_text_names_a_private_variable_or_a_table_of_airflow_or_mlflow():
    private = re.compile(r"\b_(MLFLOW|AIRFLOW|CADWYN)_|\b(FROM|JOIN|UPDATE) (dag_run|task_instance|model_versions)\b")
    assert [(file, node.value) for file, node in nodes(ast.Constant) if private.search(str(node.value))] == []
