#!/bin/bash
# with-secrets.sh COMMAND...: runs it with each mounted secret that has an upper-case name as that variable.
# Airflow reads its own, the lower-case ones, through its _CMD settings.
set -euo pipefail
shopt -s nullglob

for file in /run/secrets/*/[[:upper:]]*; do
    name=${file##*/}
    [ -v "$name" ] || export "$name=$(< "$file")"
done
# Airflow's token cookie follows the proxy's headers, but the login form's session cookie only this setting.
if [[ ${AIRFLOW__API__BASE_URL:-} == https:* ]]; then
    export AIRFLOW__FAB__COOKIE_SECURE=${AIRFLOW__FAB__COOKIE_SECURE:-true}
fi
exec "$@"
