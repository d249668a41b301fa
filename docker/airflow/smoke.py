"""The DAG that `lastgood smoke` triggers, so that the rehearsal runs where pipelines' tasks run."""

from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG(
    "lastgood_smoke",
    description="Takes a simulated pipeline from S3 to a rollback, then removes it.",
    schedule=None,
    max_active_runs=1,
    is_paused_upon_creation=False,
    tags=["lastgood"],
):
    BashOperator(
        task_id="rehearse",
        bash_command="python -m lastgood.team.rehearsal",
        execution_timeout=timedelta(minutes=10),
    )
