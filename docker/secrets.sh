#!/bin/sh
# Writes .env with new secrets, and an empty .env.airflow. Files that exist are left as they are.
set -eu
cd "$(dirname "$0")/.."
umask 077

hex() { od -An -v -N"$1" -tx1 /dev/urandom | tr -d ' \n'; }

if [ ! -e .env ]; then
    while IFS= read -r line; do
        case $line in
            *'=<password>') line=${line%%=*}=$(hex 16) ;;
            *'=<key>') line=${line%%=*}=$(hex 64) ;;
            *'=<fernet>') line=${line%%=*}=$(head -c 32 /dev/urandom | base64 | tr '+/' '-_') ;;
        esac
        printf '%s\n' "$line"
    done < docker/settings.env > .env.draft
    mv .env.draft .env
    echo "Wrote .env with new secrets."
fi
if [ ! -e .env.airflow ]; then
    echo "# NAME=value lines for Airflow and the command line: secrets that pipeline files name, AIRFLOW__ settings." > .env.airflow
fi
