"""The views of versions: the list, the gate's checks on one, and two side by side on the same days."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from lastgood.console import charts, lookups
from lastgood.console.charts import Chart, Line
from lastgood.console.summary import Serving, Tone
from lastgood.context import PipelineContext
from lastgood.errors import UnavailableError
from lastgood.steps.version_states import (
    ALIAS_DELETED,
    HELD,
    REFUSED,
    REJECTED,
    ROLLED_BACK,
    SERVING,
    WAITING,
    VersionState,
    states_of,
)
from lastgood.store import scores, versions
from lastgood.store.versions import VersionRecord
from lastgood_training.metadata import ModelMetadata

PAGE = 30
CHECK = re.compile(r"^- (passed|FAILED): (.*)$", re.MULTILINE)
COMPARED_SETTINGS = ("recipe", "estimator", "params", "features", "prepare", "holidays", "horizon", "exclude")
TONES: dict[str, Tone] = {SERVING: "good", HELD: "good", WAITING: "watch"}
TONES |= dict.fromkeys((REFUSED, REJECTED, ROLLED_BACK, ALIAS_DELETED), "bad")


@dataclass(frozen=True)
class Version:
    record: VersionRecord
    state: VersionState

    @property
    def number(self) -> int:
        return self.record.version

    @property
    def serves(self) -> bool:
        return self.state.name in (SERVING, HELD)

    @property
    def tone(self) -> Tone:
        return TONES.get(self.state.name, "plain")


@dataclass(frozen=True)
class SharedDays:
    """Two sets of errors on the same days."""

    chart: Chart
    labels: tuple[str, str]
    means: tuple[float, float]
    days: int
    lower_on: int
    """On how many of the days the first had the lower value."""


@dataclass(frozen=True)
class VersionView:
    version: Version
    other: Version | None
    checks: list[tuple[bool, str]]
    registration: lookups.Registration | None
    facts: list[tuple[str, list[object]]]
    """A label, and its value for each of the versions."""
    changed: set[str]
    """The labels of the settings in which the two differ."""
    holdout: SharedDays | None
    shadow: SharedDays | None
    unavailable: str


def listed(ctx: PipelineContext, state: Serving) -> list[Version]:
    """Newest first. A copy that has served goes by the number that it served with."""
    known = versions.by_run(ctx.store, ctx.name)
    states = states_of(ctx, known, state.ledger, state.production, state.challenger)
    refs = state.ledger.served | {ref.run_id: ref for ref in (state.challenger, state.production) if ref}
    found = [
        Version(replace(record, version=refs[run_id].version) if run_id in refs else record, states[run_id])
        for run_id, record in known.items()
    ]
    return sorted(found, key=lambda one: (one.number, one.record.requested_at), reverse=True)


def usual_rival(every: list[Version], version: Version) -> Version | None:
    """Production or, for production itself, the version before."""
    others = [one for one in every if one is not version]
    serving = (one for one in others if one.serves)
    return next(serving, next((one for one in others if one.number < version.number), None))


def read(ctx: PipelineContext, version: Version, other: Version | None) -> VersionView:
    both = [one.record for one in (version, other) if one]
    registration, described, unavailable = None, [], ""
    try:
        registration = lookups.registration(ctx, version.record.ref)
        with suppress(UnavailableError):
            described = [lookups.metadata(ctx, record.ref) for record in both]
    except UnavailableError as error:
        unavailable = str(error)
    facts: list[tuple[str, list[object]]] = [
        ("Trained", [record.requested_at for record in both]),
        ("Data through", [record.last_day for record in both]),
        ("Candidate", [record.candidate for record in both]),
        ("Own holdout", [holdout_text(record) for record in both]),
    ]
    changed = set()
    if described:
        facts.append(("Training rows", [f"{one.rows:,}" for one in described]))
        for name in COMPARED_SETTINGS:
            values = [getattr(one.settings, name) for one in described]
            facts.append((name.capitalize(), [_spelled(value) for value in values]))
            if values[0] != values[-1]:
                changed.add(name.capitalize())
    checks = CHECK.findall(registration.description if registration else "")
    return VersionView(
        version,
        other,
        [(outcome == "passed", sentence) for outcome, sentence in checks],
        registration,
        [(label, values) for label, values in facts if any(values)],
        changed,
        _holdout(ctx, both, described),
        _shadow(ctx, version.record),
        unavailable,
    )


def holdout_text(record: VersionRecord) -> str:
    return "" if record.holdout is None else record.holdout_text.removeprefix("holdout ")


def _spelled(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value or "")


def _holdout(ctx: PipelineContext, records: list[VersionRecord], described: list[ModelMetadata]) -> SharedDays | None:
    """The days that lay in both holdouts, so that neither fit had seen them."""
    held = [one.holdout_days for one in described if one.holdout_days]
    if len(held) < 2 or described[0].settings.predicts != described[1].settings.predicts:
        return None
    own, other = (dict(zip(one.days, one.mae, strict=True)) for one in held)
    pairs = {day: (own[day], other[day]) for day in sorted(own.keys() & other.keys())}
    labels = f"Version {records[0].version}", f"Version {records[1].version}"
    return _shared(ctx, "MAE on the days of both holdouts", labels, pairs)


def _shadow(ctx: PipelineContext, record: VersionRecord) -> SharedDays | None:
    pairs = {
        one.day: (one.challenger, one.production) for one in scores.of_challenger(ctx.store, ctx.name, record.run_id)
    }
    return _shared(ctx, "Live, beside production", (f"Version {record.version}", "Production"), pairs)


def _shared(
    ctx: PipelineContext, title: str, labels: tuple[str, str], pairs: dict[date, tuple[float, float]]
) -> SharedDays | None:
    if not pairs:
        return None
    own, other = np.array(list(pairs.values()), dtype=float).T
    lines = [Line(labels[0], "forecast", own), Line(labels[1], "second", other)]
    chart = charts.by_day(title, ctx.calendar, pairs, lines)
    return SharedDays(chart, labels, (own.mean(), other.mean()), len(pairs), int((own < other).sum()))
