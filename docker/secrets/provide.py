"""Keeps the stack's secrets, and writes into each service's volume those that it needs.

A secret is the one that .env gives, or else the stored one, or else new. No secret is printed.
"""

import argparse
import base64
import json
import os
import secrets
import sys
from pathlib import Path
from urllib.parse import quote

VOLUMES = Path("/var/lib/secrets")
STORED = VOLUMES / "all" / "secrets.json"
PASSWORDS = (
    "AIRFLOW_ADMIN_PASSWORD",
    "AIRFLOW_VIEWER_PASSWORD",
    "MLFLOW_ADMIN_PASSWORD",
    "MLFLOW_VIEWER_PASSWORD",
    "MLFLOW_PIPELINES_PASSWORD",
    "SERVE_SECRET",
    "POSTGRES_ADMIN_PASSWORD",
    "AIRFLOW_DB_PASSWORD",
    "MLFLOW_DB_PASSWORD",
    "STORE_DB_PASSWORD",
    "MLFLOW_S3_SECRET",
    "PIPELINES_S3_SECRET",
    "REDIS_PASSWORD",
)
SIGNING_KEYS = ("MLFLOW_SESSION_SECRET", "AIRFLOW_JWT_SECRET", "AIRFLOW_SESSION_SECRET")
# The bundled servers' addresses, and the password in each. .env gives those of managed servers.
ADDRESSES = {
    "AIRFLOW_DB_URL": ("postgresql://airflow:{}@postgres:5432/airflow", "AIRFLOW_DB_PASSWORD"),
    "MLFLOW_DB_URL": ("postgresql://mlflow:{}@postgres:5432/mlflow", "MLFLOW_DB_PASSWORD"),
    "STORE_DB_URL": ("postgresql://lastgood:{}@postgres:5432/lastgood", "STORE_DB_PASSWORD"),
    "BROKER_URL": ("redis://:{}@redis:6379/0", "REDIS_PASSWORD"),
}
# VOLUME/FILE, and what it holds. docker/airflow/with-secrets.sh turns an upper-case file into that variable.
FILES = {
    "airflow/sql_alchemy_conn": "AIRFLOW_DB_URL",
    "airflow/fernet_key": "AIRFLOW_FERNET_KEY",
    "airflow/secret_key": "AIRFLOW_SESSION_SECRET",
    "airflow/jwt_secret": "AIRFLOW_JWT_SECRET",
    "airflow/broker_url": "BROKER_URL",
    "airflow-migrate/ADMIN_PASSWORD": "AIRFLOW_ADMIN_PASSWORD",
    "airflow-migrate/VIEWER_PASSWORD": "AIRFLOW_VIEWER_PASSWORD",
    "airflow-migrate/LASTGOOD_DATABASE_URL": "STORE_DB_URL",
    "cli/LASTGOOD_AIRFLOW_PASSWORD": "AIRFLOW_ADMIN_PASSWORD",
    "mlflow/admin_password": "MLFLOW_ADMIN_PASSWORD",
    "mlflow/session_secret": "MLFLOW_SESSION_SECRET",
    "mlflow/s3_secret": "MLFLOW_S3_SECRET",
    "mlflow-accounts/MLFLOW_TRACKING_PASSWORD": "MLFLOW_ADMIN_PASSWORD",
    "mlflow-accounts/PIPELINES_PASSWORD": "MLFLOW_PIPELINES_PASSWORD",
    "mlflow-accounts/VIEWER_PASSWORD": "MLFLOW_VIEWER_PASSWORD",
    "mlflow-db/url": "MLFLOW_DB_URL",
    "pipelines/LASTGOOD_DATABASE_URL": "STORE_DB_URL",
    "pipelines/MLFLOW_TRACKING_PASSWORD": "MLFLOW_PIPELINES_PASSWORD",
    "pipelines/AWS_SECRET_ACCESS_KEY": "PIPELINES_S3_SECRET",
    "postgres/admin": "POSTGRES_ADMIN_PASSWORD",
    "postgres/airflow": "AIRFLOW_DB_PASSWORD",
    "postgres/mlflow": "MLFLOW_DB_PASSWORD",
    "postgres/lastgood": "STORE_DB_PASSWORD",
    "redis/password": "REDIS_PASSWORD",
    "s3/mlflow": "MLFLOW_S3_SECRET",
    "s3/pipelines": "PIPELINES_S3_SECRET",
    "serve/LASTGOOD_SERVE_TOKEN": "SERVE_SECRET",
}


def generate() -> dict[str, str]:
    return {
        **{name: secrets.token_hex(16) for name in PASSWORDS},
        **{name: secrets.token_hex(64) for name in SIGNING_KEYS},
        "AIRFLOW_FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
    }


def write(file: Path, text: str, mode: int) -> None:
    """Replaces the file in one step, since a running service may be reading it."""
    draft = file.with_name(f".{file.name}")
    with draft.open("w", encoding="utf-8") as stream:
        draft.chmod(mode)
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)


def provide(restored: dict[str, str]) -> None:
    new = generate()
    given = {name: os.environ[name] for name in new if os.environ.get(name)}
    kept = (json.loads(STORED.read_text()) if STORED.exists() else {}) | given
    if differing := [name for name in restored if kept.get(name, restored[name]) != restored[name]]:
        sys.exit(
            f"This deployment has its own {', '.join(differing)}, and the data needs those that came with it. "
            "Nothing was restored. Take them out of .env, or start from empty volumes."
        )
    values = new | restored | kept
    write(STORED, json.dumps(values, indent=1), 0o600)
    for name, (address, password) in ADDRESSES.items():
        values[name] = os.environ.get(name) or address.format(quote(values[password], safe=""))
    for file, name in FILES.items():
        # Each image has its own user. What keeps a secret from a service is that its volume is not mounted there.
        write(VOLUMES / file, values[name], 0o644)
    print("The secrets are in place. `docker compose run --rm logins` shows the logins.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--restore", action="store_true", help="take the output of `logins --json` on standard input")
    provide(json.load(sys.stdin) if parser.parse_args().restore else {})
