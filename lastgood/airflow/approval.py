"""Airflow's own approval form, for a challenger that waits. The wait holds no worker."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowSkipException, TaskAwaitingInput

from lastgood import steps
from lastgood.airflow import lazy
from lastgood.airflow.task import TaskRun

FORM_TASK = "awaiting_approval"
APPROVE, REJECT = "Approve", "Reject"
# After this the form closes. The challenger goes on waiting, for the console or the command line.
FORM_OPEN = timedelta(days=14)
# How often an open form looks whether its facts still hold. Each look is a short task.
LOOK_AGAIN = timedelta(minutes=10)
_DECISION = "ti.xcom_pull(task_ids='gate', key='decision')"


class ApprovalForm(HITLOperator):
    """The form to approve or reject a challenger. Unlike `ApprovalOperator`, it runs the next task after either."""

    def __init__(self, **options: Any) -> None:
        form: dict[str, Any] = {
            "subject": f"Should version {{{{ {_DECISION}['version'] }}}} become production?",
            "body": f"{{{{ {_DECISION}['summary'] }}}}",
            "options": [APPROVE, REJECT],
            "params": {"reason": Param("", type=["null", "string"], description="Why, for the ledger.")},
            "response_timeout": LOOK_AGAIN,
            "execution_timeout": None,
        }
        super().__init__(**options | form)

    def execute_complete(self, context: Context, event: dict[str, Any], looks: int = 1) -> Any:
        if event.get("error_type") == "timeout":
            if not _facts_hold(TaskRun(context)):
                raise AirflowSkipException("The pipeline has changed since this form was written, so it is closed.")
            if looks * LOOK_AGAIN >= FORM_OPEN:
                raise AirflowSkipException("Nobody answered this form. The challenger goes on waiting.")
            raise TaskAwaitingInput(method_name="execute_complete", kwargs={"looks": looks + 1}, timeout=LOOK_AGAIN)
        answer = super().execute_complete(context, event)
        return {
            "approved": answer["chosen_options"] == [APPROVE],
            "by": answer["responded_by_user"]["name"],
            "reason": answer["params_input"].get("reason") or "",
        }


def form_body(checks: Sequence[str], decision: str) -> str:
    """The approval form's Markdown: the gate's checks, then its decision without sentences that name a CLI command."""

    def plain(text: str) -> str:
        # CommonMark takes any ASCII punctuation after a backslash literally, so the user's names stay text.
        return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.replace("`", "").split()))

    kept = [sentence for sentence in re.split(r"(?<=\.) ", decision) if "`lastgood " not in sentence]
    return "\n".join([*(f"- {plain(check)}" for check in checks), "", plain(" ".join(kept))])


def tell_answer_not_taken(task: TaskRun, text: str) -> None:
    """Report, in the DAG run's note and the alert channels, that an answer to the approval form had no effect."""
    ctx, note = task.ctx, f"the answer on version {task.version} was not taken"
    # A skipped task adds nothing to its run's note, so this takes the place of the gate's.
    lazy.task_runs.put(ctx.store, task.dag_id, task.run_id, "gate", task.version, note)
    if ctx.pipeline.alerts.notify:
        message = lazy.messages.Message(f"answer:{task.run_id}", "notice", f"{ctx.name}: an answer was not taken", text)
        with ctx.store.write() as connection:
            lazy.notices.post(ctx, connection, message, task.version)


def _facts_hold(task: TaskRun) -> bool:
    """Whether an approval form is still valid: its version still awaits approval, and the ledger has no new entry."""
    record = lazy.version_records.original(task.ctx.store, task.ctx.name, task.result_of("train")["run_id"])
    entries = len(lazy.ledger.read(task.ctx.store, task.ctx.name).entries)
    waits = record is not None and record.state == steps.release.alias_state.WAITING
    return waits and entries == task.result_of("gate", "decision").get("ledger_entries")
