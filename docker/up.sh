#!/bin/sh
# Generates the secrets if there are none, builds the images, and starts the stack or brings it up to date.
set -eu
cd "$(dirname "$0")/.."

if ! docker compose version > /dev/null 2>&1; then
    echo "This needs Docker with its compose plugin: \`docker compose version\` fails." >&2
    exit 1
fi
sh docker/secrets.sh

setting() { sed -n "s/^$1=//p" .env | tail -n 1 | tr -d "\"'\r"; }

# The containers' users must be able to read what is mounted. Left to Docker, the folders would belong to root.
(umask 022 && mkdir -p "$(setting TEAM_HOME)/pipelines" "$(setting TEAM_HOME)/data")
chmod a+r docker/postgres/databases.sql

docker compose build lastgood
docker compose up --build --detach --wait

cat <<EOF
Airflow  http://127.0.0.1:$(setting AIRFLOW_UI_PORT)  as admin, with AIRFLOW_ADMIN_PASSWORD from .env
MLflow   http://127.0.0.1:$(setting MLFLOW_UI_PORT)  as admin, with MLFLOW_ADMIN_PASSWORD from .env
Serving  http://127.0.0.1:$(setting SERVE_PORT)/docs  with SERVE_SECRET from .env as the bearer token
Pipeline files go in $(setting TEAM_HOME)/pipelines. Check the stack with:
    docker compose run --rm lastgood smoke
EOF
