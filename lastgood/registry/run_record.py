"""What a training run logs to MLflow: params, metrics, files and plots of the holdout."""

import json
import subprocess
import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import date
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from lastgood.registry import model_files, plots
from lastgood.registry.metrics import as_metrics
from lastgood_core.calendar import Duration
from lastgood_core.settings import Settings
from lastgood_training.candidate import Candidate

MAX_LEADS = 500
MAX_PARAM_LENGTH = 6000
NOT_SHOWN = ("timed", "anchor", "code")
DATA_FACTS = {"first_day", "last_day", "fit_through", "holdout_first", "holdout_last", "rows", "holdout_rows"}


def settings_params(day: date, settings: Settings) -> list[Param]:
    chosen = {name: value for name, value in asdict(settings).items() if value and name not in NOT_SHOWN}
    chosen = {name: value for name, value in chosen.items() if value != asdict(Duration())}
    return _params({"trained_for": day, **chosen})


def data_params(candidate: Candidate) -> list[Param]:
    metadata = candidate.model.metadata
    return _params({**metadata.model_dump(include=DATA_FACTS, exclude_none=True), "data_digest": metadata.digest})


def git_tags(folder: Path) -> dict[str, str]:
    """The commit that is checked out in the pipelines' folder, if git is installed and knows that folder."""
    try:
        commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return {}
    return {} if commit.returncode else {"mlflow.source.git.commit": commit.stdout.strip()}


def library_tags(candidate: Candidate) -> list[RunTag]:
    pinned = model_files.requirements(candidate.model.metadata.settings)
    return [RunTag(f"library.{name}", version) for name, version in pinned.items()]


def dataset_input(pipeline: str, candidate: Candidate) -> DatasetInput:
    """MLflow's dataset record of the training rows, with their fingerprint cut to fit its 36 characters."""
    metadata = candidate.model.metadata
    source, profile = json.dumps({"tags": {"pipeline": pipeline}}), json.dumps({"num_rows": metadata.rows})
    dataset = Dataset(pipeline, metadata.digest[:32], "code", source, profile=profile)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


def metrics(candidate: Candidate) -> list[Metric]:
    now = int(time.time() * 1000)
    metadata = candidate.model.metadata
    figures = as_metrics(metadata.metrics)
    by_lead = metadata.lead_mae[: min(metadata.settings.horizon, MAX_LEADS)] if metadata.settings.horizon > 1 else []
    return figures + [Metric("holdout_mae_by_lead", mae, now, lead) for lead, mae in enumerate(by_lead, start=1)]


def write_files(candidate: Candidate, folder: Path) -> None:
    model_files.save(candidate, folder / "model")
    plots.draw(candidate, folder)


def _params(values: Mapping[str, object]) -> list[Param]:
    def spelled(value: object) -> str:
        return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | tuple) else str(value)

    return [Param(name, spelled(value)[:MAX_PARAM_LENGTH]) for name, value in values.items()]
