"""A pipeline's status: the serving version, its age and error, and what needs a person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from lastgood.context import PipelineContext
from lastgood.display import Displayed
from lastgood.home import PRODUCTION
from lastgood.redaction import without_secrets
from lastgood.steps import pipeline_state
from lastgood.steps.daily import health
from lastgood.steps.daily.runs import run_of
from lastgood.steps.pipeline_state import NOT_YET_FIXED, WORST_FIRST, Need, PipelineState
from lastgood.steps.release import challenger
from lastgood.steps.release.alias_state import ServingState
from lastgood.store.data import matches
from lastgood.store.data.matches import Match
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.versions.version_records import VersionRecord
from lastgood_core.calendar import Calendar
from lastgood_training.metrics import METRICS

DAYS_SHOWN = 7
SCORED_DAYS_SHOWN = 3
ACKNOWLEDGED_SHOWN = 10


@dataclass(frozen=True)
class Status(Displayed):
    """What serves, how it does, and what needs a person."""

    pipeline: str
    today: date
    calendar: Calendar
    trains: bool
    production: int | None
    """The version that serves."""
    record: VersionRecord | None
    since: datetime | None
    held: bool
    """Whether new versions wait for `resume` before they may serve, as after a rollback."""
    challenger: int | None
    """The version that waits for a person."""
    comparison: dict[str, Any] | None
    """The challenger's live metric beside production's."""
    last_target_day: date | None
    forecast_through: date | None
    days: list[DayScore]
    """The scores of the last periods."""
    tracking_uri: str
    state: PipelineState
    matches: list[Match]
    environment: str | None

    @property
    def rank(self) -> tuple[int, int, str]:
        """A sort key that puts the pipeline in the worst state first."""
        return WORST_FIRST.index(self.state.tone), -len(self.state.needs), self.pipeline

    @property
    def cells(self) -> list[str]:
        """The pipeline's row in the `status` table: name, state, serving version, last score and first open problem."""
        day, more = self.state.last_scored, len(self.state.needs) - 1
        serves = f"version {self.production}" if self.production else "no version" if self.trains else "only ingests"
        state = self.state.headline + (f" (and {more} more)" if more > 0 else "")
        need = " ".join(self.needs_a_person[0].removeprefix(f"{self.pipeline}: ").split()) if more >= 0 else ""
        return [self.pipeline, state, serves, f"{day.day} {day.in_words('.4g')}" if day else "", need]

    @property
    def needs_a_person(self) -> list[str]:
        """A message for each open problem that nobody has acknowledged."""

        return [need.text for need in self.state.needs]

    @property
    def data_is_stale(self) -> bool:
        return self.trains and self.state.data_is_stale

    def as_json(self) -> dict[str, Any]:
        shown = (
            "pipeline",
            "production",
            "since",
            "held",
            "challenger",
            "comparison",
            "last_target_day",
            "data_is_stale",
        )
        return {
            **{name: getattr(self, name) for name in (*shown, "forecast_through", "needs_a_person", "tracking_uri")},
            "environment": self.environment or PRODUCTION,
            "state": self.state.headline,
            "tone": self.state.tone,
            "acknowledged": [need.as_json() for need in self.state.acknowledged],
            "holdout_mae": self.record and self.record.holdout_mae,
            "metric": self.record and self.record.metric,
            "holdout": self.record and self.record.holdout,
            "candidate": self.record and self.record.candidate,
            "trained_through": self.record and self.record.last_day,
            "matches": [match.as_json() for match in self.matches],
            "days": [day.as_json() for day in self.days],
        }

    def __str__(self) -> str:
        lines = [self.pipeline, *(f"  {label:<12}{text}" for label, text in self._facts())]
        if self.needs_a_person:
            lines += ["  Needs a person:", *(f"  - {text}" for text in self.needs_a_person)]
        elif not self.state.acknowledged:
            lines.append("  Nothing needs a person.")
        if taken := self.state.acknowledged:
            lines += [f"  {NOT_YET_FIXED}:", *map(self._acknowledged, taken[:ACKNOWLEDGED_SHOWN])]
            lines += [f"  - and {len(more):,} more"] if (more := taken[ACKNOWLEDGED_SHOWN:]) else []
        return "\n".join(lines)

    def _acknowledged(self, need: Need) -> str:
        assert need.acknowledgement is not None
        at, by, reason = need.acknowledgement.at, need.acknowledgement.by, need.acknowledgement.reason
        who = f"Acknowledged{f' by {by}' if by else ''} on {self.calendar.day_of(at)}"
        return f"  - {need.text}\n    {who}{f': {reason}' if reason else '.'}"

    def _facts(self) -> list[tuple[str, str]]:
        facts = [("environment", self.environment)] if self.environment else []
        facts.append(("state", self.state.headline))
        if self.trains:
            facts.append(("production", self._production()))
        if self.held:
            facts.append(("held", "yes"))
        if self.challenger:
            facts.append(("challenger", f"version {self.challenger} waits; {self._comparison()}"))
        if self.last_target_day:
            stale = f": stale, {(self.today - self.last_target_day).days} days old" if self.data_is_stale else ""
            facts.append(("data", f"targets through {self.last_target_day}{stale}"))
        facts += [(match.kind, match.text) for match in self.matches]
        if self.forecast_through:
            facts.append(("forecast", f"issued through {self.forecast_through}"))
        return facts + [(str(day.day), f"{day.status:<17}{day.in_words('.4g')}".rstrip()) for day in self.days]

    def _comparison(self) -> str:
        if not (seen := self.comparison):
            return "it has not been scored beside production yet"
        figures = (
            f"{METRICS[seen['metric']].label} {seen['challenger']:.4g} against production's {seen['production']:.4g}"
        )
        return f"{figures}, better on {seen['better_on']} of {seen['periods']} {self.calendar.period}s"

    def _production(self) -> str:
        if self.state.serving.foreign:
            return "none: the registered model is not this home's"
        if self.production is None:
            is_new = not (self.state.serving.deleted or self.challenger)
            return f"none yet; run `lastgood train {self.pipeline}`" if is_new else "none"
        since = f" since {self.since:%Y-%m-%d %H:%M}" if self.since else ", moved there in MLflow"
        parts = [f"version {self.production}{since}"]
        if self.record and self.record.last_day:
            parts.append(f"trained through {self.record.last_day}")
        if self.record:
            parts.append(self.record.holdout_text)
        return ", ".join(parts)


