"""NAME_score: the daily Airflow DAG that scores the day that ended and forecasts the next."""

from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from lastgood import steps
from lastgood.airflow.dags import cron, date_param, extract, link, new_dag, pipelines, retrain_requested
from lastgood.airflow.operators import Branch, NotifiedError, Step, VersionStep
from lastgood.airflow.outputs import end_with_outputs
from lastgood.airflow.task import TaskRun
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.model import ModelSection
from lastgood.steps.sequences import DAILY, daily_schedule

if TYPE_CHECKING:
    from lastgood.steps.daily.job import DailyJob

BACKFILL_HELP = (
    "Left empty, a run scores the last day that is due. So a backfill's dates are those of its runs, and one of "
    "23 to 27 December scores 22 to 26. To name the days that are scored, trigger one run with `date` and `to`."
)
RANGE_HELP = "Score every day from `date` to this one, and send no message."
UNSCORED = ("awaiting_actuals", "not_scored", "no_rows")
BRANCH_OF = {"all_clear": "all_clear", "warning": "raise_alert", "incident": "raise_alert"}


def job_of(task: TaskRun, origin: date | None = None) -> "DailyJob":
    """Build the `DailyJob` for the days of this DAG run. Raises if they are invalid.

    Each task checks them, because the tasks that predict run even after an earlier one has failed.
    """
    first, last = (task.first_day, task.day) if task.pipeline.timed else (None, None)
    job = steps.daily.job.DailyJob(task.ctx, first, last, origin, task.is_backfill)
    job.periods()
    return job


def validate(task: TaskRun) -> None:
    """Fails, with no retry, if too few of the day's targets have arrived to score it."""
    job = job_of(task)
    period = job.periods()[-1]
    if shortfall := steps.daily.runs.run_of(task.ctx).validate(period):
        # The task `score` will not run. This records the shortfall, and scores earlier days whose rows have come.
        job.score()
        job.check_health()
        task.note = f"{period}: not scored"
        raise NotifiedError(shortfall)


def score(task: TaskRun) -> dict[str, Any]:
    """Scores the day on the forecast that was issued for it. Skipped while no version can score it as unseen data."""
    job = job_of(task)
    was_scored = task.time.is_repeat(task.ctx.calendar) and steps.daily.score.is_current(task.ctx, job.periods()[0])
    job.score(again=not was_scored)
    job.check_health()
    result = job.scores[-1]
    task.version = result.version
    task.say(*(one.sentence for one in job.scores))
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
    """Reports a day whose error was over its limit, or that is part of an incident, and sends waiting messages."""
    result = task.result_of("score")
    task.version = result["version"]
    task.note = f"{result['day']}: {result['status']}"
    task.say(result["sentence"])
    return str(result["sentence"])


def roll_back(task: TaskRun) -> None:
    """Rolls back and holds, if the previous version would have done clearly better on an open incident's rows."""
    job = job_of(task)
    job.roll_back()
    if not job.responses:
        raise AirflowSkipException("No open incident calls for a rollback.")
    task.say(*job.responses)


def request_retrain(task: TaskRun) -> None:
    """Emits the asset event that starts the train DAG, once for an incident that is no data fault."""
    job = job_of(task)
    job.request_retrain(retry=task.context["ti"].try_number > 1)
    if job.retrain_request is None:
        raise AirflowSkipException("No open incident calls for a retrain.")
    task.say(*job.responses)
    extra: dict[str, Any] = {"incident": job.retrain_request.incident, "date": str(job.day)}
    task.context["outlet_events"][retrain_requested(task.pipeline)].extra = extra


def forecast_shard(task: TaskRun) -> None:
    """Forecasts one shard of the series, for `forecast` to issue."""
    if serving := job_of(task).serving:
        steps.train.shards.forecast_shard(task.ctx, serving.loaded, task.time.origin(task.ctx.calendar), task.shard)


def forecast(task: TaskRun) -> dict[str, Any]:
    """Issues the next forecast from production, whatever became of the day before."""
    first, is_repeat = task.time.origin(task.ctx.calendar), task.time.is_repeat(task.ctx.calendar)
    before = steps.predict.newest_issue(task.ctx, first) if is_repeat else None
    issued = issue(task, job_of(task, first))
    if before and before == steps.predict.newest_issue(task.ctx, first):
        raise AirflowSkipException(f"The forecast from {first} is issued, and nothing has changed since.")
    return {"day": str(first), **issued}


def predict_rows(task: TaskRun) -> dict[str, Any]:
    """Production predicts every row that has no target."""
    job = job_of(task)
    job.check_health()
    return issue(task, job)


