"""A pipeline's status: the serving version, its age and error, and what needs a person."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from lastgood.context import PipelineContext
from lastgood.redaction import without_secrets
from lastgood.steps import challenger, health
from lastgood.steps.alias_state import ServingState
from lastgood.steps.daily import run_of
from lastgood.store import scores, versions
from lastgood.store.scores import DayScore
from lastgood.store.versions import VersionRecord
from lastgood_training.calendar import Calendar
from lastgood_training.metrics import METRICS

DAYS_SHOWN = 7
SCORED_DAYS_SHOWN = 3


@dataclass(frozen=True)
class Status:
    pipeline: str
    today: date
    calendar: Calendar
    trains: bool
    production: int | None
    record: VersionRecord | None
    since: datetime | None
    held: bool
    challenger: int | None
    comparison: dict[str, Any] | None
    """The challenger's live metric beside production's."""
    last_target_day: date | None
    forecast_through: date | None
    days: list[DayScore]
    needs_a_person: list[str]
    tracking_uri: str
    is_foreign: bool

    @property
    def data_is_stale(self) -> bool:
        # Yesterday's rows may not be due yet.
        return self.last_target_day is not None and self.last_target_day < self.calendar.shift(
            self.calendar.to_score(self.today), -1
        )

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
            "holdout_mae": self.record and self.record.holdout_mae,
            "metric": self.record and self.record.metric,
            "holdout": self.record and self.record.holdout,
            "candidate": self.record and self.record.candidate,
            "trained_through": self.record and self.record.last_day,
            "days": [day.as_json() for day in self.days],
        }

    def __str__(self) -> str:
        lines = [self.pipeline, *(f"  {label:<12}{text}" for label, text in self._facts())]
        if self.needs_a_person:
            return "\n".join([*lines, "  Needs a person:", *(f"  - {text}" for text in self.needs_a_person)])
        return "\n".join([*lines, "  Nothing needs a person."])

    def _facts(self) -> list[tuple[str, str]]:
        facts = [("production", self._production())] if self.trains else []
        if self.held:
            facts.append(("held", "yes"))
        if self.challenger:
            facts.append(("challenger", f"version {self.challenger} waits; {self._comparison()}"))
        if self.last_target_day:
            stale = f": stale, {(self.today - self.last_target_day).days} days old" if self.data_is_stale else ""
            facts.append(("data", f"targets through {self.last_target_day}{stale}"))
        if self.forecast_through:
            facts.append(("forecast", f"issued through {self.forecast_through}"))
        for day in self.days:
            error = day.in_words(".4g")
            error += f", lead {day.lead}" if (day.lead or 1) > 1 else ""
            facts.append((str(day.day), f"{day.status:<17}{error}".rstrip()))
        return facts

    def _comparison(self) -> str:
        if not (seen := self.comparison):
            return "it has not been scored beside production yet"
        figures = (
            f"{METRICS[seen['metric']].label} {seen['challenger']:.4g} against production's {seen['production']:.4g}"
        )
        return f"{figures}, better on {seen['better_on']} of {seen['periods']} {self.calendar.period}s"

    def _production(self) -> str:
        if self.is_foreign:
            return "none: the registered model is not this home's"
        if self.production is None:
            return "none" if self.since else f"none yet; run `lastgood train {self.pipeline}`"
        parts = [f"version {self.production} since {self.since:%Y-%m-%d %H:%M}"]
        if self.record and self.record.last_day:
            parts.append(f"trained through {self.record.last_day}")
        if self.record:
            parts.append(self.record.holdout_text)
        return ", ".join(parts)


def status(ctx: PipelineContext, now: ServingState) -> Status:
    recent = scores.newest(ctx.store, ctx.name, DAYS_SHOWN + ctx.calendar.gap)
    # With a long delay the newest days all wait for labels, so the newest that have them are shown too.
    scored = [day for day in recent if day.is_scored][:SCORED_DAYS_SHOWN]
    return Status(
        pipeline=ctx.name,
        today=ctx.today,
        calendar=ctx.calendar,
        trains=ctx.pipeline.model is not None,
        production=now.production.version if now.production else None,
        record=versions.get(ctx.store, ctx.name, now.production) if now.production else None,
        since=now.ledger.moves[-1].moved_at.astimezone(ctx.pipeline.zone) if now.ledger.moves else None,
        held=now.ledger.held,
        challenger=now.challenger.version if now.challenger else None,
        comparison=challenger.comparison(ctx, now.challenger) if now.challenger else None,
        last_target_day=ctx.rows.last_target_day() if ctx.pipeline.model else None,
        forecast_through=run_of(ctx).predicted_through() if ctx.pipeline.model else None,
        days=[day for day in recent[::-1] if day in recent[:DAYS_SHOWN] or day in scored],
        needs_a_person=health.needs_a_person(ctx, now),
        tracking_uri=without_secrets(ctx.home.tracking_uri),
        is_foreign=now.foreign is not None,
    )
