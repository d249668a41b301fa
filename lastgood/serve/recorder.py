"""Stores served predictions of timed rows, off the request path, where the daily run scores them with its own."""

import logging
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.serve.follower import Deployment
from lastgood.steps.predict_rows import store_day
from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import as_date, day_number
from lastgood_scoring.estimates import with_expected_error
from lastgood_training.grid import days_of

FLUSH_SECONDS = 5.0
# While the store is down. A call of the model counts as at least SMALLEST_ROWS, for the memory that its frames take.
MAX_WAITING_ROWS = 2_000_000
SMALLEST_ROWS = 100
log = logging.getLogger(__name__)


def recordable(deployment: Deployment, rows: pd.DataFrame) -> Mask:
    """Mark the served rows to store for scoring: timed rows with a key, from after the version's training days."""
    metadata = deployment.loaded.model.metadata
    settings = metadata.settings
    if settings.problem != "timed_rows":
        return np.zeros(len(rows), dtype=bool)
    chosen: Mask = np.all([~pd.isna(rows[name].array) for name in settings.key], axis=0)
    return chosen & (days_of(rows, settings) > day_number(metadata.fit_through)) if metadata.fit_through else chosen


@dataclass(frozen=True)
class _Served:
    """Served predictions that wait to be stored. `chosen` marks the rows to record."""

    deployment: Deployment
    rows: pd.DataFrame
    outputs: pd.DataFrame
    chosen: Mask

    @property
    def weight(self) -> int:
        return max(len(self.rows), SMALLEST_ROWS)


@dataclass
class _PublishedKeys:
    """Sorted hashes of the published rows' keys, by day and revision, so that a day is read once for each change."""

    _hashes: dict[tuple[date, int, tuple[str, ...]], Ints] = field(default_factory=dict)

    def holds(self, ctx: PipelineContext, rows: pd.DataFrame) -> Mask:
        key, known, self._hashes = ctx.settings.key, self._hashes, {}

        def hashed(frame: pd.DataFrame) -> Ints:
            return np.asarray(pd.util.hash_pandas_object(frame.reindex(columns=list(key)), index=False))

        asked, found = hashed(rows), np.zeros(len(rows), dtype=bool)
        for day, revision in ctx.rows.revisions().items():
            hashes = known.get((day, revision, key))
            hashes = np.sort(hashed(ctx.rows.read(day, day, key))) if hashes is None else hashes
            self._hashes[day, revision, key] = hashes
            found |= np.searchsorted(hashes, asked) < np.searchsorted(hashes, asked, "right")
        return found


class Recorder:
    """A write-behind buffer that stores served predictions. Leaving the `with` block writes what is left."""

    def __init__(self) -> None:
        self.waiting_rows = self.dropped_rows = 0
        self._waiting: deque[_Served] = deque()
        self._published: dict[str, _PublishedKeys] = defaultdict(_PublishedKeys)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> "Recorder":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._thread.join()

    def add(self, deployment: Deployment, rows: pd.DataFrame, outputs: pd.DataFrame, chosen: Mask) -> bool:
        """Queue predictions to be stored. Returns False if the buffer is full; the daily run then predicts the rows."""
        served = _Served(deployment, rows, outputs, chosen)
        with self._lock:
            if self.waiting_rows + served.weight > MAX_WAITING_ROWS:
                self.dropped_rows += int(chosen.sum())
                return False
            self.waiting_rows += served.weight
            self._waiting.append(served)
        return True

    def _run(self) -> None:
        while not self._stopped.wait(FLUSH_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        with self._lock:
            taken, self._waiting = sorted(self._waiting, key=lambda one: one.deployment.ctx.name), deque()
        failed: list[_Served] = []
        for (name, _), same in groupby(taken, lambda one: (one.deployment.ctx.name, one.deployment.loaded.ref)):
            group = list(same)
            try:
                _store(group, self._published[name])
            except Exception as error:
                # The thread must outlive any failure. A row that is stored twice is still scored once.
                log.warning("%s: served predictions could not be recorded yet. %s", name, error)
                failed += group
        with self._lock:
            self._waiting.extendleft(reversed(failed))
            self.waiting_rows = sum(one.weight for one in self._waiting)


def _store(served: list[_Served], published: _PublishedKeys) -> None:
    """Add served predictions to the prediction log, by day.

    One for a row that is already published is logged as a `trial`, which never counts: the daily run predicts it.
    """
    ctx, loaded = served[-1].deployment.ctx, served[-1].deployment.loaded
    settings, chosen = loaded.model.metadata.settings, np.concatenate([one.chosen for one in served])
    rows = pd.concat([one.rows for one in served], ignore_index=True)
    outputs = pd.concat([one.outputs for one in served], ignore_index=True)
    outputs = with_expected_error(outputs, loaded.model.metadata)
    # With its features, from which the version that a rollback brings back predicts it again.
    frame = rows.filter([name for name in settings.columns if name != settings.target]).assign(**outputs)[chosen]
    for (day, is_trial), some in frame.groupby([days_of(frame, settings), published.holds(ctx, frame)]):
        store_day(ctx, loaded, "trial" if is_trial else "request", as_date(day), some, list(outputs))
