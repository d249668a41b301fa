"""Backtests the whole loop over history, in simulated time, through the same steps as the DAGs.

Models are fitted ahead of the loop, in parallel. The summary compares the error with the naive baseline's.
"""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from datetime import date, datetime, time
from functools import partial
from threading import Lock
from typing import Any

import pandas as pd
from croniter import croniter
from joblib import Parallel, cpu_count, delayed

from lastgood.context import Caller, PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.progress import Progress, silent
from lastgood.registry.memory import MemoryRegistry
from lastgood.steps.daily.job import DailyJob
from lastgood.steps.daily.runs import run_of
from lastgood.steps.daily.score import score
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.release.aliases import resolve_production
from lastgood.steps.sequences import DAILY, retrain_schedule, run_stages
from lastgood.steps.train.candidates import contexts
from lastgood.steps.train.retrain import retrain
from lastgood.steps.train.training import training_rows
from lastgood.steps.train.user_code import with_code
from lastgood.store.database import Store
from lastgood.store.monitoring import incidents, responses
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.versions import ledger
from lastgood_core.arrays import figure
from lastgood_core.calendar import DAY
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.candidate import planned_fits
from lastgood_training.dataset import MemoryDataset
from lastgood_training.fitting import Fitter, ShardFit, fit, fit_key, try_fit
from lastgood_training.metrics import METRICS

# Fewer fits than this are done before worker processes would have started.
FITS_WORTH_WORKERS = 6
# A table this long is fitted on every core anyway, and a copy for each worker would fill the memory.
ROWS_TOO_MANY_TO_COPY = 2_000_000
# The days run in order, on one core. Workers of a lower priority leave the loop that core, and use it while it waits.
WORKERS_NICENESS = 5
INCIDENTS_SHOWN = 12


@dataclass(frozen=True)
class Replay:
    """The result of a replay: its retrains and its daily scores."""

    ctx: PipelineContext
    """The replay's context. Its store, in memory, holds the forecasts, scores, incidents and ledger that it made."""
    first: date
    last: date
    retrains: list[dict[str, Any]]
    days: list[DayScore]


class _ReplayJob(DailyJob):
    """The daily run of a backtest. It skips ingest, reissuing and health checks, and collects the results."""

    def __init__(self, ctx: PipelineContext, fitter: Fitter) -> None:
        super().__init__(ctx)
        self.fitter = fitter
        self.retrains_first = False
        self.retrains: list[dict[str, Any]] = []
        self.days: list[DayScore] = []

    def extract(self) -> None: ...

    def reissue(self) -> None: ...

    def check_health(self) -> None: ...

    def score(self, *, again: bool = True) -> None:
        if self.first:
            super().score()
            self.days += self.scores

    def issue(self) -> None:
        """Issue the day's predictions, after any retrain that starts with the daily run or before it."""
        if self.retrains_first:
            self.train()
        if self.origin:
            super().issue()

    def retrain(self) -> None:
        if self.retrain_request:
            self.train()
        elif self.responses:
            self.serving = resolve_production(self.ctx)

    def train(self) -> None:
        self.retrains.append(_retrain(self.ctx, self.ctx.today, self.fitter))
        self.serving = resolve_production(self.ctx)


