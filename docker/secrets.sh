#!/bin/sh
# Writes .env with new secrets, and an empty .env.airflow. An .env that exists only gains the settings that it lacks.
set -eu
cd "$(dirname "$0")/.."
umask 077

hex() { od -An -v -N"$1" -tx1 /dev/urandom | tr -d ' \n'; }

with_secrets() {
    while IFS= read -r line; do
        case $line in
            *'=<password>') line=${line%%=*}=$(hex 16) ;;
            *'=<key>') line=${line%%=*}=$(hex 64) ;;
            *'=<fernet>') line=${line%%=*}=$(head -c 32 /dev/urandom | base64 | tr '+/' '-_') ;;
        esac
        printf '%s\n' "$line"
    done
}

if [ ! -e .env ]; then
    with_secrets < docker/settings.env > .env.draft
    mv .env.draft .env
    echo "Wrote .env with new secrets."
fi
for name in $(sed -n 's/^\([A-Z0-9_]*\)=.*/\1/p' docker/settings.env); do
    if ! grep -Eq "^ *(export +)?$name *=" .env; then
        { echo; grep "^$name=" docker/settings.env | with_secrets; } >> .env
        echo "Added $name to .env."
    fi
done
if [ ! -e .env.airflow ]; then
    echo "# NAME=value lines for Airflow and the command line: secrets that pipeline files name, AIRFLOW__ settings." > .env.airflow
fi
