"""How `up` configures Airflow and MLflow.

Logins are generated once, and only their owner can read them. All else is written at each start, so a home can move.
"""

import base64
import configparser
import io
import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

import sqlalchemy as sa
from pydantic import BaseModel, Field, ValidationError

from lastgood.errors import UsageError
from lastgood.home import Home, bundled

LOOPBACK = "127.0.0.1"
DATABASE_URL = "LASTGOOD_AIRFLOW_DATABASE_URL"
# No task defers, but Airflow's home page shows a missing triggerer in red. Where nobody looks, there is none.
WITH_TRIGGERER = "LASTGOOD_WITH_TRIGGERER"
HEADER = "# Written by Lastgood at each start: edits do not last.\n"
# Every other AIRFLOW variable is dropped: it was meant for another installation, whose database is not ours to migrate.
TUNABLE = ("AIRFLOW__CORE__PARALLELISM", "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL")
CHATTY = ("http.access", "airflow.api_fastapi", "airflow.dag_processing", "airflow.jobs", "airflow.serialization")


class Login(BaseModel):
    username: str = Field(pattern=r"^[\w.@-]+$")
    # MLflow accepts nothing shorter.
    password: str = Field(min_length=12)


class Credentials(BaseModel):
    airflow: Login
    mlflow: Login

    @classmethod
    def of(cls, home: Home) -> "Credentials":
        if not home.credentials.exists():
            login = Login(username="admin", password=secrets.token_hex(12))
            write_private(home.credentials, cls(airflow=login, mlflow=login).model_dump_json(indent=2) + "\n")
        home.credentials.chmod(0o600)
        try:
            return cls.model_validate_json(home.credentials.read_text(encoding="utf-8-sig", errors="replace"))
        except ValidationError as error:
            first = error.errors()[0]
            problem = " ".join([".".join(map(str, first["loc"])), first["msg"]]).strip()
            raise UsageError(f"{home.credentials}: {problem}. Mend it, or delete it to get new logins.") from None


def write_private(file: Path, text: str) -> None:
    file.touch(mode=0o600)
    file.write_text(text, encoding="utf-8")


def airflow_environment(home: Home, login: Login, port: int, *, on_schedule: bool) -> dict[str, str]:
    folder, database = home.state / "airflow", _database()
    for name in ("config", "plugins"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    write_private(folder / "plugins" / "wakeup.py", f"{HEADER}from lastgood.stack.wakeup import WakeupPlugin\n")
    # Airflow imports this file in each of its processes, its own command line included.
    write_private(folder / "config" / "airflow_local_settings.py", f"{HEADER}import lastgood.stack.database\n")
    write_private(folder / "passwords.json", json.dumps({login.username: login.password}))
    write_ini(
        folder / "airflow.cfg",
        core={
            "dags_folder": bundled("dags"),
            "load_examples": False,
            "dags_are_paused_at_creation": False,
            "executor": "lastgood.stack.executor.WarmExecutor",
            "parallelism": 4,
            "execution_api_server_url": f"http://{LOOPBACK}:{port}/execution/",
            "simple_auth_manager_users": f"{login.username}:admin",
            "simple_auth_manager_passwords_file": folder / "passwords.json",
            "fernet_key": _kept_key(folder / "fernet.key"),
        },
        database=database,
        api={"host": LOOPBACK, "port": port, "secret_key": _kept_key(folder / "api.key")},
        api_auth={"jwt_secret": _kept_key(folder / "jwt.key", size=64)},
        scheduler={
            # The executor does the waiting, and stops as soon as there is work.
            "scheduler_idle_sleep_time": 0,
            "use_job_schedule": on_schedule,
            # Tasks that the last stop cut off start again within a minute.
            "orphaned_tasks_check_interval": 30,
        },
        # The API server shares its CPU with tasks that fit models.
        # A supervisor that misses its task's exit looks again only at the next heartbeat, by default five seconds on.
        workers={"execution_api_timeout": 60, "min_heartbeat_interval": 1},
        logging={"colored_console_log": False, "namespace_levels": " ".join(f"{name}=WARNING" for name in CHATTY)},
    )
    return {**_inherited(home), "AIRFLOW_HOME": str(folder)}


def _database() -> Mapping[str, object]:
    """Airflow's `database` section: the home's SQLite file, unless the environment names a Postgres database."""
    address = os.environ.get(DATABASE_URL)
    if not address:
        arguments = "lastgood.stack.database.CONNECT_ARGS"
        return {"sql_alchemy_connect_args": arguments, "sql_alchemy_connect_args_async": arguments}
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    # Airflow logs the address with only its password masked, so no part of a password may stand elsewhere in it.
    is_clear = "@" not in f"{url.host}{url.database}" and "password" not in url.query
    if url.get_backend_name() not in ("postgres", "postgresql") or not url.database or not is_clear:
        raise UsageError(
            f"{DATABASE_URL} must be a postgresql:// address that names a database. "
            "The password goes before the host, with any @ in it written as %40."
        )
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
    # psycopg serves both. Airflow would look for asyncpg.
    return dict.fromkeys(["sql_alchemy_conn", "sql_alchemy_conn_async"], url.render_as_string(hide_password=False))


def mlflow_environment(home: Home, port: int) -> dict[str, str]:
    """The environment variables of `mlflow server`. They name its database, since an argument would show a password."""
    inherited = {name: value for name, value in _inherited(home).items() if not name.startswith("MLFLOW_AUTH_")}
    return {
        **inherited,
        "MLFLOW_BACKEND_STORE_URI": home.tracking_uri,
        "MLFLOW_REGISTRY_STORE_URI": home.tracking_uri,
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": str(home.artifacts),
        "MLFLOW_PORT": str(port),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": _kept_key(home.state / "mlflow.key"),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # MLflow starts `python -m uvicorn`, which would import the files of the current folder in place of libraries.
        "PYTHONSAFEPATH": "1",
    }


def _inherited(home: Home) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name in TUNABLE or not name.startswith("AIRFLOW_")}
    # Tasks carry their tokens to the API server, which no proxy should see.
    no_proxy = ",".join(filter(None, [kept.get("no_proxy") or kept.get("NO_PROXY"), LOOPBACK]))
    return {
        **kept,
        "LASTGOOD_HOME": str(home.root),
        "LASTGOOD_ENV": home.environment or "",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "PYTHONUNBUFFERED": "1",
        "no_proxy": no_proxy,
    }


def _kept_key(file: Path, size: int = 32) -> str:
    if not file.exists():
        write_private(file, base64.urlsafe_b64encode(secrets.token_bytes(size)).decode())
    return file.read_text(encoding="utf-8")


def write_ini(file: Path, **sections: Mapping[str, object]) -> None:
    parser = configparser.ConfigParser()
    for section, options in sections.items():
        parser[section] = {name: str(value).replace("%", "%%") for name, value in options.items()}
    text = io.StringIO()
    parser.write(text)
    write_private(file, HEADER + text.getvalue())