def fleet_lines(statuses: Sequence[Status], broken: Mapping[str, str]) -> list[str]:
    """The lines of the `status` table of all pipelines, in aligned columns.

    `broken` maps each invalid pipeline's name to its error. Those come first, with the error's first line.
    """
    rows = [one.cells for one in statuses]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)] or [0]
    widths[0] = max([widths[0], *map(len, broken)])
    lines = [f"{name:<{widths[0]}}  Is broken and does not run. {why.splitlines()[0]}" for name, why in broken.items()]
    return lines + ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def status(ctx: PipelineContext, now: ServingState) -> Status:
    state = pipeline_state.read(ctx, now, health.faults(ctx))
    recent = state.days[::-1][: DAYS_SHOWN + ctx.calendar.gap]
    # With a long delay the newest days all wait for labels, so the newest that have them are shown too.
    scored = [day for day in recent if day.is_scored][:SCORED_DAYS_SHOWN]
    return Status(
        pipeline=ctx.name,
        today=ctx.today,
        calendar=ctx.calendar,
        trains=ctx.pipeline.model is not None,
        production=now.production.version if now.production else None,
        record=state.record,
        since=state.since and state.since.astimezone(ctx.pipeline.zone),
        held=now.ledger.held,
        challenger=now.challenger.version if now.challenger else None,
        comparison=challenger.comparison(ctx, now.challenger) if now.challenger else None,
        last_target_day=state.data_through if ctx.pipeline.model else None,
        forecast_through=run_of(ctx).predicted_through() if ctx.pipeline.model else None,
        days=[day for day in recent[::-1] if day in recent[:DAYS_SHOWN] or day in scored],
        tracking_uri=without_secrets(ctx.home.tracking_uri),
        state=state,
        matches=matches.load(ctx.store, ctx.name),
        environment=ctx.home.environment,
    )
