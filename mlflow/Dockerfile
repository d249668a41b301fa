# The tracking server, with logins, Postgres and S3, at the versions that the pipelines' client has.
FROM python:3.11.16-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 MLFLOW_DISABLE_TELEMETRY=true

RUN apt-get update \
    && apt-get install -y --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 10001 mlflow

COPY --chown=mlflow constraints.txt /opt/mlflow/
RUN pip install --constraint /opt/mlflow/constraints.txt "mlflow[auth]" boto3 psycopg2-binary
COPY --chown=mlflow mlflow/auth.ini mlflow/start.sh /opt/mlflow/

USER mlflow
WORKDIR /home/mlflow
