"""What the task of each DAG in `portable_dags.py` does, in Lastgood's own environment."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import typer
from pydantic import BaseModel, ValidationError

from lastgood import steps
from lastgood.airflow import dag_file
from lastgood.airflow.failures import clear_failure, tell_failure
from lastgood.airflow.run_time import RunTime
from lastgood.alerts import notices
from lastgood.broken_files import tell_of_broken_files
from lastgood.cli.call import Call
from lastgood.cli.daily import report_daily_run
from lastgood.context import Caller, PipelineContext
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.home import Links
from lastgood.outputs import relay
from lastgood.pipeline.load import load
from lastgood.redaction import without_secrets

# As in `portable_dags.py`. It is also the exit status of a `UsageError`.
NO_RETRY = 2
WRITE_AGAIN = "Run `lastgood dags --out DIR` again."


class DagRun(BaseModel):
    """The facts of an Airflow DAG run, which a DAG written by `lastgood dags` passes to `lastgood task` as JSON."""

    plan: dag_file.DagSpec
    variables: list[str]
    """The names of the environment variables that `lastgood dags` had, and that a worker must have too."""
    run_id: str
    run_type: str
    user: str | None
    logical_date: datetime | None
    run_after: datetime
    params: dict[str, Any]
    failure: str
    """The last error, once Airflow has given up on the task."""

    def time(self, param: str = "date") -> RunTime:
        by_timetable = self.run_type in ("scheduled", "backfill")
        return RunTime(by_timetable, self.logical_date, self.run_after, self.params.get(param))

    @property
    def is_backfill(self) -> bool:
        """Whether the DAG run is a backfill, or scores a range of days (the `to` param). Its failures send no alert."""
        return self.run_type == "backfill" or bool(self.plan.kind == "score" and self.params.get("to"))


def run_task(call: Call, facts: str) -> None:
    """Do the work of the Airflow task that the JSON `facts` describe, for a DAG written by `lastgood dags`.

    The command exits with 1 if a retry may help. Otherwise a failure is reported and exits with 2, which stops retries.
    """
    try:
        run = DagRun.model_validate_json(facts)
    except ValidationError:
        raise UsageError(f"This DAG was written by another release of Lastgood. {WRITE_AGAIN}") from None
    ctx = _open(call, run)
    if run.failure:
        _tell(ctx, run, run.failure)
        return
    if ctx.home.environment:
        call.say(ctx.home.reminder)
    try:
        _work(call, ctx, run)
    except UnavailableError:
        raise
    except LastgoodError as error:
        with suppress(UnavailableError):
            _tell(ctx, run, str(error))
        call.say(str(error))
        raise typer.Exit(NO_RETRY) from None
    except typer.Exit:  # The outcome is printed, and its step has told people of it.
        raise typer.Exit(NO_RETRY) from None


def _open(call: Call, run: DagRun) -> PipelineContext:
    if unset := [name for name in run.variables if not os.environ.get(name)]:
        raise UsageError(
            f"This worker lacks {' and '.join(unset)}, which `lastgood dags` had, so nothing was done. "
            "Set the same on every worker."
        )
    try:
        pipeline = load(call.home, run.plan.name)
    except UsageError as error:
        with suppress(KeyError):  # The file is gone, and its channels with it.
            tell_of_broken_files(call.home, {run.plan.name: str(error)})
        raise
    name = f"{run.plan.dag_id} {run.run_id}" + (f" ({run.user})" if run.user else "")
    url = Links.of(call.home).dag_run(run.plan.dag_id, run.run_id)
    return PipelineContext.open(call.home, pipeline, Caller(name, url, run.user))


def _work(call: Call, ctx: PipelineContext, run: DagRun) -> None:
    kind, schedules = run.plan.kind, dag_file.schedules(ctx.pipeline)
    outdated = f"{ctx.pipeline.file} asks for other DAGs or schedules than Airflow has. {WRITE_AGAIN}"
    if kind not in schedules:
        raise UsageError(outdated)
    if run.run_type == "backfill" and any(run.params.values()):
        raise UsageError("A backfill takes its days from its own range. Backfill again with the params empty.")
    WORK[kind](call, ctx, run)
    # Only after the work, and only in the DAGs that run each day.
    if kind in ("ingest", "score") and schedules != run.plan.schedules:
        raise UsageError(f"This run's work is done, but {outdated}")
    if not run.is_backfill:
        clear_failure(ctx, run.plan.dag_id, kind)


def _tell(ctx: PipelineContext, run: DagRun, error: str) -> None:
    """Tell the channels of a failure, except in a backfill or a DAG without a schedule, whose caller is watching."""
    if run.plan.schedules[run.plan.kind] and not run.is_backfill:
        tell_failure(ctx, run.plan.dag_id, run.plan.kind, ctx.calendar.day_of(run.run_after), error)


def _require_source(ctx: PipelineContext) -> None:
    if missing := steps.daily.health.missing_source(ctx):
        raise LastgoodError(missing)


def _ingest(call: Call, ctx: PipelineContext, run: DagRun) -> None:
    with call.delivering(ctx):
        done = steps.ingest.ingest(ctx)
    lines = [*done.warnings, f"{done.changed:,} rows changed, and {done.rows:,} are published.", *done.halts]
    call.finish({}, "\n".join(lines), failed=bool(done.halts))


def _train(call: Call, ctx: PipelineContext, run: DagRun) -> None:
    _require_source(ctx)
    with call.delivering(ctx):
        done = steps.train.retrain.RetrainJob(ctx, run.time().training_day(ctx.calendar), reporter=call.reporter).run()
    call.say(f"{ctx.name} {done}")


def _score(call: Call, ctx: PipelineContext, run: DagRun) -> None:
    first, last, origin = _days(ctx, run)
    job = steps.daily.job.DailyJob(ctx, first, last, origin, run.is_backfill, call.reporter)
    with call.delivering(ctx):
        job.run()
    try:
        report_daily_run(call, job)
    except typer.Exit:
        if job.issue_failure:
            raise job.issue_failure from None
        _require_source(ctx)
        raise


def _days(ctx: PipelineContext, run: DagRun) -> tuple[date | None, date | None, date | None]:
    """A DAG run's first day to score, its last if it covers a range, and otherwise the forecast origin.

    All three are None for today's ordinary run, or for rows without a time, so that the daily run's defaults apply.
    """
    calendar = ctx.calendar
    first, origin = run.time().scoring_day(calendar), run.time().origin(calendar)
    if run.params.get("to"):
        if not run.params.get("date"):
            raise UsageError("The `to` param needs `date`, the first day of the range.")
        return first, run.time("to").scoring_day(calendar), None
    is_today = (first, origin) == (calendar.to_score(ctx.today), calendar.origin_on(ctx.today))
    return (None, None, None) if is_today or not ctx.pipeline.timed else (first, None, origin)


def _outputs(call: Call, ctx: PipelineContext, run: DagRun) -> None:
    with call.delivering(ctx):
        steps.release.aliases.follow_alias(ctx)
    behind = sorted(notices.open_keys(ctx, relay.NOTICE))
    text = f"These outputs are behind: {', '.join(behind)}." if behind else "Every output is up to date."
    call.finish({}, text, failed=bool(behind))


def _operate(call: Call, ctx: PipelineContext, run: DagRun) -> None:
    """Roll back or resume, unless this run is in the ledger already, so that a cleared task does not act twice."""
    if any(entry.moved_by == ctx.caller.name for entry in steps.release.alias_state.read_state(ctx).ledger.entries):
        call.say("This run is in the ledger already, so nothing changed. Trigger a new run to do it again.")
        return
    operate, reason = steps.release.operate, without_secrets(run.params.get("reason") or "")
    with call.delivering(ctx):
        is_rollback = run.plan.kind == "rollback"
        call.say(operate.rollback(ctx, run.params.get("to"), reason) if is_rollback else operate.resume(ctx, reason))


WORK: dict[str, Callable[[Call, PipelineContext, DagRun], None]] = {
    "ingest": _ingest,
    "train": _train,
    "score": _score,
    "outputs": _outputs,
    "rollback": _operate,
    "resume": _operate,
}
