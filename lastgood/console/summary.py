"""A pipeline at a glance: its state, what serves, how fresh its data is, and what needs a person. It only reads."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from croniter import croniter

from lastgood.alerts.delivery import undelivered
from lastgood.alerts.notices import CONSOLE_VIEWS, title_of
from lastgood.console import charts, lookups
from lastgood.context import PipelineContext
from lastgood.errors import UnavailableError
from lastgood.home import split_dag_id
from lastgood.pipeline.file import Pipeline
from lastgood.steps import health
from lastgood.steps.aliases import no_production
from lastgood.store import browsing, incidents, ledger, notices, scores, versions
from lastgood.store.incidents import Incident
from lastgood.store.ledger import Ledger
from lastgood.store.published import Published
from lastgood.store.scores import DayScore
from lastgood.store.versions import VersionRecord, VersionRef

Tone = Literal["bad", "watch", "plain", "good"]
WORST_FIRST: tuple[Tone, ...] = ("bad", "watch", "plain", "good")
RECENT_PERIODS = 28
CHARTED_PERIODS = 366
# Notices of work that has stopped.
URGENT = {"halt", "source_missing", "overdue_run", "settings_changed", "alias_deleted", "fallback"}


@dataclass(frozen=True)
class Serving:
    """What MLflow's aliases say now, beside the ledger, which learns of an outside move only at the next step."""

    ledger: Ledger
    production: VersionRef | None
    challenger: VersionRef | None = None
    unconfirmed: str = ""
    """Why MLflow could not be asked. `production` is then the ledger's."""

    @property
    def deleted(self) -> bool:
        return self.production is None and self.ledger.current is not None

    @property
    def moved(self) -> bool:
        return self.production not in (None, self.ledger.current)

    @property
    def since(self) -> datetime | None:
        return None if self.moved or self.deleted or not self.ledger.moves else self.ledger.moves[-1].moved_at


@dataclass(frozen=True)
class Need:
    text: str
    urgent: bool = False
    view: str = ""
    """The path, below the pipeline's own, of the view that says more."""
    acknowledgeable: bool = True
    headline: str = "Needs a person"
    """The pipeline's state, when this is its most urgent need."""
    kind: str = ""
    """That of its notice, if it has one."""


@dataclass(frozen=True)
class HistoryBar:
    """One period in the overview's strip of recent scores."""

    tone: Tone
    height: float
    """From 0 to 1."""
    is_scored: bool
    label: str


@dataclass(frozen=True)
class NextRun:
    label: str
    dag_id: str
    at: datetime | None
    """None when it runs after each ingest."""
    paused: bool


@dataclass(frozen=True)
class Summary:
    name: str
    headline: str
    tone: Tone
    serving: Serving
    record: VersionRecord | None
    needs: list[Need]
    acknowledged: list[Need]
    incidents: list[Incident]
    days: list[DayScore]
    """The newest scores, oldest first."""
    data_through: date | None
    data_is_stale: bool
    published_at: datetime | None
    published_rows: int | None
    """Counted only where there is no `data_through` to show."""
    next_runs: list[NextRun]

    @property
    def last_scored(self) -> DayScore | None:
        return _last_scored(self.days)

    @property
    def awaiting(self) -> list[DayScore]:
        return [day for day in self.days if day.status == "awaiting_actuals"]

    @property
    def coverage(self) -> float | None:
        rows = sum(day.rows for day in self.days)
        return sum(day.covered for day in self.days) / rows if rows else None


def dag_ids(pipeline: Pipeline) -> list[str]:
    kinds = [*(("score", "train") if pipeline.model else ()), *(("ingest",) if pipeline.has_ingest_dag else ())]
    return [f"{pipeline.name}_{kind}" for kind in kinds]


def serving(ctx: PipelineContext, *, live: bool = True) -> Serving:
    book = ledger.read(ctx.store, ctx.name)
    if not live or ctx.pipeline.model is None or not (book.entries or browsing.has_versions(ctx.store, ctx.name)):
        return Serving(book, book.current)
    try:
        found = lookups.aliases(ctx)
    except UnavailableError as error:
        return Serving(book, book.current, unconfirmed=str(error))
    return Serving(book, found.production, found.challenger)


def summarise(ctx: PipelineContext, paused: Collection[str] = (), *, live: bool = True) -> Summary:
    """`paused` are ids of DAGs. A replay is not `live`: it has no MLflow, source or schedule to look at."""
    state, known = serving(ctx, live=live), incidents.read(ctx.store, ctx.name)
    days = scores.newest(ctx.store, ctx.name, RECENT_PERIODS + ctx.calendar.gap)[::-1]
    runs = _next_runs(ctx, paused) if live else []
    needs, acknowledged = _needs(ctx, state, known, live)
    needs += [
        Need(f"{run.dag_id} is paused in Airflow.", acknowledgeable=False, headline="Paused")
        for run in runs
        if run.paused
    ]
    through = ctx.rows.last_target_day() if ctx.pipeline.timed else None
    # Yesterday's rows may not be due yet.
    stale = live and through is not None and through < ctx.calendar.shift(ctx.calendar.to_score(ctx.today), -1)
    published = browsing.newest_publishes(ctx.store, ctx.name, 1)
    return Summary(
        ctx.name,
        *_verdict(ctx, state, needs, known, days),
        serving=state,
        record=versions.get(ctx.store, ctx.name, state.production) if state.production else None,
        needs=needs,
        acknowledged=acknowledged,
        incidents=known,
        days=days,
        data_through=through,
        data_is_stale=stale,
        published_at=published[0].at if published else None,
        published_rows=None if through else Published(ctx.store, ctx.pipeline).count(),
        next_runs=runs,
    )


