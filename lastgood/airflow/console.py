"""The console under Airflow's login: rights come from the auth manager, and runs start through the REST API."""

from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote

import httpx
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.sdk import conf
from anyio import from_thread
from fastapi import Request

from lastgood.airflow.approval import FORM_TASK
from lastgood.console.app import create_app
from lastgood.console.visit import visitor
from lastgood.errors import LastgoodError


@dataclass
class AirflowVisitor:
    request: Request
    user: BaseUser
    _allowed: dict[str, set[str]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.user.get_name()

    def may_read(self, dag_id: str) -> bool:
        return self._may("GET", dag_id)

    def may_edit(self, dag_id: str) -> bool:
        return self._may("PUT", dag_id)

    def _may(self, method: Literal["GET", "PUT"], dag_id: str) -> bool:
        manager = get_auth_manager()
        if not conf.getboolean("core", "multi_team", fallback=False):
            # By id, which also answers for a pipeline whose file was too broken ever to give a DAG.
            return manager.is_authorized_dag(method=method, user=self.user, details=DagDetails(id=dag_id))
        if method not in self._allowed:
            self._allowed[method] = manager.get_authorized_dag_ids(user=self.user, method=method)
        return dag_id in self._allowed[method]

    def paused_dags(self) -> set[str] | None:
        paused: set[str] = set()
        while True:
            reply = self._call("GET", "dags", params={"paused": True, "tags": "lastgood", "offset": len(paused)})
            if not reply.is_success:
                return None
            found = {dag["dag_id"] for dag in reply.json()["dags"]}
            if found <= paused or len(paused | found) >= reply.json()["total_entries"]:
                return paused | found
            paused |= found

    def trigger(self, dag_id: str, note: str) -> str:
        reply = self._call("POST", f"dags/{dag_id}/dagRuns", json={"logical_date": None, "note": note})
        if not reply.is_success:
            raise LastgoodError(f"Airflow did not start {dag_id} ({reply.status_code}): {reply.text[:300]}")
        return str(reply.json()["dag_run_id"])

    def newest_run(self, dag_id: str) -> str | None:
        reply = self._call("GET", f"dags/{dag_id}/dagRuns", params={"order_by": "-id", "limit": 1})
        return next((run["dag_run_id"] for run in reply.json()["dag_runs"]), None) if reply.is_success else None

    def run_state(self, dag_id: str, run_id: str) -> str | None:
        reply = self._call("GET", _run_path(dag_id, run_id))
        return reply.json().get("state") if reply.is_success else None

    def close_forms(self, dag_id: str) -> None:
        """Skip the DAG's open approval forms. Any that this login may not change stay open, and no error is raised."""
        is_open = {"task_id": FORM_TASK, "state": "awaiting_input"}
        reply = self._call("GET", f"dags/{dag_id}/dagRuns/~/taskInstances", params=is_open)
        closed = {"new_state": "skipped", "note": "Closed, because the pipeline was changed in Lastgood's console."}
        for form in reply.json()["task_instances"] if reply.is_success else ():
            self._call("PATCH", f"{_run_path(dag_id, form['dag_run_id'])}/taskInstances/{FORM_TASK}", json=closed)

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Call the REST API within this process, with the visitor's own login."""
        api, headers = self.request.scope["airflow"], self.request.headers
        login = {name: headers[name] for name in ("authorization", "cookie") if name in headers}
        url = str(self.request.url.replace(path=f"{api.root_path}/api/v2/{path}", query=""))

        async def send() -> httpx.Response:
            async with httpx.AsyncClient(transport=httpx.ASGITransport(api, raise_app_exceptions=False)) as client:
                return await client.request(method, url, headers=login, **options)

        return from_thread.run(send)


def _run_path(dag_id: str, run_id: str) -> str:
    return f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"


def _logged_in(request: Request, user: GetUserDep) -> AirflowVisitor:
    return AirflowVisitor(request, user)


app = create_app()
app.dependency_overrides[visitor] = _logged_in
