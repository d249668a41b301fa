"""`lastgood try`: compares changed settings with the file's on one holdout. It registers, sends and moves nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.pipeline.load import with_settings
from lastgood.progress import Progress, silent
from lastgood.registry.interface import TrialRun
from lastgood.steps.train import candidates, training
from lastgood.steps.train.candidates import Measurement
from lastgood.steps.train.quality import check_quality
from lastgood.steps.train.user_code import with_code
from lastgood_core.settings import Settings
from lastgood_training.fitting import Fitter, ShardFit, fit, remembering
from lastgood_training.gate.base import CheckResult, verdict_of
from lastgood_training.metrics import METRICS, Difference

_GATE_WOULD = {"passed": "pass it", "refused": "refuse it", "needs_approval": "make it wait for approval"}
# Two fits of the same settings do not differ by this share of the metric, so a larger difference needs no refits.
_BEYOND_REFITS = 0.1
# The shares of the oldest rows that each refit leaves out: too few to matter, and enough to change every random draw.
_LEFT_OUT = (0.005, 0.01, 0.015)


@dataclass(frozen=True)
class Trial:
    name: str
    holdout: float | None
    """The metric's value, or None if the trial failed."""
    difference: Difference | None
    """From the first trial, with a 90% confidence interval that allows for the noise of refitting."""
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
class Trials:
    metric: str
    trials: list[Trial]
    """The file's own settings come first."""
    best: str

    def as_json(self) -> dict[str, Any]:
        return {"metric": self.metric, "trials": [trial.as_json() for trial in self.trials], "best": self.best}

    def __str__(self) -> str:
        lines = [line for trial in self.trials for line in trial.sentences(METRICS[self.metric].label)]
        return "\n".join([*lines, f"Best: {self.best}. Nothing was registered; MLflow has the runs, tagged `trial`."])


def try_settings(ctx: PipelineContext, changes: Mapping[str, Any], day: date, progress: Progress = silent) -> Trials:
    """`changes` are values by dotted key, such as `model.params.alpha`. Together they make one trial."""
    training.require_past(ctx, day)
    contexts = candidates.contexts(ctx) or {"file": ctx}
    changed = " ".join(f"{key}={value}" for key, value in changes.items())
    if changes:
        contexts[changed] = replace(ctx, pipeline=ctx.pipeline.with_model(with_settings(ctx.pipeline, changes).model))
        training.checked_settings(contexts[changed])
    measurements, trials = list[Measurement](), []
    for done, (name, own) in enumerate(contexts.items()):
        progress(done, len(contexts))
        fitter = remembering()
        measurements.append(measured := candidates.measure(own, name, day, fitter))
        trials.append(_trial(own, day, measured, measurements[0], fitter))
        tags = {"trial": "true", "gate": "refused" if trials[-1].failure else verdict_of(trials[-1].checks)}
        ctx.registry.log_trial(TrialRun(f"try {name}", day, own.settings, measured.metrics, measured.failure, tags))
    ranked = candidates.by_merit(measurements, ctx.settings)
    if not ranked:
        raise LastgoodError(f"{ctx.name}: no trial could be trained. {measurements[0].failure}")
    return Trials(ctx.settings.metric_name, trials, ranked[0].name)


def _trial(ctx: PipelineContext, day: date, measured: Measurement, first: Measurement, fitter: Fitter) -> Trial:
    if measured.failure:
        return Trial(measured.name, None, None, [], measured.failure)
    value = candidates.value_of(measured, ctx.settings)
    change = None if measured is first or first.failure else candidates.compare(measured, first, ctx.settings)
    if change and (change.clearly_better or change.clearly_worse) and abs(change.value) < _BEYOND_REFITS * abs(value):
        change = _with_refit_noise(change, ctx, day, value)
    try:
        candidate = training.fit_candidate(ctx, training.training_rows(ctx, day), with_code(ctx, ctx.settings), fitter)
        checks = check_quality(ctx, candidate, fitter)
    except UnavailableError:
        raise
    except (LastgoodError, ValueError) as error:
        return Trial(measured.name, value, change, [], str(error))
    return Trial(measured.name, value, change, checks)


def _with_refit_noise(change: Difference, ctx: PipelineContext, day: date, value: float) -> Difference:
    """Widen the interval by how much the metric moves when the same settings are fitted again.

    Resampling the holdout shows only that these two fits differ, as any two fits do.
    """
    refits = [candidates.measure(ctx, "refit", day, partial(_fit_without_oldest, share)) for share in _LEFT_OUT]
    values = [value, *(candidates.value_of(one, ctx.settings) for one in refits if not one.failure)]
    if len(values) == 1:
        return change
    refit_margin = stdtrit(len(values) - 1, 0.95) * np.sqrt(2) * np.std(values, ddof=1)
    margin = float(np.hypot(change.high - change.value, refit_margin))
    return replace(change, low=change.value - margin, high=change.value + margin)


def _fit_without_oldest(share: float, rows: pd.DataFrame, settings: Settings) -> ShardFit:
    return fit(rows.iloc[int(np.ceil(share * len(rows))) :], settings)
