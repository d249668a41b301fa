"""Trains a candidate, registers it, and proves that it comes back from the registry unchanged."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.registry.interface import BrokenVersionError, TrialRun
from lastgood.steps import versions
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.train import candidates
from lastgood.steps.train.candidates import Measurement
from lastgood.steps.train.quality import serving_model
from lastgood.steps.train.user_code import with_code
from lastgood.store.versions import ledger, version_records
from lastgood.store.versions.version_records import VersionRecord, VersionRef
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.absent import is_sparse
from lastgood_training.availability import as_arrived
from lastgood_training.candidate import Candidate
from lastgood_training.fitting import Fitter, fit, remembering
from lastgood_training.fitting import fingerprint as fingerprint_of
from lastgood_training.gate.fallback import train_or_fall_back
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes import recipe_of
from lastgood_training.table import TrainingTable
from lastgood_training.user_code import UserCodeError


@dataclass(frozen=True)
class Trained:
    """The registered version that a retrain made or found, with notes for the user."""

    record: VersionRecord
    notes: list[str]


def train(
    ctx: PipelineContext, day: date, fitter: Fitter = fit, measurements: Sequence[Measurement] | None = None
) -> Trained:
    """Train and register the version for this day's data and today's settings, unless it exists. It moves no alias.

    With `model.candidates` it is the winner's version. They are measured here, unless `measurements` has the results.
    """
    require_past(ctx, day)
    contexts, winner, notes = candidates.contexts(ctx), None, list[str]()
    # One at a time: twins then make one version, and whatever is found open belongs to a retrain that died.
    with ctx.store.lock(f"train:{ctx.name}"), reporting_failure(ctx), naming_unusable_rows(ctx):
        if contexts:
            fitter = remembering(fitter)
            measurements = measurements or [
                candidates.measure(one, name, day, fitter) for name, one in contexts.items()
            ]
            winner, notes = candidates.choose(ctx, measurements)
        own = contexts[winner] if winner else ctx
        settings, rows = checked_settings(own), training_rows(own, day)
        fingerprint = fingerprint_of(rows, settings)
        ctx.registry.close_orphans()
        found = ctx.registry.find(fingerprint)
        reused = reuse(ctx, found)
        ref, model = reused or _make(ctx, settings, day, rows, fingerprint, fitter, found)
        record = version_records.get(ctx.store, ctx.name, ref) or versions.describe(ctx, ref, model)
        record = replace(record, candidate=winner, requested_by=record.requested_by or ctx.caller.person)
        versions.remember(ctx, record)
        request = {"requested_at": ctx.now(), "requested_by": record.requested_by}
        version_records.update(ctx.store, ctx.name, record.run_id, candidate=winner, **request)
        for one in () if reused else measurements or ():
            tags = {"mlflow.parentRunId": ref.run_id, "candidate": one.name, "winner": str(one.name == winner).lower()}
            ctx.registry.log_trial(TrialRun(one.name, day, contexts[one.name].settings, one.metrics, one.failure, tags))
    failures = {one.name: one.failure for one in measurements or () if one.failure}
    for name, failure in failures.items():
        notices.tell(
            ctx, "candidate_failed", name, f"{ctx.name}: candidate {name} failed, and the others went on. {failure}"
        )
    notices.clear(ctx, "candidate_failed", keep=failures)
    return Trained(record, [*notes, *model.metadata.notes, *_staleness(ctx, day, record)])


def require_past(ctx: PipelineContext, day: date) -> None:
    if day > ctx.today:
        raise UsageError(f"{ctx.name}: {day} is in the future. A retrain for a day learns from the days before it.")


def tell_retrain_failed(ctx: PipelineContext, cause: str) -> None:
    """Send a notice that a retrain failed, at most once a day, however many steps and tries run into it."""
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


def training_rows(ctx: PipelineContext, day: date) -> TrainingTable:
    if ctx.due_labels and (stall := replace(ctx.due_labels, today=lambda: day).stall):
        raise LastgoodError(f"{ctx.name}: {stall[1]}")
    with naming_unusable_rows(ctx):
        table = problem_of(ctx.settings).training_rows(ctx.rows_due_on(day), day)
    source = ctx.pipeline.source
    is_said = source.absent or source.aggregate
    if (
        ctx.settings.problem == "forecast"
        and not is_said
        and is_sparse(as_arrived(table.rows, ctx.settings), ctx.settings)
    ):
        raise LastgoodError(
            f"{ctx.name}: many times have no row, and no {ctx.settings.target} is 0. Say what an absent row means in "
            f"{ctx.pipeline.file}: `source.absent: zero` if nothing happened then, or `unknown` if it was not recorded."
        )
    return table


def checked_settings(ctx: PipelineContext) -> Settings:
    """The training settings with the text of the user's code, once the recipe has checked them.

    Raises UsageError for a wrong setting, and LastgoodError for a fault in the user's code.
    """
    try:
        settings = with_code(ctx, ctx.settings)
        recipe_of(settings).check(settings)
    except UnusableRowsError as error:
        # A fault in the user's own code fails the retrain, and people are told. The rest is a wrong setting.
        raise (LastgoodError if isinstance(error, UserCodeError) else UsageError)(
            f"{ctx.pipeline.file}: {error}"
        ) from None
    return settings


def fit_candidate(
    ctx: PipelineContext, rows: TrainingTable, settings: Settings, fitter: Fitter, measured: Candidate | None = None
) -> Candidate:
    """Train the candidate, or seasonal naive if the default recipe is worse. `measured` is a holdout fit to reuse."""
    book = partial(ledger.read, ctx.store, ctx.name)
    return train_or_fall_back(rows, settings, fitter, lambda: serving_model(ctx, book())[0], measured)


def reuse(ctx: PipelineContext, found: VersionRef | None) -> tuple[VersionRef, TrainedModel] | None:
    """Load `found`, an earlier retrain's version, and return it with its model. None if it is unrecorded or broken."""
    if found and version_records.get(ctx.store, ctx.name, found):
        with suppress(BrokenVersionError):
            return found, ctx.registry.load(found)
    return None


