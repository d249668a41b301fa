FROM python:3.11.16-slim-bookworm

RUN useradd --uid 10002 secrets
# A new volume takes the owner of the folder that it is mounted on.
RUN mkdir -p /var/lib/secrets && cd /var/lib/secrets && install -d -o secrets \
    all airflow airflow-migrate cli mlflow mlflow-accounts mlflow-db pipelines postgres redis s3 serve
COPY --chown=secrets docker/secrets/check.py docker/secrets/logins.py docker/secrets/provide.py /opt/secrets/

USER secrets