def error_history(ctx: PipelineContext, summary: Summary) -> charts.Chart | None:
    if not summary.days:
        return None
    days = scores.read(ctx.store, ctx.name, ctx.calendar.shift(summary.days[-1].day, 1 - CHARTED_PERIODS))
    return charts.error_chart(days, summary.incidents, summary.serving.ledger.moves, ctx.calendar)


def history_bars(ctx: PipelineContext, summary: Summary) -> list[HistoryBar]:
    """The newest periods, oldest first. A period that waits for labels is as tall as its estimate."""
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


def _last_scored(days: list[DayScore]) -> DayScore | None:
    return next((day for day in reversed(days) if day.is_scored), None)


def _needs(ctx: PipelineContext, state: Serving, known: list[Incident], live: bool) -> tuple[list[Need], list[Need]]:
    """What waits for a person, the urgent first, and the notices that were acknowledged and still stand."""
    found, recorded = {}, notices.read(ctx.store, ctx.name)
    if live:
        with suppress(UnavailableError):
            found = lookups.faults(ctx)
            recorded = [notice for notice in recorded if not health.is_outdated(notice, found)]
    if not state.unconfirmed:
        recorded = [notice for notice in recorded if notice.kind not in ("registry", "alias_deleted")]
    told = {(notice.kind, notice.key) for notice in recorded}
    texts = [(notice.kind, notice.text) for notice in recorded if notice.acknowledged_at is None]
    texts += [(kind, text) for kind, (key, text) in found.items() if (kind, key) not in told]
    needs = _alias_needs(ctx, state)
    needs += [
        Need(f"Incident open since {one.opened}. {one.evidence}", True, f"incidents/{one.id}")
        for one in known
        if one.waits
    ]
    needs += [
        Need(
            _unprefixed(ctx, text),
            kind in URGENT,
            CONSOLE_VIEWS.get(kind, ""),
            headline=_capital(title_of(kind)),
            kind=kind,
        )
        for kind, text in texts
    ]
    needs += [Need(text, acknowledgeable=False, headline="A message is stuck") for text in undelivered(ctx)]
    acknowledged = [Need(_unprefixed(ctx, one.text), kind=one.kind) for one in recorded if one.acknowledged_at]
    return sorted(needs, key=lambda need: not need.urgent), acknowledged


def _unprefixed(ctx: PipelineContext, text: str) -> str:
    """Messages start with the pipeline's name, which the page shows already. A file's name keeps its case."""
    rest = text.removeprefix(f"{ctx.name}: ")
    return _capital(rest) if rest != text and rest.partition(" ")[0].isalpha() else rest


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _alias_needs(ctx: PipelineContext, state: Serving) -> list[Need]:
    recorded = state.ledger.current
    if state.deleted and recorded:
        text = (
            f"The `production` alias is gone from MLflow; version {recorded.version} had it. "
            "The daily run fails until a version is promoted."
        )
        return [Need(text, True, "versions", acknowledgeable=False)]
    if state.moved and state.production:
        before = f"The ledger still has version {recorded.version}" if recorded else "The ledger has no version yet"
        text = (
            f"`production` was moved to version {state.production.version} in MLflow. {before}. "
            "The next run records the move, or undoes it if that version must not serve."
        )
        return [Need(text, False, "versions", acknowledgeable=False)]
    if ctx.pipeline.model and not recorded:
        return [Need(no_production(ctx), acknowledgeable=False, headline="Nothing serves yet")]
    return []


def _verdict(
    ctx: PipelineContext, state: Serving, needs: list[Need], known: list[Incident], days: list[DayScore]
) -> tuple[str, Tone]:
    waiting, last = sum(one.waits for one in known), _last_scored(days)
    is_scored = ctx.pipeline.model is not None and ctx.pipeline.timed
    # The newest days of timed rows always wait for their labels.
    awaits = days and days[-1].status == "awaiting_actuals" and not ctx.pipeline.predicts_timed_rows
    most_urgent = needs[0].headline if needs else ""
    verdicts: list[tuple[object, str, Tone]] = [
        (state.deleted, "No production alias", "bad"),
        (waiting, "An incident is open" if waiting == 1 else f"{waiting} incidents are open", "bad"),
        (any(need.urgent for need in needs), most_urgent, "bad"),
        (state.moved, "Moved in MLflow", "watch"),
        (needs, most_urgent, "watch"),
        (state.unconfirmed, "MLflow does not answer", "watch"),
        (any(one.closed is None for one in known), "Incident acknowledged", "watch"),
        (state.ledger.held, "Held", "watch"),
        (not is_scored, "All clear", "good"),
        (awaits, "Awaiting actuals", "plain"),
        (days and days[-1].status == "not_scored", "Not scored", "watch"),
        (last is None, "Too early to say", "plain"),
        (last and last.status == "warning", "Healthy, with a warning", "watch"),
    ]
    return next(((headline, tone) for applies, headline, tone in verdicts if applies), ("Healthy", "good"))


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
