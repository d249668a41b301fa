"""NAME_score: the daily Airflow DAG that scores the day that ended and forecasts the next."""

from datetime import date
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from lastgood import steps
from lastgood.airflow.dags import date_param, extract, new_dag, pipelines, retrain_requested, when_ready
from lastgood.airflow.operators import Branch, NotifiedError, Step, VersionStep
from lastgood.airflow.outputs import end_with_outputs
from lastgood.airflow.task import TaskRun
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.model import ModelSection

BACKFILL_HELP = (
    "Left empty, a run scores the last day that is due. So a backfill's dates are those of its runs, and one of "
    "23 to 27 December scores 22 to 26. To name the days that are scored, trigger one run with `date` and `to`."
)
RANGE_HELP = "Score every day from `date` to this one, and send no message."
UNSCORED = ("awaiting_actuals", "not_scored")
BRANCH_OF = {"all_clear": "all_clear", "warning": "raise_alert", "incident": "raise_alert"}


def validate(task: TaskRun) -> None:
    """Fails, with no retry, if too few of the day's targets have arrived to score it."""
    run = steps.daily.run_of(task.ctx)
    periods = run.periods(task.first_day, task.day)
    if shortfall := run.validate(periods[-1], quiet=task.is_backfill):
        # Earlier days whose rows have come since are not kept waiting by this one.
        steps.score.score(task.ctx, steps.aliases.resolve_production(task.ctx), periods, quiet=task.is_backfill)
        task.note = f"{periods[-1]}: not scored"
        raise NotifiedError(shortfall)


def score(task: TaskRun) -> dict[str, Any]:
    """Scores the day on the forecast that was issued for it. Skipped while no version can honestly score it."""
    periods = steps.daily.run_of(task.ctx).periods(task.first_day, task.day)
    serving = steps.aliases.resolve_production(task.ctx)
    was_scored = task.time.is_repeat(task.ctx.calendar) and steps.score.is_current(task.ctx, periods[0])
    *earlier, result = steps.score.score(task.ctx, serving, periods, quiet=task.is_backfill, again=not was_scored)
    task.version = result.version
    task.say(*(one.sentence for one in earlier), result.sentence)
    if not task.is_backfill:
        steps.health.watch(task.ctx)
    if result.status == "before_model":
        raise AirflowSkipException(result.note)
    if was_scored:
        raise AirflowSkipException(f"No {task.ctx.calendar.period} has ended since {result.day} was scored.")
    if result.status in UNSCORED:
        task.note = f"{result.day}: {result.status.replace('_', ' ')}"
    figures = {name: getattr(result, name) for name in ("status", "version", "mae", "metric", "value", "limit", "note")}
    return {"day": str(result.day), **figures, "sentence": result.sentence}


def check(task: TaskRun) -> str | None:
    """Follows `raise_alert` on a warning or an incident, `all_clear` on a quiet day, and neither without actuals."""
    return BRANCH_OF.get(task.result_of("score")["status"])


def raise_alert(task: TaskRun) -> str:
    """The day's error was over its limit, or it is part of an incident. Messages that still wait are sent."""
    result = task.result_of("score")
    task.version = result["version"]
    task.note = f"{result['day']}: {result['status']}"
    task.say(result["sentence"])
    return str(result["sentence"])


def roll_back(task: TaskRun) -> None:
    """Goes back and holds, if the previous version would have done clearly better on an open incident's rows."""
    response = None if task.is_backfill else steps.respond.roll_back(task.ctx, task.ctx.calendar.due_day(task.day))
    if response is None:
        raise AirflowSkipException("No open incident calls for a rollback.")
    task.say(response.reason)


def request_retrain(task: TaskRun) -> None:
    """Emits the asset event that starts the train DAG, once for an incident that is no data fault."""
    retry = task.context["ti"].try_number > 1
    response = None if task.is_backfill else steps.respond.request_retrain(task.ctx, retry=retry)
    if response is None:
        raise AirflowSkipException("No open incident calls for a retrain.")
    task.say(response.reason)
    extra: dict[str, Any] = {"incident": response.incident, "date": str(task.ctx.calendar.due_day(task.day))}
    task.context["outlet_events"][retrain_requested(task.pipeline)].extra = extra


def respond(pipeline: Pipeline, last: list[Any]) -> None:
    """The rollback goes first, so that the retrain's gate compares with the version that then serves."""
    after: dict[str, Any] = {"trigger_rule": TriggerRule.NONE_FAILED}
    if "rollback" in pipeline.alerts.on_incident:
        last = [last >> Step(work=roll_back, **after)]
    if "retrain" in pipeline.alerts.on_incident:
        last >> Step(work=request_retrain, outlets=[retrain_requested(pipeline)], **after)


