"""Prometheus metrics. Labels hold only routes and known pipelines and features, never a caller's text."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lastgood.serve.follower import Followers
from lastgood.serve.recorder import Recorder


class Metrics(Collector):
    def __init__(self, followers: Followers, recorder: Recorder) -> None:
        self.followers, self.recorder, self.registry = followers, recorder, CollectorRegistry()
        labels = ["pipeline", "route"]
        self.requests = Counter("lastgood_requests", "Requests.", [*labels, "status"], registry=self.registry)
        self.seconds = Histogram("lastgood_request_seconds", "Time to answer.", labels, registry=self.registry)
        self.rows = Counter("lastgood_predicted_rows", "Rows.", ["pipeline", "version"], registry=self.registry)
        self.unseen = Counter(
            "lastgood_unseen_categories",
            "Rows with a category that the version does not know.",
            ["pipeline", "feature"],
            registry=self.registry,
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        version = GaugeMetricFamily("lastgood_version", "The version that serves, or 0.", labels=["pipeline"])
        degraded = GaugeMetricFamily("lastgood_degraded", "1 if /health has a note on it.", labels=["pipeline"])
        for name, follower in self.followers.by_name.items():
            deployment = follower.deployment
            version.add_metric([name], deployment.loaded.version if deployment else 0)
            degraded.add_metric([name], bool(follower.note))
        yield from (version, degraded)
        dropped = self.recorder.dropped_rows
        yield CounterMetricFamily("lastgood_unrecorded_rows", "Rows that found the recorder's buffer full.", dropped)


@dataclass
class Measured:
    """ASGI middleware that counts and times requests."""

    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, watch)
        finally:
            if scope["type"] == "http":
                name = scope.get("path_params", {}).get("name")
                labels = name if name in self.metrics.followers.by_name else "", getattr(scope.get("route"), "name", "")
                self.metrics.requests.labels(*labels, status).inc()
                self.metrics.seconds.labels(*labels).observe(time.perf_counter() - started)
