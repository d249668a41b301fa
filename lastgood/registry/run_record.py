"""What a training run shows in MLflow: params, metrics and files."""

import json
import math
import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import date
from pathlib import Path

from mlflow.entities import Metric, Param

from lastgood.registry import model_files, plots
from lastgood_training.candidate import Candidate
from lastgood_training.settings import Settings

MAX_PARAM_LENGTH = 6000
DATA_FACTS = {"first_day", "last_day", "fit_through", "holdout_first", "holdout_last", "rows", "holdout_rows"}


def settings_params(day: date, settings: Settings) -> list[Param]:
    chosen = {name: value for name, value in asdict(settings).items() if value and name != "timed"}
    return _params({"trained_for": day, **chosen})


def data_params(candidate: Candidate) -> list[Param]:
    metadata = candidate.model.metadata
    return _params({**metadata.model_dump(include=DATA_FACTS, exclude_none=True), "data_digest": metadata.digest})


def metrics(candidate: Candidate) -> list[Metric]:
    now = int(time.time() * 1000)
    figures = candidate.model.metadata.metrics
    return [Metric(name, value, now, 0) for name, value in figures.items() if math.isfinite(value)]


def write_files(candidate: Candidate, folder: Path) -> None:
    model_files.save(candidate, folder / "model")
    candidate.holdout.to_parquet(folder / "holdout.parquet", index=False)
    plots.draw(candidate.holdout, folder)


def _params(values: Mapping[str, object]) -> list[Param]:
    def spelled(value: object) -> str:
        return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | tuple) else str(value)

    return [Param(name, spelled(value)[:MAX_PARAM_LENGTH]) for name, value in values.items()]