def origin(task: TaskRun) -> date:
    """The tasks that forecast run whatever became of the others, so they must refuse a wrong date themselves."""
    steps.daily.run_of(task.ctx).periods(task.day)
    return task.time.origin(task.ctx.calendar)


def forecast_shard(task: TaskRun) -> None:
    """Forecasts one shard of the series, for `forecast` to issue."""
    if serving := steps.aliases.resolve_production(task.ctx):
        steps.shards.forecast_shard(task.ctx, serving.loaded, origin(task), task.shard)


def forecast(task: TaskRun) -> dict[str, Any]:
    """Issues the next forecast from production, whatever became of the day before."""
    first, is_repeat = origin(task), task.time.is_repeat(task.ctx.calendar)
    before = steps.predict.newest_issue(task.ctx, first) if is_repeat else None
    issued = issue(task, first)
    if before and before == steps.predict.newest_issue(task.ctx, first):
        raise AirflowSkipException(f"The forecast from {first} is issued, and nothing has changed since.")
    return {"day": str(first), **issued}


def predict_rows(task: TaskRun) -> dict[str, Any]:
    """Production predicts every row that has no target."""
    return issue(task, None)


def predict(task: TaskRun) -> dict[str, Any]:
    """Predicts the new rows, and checks the days that have ended for drift and for a fall in the estimated metric."""
    first = origin(task)
    return issue(task, first if first < task.ctx.today else None)


def issue(task: TaskRun, first: date | None) -> dict[str, Any]:
    serving = steps.aliases.resolve_production(task.ctx)
    issued = steps.daily.run_of(task.ctx).issue(serving, first, quiet=task.is_backfill)
    if issued.version is None:
        raise AirflowSkipException(issued.note)
    task.version = issued.version
    task.say(issued.sentence)
    return {"version": issued.version, "rows": len(issued.rows)}


def heartbeat(task: TaskRun) -> None:
    """Calls `alerts.heartbeat` however the run went, to show that the scheduler is alive."""
    if task.is_backfill:
        raise AirflowSkipException("A backfill says nothing about the daily schedule.")
    steps.health.heartbeat(task.ctx)


def score_after(upstream: Any) -> None:
    # An empty task is marked done by the scheduler itself, which saves a quiet day the trip to a worker.
    branches = [VersionStep(work=raise_alert), EmptyOperator(task_id="all_clear")]
    upstream >> VersionStep(work=score) >> Branch(work=check) >> branches


def score_and_forecast(extracted: Step, model: ModelSection) -> None:
    score_after(extracted >> Step(work=validate))
    ready: Any = extracted
    if model.shards > 1:
        parts = Step.partial(task_id="forecast_shard", work=forecast_shard, trigger_rule=TriggerRule.ALL_DONE)
        ready = ready >> parts.expand(shard=list(range(model.shards)))
    ready >> VersionStep(work=forecast, trigger_rule=TriggerRule.ALL_DONE)


def predict_and_score(extracted: Step, model: ModelSection) -> None:
    score_after(extracted >> VersionStep(work=predict))


def only_predict(extracted: Step, model: ModelSection) -> None:
    extracted >> VersionStep(work=predict_rows, task_id="score")


# By kind of problem: the tasks after `extract`, the DAG's description, and that of its `date` param.
LAYOUTS = {
    "forecast": (
        score_and_forecast,
        "Scores the day that ended and forecasts the next, for {}.",
        "Score this day and forecast the next. It overrides the logical date.",
    ),
    "rows": (only_predict, "Predicts the rows of {} that have no target.", None),
    "timed_rows": (
        predict_and_score,
        "Predicts the new rows of {}, checks them for drift, and scores the days whose labels are due.",
        "Score this day, and predict the rows up to the day on which its labels are due.",
    ),
}


def build(pipeline: Pipeline, model: ModelSection) -> DAG:
    add_tasks, description, date_help = LAYOUTS[pipeline.settings.problem]
    params = date_param(f"{date_help} {BACKFILL_HELP}") | date_param(RANGE_HELP, "to") if date_help else {}
    with new_dag(pipeline, "score", description.format(pipeline.name), when_ready(pipeline), params=params) as dag:
        add_tasks(Step(work=extract), model)
        respond(pipeline, dag.leaves)
        last_tasks = dag.leaves
        end_with_outputs(pipeline, last_tasks)
        if pipeline.alerts.heartbeat:
            # As a teardown it runs after a failure too, and leaves that run red.
            last_tasks >> Step(work=heartbeat).as_teardown()
    return dag


for pipeline in pipelines():
    if pipeline.model:
        build(pipeline, pipeline.model)
