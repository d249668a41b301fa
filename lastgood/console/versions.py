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
from lastgood.store import scores, versions
from lastgood.store.versions import VersionRecord
from lastgood_training.metadata import ModelMetadata

PAGE = 30
CHECK = re.compile(r"^- (passed|FAILED): (.*)$", re.MULTILINE)
COMPARED_SETTINGS = ("recipe", "estimator", "params", "features", "prepare", "holidays", "horizon", "exclude")


@dataclass(frozen=True)
class Version:
    record: VersionRecord
    state: str
    tone: Tone

    @property
    def number(self) -> int:
        return self.record.version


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
    holdout: SharedDays | None
    shadow: SharedDays | None
    unavailable: str


def listed(ctx: PipelineContext, state: Serving) -> list[Version]:
    """Newest first. A copy that has served goes by the number that it served with."""
    book = state.ledger
    served, rolled_back, turned_down = book.served, book.rolled_back, book.turned_down
    numbers = served | {ref.run_id: ref for ref in (state.challenger, state.production) if ref}

    def described(record: VersionRecord) -> Version:
        run = record.run_id
        states: list[tuple[object, str, Tone]] = [
            (state.production and state.production.run_id == run, "serving", "good"),
            (state.challenger and state.challenger.run_id == run, "waiting", "watch"),
            (run in rolled_back, "rolled back", "bad"),
            (run in served, "served", "plain"),
            (run in turned_down, "rejected", "bad"),
            (record.verdict == "refused", "refused", "bad"),
            (record.verdict == "passed", "passed, never served", "plain"),
            (True, "not judged", "plain"),
        ]
        _, name, tone = next(one for one in states if one[0])
        renumbered = run in numbers and numbers[run].version != record.version
        return Version(replace(record, version=numbers[run].version) if renumbered else record, name, tone)

    found = map(described, versions.by_run(ctx.store, ctx.name).values())
    return sorted(found, key=lambda one: (one.number, one.record.requested_at), reverse=True)


def usual_rival(every: list[Version], version: Version) -> Version | None:
    """Production or, for production itself, the version before."""
    others = [one for one in every if one is not version]
    serving = (one for one in others if one.state == "serving")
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
    if described:
        facts.append(("Training rows", [f"{one.rows:,}" for one in described]))
        for name in COMPARED_SETTINGS:
            values = [getattr(one.settings, name) for one in described]
            facts.append((name.capitalize(), [_spelled(value) for value in values]))
    checks = CHECK.findall(registration.description if registration else "")
    return VersionView(
        version,
        other,
        [(outcome == "passed", sentence) for outcome, sentence in checks],
        registration,
        [(label, values) for label, values in facts if any(values)],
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
