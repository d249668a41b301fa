"""NAME_train: the weekly Airflow DAG that retrains, and moves `production` when the candidate has earned it."""

from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, AssetAny, AssetOrTimeSchedule, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from lastgood import steps
from lastgood.airflow import lazy
from lastgood.airflow.approval import FORM_TASK, ApprovalForm, form_body, tell_answer_not_taken
from lastgood.airflow.dags import cron, date_param, extract, link, new_dag, pipelines, published, retrain_requested
from lastgood.airflow.operators import Branch, Step, VersionStep
from lastgood.airflow.outputs import end_with_outputs
from lastgood.airflow.task import TaskRun
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.model import ModelSection
from lastgood.redaction import without_secrets
from lastgood.steps.sequences import RETRAIN, retrain_schedule

if TYPE_CHECKING:
    from lastgood.store.versions.ledger import Ledger
    from lastgood.store.versions.version_records import VersionRef

FIT_TIMEOUT = timedelta(hours=6)
# A run whose approval form is open counts as active, and must not keep the next retrain from starting.
RUNS_WITH_FORMS = 1000


def fit_shard(task: TaskRun) -> None:
    """Fits the models of one shard of the series, for `train` to join."""
    steps.train.shards.fit_shard(task.ctx, task.day, task.shard)


def fit_candidate(task: TaskRun) -> None:
    """Measures one of `model.candidates` on the holdout. If it fails, it is skipped, and the others go on."""
    name, own = list(steps.train.candidates.contexts(task.ctx).items())[task.shard]
    task.context["candidate"] = name  # type: ignore[typeddict-unknown-key]
    measured = steps.train.candidates.measure(own, name, task.day, steps.train.shards.shared_fitter(own, leave=True))
    steps.train.candidates.leave(task.ctx, task.run_id, measured)
    if measured.failure:
        raise AirflowSkipException(f"Candidate {name} failed: {without_secrets(measured.failure)}")
    task.say(f"Candidate {name}: {measured.metrics}")


def train(task: TaskRun) -> dict[str, Any]:
    """Trains a candidate, registers it, and loads it back. It moves no alias."""
    measurements = steps.train.candidates.collect(task.ctx, task.run_id)
    trained = steps.train.training.train(task.ctx, task.day, steps.train.shards.joining_fitter(task.ctx), measurements)
    record = trained.record
    task.version = record.version
    task.say(f"Version {record.version}, trained for {task.day}, has a {record.holdout_text}.", *trained.notes)
    return {
        "day": str(task.day),
        "version": record.version,
        "run_id": record.run_id,
        "metric": record.metric,
        "holdout": record.holdout,
        "candidate": record.candidate,
        "holdout_mae": record.holdout_mae,
        "holdout_f1": record.holdout_f1,
    }


def trained_version(task: TaskRun) -> "VersionRef":
    trained = task.result_of("train")
    task.version = trained["version"]
    return steps.versions.lookup(task.ctx, trained["version"], trained.get("run_id"))


def ledger_of(task: TaskRun) -> "Ledger":
    return lazy.ledger.read(task.ctx.store, task.ctx.name)


def gate(task: TaskRun) -> str:
    """Runs the gate's checks on the candidate, and branches to the task that is named for the outcome."""
    ref = trained_version(task)
    said = [f"{one.label[0].upper()}{one.label[1:]}: {one.sentence}" for one in steps.train.gate.gate(task.ctx, ref)]
    task.say(*said)
    decision = steps.train.gate.decide(task.ctx, ref)
    if decision.outcome != "promote":
        book, fate = ledger_of(task), decision.outcome.replace("awaiting_approval", "put up for approval")
        if decision.outcome == "superseded" and ref.run_id in book.rolled_back | book.turned_down:
            fate = f"unchanged, and stays {'rolled back' if ref.run_id in book.rolled_back else 'rejected'}"
        task.note = f"version {ref.version} {fate}"
        facts = {"version": ref.version, "reason": decision.reason, "ledger_entries": len(book.entries)}
        task.keep("decision", {**facts, "summary": form_body(said, decision.reason)})
    return decision.outcome


