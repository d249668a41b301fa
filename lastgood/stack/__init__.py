"""Airflow and MLflow on one machine, for `up` and `demo`."""
