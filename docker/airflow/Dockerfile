# Airflow's own image with Lastgood added. The slim one has no providers whose pins could clash with ours.
FROM apache/airflow:slim-3.3.2-python3.11

ENV PIP_NO_CACHE_DIR=1 MLFLOW_DISABLE_TELEMETRY=true HF_HOME=/opt/lastgood/.lastgood/weights

USER root
# LightGBM needs the OpenMP runtime.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner of the folder that it is mounted on.
RUN install -d -o airflow -g root -m 775 /opt/lastgood /opt/lastgood/out /opt/lastgood/.lastgood \
    /opt/lastgood/.lastgood/copies /opt/lastgood/.lastgood/weights /opt/airflow/packages
USER airflow

# Three layers, the most seldom changed first: Lastgood's packages, the team's, and the source.
COPY --chown=airflow:root pyproject.toml constraints.txt docker/airflow/requirements.py /opt/airflow/packages/
RUN cd /opt/airflow/packages \
    && python3 requirements.py < pyproject.toml > lastgood.txt \
    && pip install --constraint constraints.txt --requirement lastgood.txt

COPY --chown=airflow:root team/requirements.txt /opt/airflow/packages/team.txt
RUN cd /opt/airflow/packages \
    && pip install --constraint constraints.txt --requirement lastgood.txt --requirement team.txt

COPY --chown=airflow:root . /opt/airflow/source
RUN pip install --no-deps /opt/airflow/source

COPY --chown=airflow:root dags /opt/airflow/dags
COPY --chown=airflow:root docker/airflow/smoke.py /opt/airflow/dags/
COPY --chown=airflow:root docker/airflow/migrate.sh docker/airflow/with-secrets.sh /opt/airflow/

# The image's own, with the secrets read in between.
ENTRYPOINT ["/usr/bin/dumb-init", "--", "bash", "/opt/airflow/with-secrets.sh", "/entrypoint"]
