#!/bin/sh
# restore.sh FOLDER: fills empty volumes from a backup. It overwrites nothing.
set -eu
folder=$(cd "${1:?Name the folder that backup.sh made}" && pwd)
cd "$(dirname "$0")/.."

refuse() {
    echo "$1 Nothing was restored." >&2
    exit 1
}

[ -s "$folder/env" ] || refuse "$folder is not a whole backup."
[ -e .env ] || cp -p "$folder/env" .env
[ -e .env.airflow ] || cp -p "$folder/env.airflow" .env.airflow
grep -qxF "$(grep ^AIRFLOW_FERNET_KEY= "$folder/env")" .env ||
    refuse ".env has other secrets than the backup, whose data needs its own. Move .env away."
# A backup from an earlier release lacks the settings that have been added since.
sh docker/secrets.sh

docker compose build s3
stored=$(docker compose run --rm --no-deps -T s3 ls -A /var/lib/s3)
[ -z "$stored" ] || refuse "The volumes are in use. \`docker compose down --volumes\` deletes them and all their data."

docker compose up --detach --wait postgres
for database in airflow mlflow lastgood; do
    docker compose exec -T postgres pg_restore --single-transaction --dbname "$database" < "$folder/$database.dump"
done
docker compose run --rm --no-deps -T s3 tar --extract --directory /var/lib/s3 < "$folder/s3.tar"
echo "Restored. Start the stack with docker/up.sh."
