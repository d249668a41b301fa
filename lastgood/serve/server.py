"""The HTTP routes, and the server that runs them until it is stopped."""

import asyncio
import logging
import signal
import socket
from collections import defaultdict
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import msgspec
import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from lastgood.errors import UnavailableError
from lastgood.home import Home
from lastgood.ingest.given.rows import named
from lastgood.redaction import without_secrets
from lastgood.registry.client_settings import client_settings
from lastgood.serve import schemas
from lastgood.serve.access import RequestError, refusal
from lastgood.serve.bodies import MAX_BYTES, RequestRows
from lastgood.serve.explanations import add_explain_route
from lastgood.serve.follower import Followers
from lastgood.serve.forecasts import StoredForecasts, read_future, what_if
from lastgood.serve.metrics import Measured, Metrics
from lastgood.serve.overrides import add_override_routes
from lastgood.serve.recorder import Recorder
from lastgood.serve.rows import Batcher, Job
from lastgood.serve.tables import add_table_routes
from lastgood_core.settings import UnusableRowsError

MAX_CONNECTIONS = 1000
STOP_SECONDS = 20
# A larger body is read in a thread, so that other requests do not wait for it.
SMALL_BYTES = 500_000
_STATUSES: dict[type[Exception], int] = {UnusableRowsError: 422, UnavailableError: 503}
_PREDICT_BODY = {
    "required": True,
    "content": {"application/json": {"schema": schemas.PredictRequest.model_json_schema()}},
}


def run(home: Home, listener: socket.socket, token: str, on_ready: Callable[[], None]) -> None:
    """Serve HTTP until SIGINT or SIGTERM. Requests in flight are then answered, and their predictions recorded."""
    logging.getLogger("lastgood.serve").setLevel(logging.INFO)
    followers = Followers(home)
    # MLflow's settings are held throughout, so that no thread changes the environment while another reads it.
    with client_settings(), Recorder() as recorder:
        limits: dict[str, Any] = {"limit_concurrency": MAX_CONNECTIONS, "timeout_graceful_shutdown": STOP_SECONDS}
        app = new_app(followers, recorder, token)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", **limits))
        # Once uvicorn has stopped it raises the signal again, which by default would end the process unflushed.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        followers.start()
        try:
            on_ready()
            server.run([listener])
        finally:
            followers.stop()


def new_app(followers: Followers, recorder: Recorder, token: str) -> FastAPI:
    metrics = Metrics(followers, recorder)
    description = "Forecasts and predictions from whichever version is production."
    app = FastAPI(title="Lastgood", description=description, version=version("lastgood"), redoc_url=None)
    app.add_middleware(Measured, metrics=metrics)
    for kind in (RequestError, HTTPException, *_STATUSES, Exception):
        app.add_exception_handler(kind, _failure)

    async def admit(request: Request) -> None:
        if error := refusal(request.headers, token):
            raise error

    @app.get("/health", response_model=schemas.Health)
    async def health(request: Request) -> Response:
        """The liveness check: always 200 while the server runs. It needs no token."""
        pipelines = {
            name: {"version": (deployment := one.deployment) and deployment.loaded.version, "note": one.note}
            for name, one in followers.by_name.items()
        }
        status = "degraded" if any(one["note"] for one in pipelines.values()) else "ok"
        return _json({"status": status, "pipelines": {} if refusal(request.headers, token) else pipelines})

    @app.get("/ready", response_model=schemas.Readiness, responses={503: {"model": schemas.Readiness}})
    async def ready(request: Request, pipeline: str | None = None) -> Response:
        """200 once every pipeline, or the one that is named, has a version loaded; otherwise 503. It needs no token."""
        loaded, not_loaded = followers.readiness(pipeline)
        is_ready = loaded > 0 and not not_loaded
        shown = {} if refusal(request.headers, token) else not_loaded
        return _json({"ready": is_ready, "not_loaded": shown}, 200 if is_ready else 503)

    # `HTTPBearer` gives the OpenAPI page its Authorize button.
    guards = [*([Depends(HTTPBearer(auto_error=False))] if token else []), Depends(admit)]
    guarded = APIRouter(dependencies=guards, responses={"4XX": {"model": schemas.Failure}})

    @guarded.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    _add_pipeline_routes(guarded, followers, recorder, metrics)
    add_explain_route(guarded, followers)
    add_table_routes(guarded, followers)
    add_override_routes(guarded, followers, _body)
    app.include_router(guarded)
    return app


def _add_pipeline_routes(router: APIRouter, followers: Followers, recorder: Recorder, metrics: Metrics) -> None:
    batchers: dict[str, Batcher] = defaultdict(lambda: Batcher(recorder))
    stored: dict[str, StoredForecasts] = defaultdict(StoredForecasts)

    @router.post(
        "/{name}/predict", response_model=schemas.PredictionsReply, openapi_extra={"requestBody": _PREDICT_BODY}
    )
    async def predict(name: str, request: Request) -> Response:
        """Predicts rows. For a forecast it answers "what if" for future rows, from the stored history."""
        followers.deployment(name)
        content = await _body(request)
        # Looked up again, since production may have moved during a slow upload.
        deployment = followers.deployment(name)
        if deployment.loaded.model.metadata.settings.problem == "forecast":
            columns = await asyncio.to_thread(lambda: read_future(deployment, RequestRows(content)))
            answer = await asyncio.to_thread(what_if, deployment, columns)
        else:
            if len(content) > SMALL_BYTES or deployment.reader.has_transform:
                job = await asyncio.to_thread(lambda: Job.read(deployment, RequestRows(content)))
            else:
                job = Job.read(deployment, RequestRows(content))
            columns = job.columns
            answer = await batchers[name].predict(job)
        unseen = deployment.reader.unseen(columns)
        for feature, counts in unseen.items():
            metrics.unseen.labels(name, feature).inc(counts.total())
        answer["unseen"] = named(unseen)
        metrics.rows.labels(name, answer["version"]).inc(len(answer["rows"]))
        return _json(answer)

    @router.get("/{name}/forecast", response_model=schemas.Forecasts)
    def forecast(
        name: str,
        request: Request,
        series: Annotated[list[str] | None, Query(description="May be repeated. Default: all.")] = None,
        first: Annotated[str | None, Query(alias="from", description="A date or time. Default: today.")] = None,
        last: Annotated[str | None, Query(alias="to", description="A date or time, which is included.")] = None,
    ) -> Response:
        """The latest stored forecast for each time and series."""
        deployment = followers.deployment(name)
        if deployment.loaded.model.metadata.settings.problem != "forecast":
            raise RequestError(404, f"{name} predicts rows, so it has no forecast. POST them to /{name}/predict.")
        if unknown := set(request.query_params) - {"series", "from", "to"}:
            raise RequestError(422, f"`{min(unknown)[:60]}` is not a parameter. There are `series`, `from` and `to`.")
        return _json(stored[name].read(deployment, series or [], first, last))


async def _body(request: Request) -> bytes:
    too_large = RequestError(413, f"A request may hold {MAX_BYTES // 1_000_000} MB. Send the rows in parts.")
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BYTES:
            raise too_large
    return bytes(content)


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, media_type="application/json")


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json(
            {"error": f"{error.detail}. /docs lists the routes."}, error.status_code, dict(error.headers or {})
        )
    known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    status = error.status if isinstance(error, RequestError) else next(known, 500)
    message = "The request failed. The server's log has the cause." if status == 500 else without_secrets(str(error))
    return _json({"error": message}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
