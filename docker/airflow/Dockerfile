# Airflow's own image with Lastgood added. The slim one has no providers whose pins could clash with ours.
FROM apache/airflow:slim-3.3.2-python3.11

ENV PIP_NO_CACHE_DIR=1 MLFLOW_DISABLE_TELEMETRY=true

USER root
# LightGBM needs the OpenMP runtime.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN install -d -o airflow -g root -m 775 /opt/lastgood
USER airflow

COPY --chown=airflow:root . /opt/airflow/source
RUN pip install --constraint /opt/airflow/source/constraints.txt "/opt/airflow/source[team]"

COPY --chown=airflow:root dags /opt/airflow/dags
COPY --chown=airflow:root docker/airflow/smoke.py /opt/airflow/dags/
COPY --chown=airflow:root docker/airflow/migrate.sh /opt/airflow/
