"""What each Airflow task did, for the note on its run and for its links to MLflow."""

import sqlalchemy as sa

from lastgood.store.database import Store, metadata, upsert

table = sa.Table(
    "task_runs",
    metadata,
    sa.Column("dag_id", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("task_id", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer),
    sa.Column("note", sa.Text, nullable=False),
)


def put(store: Store, dag_id: str, run_id: str, task_id: str, version: int | None, note: str) -> None:
    row = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "version": version, "note": note}
    with store.write() as connection:
        upsert(connection, table, [row])


def read(store: Store, dag_id: str, run_id: str) -> dict[str, tuple[int | None, str]]:
    """The model version and the note that each task of a DAG run recorded, by task id."""
    query = sa.select(*table.c[2:]).where(table.c.dag_id == dag_id, table.c.run_id == run_id)
    with store.read() as connection:
        return {task_id: (version, note) for task_id, version, note in connection.execute(query)}