def predict(task: TaskRun) -> dict[str, Any]:
    """Predicts the new rows, and checks the days that have ended for drift and for a fall in the estimated metric."""
    first = task.time.origin(task.ctx.calendar)
    job = job_of(task, first)
    if first >= task.ctx.today:
        job = replace(job, first=None, last=None, origin=None)  # Today's run predicts the rows of later days too.
    return issue(task, job)


def issue(task: TaskRun, job: "DailyJob") -> dict[str, Any]:
    job.reissue()
    job.issue()
    if job.issued.version is None:
        raise AirflowSkipException(job.issued.note)
    task.version = job.issued.version
    task.say(job.issued.sentence)
    return {"version": job.issued.version, "rows": len(job.issued.rows)}


def heartbeat(task: TaskRun) -> None:
    """Calls `alerts.heartbeat` however the run went, to show that the scheduler is alive."""
    if task.is_backfill:
        raise AirflowSkipException("A backfill says nothing about the daily schedule.")
    steps.daily.job.DailyJob(task.ctx).heartbeat()


def scoring_tasks() -> list[Any]:
    # An empty task is marked done by the scheduler itself, which saves a quiet day the trip to a worker.
    branches = [VersionStep(work=raise_alert), EmptyOperator(task_id="all_clear")]
    return [VersionStep(work=score), Branch(work=check), branches]


def score_and_forecast(model: ModelSection) -> dict[str, list[Any]]:
    issuing: list[Any] = [VersionStep(work=forecast, trigger_rule=TriggerRule.ALL_DONE)]
    if model.shards > 1:
        parts = Step.partial(task_id="forecast_shard", work=forecast_shard, trigger_rule=TriggerRule.ALL_DONE)
        issuing.insert(0, parts.expand(shard=list(range(model.shards))))
    return {"score": [Step(work=validate), *scoring_tasks()], "issue": issuing}


def score_and_predict(model: ModelSection) -> dict[str, list[Any]]:
    scoring, predicting = scoring_tasks(), VersionStep(work=predict, trigger_rule=TriggerRule.ALL_DONE)
    # They do not run side by side, because the estimate for a new day learns from the days that have been scored.
    scoring[0] >> predicting
    return {"score": scoring, "issue": [predicting]}


def only_predict(model: ModelSection) -> dict[str, list[Any]]:
    return {"issue": [VersionStep(work=predict_rows, task_id="score")]}


# By kind of problem: the tasks that score and issue, the DAG's description, and that of its `date` param.
LAYOUTS = {
    "forecast": (
        score_and_forecast,
        "Scores the day that ended and forecasts the next, for {}.",
        "Score this day and forecast the next. It overrides the logical date.",
    ),
    "rows": (only_predict, "Predicts the rows of {} that have no target.", None),
    "timed_rows": (
        score_and_predict,
        "Predicts the new rows of {}, checks them for drift, and scores the days whose labels are due.",
        "Score this day, and predict the rows up to the day on which its labels are due.",
    ),
}


def build(pipeline: Pipeline, model: ModelSection) -> DAG:
    """Build the pipeline's daily DAG, NAME_score, which takes in new data, scores it and issues predictions."""
    own_tasks, description, date_help = LAYOUTS[pipeline.settings.problem]
    params = date_param(f"{date_help} {BACKFILL_HELP}") | date_param(RANGE_HELP, "to") if date_help else {}
    schedule = cron(pipeline, daily_schedule(pipeline))
    with new_dag(pipeline, "score", description.format(pipeline.name), schedule, params=params) as dag:
        tasks = {"extract": [Step(work=extract)], **own_tasks(model)}
        if "rollback" in pipeline.alerts.on_incident:
            tasks["roll_back"] = [Step(work=roll_back, trigger_rule=TriggerRule.NONE_FAILED)]
        if "retrain" in pipeline.alerts.on_incident:
            asset = [retrain_requested(pipeline)]
            tasks["request_retrain"] = [Step(work=request_retrain, outlets=asset, trigger_rule=TriggerRule.NONE_FAILED)]
        link(DAILY, tasks)
        last_tasks = dag.leaves
        # The check and its branches change no prediction, so the outputs run beside them.
        checking = {"check", *BRANCH_OF.values()}
        others = [task for task in dag.tasks if task.task_id not in checking]
        end_with_outputs(pipeline, [task for task in others if task.downstream_task_ids <= checking])
        if pipeline.alerts.heartbeat:
            # As a teardown it runs after a failure too, and leaves that run red.
            last_tasks >> Step(work=heartbeat).as_teardown()
    return dag


for pipeline in pipelines():
    if pipeline.model:
        build(pipeline, pipeline.model)
