"""Airflow's own approval form, for a challenger that waits. The wait holds no worker."""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowSkipException

APPROVE, REJECT = "Approve", "Reject"
# After this the form closes. The challenger goes on waiting, for the command line or MLflow.
FORM_OPEN = timedelta(days=14)
_DECISION = "ti.xcom_pull(task_ids='gate', key='decision')"


class ApprovalForm(HITLOperator):
    """Unlike `ApprovalOperator` it lets the next task run after a rejection too, so that the ledger gets both."""

    def __init__(self, **options: Any) -> None:
        form: dict[str, Any] = {
            "subject": f"Should version {{{{ {_DECISION}['version'] }}}} become production?",
            "body": f"{{{{ {_DECISION}['summary'] }}}}",
            "options": [APPROVE, REJECT],
            "params": {"reason": Param("", type=["null", "string"], description="Why, for the ledger.")},
            "response_timeout": FORM_OPEN,
            "execution_timeout": None,
        }
        super().__init__(**options | form)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        if event.get("error_type") == "timeout":
            raise AirflowSkipException("Nobody answered this form. `lastgood status` says whether a challenger waits.")
        answer = super().execute_complete(context, event)
        return {
            "approved": answer["chosen_options"] == [APPROVE],
            "by": answer["responded_by_user"]["name"],
            "reason": answer["params_input"].get("reason") or "",
        }
