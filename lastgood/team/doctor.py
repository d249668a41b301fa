"""Tries everything that pipelines depend on, and says how to mend what fails."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata

import sqlalchemy as sa
from packaging.requirements import Requirement

from lastgood.alerts.channels import channels_of
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.home import MOVED_SCHEME, Home
from lastgood.ingest.stage.survey import survey
from lastgood.outputs import relay
from lastgood.pipeline.file import Pipeline, expand
from lastgood.pipeline.load import load, load_all
from lastgood.redaction import without_secrets
from lastgood.store.database import Store
from lastgood.store.monitoring import notices
from lastgood.team import airflow_checks, mlflow_checks

CHECK_ACCOUNT = "Check that Postgres is running, and the host, database, role and password in LASTGOOD_DATABASE_URL."
CHECK_DISK = "Check that its folder exists and can be written, and that the disk has room."


@dataclass(frozen=True)
class Diagnosis:
    check: str
    passed: bool
    sentence: str
    """What was found or, when the check failed, what is wrong and how to mend it."""


def examine(home: Home, name: str | None = None) -> Iterator[Diagnosis]:
    """Run the doctor's checks and yield each result, skipping those that depend on one that failed."""
    pipelines, broken = ([load(home, name)], {}) if name else load_all(home)
    yield _tried("libraries", _libraries)
    yield (folder := _tried("home", partial(_home, home)))
    if not folder.passed:
        return
    yield (store := _tried("store", partial(_store, home)))
    yield (mlflow := _tried("MLflow", partial(mlflow_checks.server, home)))
    yield _tried("workers", partial(_workers, home))
    yield (airflow := _tried("Airflow", airflow_checks.server))
    for other, problem in broken.items():
        yield Diagnosis(f"{other}: file", False, problem)
    for pipeline in pipelines:
        checks: dict[str, Callable[[], str]] = {"alerts": partial(_alerts, pipeline)}
        if store.passed:
            checks |= _pipeline_checks(PipelineContext.open(home, pipeline), with_mlflow=mlflow.passed)
        if airflow.passed and airflow_checks.is_configured():
            checks["DAGs"] = partial(airflow_checks.dags, pipeline)
        for check, attempt in checks.items():
            yield _tried(f"{pipeline.name}: {check}", attempt)


def _pipeline_checks(ctx: PipelineContext, *, with_mlflow: bool) -> dict[str, Callable[[], str]]:
    checks: dict[str, Callable[[PipelineContext], str]] = {"source": _source}
    if ctx.pipeline.outputs:
        checks["outputs"] = _outputs
    if with_mlflow and ctx.pipeline.model:
        checks["owner"] = mlflow_checks.owner
        if _tried("owner", partial(mlflow_checks.owner, ctx)).passed:
            checks["artifacts"] = mlflow_checks.artifacts
            checks["aliases"] = mlflow_checks.aliases
            checks["production"] = mlflow_checks.production
    return {check: partial(attempt, ctx) for check, attempt in checks.items()}


def _tried(check: str, attempt: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(check, True, without_secrets(attempt()))
    except LastgoodError as error:
        return Diagnosis(check, False, without_secrets(str(error)))
    except OSError as error:
        return Diagnosis(
            check, False, f"{error.filename}: {error.strerror}. Give the user that runs tasks access to it."
        )


def _libraries() -> str:
    wrong = []
    for requirement in map(Requirement, metadata.requires("lastgood") or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            installed = next((found.version for found in metadata.distributions(name=requirement.name)), None)
            if installed is None or not requirement.specifier.contains(installed, prereleases=True):
                wrong.append(f"{requirement.name} is {installed or 'missing'}: run `pip install '{requirement}'`.")
    if wrong:
        raise LastgoodError(" ".join(wrong))
    names = ("lastgood", "apache-airflow", "mlflow", "scikit-learn")
    return ", ".join(f"{name} {metadata.version(name)}" for name in names) + "."


def _home(home: Home) -> str:
    with tempfile.TemporaryFile(dir=home.state):
        pass
    if not home.pipelines.is_dir():
        raise LastgoodError(f"{home.root} has no pipelines/. Check LASTGOOD_HOME, or run `lastgood init FILE` there.")
    next(home.pipelines.iterdir(), None)
    return f"{home.root} can be read, and its .lastgood written."


def _store(home: Home) -> str:
    try:
        store = Store.open(home.database_url)
        with store.write() as connection:
            connection.exec_driver_sql("CREATE TABLE doctor_probe (probe INTEGER)")
            connection.exec_driver_sql("DROP TABLE doctor_probe")
            for table in sa.inspect(connection).get_table_names():
                connection.execute(sa.table(table).delete().where(sa.false()))
            version = ".".join(map(str, connection.dialect.server_version_info or ()))
    except sa.exc.DBAPIError as error:
        reason = str(error.orig).splitlines()[0]
        raise LastgoodError(f"The store refused: {reason}. Make this account the owner of it and its tables.") from None
    except UnavailableError as error:
        on_postgres = not home.database_url.startswith("sqlite")
        raise LastgoodError(f"{error}. {CHECK_ACCOUNT if on_postgres else CHECK_DISK}") from None
    return f"{store.engine.name} {version}, database {store.engine.url.database}, can be read and written."


def _workers(home: Home) -> str:
    """Check that SQLite is used only with LocalExecutor, as far as the environment names the executor.

    Reading Airflow's own settings would write some.
    """
    local = [
        setting
        for setting, url in (("LASTGOOD_DATABASE_URL", home.database_url), ("MLFLOW_TRACKING_URI", home.tracking_uri))
        if url.startswith(("sqlite", f"{MOVED_SCHEME}:"))
    ]
    if not local:
        return "The store and MLflow are servers, so tasks can run on any machine."
    executor = os.environ.get("AIRFLOW__CORE__EXECUTOR", "LocalExecutor")
    if not executor.endswith("LocalExecutor"):
        raise LastgoodError(f"With {executor}, each worker would keep its own SQLite file. Set {' and '.join(local)}.")
    return "SQLite is in use, so every task must run on this machine."


def _source(ctx: PipelineContext) -> str:
    found, source = survey(ctx), ctx.pipeline.source
    if found.missing or not found.listing.deliveries:
        raise LastgoodError(f"{source.path} holds no delivery. Put a file there, or change `source.path`.")
    newest = found.listing.deliveries[-1]
    for delivery in (newest, *found.lookups.values()):
        with delivery.open() as file:
            file.read(1)
    return f"The newest delivery, {newest.name}, can be read."


def _outputs(ctx: PipelineContext) -> str:
    for section in ctx.pipeline.outputs:
        expand(section.path or section.url)
    if behind := [notice.text for notice in notices.read(ctx.store, ctx.name) if notice.kind == relay.NOTICE]:
        raise LastgoodError(" ".join(behind))
    return "Their variables are set, and none failed at its last write. They were not tried now."


def _alerts(pipeline: Pipeline) -> str:
    channels = channels_of(pipeline)
    if problems := [f"{channel.label}: {problem}" for channel in channels if (problem := channel.problem())]:
        raise LastgoodError(" ".join(problems))
    expand(pipeline.alerts.heartbeat or "")
    if not channels:
        return "No channel is set, so incidents show only in `status` and Airflow."
    return f"Each channel's URL is usable. `lastgood notify {pipeline.name} --test` sends a message."
