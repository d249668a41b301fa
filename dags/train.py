"""NAME_train: the weekly Airflow DAG that retrains, and moves `production` when the candidate has earned it."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowSkipException

from lastgood import steps
from lastgood.airflow.dags import cron, date_param, extract, new_dag, pipelines, published, when_ready
from lastgood.airflow.operators import Branch, Step, VersionStep
from lastgood.airflow.task import TaskRun
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.model import ModelSection

if TYPE_CHECKING:
    from lastgood.store.versions import VersionRef

FIT_TIMEOUT = timedelta(hours=6)
SUNDAY = "0"


def fit_shard(task: TaskRun) -> None:
    """Fits the models of one shard of the series, for `train` to join."""
    steps.shards.fit_shard(task.ctx, task.day, task.shard)


def train(task: TaskRun) -> dict[str, Any]:
    """Trains a candidate, registers it, and loads it back. It moves no alias."""
    trained = steps.train.train(task.ctx, task.day, steps.shards.joining_fitter(task.ctx))
    record = trained.record
    task.version = record.version
    task.say(f"Version {record.version}, trained for {task.day}, has a {record.holdout_text}.", *trained.notes)
    return {
        "day": str(task.day),
        "version": record.version,
        "run_id": record.run_id,
        "holdout_mae": record.holdout_mae,
        "holdout_f1": record.holdout_f1,
    }


def trained_version(task: TaskRun) -> "VersionRef":
    trained = task.result_of("train")
    task.version = trained["version"]
    return steps.versions.lookup(task.ctx, trained["version"], trained.get("run_id"))


def gate(task: TaskRun) -> str:
    """Judges the candidate, and follows the task named for what becomes of it."""
    ref = trained_version(task)
    for check in steps.gate.gate(task.ctx, ref):
        task.say(f"{'Passed' if check.passed else 'FAILED'}: {check.sentence}")
    decision = steps.gate.decide(task.ctx, ref)
    if decision.outcome != "promote":
        task.keep("decision", {"version": ref.version, "reason": decision.reason})
    return decision.outcome


def promote(task: TaskRun) -> None:
    """Moves `production` to the candidate, unless a hold, a rollback or a newer version has come since the gate."""
    ref = trained_version(task)
    decision = steps.gate.promote(task.ctx, ref)
    task.say(decision.reason)
    if decision.outcome != "promote":
        raise AirflowSkipException(decision.reason)


def explain(task: TaskRun) -> str:
    """Production stays as it was. The log says why."""
    decision = task.result_of("gate", "decision")
    task.version = decision["version"]
    task.say(decision["reason"])
    return str(decision["reason"])


def schedule(pipeline: Pipeline, model: ModelSection) -> Any:
    if model.schedule == "ingest":
        return [published(pipeline)]
    return cron(pipeline, model.schedule) if model.schedule else when_ready(pipeline, SUNDAY)


def build(pipeline: Pipeline, model: ModelSection) -> DAG:
    description = f"Retrains {pipeline.name}, and promotes the new version if it passes the gate."
    params = date_param("Learn from the rows before this day. It overrides the logical date.")
    with new_dag(pipeline, "train", description, schedule(pipeline, model), params=params) as dag:
        ready: Any = Step(work=extract)
        if model.shards > 1:
            fits = Step.partial(task_id="fit_shard", work=fit_shard, execution_timeout=FIT_TIMEOUT)
            ready = ready >> fits.expand(shard=list(range(model.shards)))
        outcomes = [VersionStep(work=promote)]
        outcomes += [VersionStep(work=explain, task_id=fate) for fate in ("refused", "held", "superseded")]
        trained = ready >> VersionStep(work=train, execution_timeout=FIT_TIMEOUT)
        trained >> Branch(work=gate, execution_timeout=FIT_TIMEOUT) >> outcomes
    return dag


for pipeline in pipelines():
    if pipeline.model:
        build(pipeline, pipeline.model)
