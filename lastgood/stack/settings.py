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

from pydantic import BaseModel, Field, ValidationError

from lastgood.errors import UsageError
from lastgood.home import Home, bundled

LOOPBACK = "127.0.0.1"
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
    folder = home.state / "airflow"
    (folder / "config").mkdir(parents=True, exist_ok=True)
    # Airflow imports this file in each of its processes, its own command line included.
    write_private(folder / "config" / "airflow_local_settings.py", f"{HEADER}import lastgood.stack.database\n")
    write_private(folder / "passwords.json", json.dumps({login.username: login.password}))
    _write_ini(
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
        database={
            "sql_alchemy_connect_args": "lastgood.stack.database.CONNECT_ARGS",
            "sql_alchemy_connect_args_async": "lastgood.stack.database.CONNECT_ARGS",
        },
        api={"host": LOOPBACK, "port": port, "secret_key": _kept_key(folder / "api.key")},
        api_auth={"jwt_secret": _kept_key(folder / "jwt.key", size=64)},
        scheduler={
            # The executor does the waiting, and stops as soon as there is work.
            "scheduler_idle_sleep_time": 0,
            "use_job_schedule": on_schedule,
            # Tasks that the last stop cut off start again within a minute.
            "orphaned_tasks_check_interval": 30,
        },
        # The first tasks may call while the API server is still starting.
        workers={"execution_api_timeout": 60},
        logging={"colored_console_log": False, "namespace_levels": " ".join(f"{name}=WARNING" for name in CHATTY)},
    )
    return {**_inherited(home), "AIRFLOW_HOME": str(folder)}


def mlflow_environment(home: Home, login: Login) -> dict[str, str]:
    """The names with an underscore are those through which `mlflow server` sets up its own workers."""
    config = home.state / "mlflow-logins.ini"
    _write_ini(
        config,
        mlflow={
            "default_permission": "READ",
            "database_uri": f"sqlite:///{home.state / 'mlflow-logins.db'}",
            "admin_username": login.username,
            "admin_password": login.password,
            # Hashing the password anew costs a quarter of a second, and a page makes a dozen requests.
            "auth_cache_ttl_seconds": 300,
        },
    )
    inherited = {name: value for name, value in _inherited(home).items() if not name.startswith("MLFLOW_AUTH_")}
    return {
        **inherited,
        "MLFLOW_AUTH_CONFIG_PATH": str(config),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": _kept_key(home.state / "mlflow.key"),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "_MLFLOW_SERVER_FILE_STORE": home.tracking_uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": home.tracking_uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(home.artifacts),
        "_MLFLOW_SGI_NAME": "uvicorn",
    }


def _inherited(home: Home) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name in TUNABLE or not name.startswith("AIRFLOW_")}
    # Tasks carry their tokens to the API server, which no proxy should see.
    no_proxy = ",".join(filter(None, [kept.get("no_proxy") or kept.get("NO_PROXY"), LOOPBACK]))
    return {
        **kept,
        "LASTGOOD_HOME": str(home.root),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "PYTHONUNBUFFERED": "1",
        "no_proxy": no_proxy,
    }


def _kept_key(file: Path, size: int = 32) -> str:
    if not file.exists():
        write_private(file, base64.urlsafe_b64encode(secrets.token_bytes(size)).decode())
    return file.read_text(encoding="utf-8")


def _write_ini(file: Path, **sections: Mapping[str, object]) -> None:
    parser = configparser.ConfigParser()
    for section, options in sections.items():
        parser[section] = {name: str(value).replace("%", "%%") for name, value in options.items()}
    text = io.StringIO()
    parser.write(text)
    write_private(file, HEADER + text.getvalue())
