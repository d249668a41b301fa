"""`lastgood try`: compares changed settings with the file's on one holdout. It registers, sends and moves nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lastgood.context import PipelineContext
from lastgood.display import Displayed
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.home import Home
from lastgood.ingest.stage.survey import transform_text
from lastgood.pipeline.load import TRIAL_KEYS, load, with_settings
from lastgood.progress import Progress, silent
from lastgood.registry.interface import TrialRun
from lastgood.steps.train import candidates, training
from lastgood.steps.train.candidates import Measurement
from lastgood.steps.train.quality import check_quality, serving_model
from lastgood.steps.train.user_code import with_code
from lastgood.store.versions import ledger, version_records
from lastgood.store.versions.version_records import VersionRecord
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.candidate import Candidate, measure, measure_again
from lastgood_training.fitting import Fitter, ShardFit, fingerprint, fit, fit_model, remembering
from lastgood_training.gate.base import CheckResult, verdict_of
from lastgood_training.metrics import METRICS, Difference
from lastgood_training.recipes import recipe_of
from lastgood_training.table import ROWS_IN_MEMORY, TrainingTable
from lastgood_training.threads import in_two_threads, is_thread_safe

_GATE_WOULD = {"passed": "pass it", "refused": "refuse it", "needs_approval": "make it wait for approval"}
# Two fits of the same settings do not differ by this share of the metric, so a larger difference needs no refits.
_BEYOND_REFITS = 0.1
# The shares of the oldest rows that each refit leaves out: too few to matter, and enough to change every random draw.
_LEFT_OUT = (0.005, 0.01, 0.015)


@dataclass(frozen=True)
class Trial:
    """One set of settings in `lastgood try`, with its holdout metric and the gate's checks."""

    name: str
    holdout: float | None
    """The metric's value, or None if the trial failed."""
    difference: Difference | None
    """Its metric less the first trial's, with a 90% confidence interval that allows for the noise of refitting."""
    checks: list[CheckResult]
    failure: str | None = None

    @property
    def passes_gate(self) -> bool:
        return not self.failure and all(check.passed for check in self.checks)

    def as_json(self) -> dict[str, Any]:
        change = self.difference
        return {
            "name": self.name,
            "holdout": self.holdout,
            "difference": change and change.value,
            "difference_low": change and change.low,
            "difference_high": change and change.high,
            "passes_gate": self.passes_gate,
            "checks": [check.as_json() for check in self.checks],
            "failure": self.failure,
        }

    def sentences(self, label: str) -> list[str]:
        if self.failure:
            return [f"{self.name}: failed. {self.failure}"]
        text = f"{self.name}: holdout {label} {self.holdout:.5g}"
        if change := self.difference:
            verdict = (
                "clearly better"
                if change.clearly_better
                else "clearly worse"
                if change.clearly_worse
                else "within noise"
            )
            text += f", {change.value:+.3g} (90% interval {change.low:+.3g} to {change.high:+.3g}), {verdict}"
        objections = [f"  {check.label}  {check.sentence}" for check in self.checks if not check.passed]
        return [f"{text}. The gate would {_GATE_WOULD[verdict_of(self.checks)]}.", *objections]


@dataclass(frozen=True)
class Trials(Displayed):
    """Several settings, compared on one holdout."""

    metric: str
    trials: list[Trial]
    """Each has a `name`, its `holdout` metric, a `difference` and `passes_gate`. The baseline comes first."""
    best: str
    """The name of the best trial."""
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        trials = [trial.as_json() for trial in self.trials]
        return {"metric": self.metric, "trials": trials, "best": self.best, "notes": self.notes}

    def __str__(self) -> str:
        lines = [line for trial in self.trials for line in trial.sentences(METRICS[self.metric].label)]
        last = f"Best: {self.best}. Nothing was registered; MLflow has the runs, tagged `trial`."
        return "\n".join([*self.notes, *lines, last])


def try_settings(
    ctx: PipelineContext,
    changes: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    day: date,
    progress: Progress = silent,
    base: Home | None = None,
) -> Trials:
    """Compare one trial or several with the baseline. A trial is values by dotted key, such as `model.params.alpha`.

    The baseline is the file's settings or, with `base`, those of the same pipeline in that checkout of the home.
    """
    training.require_past(ctx, day)
    before, notes = _of_base(ctx, base) if base else ({}, [])
    contexts = before | (candidates.contexts(ctx) or {"file": ctx})
    for one in filter(None, [changes] if isinstance(changes, Mapping) else changes):
        name = " ".join(f"{key}={value}" for key, value in one.items())
        contexts[name] = replace(ctx, pipeline=ctx.pipeline.with_model(with_settings(ctx.pipeline, one).model))
        training.checked_settings(contexts[name])
    trials, measurements = _compare(ctx, contexts, day, progress)
    for own, trial, measured in zip(contexts.values(), trials, measurements, strict=True):
        tags = {"trial": "true", "gate": "refused" if trial.failure else verdict_of(trial.checks)}
        run = TrialRun(f"try {trial.name}", day, own.settings, measured.metrics, measured.failure, tags)
        ctx.registry.log_trial(run)
    ranked = candidates.by_merit(measurements, ctx.settings)
    if not ranked:
        raise LastgoodError(f"{ctx.name}: no trial could be trained. {measurements[0].failure}")
    return Trials(ctx.settings.metric_name, trials, ranked[0].name, notes)


