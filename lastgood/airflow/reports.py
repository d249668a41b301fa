"""The live report pages, for whoever is logged in to Airflow and may see the pipeline's DAGs."""

from html import escape

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from lastgood.airflow.task import split_dag_id
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.home import Home
from lastgood.pipeline.load import load, pipeline_files

INDEX = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Lastgood</title>
<body style="font: 16px/1.8 system-ui, sans-serif; margin: 2rem; background: white">
<h1>Pipelines</h1>{}</body></html>"""

app = FastAPI(openapi_url=None)


@app.get("/")
def index(user: GetUserDep) -> Response:
    names = _visible(user)
    if len(names) == 1:
        return RedirectResponse(f"./{names[0]}")
    items = "".join(f'<li><a href="./{escape(name)}">{escape(name)}</a></li>' for name in names)
    return HTMLResponse(INDEX.format(f"<ul>{items}</ul>" if items else "<p>None yet: run <code>lastgood init</code>."))


@app.get("/{name}")
def report(name: str, user: GetUserDep) -> Response:
    from lastgood.context import Caller, PipelineContext
    from lastgood.report.page import render

    if name not in _visible(user):
        raise HTTPException(404, "There is no such pipeline among the DAGs that you may see.")
    home = Home.find()
    ctx = PipelineContext.open(home, load(home, name), Caller(user.get_name()))
    try:
        return HTMLResponse(render(ctx), headers={"Cache-Control": "no-store"})
    finally:
        ctx.store.engine.dispose()


@app.exception_handler(LastgoodError)
def explain(request: Request, error: LastgoodError) -> Response:
    return PlainTextResponse(str(error), 503 if isinstance(error, UnavailableError) else 409)


def _visible(user: GetUserDep) -> list[str]:
    parts = map(split_dag_id, get_auth_manager().get_authorized_dag_ids(user=user))
    allowed = {name for name, kind in parts if kind in ("score", "ingest")}
    return [name for name in pipeline_files(Home.find()) if name in allowed]
