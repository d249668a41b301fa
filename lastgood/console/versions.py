"""The views of versions: the list, the gate's checks on one, and two side by side on the same days."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import numpy as np

from lastgood.console import charts, lookups
from lastgood.console.charts import Chart, Line
from lastgood.console.views import views_of
from lastgood.context import PipelineContext
from lastgood.errors import UnavailableError
from lastgood.steps.pipeline_state import Tone
from lastgood.steps.release import alias_state, challenger
from lastgood.steps.release import version_states as states
from lastgood.steps.release.alias_state import ServingState
from lastgood.steps.release.version_states import Version
from lastgood.store import task_runs
from lastgood.store.monitoring import scores
from lastgood.store.versions.version_records import VersionRecord
from lastgood_training.gate.base import CheckResult
from lastgood_training.metadata import ModelMetadata

PAGE = 30
# Release 0.2.0 kept a version's checks only in its description in MLflow.
DESCRIBED_CHECK = re.compile(r"^- (passed|FAILED): (.*)$", re.MULTILINE)
COMPARED_SETTINGS = ("recipe", "estimator", "params", "features", "prepare", "holidays", "exclude")
TONES: dict[str, Tone] = {states.SERVING: "good", states.HELD: "good", alias_state.WAITING: "watch"}
TONES |= dict.fromkeys(
    (states.REFUSED, states.REJECTED, states.ROLLED_BACK, states.ALIAS_DELETED, states.CUT_OFF), "bad"
)


@dataclass(frozen=True)
class SharedDays:
    """A comparison of two model versions' errors on the days for which both have one, with its chart."""

    chart: Chart
    labels: tuple[str, str]
    means: tuple[float, float]
    days: int
    better_on: int
    """On how many of the days the first did better."""


@dataclass(frozen=True)
class RetrainView:
    """A run of the train DAG, and what came of it."""

    run_id: str
    has_ended: bool
    outcome: str
    version: Version | None


@dataclass(frozen=True)
class VersionView:
    version: Version
    other: Version | None
    checks: list[CheckResult]
    registration: lookups.Registration | None
    facts: list[tuple[str, list[object]]]
    """The rows of the table of facts: a label, and its value for each of the versions."""
    changed: set[str]
    """The labels of the settings in which the two differ."""
    holdout: SharedDays | None
    shadow: SharedDays | None
    unavailable: str
    """Why MLflow could not be read, or empty."""


def tone_of(version: Version) -> Tone:
    return TONES.get(version.state.name, "plain")


def retrain(ctx: PipelineContext, state: ServingState, run_id: str, run_state: str) -> RetrainView:
    tasks = task_runs.read(ctx.store, ctx.pipeline.dag_id("train"), run_id).values()
    notes = [f"{note[0].upper()}{note[1:]}." for _, note in tasks if note]
    numbers = {number for number, _ in tasks}
    ended = {"success": "The run has ended.", "failed": "The run failed, and its log in Airflow says why."}
    outcome = " ".join([ended.get(run_state, f"The run is {run_state}."), *notes])
    version = next((one for one in states.listed(ctx, state) if one.number in numbers), None)
    return RetrainView(run_id, run_state in ended, outcome, version)


def usual_rival(every: list[Version], version: Version) -> Version | None:
    """The version to compare this one with by default: production or, for production itself, the one before."""
    others = [one for one in every if one is not version]
    serving = (one for one in others if one.serves)
    return next(serving, next((one for one in others if one.number < version.number), None))


def read(ctx: PipelineContext, version: Version, other: Version | None) -> VersionView:
    both = [one.record for one in (version, other) if one]
    registration, described, unavailable, started = None, [], "", {}
    try:
        registration = lookups.registration(ctx, version.record.ref)
        with suppress(UnavailableError):
            for record in (one for one in both if one.trained_at is None):
                started[record.run_id] = lookups.registration(ctx, record.ref).started_at
            described = [lookups.metadata(ctx, record.ref) for record in both]
    except UnavailableError as error:
        unavailable = str(error)
    facts: list[tuple[str, list[object]]] = [
        ("Trained", [record.trained_at or started.get(record.run_id) for record in both]),
        ("Data through", [record.last_day for record in both]),
        ("Candidate", [record.candidate for record in both]),
        ("Own holdout", [holdout_text(record) for record in both]),
    ]
    changed = set()
    if described:
        facts.append(("Training rows", [f"{one.rows:,}" for one in described]))
        for name in (*COMPARED_SETTINGS, *views_of(ctx).own_settings):
            values = [getattr(one.settings, name) for one in described]
            facts.append((name.capitalize(), [_spelled(value) for value in values]))
            if values[0] != values[-1]:
                changed.add(name.capitalize())
    return VersionView(
        version,
        other,
        _checks(version.record, registration),
        registration,
        [(label, values) for label, values in facts if any(values)],
        changed,
        _holdout(ctx, both, described),
        _shadow(ctx, version.record),
        unavailable,
    )


def _checks(record: VersionRecord, registration: lookups.Registration | None) -> list[CheckResult]:
    if record.checks is not None:
        return [CheckResult.from_json(one) for one in record.checks]
    described = DESCRIBED_CHECK.findall(registration.description if registration else "")
    return [CheckResult("", "passed" if word == "passed" else "failed", sentence) for word, sentence in described]


def holdout_text(record: VersionRecord) -> str:
    return "" if record.holdout is None else record.holdout_text.removeprefix("holdout ")


def _spelled(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value or "")


def _holdout(ctx: PipelineContext, records: list[VersionRecord], described: list[ModelMetadata]) -> SharedDays | None:
    """Compare two versions' MAE on the days that lay in both holdouts, so that neither fit had seen them."""
    held = [one.holdout_days for one in described if one.holdout_days]
    if len(held) < 2 or described[0].settings.predicts != described[1].settings.predicts:
        return None
    own, other = (dict(zip(one.days, one.mae, strict=True)) for one in held)
    pairs = {day: (own[day], other[day]) for day in sorted(own.keys() & other.keys())}
    labels = f"Version {records[0].version}", f"Version {records[1].version}"
    if not pairs:
        return None
    ours, theirs = np.array(list(pairs.values()), dtype=float).T
    chart = _two_lines(ctx, "MAE on the days of both holdouts", labels, pairs)
    return SharedDays(chart, labels, (ours.mean(), theirs.mean()), len(pairs), int((ours < theirs).sum()))


def _shadow(ctx: PipelineContext, record: VersionRecord) -> SharedDays | None:
    """Compare the version with production on the days when it was scored as challenger, as `lastgood status` does."""
    seen = challenger.comparison(ctx, record.ref)
    if seen is None:
        return None
    scored = scores.of_challenger(ctx.store, ctx.name, record.run_id)
    pairs = {one.day: (one.challenger, one.production) for one in scored}
    labels = f"Version {record.version}", "Production"
    chart = _two_lines(ctx, f"{charts.metric_label(seen['metric'])}, live, beside production", labels, pairs)
    return SharedDays(chart, labels, (seen["challenger"], seen["production"]), seen["periods"], seen["better_on"])


def _two_lines(
    ctx: PipelineContext, title: str, labels: tuple[str, str], pairs: dict[date, tuple[float, float]]
) -> Chart:
    ours, theirs = zip(*pairs.values(), strict=True)
    lines = [Line(labels[0], "forecast", ours), Line(labels[1], "second", theirs)]
    return charts.by_day(title, ctx.calendar, pairs, lines)
