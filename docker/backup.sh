#!/bin/sh
# backup.sh FOLDER: the three databases, the S3 volume and the secrets, all as of one moment.
# Running tasks end first, and the stack stops meanwhile.
set -eu
umask 077
mkdir "${1:?Name a new folder for the backup}"
folder=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

running=$(docker compose ps --services --status running)
trap '[ -z "$running" ] || docker compose start $running' EXIT
docker compose stop
docker compose up --detach --wait postgres

for database in airflow mlflow lastgood; do
    docker compose exec -T postgres pg_dump --format custom "$database" > "$folder/$database.dump"
done
docker compose run --rm --no-deps -T s3 tar --create --sparse --directory /var/lib/s3 . > "$folder/s3.tar"
docker compose run --rm -T logins --json > "$folder/secrets.json"
[ ! -e .env.airflow ] || cp .env.airflow "$folder/env.airflow"
# Last, so that restore.sh can tell a whole backup from one that was cut short.
if [ -e .env ]; then cp .env "$folder/env"; else touch "$folder/env"; fi
echo "Backed up to $folder. It holds every secret."