def _make(
    ctx: PipelineContext,
    settings: Settings,
    day: date,
    rows: TrainingTable,
    fingerprint: str,
    fitter: Fitter,
    found: VersionRef | None,
) -> tuple[VersionRef, TrainedModel]:
    candidate = None
    if found:
        # An earlier try registered this very version and died before proving it.
        with suppress(BrokenVersionError):
            ctx.registry.load(found)
            candidate = fit_candidate(ctx, rows, settings, fitter)
            _prove(ctx, found, candidate.model, rows)
            ctx.registry.end_run(found.run_id)
            return found, candidate.model
    run_id = ctx.registry.start_run(day, settings, fingerprint, ctx.caller.name)
    with reporting_failure(ctx, run_id), naming_unusable_rows(ctx):
        candidate = candidate or fit_candidate(ctx, rows, settings, fitter)
        registered = ctx.registry.register(run_id, candidate, fingerprint)
        try:
            _prove(ctx, registered, candidate.model, rows)
        except BrokenVersionError as error:
            with suppress(UnavailableError):
                ctx.registry.describe(registered.version, "refused", f"Refused. {error}")
            raise
        ctx.registry.end_run(run_id)
    return registered, candidate.model


def _prove(ctx: PipelineContext, ref: VersionRef, model: TrainedModel, rows: TrainingTable) -> None:
    loaded, settings = ctx.registry.load(ref), model.metadata.settings
    problem = problem_of(settings)
    sample = problem.smoke_test_rows(model, rows.rows)
    predicted = problem.predict(loaded, sample)
    # A replay's registry hands back the model itself, and only others' code may then answer differently.
    may_vary = settings.code or settings.estimator or settings.members or settings.recipe_spec.distribution
    if (loaded is not model or may_vary) and not predicted.equals(problem.predict(model, sample)):
        raise BrokenVersionError(f"{ctx.name}: version {ref.version} predicts differently once it is loaded.")


def _staleness(ctx: PipelineContext, day: date, record: VersionRecord) -> list[str]:
    if record.last_day is None or ctx.calendar.end(record.last_day) >= ctx.calendar.last_known(day):
        return []
    return [
        f"The data is stale: its last target is on {record.last_day}, {(day - record.last_day).days} days before {day}."
    ]