def is_as_in(base: Home, ctx: PipelineContext) -> bool:
    """Whether that checkout of the home trains this pipeline alike: on the same source, settings and code."""

    def deciding(one: PipelineContext) -> list[object]:
        pipeline, contest = one.pipeline, candidates.contexts(one).values()
        code = [with_code(own, own.pipeline.settings).code for own in contest or [one]]
        transforms = [transform_text(replace(one, pipeline=table)) for table in pipeline.tables.values()]
        return [pipeline.source, pipeline.checks, pipeline.model, pipeline.gate, code, transforms]

    try:
        return deciding(ctx) == deciding(replace(ctx, home=base, pipeline=load(base, ctx.name)))
    except (UsageError, UnusableRowsError):
        return False


def _of_base(ctx: PipelineContext, base: Home) -> tuple[dict[str, PipelineContext], list[str]]:
    """Contexts, by name, that train the `base` checkout's model and code on this home's rows, and a note for the user.

    If the two cannot be compared there are no contexts, and the note says why.
    """
    try:
        theirs = load(base, ctx.name)
    except UsageError as error:
        return {}, [f"There is no base to compare with. {error}"]
    if theirs.model is None or ctx.pipeline.model is None:
        return {}, ["There is no base to compare with: it has no `model`."]
    ours, free = ctx.pipeline.model, {*TRIAL_KEYS, "candidates", "schedule", "decision", "totals", "windows"}
    if fixed := [key for key, value in ours if key not in free and getattr(theirs.model, key) != value]:
        return {}, [f"The base has another `model.{fixed[0]}`, so the two cannot be compared on one holdout."]
    own = replace(ctx, home=base, pipeline=ctx.pipeline.with_model(theirs.model))
    contexts = {f"base {name}": one for name, one in candidates.contexts(own).items()} or {"base": own}
    return contexts, ["The base's `model` and code were tried on the rows that this home's `source` gives."]


@dataclass(frozen=True)
class _Attempt:
    """One trial's settings, fitted and measured on the holdout."""

    ctx: PipelineContext
    measurement: Measurement
    fitter: Fitter
    held_out: Candidate | None = None
    """None if the fit failed."""
    stored: VersionRecord | None = None
    """The version that stands in for the fit, if a retrain has made it."""


def _compare(
    ctx: PipelineContext, contexts: Mapping[str, PipelineContext], day: date, progress: Progress
) -> tuple[list[Trial], list[Measurement]]:
    """Measure every trial, and then gate each and refit those whose difference may be noise. The first is the baseline.

    The jobs of each stage are independent, so they run two at a time unless a trial or production runs the user's code.
    """
    production = serving_model(ctx, ledger.read(ctx.store, ctx.name))[0]
    every = [one.settings for one in contexts.values()] + ([production.metadata.settings] if production else [])
    in_threads, shared = all(map(is_thread_safe, every)), remembering()
    fitters = [shared, *(remembering() for _ in range(len(contexts) - 1))]
    fits: list[Callable[[], Any]] = [
        partial(_attempt, own, name, day, fitter, shared)
        for (name, own), fitter in zip(contexts.items(), fitters, strict=True)
    ]
    if in_threads and len(contexts) > 1 and sum(ctx.rows.counts().values()) <= ROWS_IN_MEMORY:
        # A core would otherwise wait for the last measurement.
        fits.append(partial(_fit_ahead, [*contexts.values()][-1], day, fitters[-1]))
    done, planned = count(1), len(fits) + len(contexts)

    def counted(job: Callable[[], Any]) -> Any:
        result = job()
        progress(next(done), planned)
        return result

    def run(jobs: list[Callable[[], Any]]) -> list[Any]:
        jobs = [partial(counted, job) for job in jobs]
        return in_two_threads(jobs) if in_threads else [job() for job in jobs]

    progress(0, planned)
    attempts: list[_Attempt] = run(fits)[: len(contexts)]
    first, changes, refits = attempts[0], {}, []
    for one in attempts[1:]:
        if first.held_out and one.held_out:
            changes[one.measurement.name] = change = candidates.compare(
                one.measurement, first.measurement, ctx.settings
            )
            is_small = abs(change.value) < _BEYOND_REFITS * abs(candidates.value_of(one.measurement, one.ctx.settings))
            if is_small and (change.clearly_better or change.clearly_worse):
                refits += [(one, share) for share in _LEFT_OUT]
    planned += len(refits)
    gates = [partial(_gate, one, day, None if one is first else first.held_out) for one in attempts]
    results = run([*gates, *(partial(_refit, one, day, share) for one, share in refits)])
    refitted = [(one.measurement.name, value) for (one, _), value in zip(refits, results[len(gates) :], strict=True)]
    trials = []
    for trial in results[: len(gates)]:
        values = [value for name, value in refitted if name == trial.name and value is not None]
        found = _with_refit_noise(changes[trial.name], [trial.holdout, *values]) if values else changes.get(trial.name)
        trials.append(replace(trial, difference=found))
    return trials, [one.measurement for one in attempts]


