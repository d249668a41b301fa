#!/bin/sh
# restore.sh FOLDER: fills empty volumes from a backup. It overwrites nothing.
set -eu
umask 077
folder=$(cd "${1:?Name the folder that backup.sh made}" && pwd)
cd "$(dirname "$0")/.."

refuse() {
    echo "$1 Nothing was restored." >&2
    exit 1
}

[ -e "$folder/env" ] || refuse "$folder is not a whole backup."
for file in env env.airflow; do
    [ -e ".$file" ] || [ ! -s "$folder/$file" ] || cp "$folder/$file" ".$file"
done

docker compose build s3 secrets
stored=$(docker compose run --rm --no-deps -T s3 ls -A /var/lib/s3)
[ -z "$stored" ] || refuse "The volumes are in use. \`docker compose down --volumes\` deletes them and all their data."

if [ -e "$folder/secrets.json" ]; then
    docker compose run --rm -T secrets --restore < "$folder/secrets.json"
else
    # The first release kept the secrets in .env.
    grep -qxF "$(grep ^AIRFLOW_FERNET_KEY= "$folder/env")" .env ||
        refuse ".env has other secrets than the backup, whose data needs its own. Move .env away."
fi

docker compose up --detach --wait postgres
for database in airflow mlflow lastgood; do
    docker compose exec -T postgres pg_restore --single-transaction --dbname "$database" < "$folder/$database.dump"
done
docker compose run --rm --no-deps -T s3 tar --extract --directory /var/lib/s3 < "$folder/s3.tar"
echo "Restored. Start the stack with: docker compose up --build --detach --wait"
