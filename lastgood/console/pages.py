"""Fills the templates. Every value is escaped, and messages are shown without their secrets."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from lastgood.console import charts, versions
from lastgood.console.views import views_of
from lastgood.context import PipelineContext
from lastgood.home import Links, split_dag_id
from lastgood.redaction import without_secrets
from lastgood_core.arrays import figure

STATIC = Path(__file__).with_name("static")
STYLES = ("uplot/uPlot.min.css", "console.css")
SCRIPTS = ("uplot/uPlot.iife.min.js", "console.js")
# No pipeline can have this name.
STATIC_PATH = "/~static"


@dataclass(frozen=True)
class Urls:
    """Addresses for one pipeline's pages. They have no host, so they hold behind any proxy."""

    root: str
    """The console's path, such as /airflow/lastgood."""
    pipeline: str = ""

    @property
    def airflow(self) -> str:
        return self.root.rpartition("/")[0]

    def __call__(self, view: str = "", **query: object) -> str:
        given = {name.rstrip("_"): value for name, value in query.items() if value not in (None, "")}
        path = "/".join(filter(None, [quote(self.pipeline), view]))
        return f"{self.root}/{path}{'?' * bool(given)}{urlencode(given)}"

    def of(self, pipeline: str) -> "Urls":
        return Urls(self.root, pipeline)

    def run(self, caller: str) -> str | None:
        """Of the DAG run that a ledger entry or an MLflow run names as its caller, if it names one."""
        dag_id, _, run_id = caller.partition(" ")
        ours = run_id and split_dag_id(dag_id)[0] == self.pipeline
        return Links(airflow=self.airflow).dag_run(dag_id, run_id) if ours else None


def about(ctx: PipelineContext) -> dict[str, Any]:
    """What every template of a pipeline may use."""
    return {
        "pipeline": ctx.pipeline,
        "views": views_of(ctx),
        "period": ctx.calendar.period,
        "zone": ctx.pipeline.zone,
        "today": ctx.today,
        "made": ctx.now(),
        "links": Links.of(ctx.home),
    }


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lastgood.console"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: "" if value is None else value,
    )
    environment.filters |= {"figure": _figure, "prose": _prose, "moment": _moment, "count": "{:,.0f}".format}
    environment.filters |= {"words": lambda name: name.replace("_", " "), "holdout": versions.holdout_text}
    environment.filters |= {"percent": "{:.0%}".format, "metric": charts.metric_label, "tone": versions.tone_of}
    environment.globals |= {"STATIC_PATH": STATIC_PATH, "STYLES": STYLES, "SCRIPTS": SCRIPTS}
    return environment


def _figure(value: float | None) -> str:
    return "–" if value is None or math.isnan(value) else figure(value)


@jinja2.pass_context
def _moment(context: jinja2.runtime.Context, value: object, zone: Any = None) -> object:
    """A moment in the pipeline's zone. Any other value stays as it is."""
    return f"{value.astimezone(zone or context['zone']):%Y-%m-%d %H:%M}" if isinstance(value, datetime) else value


def _prose(text: str) -> Markup:
    """Sets what stands between backticks as code. Every part is escaped."""
    parts = without_secrets(text).split("`")
    if len(parts) % 2 == 0:
        return escape("`".join(parts))
    return Markup().join(Markup("<code>{}</code>").format(part) if odd % 2 else part for odd, part in enumerate(parts))