def _attempt(ctx: PipelineContext, name: str, day: date, own: Fitter, shared: Fitter) -> _Attempt:
    """Fit and measure one trial's settings. A failure is returned, not raised.

    `own` keeps this trial's fits. `shared` keeps the baseline's and production's, which every trial's gate needs.
    """
    try:
        settings, rows = training.checked_settings(ctx), training.training_rows(ctx, day)
        fitter = partial(_fit_once, settings, own, shared)
        stored, held_out = _stored(ctx, rows, settings) or (None, measure(rows, settings, fitter))
    except UnavailableError:
        raise
    except (Exception, SystemExit) as error:
        return _Attempt(ctx, Measurement(name, failure=str(error) or type(error).__name__), shared)
    return _Attempt(ctx, Measurement(name, held_out.holdout, held_out.model.metadata.metrics), fitter, held_out, stored)


def _fit_ahead(ctx: PipelineContext, day: date, fitter: Fitter) -> None:
    """Make a trial's final fit early, for `fitter` to remember. A failure is ignored, since the trial reports it."""
    with suppress(Exception):
        settings = training.checked_settings(ctx)
        if recipe_of(settings).refits:
            fit_model(training.training_rows(ctx, day), settings, fitter)


def _gate(attempt: _Attempt, day: date, baseline: Candidate | None) -> Trial:
    """Run the gate's checks on a trial's model, first making its final fit unless a retrain has. It records nothing."""
    ctx, name, candidate = attempt.ctx, attempt.measurement.name, attempt.held_out
    if candidate is None:
        return Trial(name, None, None, [], attempt.measurement.failure)
    value, settings = candidates.value_of(attempt.measurement, ctx.settings), candidate.model.metadata.settings
    try:
        if not attempt.stored:
            rows = training.training_rows(ctx, day)
            candidate = training.fit_candidate(ctx, rows, settings, attempt.fitter, candidate)
        elif checks := _passed_as_production(ctx, attempt.stored):
            return Trial(name, value, None, checks)
        return Trial(name, value, None, check_quality(ctx, candidate, attempt.fitter, baseline))
    except UnavailableError:
        raise
    except (LastgoodError, ValueError) as error:
        return Trial(name, value, None, [], str(error))


def _fit_once(own_settings: Settings, own: Fitter, shared: Fitter, rows: pd.DataFrame, settings: Settings) -> ShardFit:
    return (own if settings == own_settings else shared)(rows, settings)


def _stored(ctx: PipelineContext, rows: TrainingTable, settings: Settings) -> tuple[VersionRecord, Candidate] | None:
    """The version that a retrain has made from these very rows, settings and code, with its holdout."""
    reused = training.reuse(ctx, ctx.registry.find(fingerprint(rows, settings)))
    # Where seasonal naive took the model's place, the holdout is not that of these settings.
    if reused is None or reused[1].metadata.settings.recipe != settings.recipe:
        return None
    record = version_records.get(ctx.store, ctx.name, reused[0])
    return (record, Candidate(reused[1], ctx.registry.holdout(record.run_id))) if record else None


def _passed_as_production(ctx: PipelineContext, record: VersionRecord) -> list[CheckResult]:
    """The checks that the version passed, if it serves. A retrain would not judge it again."""
    current = ledger.read(ctx.store, ctx.name).current
    is_settled = current and current.run_id == record.run_id and record.verdict == "passed"
    return [CheckResult.from_json(one) for one in record.checks or ()] if is_settled else []


def _refit(attempt: _Attempt, day: date, share: float) -> float | None:
    """The holdout metric of the same settings, fitted without that share of the oldest rows. None if that fails."""
    assert attempt.held_out is not None

    def without_oldest(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        return fit(rows.iloc[int(np.ceil(share * len(rows))) :], settings)

    try:
        return measure_again(attempt.held_out, training.training_rows(attempt.ctx, day), without_oldest)
    except UnavailableError:
        raise
    except (Exception, SystemExit):
        return None


def _with_refit_noise(change: Difference, values: Sequence[float]) -> Difference:
    """Widen a metric difference's confidence interval by the spread of `values`, from refits of the same settings.

    Resampling the holdout shows only that these two fits differ, as any two fits do.
    """
    refit_margin = stdtrit(len(values) - 1, 0.95) * np.sqrt(2) * np.std(values, ddof=1)
    margin = float(np.hypot(change.high - change.value, refit_margin))
    return replace(change, low=change.value - margin, high=change.value + margin)
