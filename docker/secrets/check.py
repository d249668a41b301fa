"""check.py FILE: refuses the lines of .env or .env.airflow that would not do what they say.

Compose passes the file's lines as variables, exactly as they are written. A fault gives the name, never the value.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping

# What the compose file or a secret sets, which outranks .env.airflow, and the setting in .env that changes it.
TAKEN = {
    "AIRFLOW__API__BASE_URL": "AIRFLOW_BROWSER_URL",
    "AIRFLOW__API__SECRET_KEY": "AIRFLOW_SESSION_SECRET",
    "AIRFLOW__API_AUTH__JWT_SECRET": "AIRFLOW_JWT_SECRET",
    "AIRFLOW__CELERY__BROKER_URL": "BROKER_URL",
    "AIRFLOW__CELERY__WORKER_CONCURRENCY": "TASKS_PER_WORKER",
    "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": "AIRFLOW_SERVER_URL",
    "AIRFLOW__CORE__EXECUTOR": "AIRFLOW_EXECUTOR",
    "AIRFLOW__CORE__FERNET_KEY": "AIRFLOW_FERNET_KEY",
    "AIRFLOW__CORE__PARALLELISM": "TASKS_AT_ONCE",
    "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": "AIRFLOW_DB_URL",
    "AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER": "LOGS_S3_URL",
    "AWS_ACCESS_KEY_ID": "PIPELINES_S3_KEY",
    "AWS_DEFAULT_REGION": "S3_REGION",
    "AWS_ENDPOINT_URL_S3": "S3_ENDPOINT",
    "AWS_REQUEST_CHECKSUM_CALCULATION": "S3_CHECKSUMS",
    "AWS_RESPONSE_CHECKSUM_VALIDATION": "S3_CHECKSUMS",
    "AWS_SECRET_ACCESS_KEY": "PIPELINES_S3_SECRET",
    "FORWARDED_ALLOW_IPS": "FORWARDED_ALLOW_IPS",
    "LASTGOOD_AIRFLOW_API": "AIRFLOW_SERVER_URL",
    "LASTGOOD_AIRFLOW_PASSWORD": "AIRFLOW_ADMIN_PASSWORD",
    "LASTGOOD_AIRFLOW_URL": "AIRFLOW_BROWSER_URL",
    "LASTGOOD_DATABASE_URL": "STORE_DB_URL",
    "LASTGOOD_HOME": "TEAM_HOME",
    "LASTGOOD_MLFLOW_URL": "MLFLOW_BROWSER_URL",
    "LASTGOOD_SERVE_TOKEN": "SERVE_SECRET",
    "LASTGOOD_SMOKE_PREFIX": "SMOKE_S3_URL",
    "MLFLOW_TRACKING_PASSWORD": "MLFLOW_PIPELINES_PASSWORD",
    "MLFLOW_TRACKING_URI": "MLFLOW_SERVER_URL",
    "MLFLOW_TRACKING_USERNAME": "MLFLOW_PIPELINES_USER",
}
# The stack's own, with no setting in .env.
FIXED = {
    "ADMIN_PASSWORD",
    "AIRFLOW__CORE__LAZY_LOAD_PLUGINS",
    "DUMB_INIT_SETSID",
    "LASTGOOD_AIRFLOW_USERNAME",
    "LASTGOOD_PRELOAD",
    "LOGNAME",
    "VIEWER_PASSWORD",
}
QUOTED_OR_COMMENTED = re.compile(r"""^(["']).*\1\s*$|\s#""")
# Outside single quotes, Compose reads the $word9 in pa$word9 as a variable. ${NAME} and $$ are taken to be meant.
BARE_VARIABLE = re.compile(r"(?<!\$)(\$\$)*\$[A-Za-z_]")


def env_faults(settings: Mapping[str, str]) -> Iterator[str]:
    for name, value in sorted(settings.items()):
        if name.startswith("AIRFLOW__"):
            remedy = f"Set {TAKEN[name]} instead." if name in TAKEN else "Move it to .env.airflow."
            yield f".env sets {name}, which Airflow would not see. {remedy}"
        elif not value.lstrip().startswith("'") and BARE_VARIABLE.search(value):
            yield (
                f".env has a $ in {name}, where Compose would replace what follows. "
                "Put the value in single quotes, or write ${NAME} if you mean a variable."
            )


def env_airflow_faults(settings: Mapping[str, str]) -> Iterator[str]:
    for name, value in sorted(settings.items()):
        if setting := TAKEN.get(name.removesuffix("_CMD")):
            yield f".env.airflow sets {name}, as the stack does. Remove it, and set {setting} in .env."
        elif name in FIXED:
            yield f".env.airflow sets {name}, which the stack needs for itself. Remove or rename it."
        elif QUOTED_OR_COMMENTED.search(value):
            yield (
                f".env.airflow has quotes or a comment in {name}, which would become part of its value. "
                f"Write {name}=value and nothing else."
            )


if __name__ == "__main__":
    faults = {".env": env_faults, ".env.airflow": env_airflow_faults}[sys.argv[1]]
    sys.exit("\n".join(faults(os.environ)) or None)
