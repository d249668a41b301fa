# Copied and not mounted, so that Postgres can read the script whatever the checkout's permissions are.
FROM postgres:15.19-bookworm

COPY --chown=postgres docker/postgres/databases.sql /docker-entrypoint-initdb.d/

USER postgres
