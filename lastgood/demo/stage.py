"""Runs a demo's DAGs in Airflow, and prints their outcomes."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Any

import yaml

from lastgood.errors import LastgoodError
from lastgood.home import Home
from lastgood.progress import progress
from lastgood.stack.client import Airflow, Run

LABEL_WIDTH = 20
WIDTH = 120


@dataclass(frozen=True)
class Finished:
    """A DAG run that has ended, with the state of each task."""

    airflow: Airflow
    run: Run
    states: dict[str, str]

    def ran(self, task_id: str) -> bool:
        return self.states[task_id] == "success"

    def result(self, task_id: str) -> Any:
        return self.airflow.result(self.run, task_id)

    @property
    def failed_task(self) -> str | None:
        return next((task for task, state in self.states.items() if state in ("failed", "up_for_retry")), None)

    @property
    def failure(self) -> str:
        return self.airflow.failure(self.run, self.failed_task or "")


@dataclass(frozen=True)
class DemoStage:
    """What a demo's scenario works with: it starts DAG runs, waits for them and prints what happens."""

    say: Callable[[str], None]
    home: Home
    name: str
    airflow: Airflow

    def heading(self, text: str) -> None:
        self.say(f"\n{text}")

    def line(self, label: str, text: str) -> None:
        first = f"  {label:<{LABEL_WIDTH - 2}}"
        self.say(textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=" " * LABEL_WIDTH))

    def block(self, label: str, text: str) -> None:
        """Print a label and lines that keep their own layout, such as a table."""
        self.say(f"  {label:<{LABEL_WIDTH - 2}}{textwrap.indent(text, ' ' * LABEL_WIDTH).lstrip()}")

    def start(self, kind: str, day: date | None = None) -> Run:
        self.airflow.wait_for_dag(f"{self.name}_{kind}")
        return self.airflow.trigger(f"{self.name}_{kind}", **({"date": str(day)} if day else {}))

    def first_run(self, kind: str) -> Run:
        return self.airflow.first_run(f"{self.name}_{kind}")

    def finish(self, run: Run, *, may_fail_in: str | None = None) -> Finished:
        with progress(f"Airflow is running {run.dag_id}"):
            finished = Finished(self.airflow, run, self.airflow.finish(run, seconds=1800, retries=False))
        if finished.failed_task not in (None, may_fail_in):
            raise LastgoodError(f"The demo stopped, as `{finished.failed_task}` failed. {finished.failure}")
        return finished

    @contextmanager
    def model_settings(self, **settings: Any) -> Iterator[None]:
        """Change these `model` settings in the pipeline file, and restore it when the block ends."""
        file = self.home.pipelines / f"{self.name}.yaml"
        original = file.read_text(encoding="utf-8")
        document = yaml.safe_load(original)
        document["model"].update(settings)
        self._replace_pipeline(yaml.safe_dump(document))
        try:
            yield
        finally:
            self._replace_pipeline(original)

    def _replace_pipeline(self, text: str) -> None:
        # In one step, because Airflow may be reading it.
        draft = self.home.state / "pipeline.draft"
        draft.write_text(text, encoding="utf-8")
        draft.replace(self.home.pipelines / f"{self.name}.yaml")
