"""Trains a candidate, registers it, and proves that it comes back from the registry unchanged."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date

import pandas as pd

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import UnavailableError, UsageError
from lastgood.registry.interface import BrokenVersionError
from lastgood.steps import versions
from lastgood.steps.predict import naming_unusable_rows
from lastgood.store import versions as records
from lastgood.store.versions import VersionRecord, VersionRef
from lastgood_training import candidate as candidates
from lastgood_training.fitting import Fitter, fit
from lastgood_training.fitting import fingerprint as fingerprint_of
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes import recipe_of
from lastgood_training.settings import UnusableRowsError


@dataclass(frozen=True)
class Trained:
    record: VersionRecord
    notes: list[str]


def train(ctx: PipelineContext, day: date, fitter: Fitter = fit) -> Trained:
    """Make the version for this day's data and today's settings, or find it made. It moves no alias."""
    if day > ctx.today:
        raise UsageError(f"{ctx.name}: {day} is in the future. A retrain for a day learns from the days before it.")
    settings = ctx.settings
    _check_estimator(ctx)
    # One at a time: twins then make one version, and whatever is found open belongs to a retrain that died.
    with ctx.store.lock(f"train:{ctx.name}"), reporting_failure(ctx), naming_unusable_rows(ctx):
        rows = training_rows(ctx, day)
        fingerprint = fingerprint_of(rows, settings)
        ctx.registry.close_orphans()
        found = ctx.registry.find(fingerprint)
        registered, model = _reuse(ctx, found) or _make(ctx, day, rows, fingerprint, fitter, found)
        record = records.get(ctx.store, ctx.name, registered) or versions.describe(ctx, registered, model)
        versions.remember(ctx, record)
        records.update(ctx.store, ctx.name, record.run_id, requested_at=ctx.now())
    return Trained(record, [*model.metadata.notes, *_staleness(ctx, day, record)])


def tell_retrain_failed(ctx: PipelineContext, cause: str) -> None:
    """Once a day at most, however many steps and tries run into it."""
    text = f"A retrain of {ctx.name} failed, and production stays as it was. {cause}"
    notices.replace(ctx, "retrain_failed", str(ctx.today), text)


@contextmanager
def reporting_failure(ctx: PipelineContext, run_id: str | None = None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        cause = str(error) or type(error).__name__
        with suppress(UnavailableError):
            if run_id:
                ctx.registry.end_run(run_id, cause)
        # A retry may mend an outage, and whoever made a wrong call is reading the answer.
        if isinstance(error, Exception) and not isinstance(error, UnavailableError | UsageError):
            tell_retrain_failed(ctx, cause)
        raise


def training_rows(ctx: PipelineContext, day: date) -> pd.DataFrame:
    with naming_unusable_rows(ctx):
        return problem_of(ctx.settings).training_rows(ctx.rows, day)


def _check_estimator(ctx: PipelineContext) -> None:
    """Reading a pipeline file imports no scikit-learn, so this one part of it is checked here."""
    try:
        recipe_of(ctx.settings).check(ctx.settings)
    except UnusableRowsError as error:
        raise UsageError(f"{ctx.pipeline.file}: {error}") from None


def _reuse(ctx: PipelineContext, found: VersionRef | None) -> tuple[VersionRef, TrainedModel] | None:
    """A version is recorded in the store only after it has been proved."""
    if found and records.get(ctx.store, ctx.name, found):
        with suppress(BrokenVersionError):
            return found, ctx.registry.load(found)
    return None


def _make(
    ctx: PipelineContext, day: date, rows: pd.DataFrame, fingerprint: str, fitter: Fitter, found: VersionRef | None
) -> tuple[VersionRef, TrainedModel]:
    settings = ctx.settings
    candidate = None
    if found:
        # An earlier try registered this very version and died before proving it.
        with suppress(BrokenVersionError):
            ctx.registry.load(found)
            candidate = candidates.train(rows, settings, fitter)
            _prove(ctx, found, candidate.model, rows)
            ctx.registry.end_run(found.run_id)
            return found, candidate.model
    run_id = ctx.registry.start_run(day, settings, fingerprint, ctx.caller.name)
    with reporting_failure(ctx, run_id), naming_unusable_rows(ctx):
        candidate = candidate or candidates.train(rows, settings, fitter)
        registered = ctx.registry.register(run_id, candidate, fingerprint)
        try:
            _prove(ctx, registered, candidate.model, rows)
        except BrokenVersionError as error:
            with suppress(UnavailableError):
                ctx.registry.describe(registered.version, "refused", f"Refused. {error}")
            raise
        ctx.registry.end_run(run_id)
    return registered, candidate.model


def _prove(ctx: PipelineContext, ref: VersionRef, model: TrainedModel, rows: pd.DataFrame) -> None:
    loaded = ctx.registry.load(ref)
    problem = problem_of(ctx.settings)
    sample = problem.smoke_test_rows(model, rows)
    if not problem.predict(loaded, sample).equals(problem.predict(model, sample)):
        raise BrokenVersionError(f"{ctx.name}: version {ref.version} predicts differently once it is loaded.")


def _staleness(ctx: PipelineContext, day: date, record: VersionRecord) -> list[str]:
    if record.last_day is None or ctx.calendar.end(record.last_day) >= ctx.calendar.last_known(day):
        return []
    return [
        f"The data is stale: its last target is on {record.last_day}, {(day - record.last_day).days} days before {day}."
    ]
