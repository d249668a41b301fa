"""Shows the stack's addresses and logins."""

import argparse
import json
import os
import sys

from provide import STORED

LOGINS = (
    ("AIRFLOW_URL", "admin", "AIRFLOW_ADMIN_PASSWORD"),
    ("AIRFLOW_URL", "viewer", "AIRFLOW_VIEWER_PASSWORD"),
    ("MLFLOW_URL", "admin", "MLFLOW_ADMIN_PASSWORD"),
    ("MLFLOW_URL", "viewer", "MLFLOW_VIEWER_PASSWORD"),
    ("SERVE_URL", "token", "SERVE_SECRET"),
)
SERVERS = {"AIRFLOW_URL": "Airflow", "MLFLOW_URL": "MLflow", "SERVE_URL": "Serving"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--json", action="store_true", help="print every secret, by its name in .env")
as_json = parser.parse_args().json
if not STORED.exists():
    sys.exit("There are no logins yet. `docker compose up` makes them.")
stored = json.loads(STORED.read_text())
if as_json:
    print(json.dumps(stored, indent=1))
else:
    for address, user, password in LOGINS:
        print(f"{SERVERS[address]:8} {os.environ[address]}  {user:7} {stored[password]}")
