"""A pipeline at a glance: its state, its next runs and its recent scores. It only reads."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from croniter import croniter

from lastgood.console import charts, lookups
from lastgood.context import PipelineContext
from lastgood.errors import UnavailableError
from lastgood.home import split_dag_id
from lastgood.pipeline.file import Pipeline
from lastgood.steps import pipeline_state
from lastgood.steps.pipeline_state import RECENT_PERIODS, Need, PipelineState, Tone
from lastgood.steps.release.alias_state import ServingState
from lastgood.store import browsing
from lastgood.store.data.published import Published
from lastgood.store.monitoring import scores
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.versions import ledger

CHARTED_PERIODS = 366


@dataclass(frozen=True)
class HistoryBar:
    """One period in the overview's strip of recent scores."""

    tone: Tone
    height: float
    """The bar's height, from 0 to 1."""
    is_scored: bool
    label: str


@dataclass(frozen=True)
class NextRun:
    label: str
    dag_id: str
    at: datetime | None
    """When the DAG next runs. None if it runs after each ingest."""
    paused: bool


@dataclass(frozen=True)
class Summary(PipelineState):
    """A pipeline's state, with what the console adds: its last publish and its next runs."""

    name: str
    published_at: datetime | None
    published_rows: int | None
    """The number of published rows. It is counted only where there is no `data_through` to show."""
    next_runs: list[NextRun]
    """Each DAG's next run. Empty where Airflow could not be asked which DAGs are paused."""

    @property
    def awaiting(self) -> list[DayScore]:
        return [day for day in self.days if day.status == "awaiting_actuals"]

    @property
    def coverage(self) -> float | None:
        rows = sum(day.rows for day in self.days)
        return sum(day.covered for day in self.days) / rows if rows else None


def dag_ids(pipeline: Pipeline) -> list[str]:
    kinds = [*(("score", "train") if pipeline.model else ()), *(("ingest",) if pipeline.has_ingest_dag else ())]
    return [pipeline.dag_id(kind) for kind in kinds]


def summarise(ctx: PipelineContext, paused: Collection[str] | None = None, *, live: bool = True) -> Summary:
    """Read a pipeline's state for the console. `paused` holds the ids of Airflow's paused DAGs, or None if unknown.

    Unless `live`, it contacts neither MLflow nor the source.
    """
    book, faults = ledger.read(ctx.store, ctx.name), None
    serving = ServingState(book, book.current)
    if live:
        with suppress(UnavailableError):
            faults = lookups.faults(ctx)
        try:
            serving = lookups.serving(ctx) if ctx.pipeline.model else serving
        except UnavailableError as outage:
            serving = replace(serving, outage=outage)
    ours = None if paused is None else [dag_id for dag_id in dag_ids(ctx.pipeline) if dag_id in paused]
    state = pipeline_state.read(ctx, serving, faults, ours)
    needs, acknowledged = ([_unprefixed(ctx, need) for need in some] for some in (state.needs, state.acknowledged))
    published = browsing.newest_publishes(ctx.store, ctx.name, 1)
    return Summary(
        **vars(replace(state, needs=needs, acknowledged=acknowledged)),
        name=ctx.name,
        published_at=published[0].at if published else None,
        published_rows=None if state.data_through else Published(ctx.store, ctx.pipeline).count(),
        next_runs=[] if paused is None else _next_runs(ctx, paused),
    )


def error_history(ctx: PipelineContext, summary: Summary) -> charts.Chart | None:
    if not summary.days:
        return None
    days = scores.read(ctx.store, ctx.name, ctx.calendar.shift(summary.days[-1].day, 1 - CHARTED_PERIODS))
    return charts.error_chart(days, summary.incidents, summary.serving.ledger.moves, ctx.calendar)


def history_bars(ctx: PipelineContext, summary: Summary) -> list[HistoryBar]:
    """A bar for each recent period's score, oldest first. One that waits for labels is as tall as its estimate."""
    if not summary.days:
        return []
    calendar, last = ctx.calendar, summary.days[-1].day
    periods = calendar.periods(calendar.shift(last, 1 - RECENT_PERIODS), last)
    by_period = {calendar.start(day.day): day for day in summary.days}
    days = [by_period.get(period) or DayScore(period, "not_scored") for period in periods]
    values = [day.value or day.estimate or 0 for day in days]
    bars = []
    for day, value in zip(days, values, strict=True):
        is_incident = any(one.opened <= day.day <= one.last_day for one in summary.incidents)
        tone: Tone = "bad" if is_incident else "watch" if day.status == "warning" else "plain"
        label = f"{day.day}: {'incident' if is_incident else day.status.replace('_', ' ')}. {day.in_words('.3g')}"
        height = 1.0 if is_incident and not day.is_scored else value / (max(values) or 1)
        bars.append(HistoryBar(tone, height, day.is_scored, label))
    return bars


def _unprefixed(ctx: PipelineContext, need: Need) -> Need:
    """Return the item that needs a person's attention, without the pipeline's name at the start of its text."""
    rest = need.text.removeprefix(f"{ctx.name}: ")
    is_word = rest != need.text and rest.partition(" ")[0].isalpha()
    return replace(need, text=rest[0].upper() + rest[1:] if is_word else rest)


def _next_runs(ctx: PipelineContext, paused: Collection[str]) -> list[NextRun]:
    pipeline, ready = ctx.pipeline, ctx.pipeline.source.ready_time
    daily = f"{ready.minute} {ready.hour} * *"
    schedules = {
        "score": ("Daily run", f"{daily} *"),
        "train": ("Retrain", (pipeline.model and pipeline.model.schedule) or f"{daily} 0"),
        "ingest": ("Ingest", pipeline.source.schedule or f"{daily} *"),
    }
    now, runs = ctx.now().astimezone(pipeline.zone), []
    for dag_id in dag_ids(pipeline):
        label, schedule = schedules[split_dag_id(dag_id)[1]]
        at = None if schedule == "ingest" else croniter(schedule, now).get_next(datetime)
        runs.append(NextRun(label, dag_id, at, dag_id in paused))
    return runs
