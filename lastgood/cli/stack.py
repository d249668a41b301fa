"""Commands that run Airflow and MLflow on this machine."""

import typer

app = typer.Typer()