def replay(
    ctx: PipelineContext, first: date, last: date, progress: Progress = silent, *, with_reasons: bool = True
) -> Replay:
    """Backtest the whole loop from `first` to `last` in memory, touching no real registry, record or channel.

    `with_reasons=False` skips the explanations of `model.reasons`, which take about a second for each day.
    """
    periods, calendar = _periods(ctx, first, last), ctx.calendar
    if (model := ctx.pipeline.model) and model.reasons and not with_reasons:
        ctx = replace(ctx, pipeline=ctx.pipeline.with_model(model.model_copy(update={"reasons": 0})))
    sandbox = in_memory(ctx, last)
    issues = {calendar.issue_day(period): period for period in periods}
    scorings = {calendar.due_day(period): period for period in periods}
    starts = _retrain_times(ctx, min(issues), max(issues))
    with fitting_ahead(on_morning_of(sandbox, max(issues)), list(starts)) as fitter:
        job = _ReplayJob(sandbox, fitter)
        for day in sorted({*issues, *scorings, *starts}):
            job.ctx, job.responses = on_morning_of(sandbox, day), []
            job.first, job.origin = scorings.get(day), issues.get(day)
            job.retrains_first = day in starts and starts[day] <= calendar.run_time(day)
            for error in run_stages(job, DAILY).values():
                raise error
            if day in starts and not job.retrains_first:
                job.ctx = replace(sandbox, now=partial(starts.__getitem__, day))
                job.train()
            progress(len(job.days), len(periods))
    if ledger.read(sandbox.store, ctx.name).current is None:
        reason = job.retrains[-1]["reason"]
        raise LastgoodError(f"No retrain of the replay reached production. The last said: {reason}")
    end = max(scorings)
    if sandbox.due_labels and ctx.pipeline.source.label_due:
        # A day is scored again as its labels fall due, so its last score counts.
        end = max(end, min(calendar.due_day(sandbox.due_labels.last_final_day(first, last)), ctx.today))
        job.days = score(on_morning_of(sandbox, end), job.serving, periods, again=False)
    return Replay(on_morning_of(sandbox, end), first, last, job.retrains, job.days)


def _retrain_times(ctx: PipelineContext, first: date, last: date) -> dict[date, datetime]:
    """The start time of each retrain of a replay, by day: on `first`, then on schedule if newer targets are due."""
    calendar, schedule = ctx.calendar, retrain_schedule(ctx.pipeline)
    starts, day = {first: calendar.run_time(first)}, first
    while True:
        # The last minute of the day, since a second retrain on one day would learn from the same rows.
        start = croniter(schedule, datetime.combine(day, time(23, 59))).get_next(datetime)
        day = start.date()
        if day > last:
            return starts
        if calendar.last_known(day) > calendar.last_known(next(reversed(starts))):
            starts[day] = start.replace(tzinfo=calendar.zone)


def in_memory(ctx: PipelineContext, last: date) -> PipelineContext:
    """A sandbox copy of the context for a replay through `last`, with the rows that it needs held in memory.

    It has an empty store and registry, sends no alerts and asks for no approval.
    """
    settings = ctx.settings
    columns = [*settings.columns, *ctx.pipeline.gate.slices, *filter(None, [ctx.pipeline.source.label_due])]
    columns += [name for one in contexts(ctx).values() for name in one.settings.columns]
    columns, end = list(dict.fromkeys(columns)), ctx.calendar.shift(last, settings.horizon) - DAY
    silent = ctx.pipeline.alerts.model_copy(update={"notify": (), "heartbeat": None})
    return replace(
        ctx,
        pipeline=replace(ctx.pipeline, alerts=silent, gate=ctx.pipeline.gate.model_copy(update={"approval": None})),
        store=Store.open("sqlite://"),
        rows=ctx.joined.in_memory(end, columns)
        if ctx.joined
        else MemoryDataset(ctx.delivered.read(last=end, columns=columns), settings.target),
        registry=MemoryRegistry(),
        caller=Caller("replay"),
    )


def on_morning_of(ctx: PipelineContext, day: date) -> PipelineContext:
    return replace(ctx, now=lambda: ctx.calendar.run_time(day))


def _retrain(ctx: PipelineContext, day: date, fitter: Fitter) -> dict[str, Any]:
    try:
        return retrain(ctx, day, fitter).as_json()
    except UsageError:
        raise
    except LastgoodError as error:
        failed = {"version": None, "holdout_mae": None, "promoted": False, "outcome": "failed"}
        return {"day": day, **failed, "reason": str(error)}


def _periods(ctx: PipelineContext, first: date, last: date) -> list[date]:
    if not ctx.calendar.has_ended(last, ctx.today):
        raise UsageError(f"--to {last} has not ended. A replay runs over history.")
    days = run_of(ctx).periods(first, last)
    if ctx.rows.last_target_day() is None:
        raise LastgoodError(f"{ctx.name}: no row with a target is published, so there is nothing to replay.")
    return days


