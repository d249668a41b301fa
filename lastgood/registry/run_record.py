"""What a training run logs to MLflow: params, metrics, files and plots of the holdout."""

import json
import math
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, date, datetime
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from lastgood.registry import model_files, plots
from lastgood_training.calendar import Duration
from lastgood_training.candidate import Candidate
from lastgood_training.settings import Settings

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
    """The training rows, by their fingerprint. MLflow takes at most 36 characters of it."""
    metadata = candidate.model.metadata
    source, profile = json.dumps({"tags": {"pipeline": pipeline}}), json.dumps({"num_rows": metadata.rows})
    dataset = Dataset(pipeline, metadata.digest[:32], "code", source, profile=profile)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


def as_metrics(figures: Mapping[str, float]) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(name, value, now, 0) for name, value in figures.items() if math.isfinite(value)]


def metrics(candidate: Candidate) -> list[Metric]:
    now = int(time.time() * 1000)
    metadata = candidate.model.metadata
    figures = as_metrics(metadata.metrics)
    by_lead = metadata.lead_mae[: min(metadata.settings.horizon, MAX_LEADS)] if metadata.settings.horizon > 1 else []
    return figures + [Metric("holdout_mae_by_lead", mae, now, lead) for lead, mae in enumerate(by_lead, start=1)]


def daily_metrics(name: str, by_day: Mapping[date, float], since: date, history: Sequence[Metric]) -> list[Metric]:
    """The points that `history` lacks, and the mean over all days as `serving_NAME`.

    A point's time is noon of its own day, and its step is the number of days from `since`. MLflow keeps every point,
    so a corrected one is a few milliseconds later, which makes it the day's latest.
    """
    logged = {point.step: point.value for point in sorted(history, key=lambda point: point.timestamp)}
    points = []
    for day, value in by_day.items():
        if logged.get(step := (day - since).days) != value:
            noon = int(datetime(day.year, day.month, day.day, 12, tzinfo=UTC).timestamp() * 1000)
            points.append(Metric(f"daily_{name}", value, noon + len(history), step))
            logged[step] = value
    return points and [*points, *as_metrics({f"serving_{name}": statistics.fmean(logged.values())})]


def write_files(candidate: Candidate, folder: Path) -> None:
    model_files.save(candidate, folder / "model")
    candidate.holdout.to_parquet(folder / "holdout.parquet", index=False)
    plots.draw(candidate, folder)


def _params(values: Mapping[str, object]) -> list[Param]:
    def spelled(value: object) -> str:
        return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | tuple) else str(value)

    return [Param(name, spelled(value)[:MAX_PARAM_LENGTH]) for name, value in values.items()]
