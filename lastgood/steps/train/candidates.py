"""Measures each of `model.candidates` on one holdout, and chooses the one that goes to the gate."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.steps.train.user_code import with_code
from lastgood.store.versions import ledger, shards, version_records
from lastgood_core.settings import Settings
from lastgood_training import candidate as training
from lastgood_training.fitting import Fitter
from lastgood_training.metrics import METRICS, Difference, difference
from lastgood_training.problems import problem_of
from lastgood_training.recipes import recipe_of

# Two nearly identical models differ by little and consistently, which a paired test finds significant.
LEAST_GAIN = 0.002


@dataclass(frozen=True)
class Measurement:
    """How one set of settings did on the holdout."""

    name: str
    holdout: pd.DataFrame | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    failure: str | None = None


def contexts(ctx: PipelineContext) -> dict[str, PipelineContext]:
    """By name, a context for each of `model.candidates`, as if it were the whole `model` section.

    It is empty if there are no candidates, or if they form an ensemble and do not compete.
    """
    model = ctx.pipeline.model
    sections = model.by_candidate() if model and model.has_contest else {}
    return {name: replace(ctx, pipeline=ctx.pipeline.with_model(section)) for name, section in sections.items()}


def measure(ctx: PipelineContext, name: str, day: date, fitter: Fitter) -> Measurement:
    """Fit one of `model.candidates` and measure it on the holdout. `ctx` is that candidate's own context.

    A failure is returned in the result, except UnavailableError, which is raised.
    """
    try:
        settings = with_code(ctx, ctx.settings)
        recipe_of(settings).check(settings)
        measured = training.measure(problem_of(settings).training_rows(ctx.rows_due_on(day), day), settings, fitter)
    except UnavailableError:
        raise
    except (Exception, SystemExit) as error:
        return Measurement(name, failure=str(error) or type(error).__name__)
    return Measurement(name, measured.holdout, measured.model.metadata.metrics)


def leave(ctx: PipelineContext, retrain: str, measurement: Measurement) -> None:
    """Save one candidate's measurement in the store for a later task of the retrain, since workers share no disk."""
    facts = json.dumps({"metrics": measurement.metrics, "failure": measurement.failure}).encode()
    holdout = b"" if measurement.holdout is None else measurement.holdout.to_parquet()
    shards.put(ctx.store, ctx.name, f"{retrain} {measurement.name}", facts + b"\n" + holdout, ctx.now())


def collect(ctx: PipelineContext, retrain: str) -> list[Measurement]:
    found = []
    for name in contexts(ctx):
        content = shards.get(ctx.store, ctx.name, f"{retrain} {name}")
        if content is None:
            found.append(Measurement(name, failure="Its task ended without a result. See the log of `fit_candidate`."))
        else:
            facts, _, holdout = content.partition(b"\n")
            found.append(
                Measurement(name, pd.read_parquet(io.BytesIO(holdout)) if holdout else None, **json.loads(facts))
            )
    return found


def choose(ctx: PipelineContext, measurements: Sequence[Measurement]) -> tuple[str, list[str]]:
    """The best candidate's name, and sentences on the contest. Production's candidate stays unless clearly beaten."""
    settings, metric = ctx.settings, METRICS[ctx.settings.metric_name]
    failures = [f"Candidate {one.name} failed: {one.failure}" for one in measurements if one.failure]
    ranked = by_merit(measurements, settings)
    if not ranked:
        raise LastgoodError(f"{ctx.name}: every candidate failed. {' '.join(failures)}")
    figures = ", ".join(f"{one.name} {value_of(one, settings):.5g}" for one in ranked)
    sentence = f"Holdout {metric.label} of the candidates: {figures}."
    current = ledger.read(ctx.store, ctx.name).current
    record = version_records.get(ctx.store, ctx.name, current) if current else None
    incumbent = next((one for one in ranked if record and one.name == record.candidate), None)
    if incumbent is None or incumbent is ranked[0]:
        return ranked[0].name, [sentence, *failures]
    for rival in ranked[: [one.name for one in ranked].index(incumbent.name)]:
        change = compare(rival, incumbent, settings)
        if change.clearly_better and abs(change.value) > LEAST_GAIN * abs(value_of(incumbent, settings)):
            return rival.name, [f"{sentence} {rival.name} is clearly better than {incumbent.name}.", *failures]
    return incumbent.name, [f"{sentence} {incumbent.name} keeps its place: none is better beyond noise.", *failures]


def value_of(measurement: Measurement, settings: Settings) -> float:
    return measurement.metrics[f"holdout_{settings.metric_name}"]


def by_merit(measurements: Sequence[Measurement], settings: Settings) -> list[Measurement]:
    """The measurements that did not fail, best first. Of equals, the first listed wins."""
    sign = -1 if METRICS[settings.metric_name].higher_is_better else 1
    return sorted((one for one in measurements if not one.failure), key=lambda one: sign * value_of(one, settings))


def compare(ours: Measurement, theirs: Measurement, settings: Settings) -> Difference:
    """The paired difference in the metric, on the holdout entries that both measurements have."""
    assert ours.holdout is not None and theirs.holdout is not None
    keys = [name for name in ("time", "series", "lead") if "lead" in ours.holdout]
    first, second = (frame.set_index(keys, drop=False) if keys else frame for frame in (ours.holdout, theirs.holdout))
    shared = first.index.intersection(second.index)
    return difference(first.loc[shared].reset_index(drop=True), second.loc[shared].reset_index(drop=True), settings)
