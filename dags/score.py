"""NAME_score: the daily Airflow DAG that scores the day that ended and forecasts the next."""

from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from lastgood.airflow.dags import date_param, extract, new_dag, pipelines, when_ready
from lastgood.airflow.operators import Branch, Step, ToldError, VersionStep
from lastgood.airflow.task import Task
from lastgood.days import DAY
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.model import ModelSection

BRANCH_OF = {"all_clear": "all_clear", "warning": "raise_alert", "incident": "raise_alert"}


def validate(task: Task) -> None:
    """Fails, with no retry, if too few of the day's targets have arrived to score it."""
    from lastgood.steps import aliases, score

    arrival = score.validate(task.site, task.day, quiet=task.is_backfill)
    task.say(arrival.note)
    if arrival.verdict == "not_scored":
        # Earlier days whose rows have come since are not kept waiting by this one.
        score.score(task.site, aliases.resolve_production(task.site), task.day, task.day, quiet=task.is_backfill)
        raise ToldError(arrival.note)


def score(task: Task) -> dict[str, Any]:
    """Scores the day on the forecast that was issued for it. Skipped while no version can honestly score it."""
    from lastgood.steps import aliases, health, score

    [result] = score.score(task.site, aliases.resolve_production(task.site), task.day, task.day, quiet=task.is_backfill)
    task.version = result.version
    task.say(result.sentence)
    if not task.is_backfill:
        health.watch(task.site)
    if result.status == "before_model":
        raise AirflowSkipException(result.note)
    figures = {name: getattr(result, name) for name in ("status", "version", "mae", "limit", "note")}
    return {"day": str(result.day), **figures, "sentence": result.sentence}


def check(task: Task) -> str | None:
    """Follows `raise_alert` on a warning or an incident, `all_clear` on a quiet day, and neither without actuals."""
    return BRANCH_OF.get(task.result_of("score")["status"])


def raise_alert(task: Task) -> str:
    """The day's error was over its limit, or it is part of an incident. Messages that still wait are sent."""
    result = task.result_of("score")
    task.version = result["version"]
    task.say(result["sentence"])
    return str(result["sentence"])


def forecast_shard(task: Task) -> None:
    """Forecasts one shard of the series, for `forecast` to issue."""
    from lastgood.steps import aliases, score, shards

    score.check_days(task.site, task.day, task.day)
    if serving := aliases.resolve_production(task.site):
        shards.forecast_shard(task.site, serving.loaded, task.day + DAY, task.shard)


def forecast(task: Task) -> dict[str, Any]:
    """Issues the next day's forecast from production, whatever became of the day before."""
    from lastgood.steps import aliases, forecast, score

    # This task runs whatever became of the others, so it must refuse a wrong date itself.
    score.check_days(task.site, task.day, task.day)
    issued = forecast.forecast(task.site, aliases.resolve_production(task.site), task.day + DAY, quiet=task.is_backfill)
    if issued.version is None:
        raise AirflowSkipException(issued.note)
    task.version = issued.version
    task.say(f"Version {issued.version} forecast {len(issued.forecast):,} rows of {issued.day}.", issued.note)
    return {"day": str(issued.day), "version": issued.version, "rows": len(issued.forecast)}


def label(task: Task) -> dict[str, Any]:
    """Production predicts every row that has no target."""
    from lastgood.steps import aliases, forecast

    labelled = forecast.label(task.site, aliases.resolve_production(task.site))
    if labelled.version is None:
        raise AirflowSkipException(labelled.note)
    task.version = labelled.version
    task.say(f"Version {labelled.version} predicted {labelled.rows:,} rows.", labelled.note)
    return {"version": labelled.version, "rows": labelled.rows}


def heartbeat(task: Task) -> None:
    """Calls `alerts.heartbeat` however the run went, to show that the scheduler is alive."""
    from lastgood.alerts import delivery

    if task.is_backfill:
        raise AirflowSkipException("A backfill says nothing about the daily schedule.")
    delivery.heartbeat(task.site)


def score_and_forecast(extracted: Step, model: ModelSection) -> None:
    # An empty task is marked done by the scheduler itself, which saves a quiet day the trip to a worker.
    branches = [VersionStep(work=raise_alert), EmptyOperator(task_id="all_clear")]
    extracted >> Step(work=validate) >> VersionStep(work=score) >> Branch(work=check) >> branches
    ready: Any = extracted
    if model.shards > 1:
        parts = Step.partial(task_id="forecast_shard", work=forecast_shard, trigger_rule=TriggerRule.ALL_DONE)
        ready = ready >> parts.expand(shard=list(range(model.shards)))
    ready >> VersionStep(work=forecast, trigger_rule=TriggerRule.ALL_DONE)


def build(pipeline: Pipeline, model: ModelSection) -> DAG:
    if pipeline.timed:
        description = f"Scores the day that ended and forecasts the next, for {pipeline.name}."
        params = date_param("Score this day and forecast the next. It overrides the logical date.")
    else:
        description, params = f"Predicts the rows of {pipeline.name} that have no target.", {}
    with new_dag(pipeline, "score", description, when_ready(pipeline), params=params) as dag:
        extracted = Step(work=extract)
        if pipeline.timed:
            score_and_forecast(extracted, model)
        else:
            extracted >> VersionStep(work=label, task_id="score")
        if pipeline.alerts.heartbeat:
            # As a teardown it runs after a failure too, and leaves that run red.
            dag.leaves >> Step(work=heartbeat).as_teardown()
    return dag


for pipeline in pipelines():
    if pipeline.model:
        build(pipeline, pipeline.model)
