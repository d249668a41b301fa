"""Predicts rows, with dynamic batching: requests that arrive while the model is busy share its next call."""

import asyncio
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from lastgood.ingest.given.rows import Columns, as_frame
from lastgood.serve.access import RequestError
from lastgood.serve.bodies import MAX_ROWS, RequestRows, as_records
from lastgood.serve.follower import Deployment
from lastgood.serve.recorder import Recorder, recordable
from lastgood.steps.decision import decide_given
from lastgood.steps.reasons import with_reasons
from lastgood_core.settings import TIME, fold
from lastgood_training.decision import COLUMNS
from lastgood_training.problems import problem_of
from lastgood_training.recipes.adopted import AdoptedMetadata

Answer = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One request's converted rows, waiting to be predicted."""

    deployment: Deployment
    columns: Columns
    keys: dict[str, list[Any]]
    """The key columns as the caller sent them, to be sent back with the predictions."""
    size: int

    @classmethod
    def read(cls, deployment: Deployment, rows: RequestRows) -> "Job":
        settings, reader, size = deployment.loaded.model.metadata.settings, deployment.reader, len(rows.records)
        given = reader.after_transform(rows, rows.transformed)
        derived = {TIME, *reader.from_events, *(() if given is rows else given)}
        derived |= {fold(str(settings.series))} if settings.series_columns and "series" not in rows else set()
        rows.require(name for name in settings.features if fold(name) not in derived)
        if absent := [fold(name) for name in settings.key if name != TIME and fold(name) not in given]:
            given = {**given, **{name: [None] * size for name in absent}}
        names = dict.fromkeys([*settings.time_columns, *settings.features, *settings.key])
        columns = reader.read(given or {TIME: [None] * size}, names, default_time=deployment.ctx.now())
        columns = reader.with_windows(given, columns)
        if missing := names.keys() - columns.keys():
            raise RequestError(422, f"The rows have no `{min(missing)}`.")
        return cls(deployment, columns, {name: rows[fold(name)] for name in settings.key if fold(name) in rows}, size)


class Batcher:
    """Batches one pipeline's requests for the model. It never waits for a batch to fill, so a lone one goes at once."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._waiting: list[tuple[Job, asyncio.Future[Answer]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def predict(self, job: Job) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((job, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(answer)

    async def _work(self) -> None:
        while self._waiting:
            size = _batch_size([job for job, _ in self._waiting])
            batch, self._waiting = self._waiting[:size], self._waiting[size:]
            await self._answer(batch)

    async def _answer(self, batch: list[tuple[Job, asyncio.Future[Answer]]]) -> None:
        try:
            answers = await asyncio.to_thread(self._predict, [job for job, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            # One caller's bad row must not fail the others.
            for one in batch:
                await self._answer([one])
        else:
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result(answer)

    def _predict(self, jobs: list[Job]) -> list[Answer]:
        deployment = jobs[0].deployment
        model, frame = deployment.loaded.model, _frame(jobs)
        outputs = problem_of(model.metadata.settings).answer(model, frame, np.ones(len(frame), dtype=bool))
        outputs = with_reasons(deployment.ctx, deployment.loaded, frame, outputs)
        recorded = recordable(deployment, frame)
        if recorded.any() and not self._recorder.add(deployment, frame, outputs, recorded):
            recorded = np.zeros_like(recorded)
        values, answers, start = {name: column.tolist() for name, column in outputs.items()}, [], 0
        for job in jobs:
            own = slice(start, start := start + job.size)
            columns = job.keys | {name: column[own] for name, column in values.items()}
            if deployment.rule:
                decided = decide_given(deployment.rule, outputs.iloc[own])
                columns |= {name: decided[name].to_numpy(object, na_value=None).tolist() for name in COLUMNS}
            rows = as_records(columns)
            answers.append({"version": deployment.loaded.version, "recorded": int(recorded[own].sum()), "rows": rows})
        return answers


def _batch_size(jobs: list[Job]) -> int:
    """How many of the waiting requests (`jobs`), from the first on, can be predicted in one call of the model.

    Only one if the model runs user code, comes from a plugin or was adopted, since it may read neighbouring rows.
    """
    first, rows = jobs[0].deployment, 0
    metadata = first.loaded.model.metadata
    if metadata.settings.code or metadata.settings.recipe_spec.distribution or isinstance(metadata, AdoptedMetadata):
        return 1
    for size, job in enumerate(jobs):
        rows += job.size
        if job.deployment.reader is not first.reader or rows > MAX_ROWS:
            return size
    return len(jobs)


def _frame(jobs: list[Job]) -> pd.DataFrame:
    """Join the rows of several prediction requests (`jobs`) into one frame for the model, with NaN as the target."""
    deployment = jobs[0].deployment
    columns: Columns = {}
    for name, first in jobs[0].columns.items():
        parts = [job.columns[name] for job in jobs]
        columns[name] = list(chain.from_iterable(parts)) if isinstance(first, list) else np.concatenate(parts)
    columns[deployment.loaded.model.metadata.settings.target] = np.full(sum(job.size for job in jobs), np.nan)
    return as_frame(columns, deployment.ctx.pipeline.zone)
