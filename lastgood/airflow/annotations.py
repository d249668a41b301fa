"""What Lastgood adds to Airflow's own pages: a note on each run that was not routine, and a task's links to MLflow.

The scheduler and the API server import this through the plugin, so the store is imported on first use.
"""

from functools import cache
from typing import TYPE_CHECKING, Any

from airflow.listeners import hookimpl
from airflow.sdk import BaseOperatorLink

from lastgood.airflow import lazy
from lastgood.home import Home, Links, split_dag_id

if TYPE_CHECKING:
    from lastgood.store.database import Store

NOTE_PREFIX = "Lastgood: "
MAX_NOTE = 1000


@cache
def _store() -> "Store":
    return lazy.database.Store.open(Home.find().database_url)


def _tasks(dag_id: str, run_id: str) -> dict[str, tuple[int | None, str]]:
    return lazy.task_runs.read(_store(), dag_id, run_id)


def _notes(dag_run: Any) -> list[str]:
    """The notes that a run's finished tasks stored. Skipped tasks give none, and a crashed one gives "TASK failed"."""
    stored = {task_id: note for task_id, (_, note) in _tasks(dag_run.dag_id, dag_run.run_id).items()}
    notes = {
        stored.get(task.task_id) or (f"{task.task_id} failed" if task.state == "failed" else "")
        for task in dag_run.task_instances
        if task.state in ("success", "failed")
    }
    return sorted(notes - {""})


def with_outcome(note: str, outcomes: list[str]) -> str:
    """A run's note with Lastgood's own line at its end, in place of any earlier one. What a person wrote is kept.

    >>> with_outcome("after the storm\\n\\nLastgood: train failed", ["version 3 promoted"])
    'after the storm\\n\\nLastgood: version 3 promoted'
    """
    lines = note.splitlines()
    written = [line for line in lines if not line.startswith(NOTE_PREFIX)]
    if not outcomes and written == lines:
        return note
    paragraphs = "\n".join(written).strip(), NOTE_PREFIX + ("; ".join(outcomes) or "run again")
    return "\n\n".join(filter(None, paragraphs))[:MAX_NOTE]


class RunNotes:
    """A listener that writes what a DAG run did into its note, which Airflow marks in the grid."""

    @hookimpl
    def on_dag_run_success(self, dag_run: Any, msg: str) -> None:
        if dag_run.dag is not None and "lastgood" in dag_run.dag.tags:
            note = with_outcome(dag_run.note or "", _notes(dag_run))
            if note != (dag_run.note or ""):
                dag_run.note = note

    @hookimpl
    def on_dag_run_failed(self, dag_run: Any, msg: str) -> None:
        self.on_dag_run_success(dag_run, msg)


class VersionLink(BaseOperatorLink):
    """A task's link to its version in MLflow. It is built when shown, and so follows MLflow to another address."""

    name = "Version in MLflow"

    @property
    def operators(self) -> list[Any]:  # type: ignore[override]
        from lastgood.airflow.operators import Branch, VersionStep

        return [VersionStep, Branch]

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        version, _ = _tasks(ti_key.dag_id, ti_key.run_id).get(ti_key.task_id, (None, ""))
        return self.address(split_dag_id(ti_key.dag_id)[0], version) if version else ""

    def address(self, pipeline: str, version: int) -> str:
        return Links.of(Home.find()).version(pipeline, version)


class RunLink(VersionLink):
    name = "Run in MLflow"

    def address(self, pipeline: str, version: int) -> str:
        numbered = [one for one in lazy.version_records.by_run(_store(), pipeline).values() if one.version == version]
        newest = max(numbered, key=lambda one: one.requested_at, default=None)
        return Links.of(Home.find()).run(newest.run_id) if newest else ""
