"""Keeps MLflow's admin login equal to the one in credentials.json.

MLflow reads its settings file's password only when it creates the user. So that file names the login which MLflow last
accepted, and a new one is set through the REST API once the server answers.
"""

import configparser
from pathlib import Path

import requests

from lastgood.errors import LastgoodError
from lastgood.home import Home
from lastgood.stack.client import REQUEST_SECONDS, direct_session
from lastgood.stack.settings import Login, write_ini


def configure(home: Home, wanted: Login) -> dict[str, str]:
    """Write the config file of MLflow's basic auth, and return the environment variable that points to it.

    Its admin is the login that MLflow last accepted or, at the first start, `wanted`.
    """
    _write(home, _accepted(home) or wanted)
    return {"MLFLOW_AUTH_CONFIG_PATH": str(_file(home))}


def apply(home: Home, url: str, wanted: Login) -> None:
    admin = _accepted(home)
    if admin is None or admin == wanted:
        return

    def call(login: Login, method: str, action: str, **body: object) -> bool:
        address, auth = f"{url}/api/2.0/mlflow/users/{action}", (login.username, login.password)
        where = {"params" if method == "GET" else "json": {"username": wanted.username, **body}}
        return direct_session().request(method, address, auth=auth, timeout=REQUEST_SECONDS, **where).ok  # type: ignore[arg-type]

    try:
        # Each call is refused if it has been made before, so only the outcome is checked.
        call(admin, "POST", "create", password=wanted.password)
        call(admin, "PATCH", "update-admin", is_admin=True)
        call(admin, "PATCH", "update-password", password=wanted.password, current_password=admin.password)
        is_accepted = call(wanted, "GET", "get")
    except requests.RequestException:
        is_accepted = False
    if not is_accepted:
        raise LastgoodError(
            f"MLflow did not take the login in {home.credentials}. Delete {_database(home)}, which holds only "
            "MLflow's accounts, and start again."
        )
    _write(home, wanted)


def _file(home: Home) -> Path:
    return home.state / "mlflow-logins.ini"


def _database(home: Home) -> Path:
    return home.state / "mlflow-logins.db"


def _accepted(home: Home) -> Login | None:
    parser = configparser.ConfigParser()
    parser.read(_file(home), encoding="utf-8")
    if not _database(home).exists() or "mlflow" not in parser:
        return None
    return Login(username=parser["mlflow"]["admin_username"], password=parser["mlflow"]["admin_password"])


def _write(home: Home, admin: Login) -> None:
    write_ini(
        _file(home),
        mlflow={
            "default_permission": "READ",
            "database_uri": f"sqlite:///{_database(home)}",
            "admin_username": admin.username,
            "admin_password": admin.password,
            # Hashing the password anew costs a quarter of a second, and a page makes a dozen requests.
            "auth_cache_ttl_seconds": 300,
        },
    )
