#!/bin/bash
# start.sh migrate|serve
set -euo pipefail

# Providers hand out postgres:// and postgresql:// addresses, and neither names the driver that is installed.
address=$(< /run/secrets/mlflow-db/url)
database=postgresql+psycopg2://${address#*://}

if [ "$1" = migrate ]; then
    exec mlflow db upgrade "$database"
fi

# MLflow reads the address of its logins' database only from a file, in which % must be doubled.
export MLFLOW_AUTH_CONFIG_PATH=$HOME/auth.ini
(umask 077 && { cat /opt/mlflow/auth.ini; echo "database_uri = ${database//%/%%}"; } > "$MLFLOW_AUTH_CONFIG_PATH")

host_of() { cut -d / -f 3 <<< "$1"; }
# This list replaces MLflow's own, and each entry needs its port.
hosts=mlflow:5000,127.0.0.1:$MLFLOW_UI_PORT,localhost:$MLFLOW_UI_PORT
hosts+=,$(host_of "$MLFLOW_SERVER_URL"),$(host_of "$MLFLOW_BROWSER_URL")

MLFLOW_AUTH_ADMIN_PASSWORD=$(< /run/secrets/mlflow/admin_password)
MLFLOW_FLASK_SERVER_SECRET_KEY=$(< /run/secrets/mlflow/session_secret)
AWS_SECRET_ACCESS_KEY=$(< /run/secrets/mlflow/s3_secret)
export MLFLOW_AUTH_ADMIN_PASSWORD MLFLOW_FLASK_SERVER_SECRET_KEY AWS_SECRET_ACCESS_KEY
export MLFLOW_BACKEND_STORE_URI=$database
# Jobs are for MLflow's LLM features, and cost a dozen processes.
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
exec mlflow server --app-name basic-auth --host 0.0.0.0 --port 5000 --serve-artifacts \
    --allowed-hosts "$hosts" --cors-allowed-origins "$(cut -d / -f 1-3 <<< "$MLFLOW_BROWSER_URL")"
