"""Writes the file of `lastgood dags`: `portable_dags.py`, followed by what it needs to know of a home."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from pprint import pformat
from typing import Any

from lastgood.errors import UsageError
from lastgood.home import PRODUCTION, Home
from lastgood.pipeline.file import Pipeline
from lastgood.steps.sequences import OUTPUTS_SCHEDULE, daily_schedule, ingest_schedule, retrain_schedule

WITH_DEFAULT = re.compile(rb"\$\{(\w+):-")
# One task does the work of several in Lastgood's own DAGs, where each may take 1 hour, or 6 if it fits models.
HOURS = 3
FIT_HOURS = 12
RETRIES = 2
REASON = {"type": ["null", "string"], "description": "Why, for the ledger."}
VERSION = {"type": ["null", "integer"], "minimum": 1, "description": "Default: the version that served before."}
DESCRIPTIONS = {
    "ingest": "Checks and publishes the new deliveries of {}.",
    "train": "Retrains {}, and promotes the new version if it passes the gate.",
    "score": "Scores the days of {} that are due, and predicts.",
    "rollback": "Puts an earlier version of {} back, and holds it there.",
    "resume": "Ends the hold of {}, so that the next retrain can go through.",
    "outputs": "Keeps the outputs of {} up to date.",
}


@dataclass(frozen=True)
class DagSpec:
    """The description of one single-task DAG that `lastgood dags` writes, for an Airflow that lacks Lastgood."""

    name: str
    kind: str
    dag_id: str
    description: str
    schedules: dict[str, tuple[str, str] | None]
    """The schedules of all the pipeline's DAGs, so that a run can tell when they are out of date."""
    params: dict[str, dict[str, Any]]
    """The JSON Schema of each of the DAG's params, by name."""
    retries: int
    hours: int


def schedules(pipeline: Pipeline) -> dict[str, tuple[str, str] | None]:
    """For each kind of DAG that the pipeline has, a cron expression and its zone, or None if people trigger it."""
    crons: dict[str, str | None] = {}
    if pipeline.has_ingest_dag:
        crons["ingest"] = ingest_schedule(pipeline)
    if pipeline.model:
        crons |= {"train": retrain_schedule(pipeline), "score": daily_schedule(pipeline)}
        crons |= {"rollback": None, "resume": None}
    if pipeline.outputs or pipeline.overrides:
        crons["outputs"] = OUTPUTS_SCHEDULE
    return {kind: (cron, pipeline.source.timezone) if cron else None for kind, cron in crons.items()}


def plans(pipeline: Pipeline) -> list[DagSpec]:
    days = {"date": _day("Score this day."), "to": _day("Score each day from `date` to this one, with no message.")}
    params: dict[str, dict[str, Any]] = {
        "train": {"date": _day("Learn from the rows before this day.")},
        "score": days if pipeline.timed else {},
        "rollback": {"to": VERSION, "reason": REASON},
        "resume": {"reason": REASON},
    }
    fitting = ("train", "score") if "retrain" in pipeline.alerts.on_incident else ("train",)
    return [
        DagSpec(
            name=pipeline.name,
            kind=kind,
            dag_id=pipeline.dag_id(kind),
            description=DESCRIPTIONS[kind].format(pipeline.qualified_name),
            schedules=schedules(pipeline),
            params=params.get(kind, {}),
            # An output's next run is its retry, and a person's move must not happen later, by surprise.
            retries=RETRIES if kind in ("ingest", "train", "score") else 0,
            hours=FIT_HOURS if kind in fitting else HOURS,
        )
        for kind in schedules(pipeline)
    ]


def _day(description: str) -> dict[str, Any]:
    return {"type": ["null", "string"], "format": "date", "description": description}


def file_name(home: Home) -> str:
    return f"lastgood_{home.environment or PRODUCTION}.py"


def _own_databases(home: Home) -> dict[str, Path]:
    """The home's own SQLite files, by the environment variable that would name a server in their place."""
    return {"LASTGOOD_DATABASE_URL": home.state / "store.db", "MLFLOW_TRACKING_URI": home.mlflow_database}


def required_variables(home: Home) -> list[str]:
    """The environment variables set here that Airflow's workers need too: database URLs, and any `${NAME:-default}`.

    Without them a worker would quietly use another store, registry or default.
    """
    texts = [file.read_bytes() for file in sorted(home.pipelines.rglob("*.y*ml")) if file.is_file()]
    named = [name.decode() for text in texts for name in WITH_DEFAULT.findall(text)]
    return [name for name in dict.fromkeys([*_own_databases(home), *named]) if os.environ.get(name)]


def ignored_variables(home: Home) -> list[str]:
    """The database variables to hide from Lastgood on a worker, since this home uses its own files instead."""
    return [name for name, file in _own_databases(home).items() if file.exists() and not os.environ.get(name)]


def write(home: Home, planned: Sequence[DagSpec], file: Path) -> None:
    """Write the DAG file for these plans, replacing it in one step so that Airflow never parses half of it."""
    header = f"# Written by `lastgood dags` for the home {str(home.root)!a}.\n"
    if file.exists() and not file.read_bytes().startswith(header.encode()):
        raise UsageError(f"{file} was not written for the home {home.root}. Delete it, or give another folder.")
    installation = {
        "python": sys.executable,
        "home": str(home.root),
        "environment": home.environment or PRODUCTION,
        "variables": required_variables(home),
        "ignored": ignored_variables(home),
    }
    arguments = [pformat(value, width=120, sort_dicts=False) for value in (installation, list(map(asdict, planned)))]
    source = files("lastgood.airflow").joinpath("portable_dags.py").read_text(encoding="utf-8")
    draft = file.with_suffix(".draft")
    draft.write_text(f"{header}{source}\n\nbuild(\n{arguments[0]},\n{arguments[1]},\n)\n", encoding="utf-8")
    draft.replace(file)