def promote(task: TaskRun) -> None:
    """Moves `production` to the candidate, unless a hold, a rollback or a newer version has come since the gate."""
    ref = trained_version(task)
    before = ledger_of(task).current
    decision = steps.train.gate.promote(task.ctx, ref)
    task.say(decision.reason)
    if decision.outcome != "promote":
        raise AirflowSkipException(decision.reason)
    task.note = f"version {ref.version} {'unchanged' if before and before.run_id == ref.run_id else 'promoted'}"


def record_answer(task: TaskRun) -> None:
    """Approves or rejects the challenger in the name of whoever answered the form, unless its facts have changed."""
    answer, ref = task.result_of(FORM_TASK), trained_version(task)
    ctx = replace(task.ctx, caller=replace(task.ctx.caller, name=answer["by"]))
    decide = steps.release.operate.approve if answer["approved"] else steps.release.operate.reject
    # A form that release 0.2.0 opened did not keep the count, so its facts cannot be confirmed.
    entries = task.result_of("gate", "decision").get("ledger_entries", -1)
    try:
        task.say(decide(ctx, without_secrets(answer["reason"]), ref, entries))
    except steps.release.operate.NotWaitingError as error:
        tell_answer_not_taken(task, f"The answer of {answer['by']} on version {ref.version} changed nothing. {error}")
        raise AirflowSkipException(str(error)) from None
    task.note = f"version {ref.version} {'approved' if answer['approved'] else 'rejected'}"


def explain(task: TaskRun) -> str:
    """Logs why the candidate was not promoted. Production stays as it was."""
    decision = task.result_of("gate", "decision")
    task.version = decision["version"]
    task.say(decision["reason"])
    return str(decision["reason"])


def schedule(pipeline: Pipeline, model: ModelSection) -> Any:
    on_incident = [retrain_requested(pipeline)] if "retrain" in pipeline.alerts.on_incident else []
    if model.schedule == "ingest":
        return AssetAny(published(pipeline), *on_incident)
    timetable = cron(pipeline, retrain_schedule(pipeline))
    return AssetOrTimeSchedule(timetable=timetable, assets=on_incident) if on_incident else timetable


def mapped_fits(model: ModelSection) -> list[Any]:
    """The tasks to run before `train`: one for each competing candidate, else one for each shard, else none.

    A candidate that crashes is not retried, and `train` reports it.
    """
    if model.has_contest:
        alone = {"retries": 0, "on_failure_callback": None, "map_index_template": "{{ candidate }}"}
        fits = Step.partial(task_id="fit_candidate", work=fit_candidate, execution_timeout=FIT_TIMEOUT, **alone)
        fitted = EmptyOperator(task_id="fitted", trigger_rule=TriggerRule.ALL_DONE)
        return [fits.expand(shard=list(range(len(model.candidates)))), fitted]
    if model.shards > 1:
        fits = Step.partial(task_id="fit_shard", work=fit_shard, execution_timeout=FIT_TIMEOUT)
        return [fits.expand(shard=list(range(model.shards)))]
    return []


def build(pipeline: Pipeline, model: ModelSection) -> DAG:
    description = f"Retrains {pipeline.name}, and promotes the new version if it passes the gate."
    params = date_param("Learn from the rows before this day. It overrides the logical date.")
    options = {"max_active_runs": RUNS_WITH_FORMS} if pipeline.gate.approval else {}
    with new_dag(pipeline, "train", description, schedule(pipeline, model), params=params, **options) as dag:
        extracting, training = Step(work=extract), VersionStep(work=train, execution_timeout=FIT_TIMEOUT)
        if model.has_contest:
            extracting >> training  # `fitted` lets every failure through.
        outcomes: list[Any] = [VersionStep(work=promote)]
        outcomes += [VersionStep(work=explain, task_id=fate) for fate in ("refused", "held", "superseded")]
        if pipeline.gate.approval:
            outcomes.append(form := ApprovalForm(task_id=FORM_TASK))
            form >> VersionStep(work=record_answer)
        else:
            # An open form would keep the next retrain from starting, so the notice asks for the answer instead.
            outcomes.append(VersionStep(work=explain, task_id="awaiting_approval"))
        gating, fits = Branch(work=gate, execution_timeout=FIT_TIMEOUT), mapped_fits(model)
        link(RETRAIN, {"extract": [extracting], "train": [*fits, training], "gate": [gating], "promote": [outcomes]})
        end_with_outputs(pipeline, dag.leaves)
    return dag


for pipeline in pipelines():
    if pipeline.model:
        build(pipeline, pipeline.model)