@contextmanager
def fitting_ahead(ctx: PipelineContext, retrain_days: Sequence[date]) -> Iterator[Fitter]:
    with naming_unusable_rows(ctx):
        settings = with_code(ctx, ctx.settings)
    sizes = {key: len(rows) for key, rows in _planned(ctx, settings, retrain_days)}
    in_workers = len(sizes) >= FITS_WORTH_WORKERS and max(sizes.values()) < ROWS_TOO_MANY_TO_COPY
    ahead = set(sizes) if in_workers else set()
    jobs = (delayed(try_fit)(key, rows, settings) for key, rows in _planned(ctx, settings, retrain_days))
    lower_priority = {"initializer": os.nice, "initargs": (WORKERS_NICENESS,)} if hasattr(os, "nice") else {}
    workers = Parallel(cpu_count(), return_as="generator", batch_size=1, max_nbytes=None, **lower_priority)
    results = workers(jobs if ahead else ())
    done: dict[str, ShardFit | None] = {}
    waiting = Lock()

    def fitter(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        key = fit_key(rows, settings)
        with waiting if key not in done else nullcontext():
            while key in ahead and key not in done:
                done.update([next(results)])
        done[key] = fitted = done.get(key) or fit(rows, settings)
        return fitted

    try:
        yield fitter
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib remarks on fits that nobody asked for.
            results.close()


def _planned(
    ctx: PipelineContext, settings: Settings, retrain_days: Sequence[date]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the cache key and rows of each distinct fit that retrains on those days will need, in order of use.

    It yields nothing if `model.candidates` compete, since the winner is not known ahead.
    """
    seen = set()
    # Which candidate is refitted is not known ahead.
    for day in () if contexts(ctx) else retrain_days:
        # A retrain that cannot be done says so itself, when its day comes.
        with suppress(LastgoodError, UnusableRowsError):
            for _, rows in planned_fits(training_rows(ctx, day), settings):
                key = fit_key(rows, settings)
                if key not in seen:
                    seen.add(key)
                    yield key, rows


def summarise(replay: Replay) -> dict[str, Any]:
    ctx, days = replay.ctx, replay.days
    return {
        **run_of(ctx).overall([day for day in days if day.is_scored]),
        "days": [day.as_json() for day in days],
        "retrains": replay.retrains,
        "responses": [asdict(response) for response in responses.read(ctx.store, ctx.name)],
        "incidents": [incident.as_json() for incident in incidents.read(ctx.store, ctx.name)],
    }


def as_text(replay: Replay, summary: dict[str, Any]) -> str:
    lines = [f"{replay.ctx.name}, replayed from {replay.first} to {replay.last}"]
    if summary["rows"]:
        figures = [
            f"{one.label} {figure(summary[name])}" for name, one in METRICS.items() if summary.get(name) is not None
        ]
        naive = "" if summary.get("naive_mae") is None else f"; seasonal naive gives {figure(summary['naive_mae'])}"
        lines.append(f"  error      {', '.join(figures)} over {summary['rows']:,} rows{naive}")
    if summary.get("coverage") is not None:
        lines.append(f"  interval   {summary['coverage']:.1%} of rows inside the 90% interval")
    if len(leads := summary.get("by_lead", [])) > 1:
        shown = [leads[place] for place in sorted({0, len(leads) // 4, len(leads) // 2, len(leads) - 1})]
        lines.append("  by lead    " + "; ".join(f"{one['lead']}: MAE {figure(one['mae'])}" for one in shown))
    lines += [
        f"  retrains   {_tally([retrain['outcome'] for retrain in summary['retrains']])}",
        f"  days       {_tally([day['status'] for day in summary['days']])}",
        f"  incidents  {len(summary['incidents'])}",
        *(f"    {incident['opened']}  {incident['cause']}" for incident in summary["incidents"][:INCIDENTS_SHOWN]),
    ]
    if len(summary["incidents"]) > INCIDENTS_SHOWN:
        lines.append("    ... --json and --report list them all")
    if summary["responses"]:
        lines.append(f"  responses  {_tally([response['action'] for response in summary['responses']])}")
    return "\n".join(lines)


def _tally(words: list[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())
