"""Fills the templates. Every value is escaped, and messages are shown without their secrets."""

import math
import re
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
# By command, the label and the view of the button that does the same.
BUTTONS = {
    "rollback": ("Roll back", "actions/rollback"),
    "resume": ("Resume", "actions/resume"),
    "promote": ("Promote", "actions/promote"),
    "approve": ("Approve", "actions/approve"),
    "reject": ("Reject", "actions/reject"),
    "ack": ("Acknowledge", "actions/acknowledge"),
    "train": ("Retrain now", "actions/retrain"),
}
COMMAND = re.compile(rf"lastgood ({'|'.join(BUTTONS)}) (\S+)(?: (?:--to )?(\d+|VERSION))?")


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
        """The URL of the DAG run that a ledger entry or an MLflow run names as its caller, if it names one."""
        dag_id, _, run_id = caller.partition(" ")
        ours = run_id and split_dag_id(dag_id)[0] == self.pipeline
        return Links(airflow=self.airflow).dag_run(dag_id, run_id) if ours else None


def about(ctx: PipelineContext) -> dict[str, Any]:
    """The variables that every template of a pipeline gets."""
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
    """Format a datetime in the pipeline's zone. Any other value stays as it is."""
    return f"{value.astimezone(zone or context['zone']):%Y-%m-%d %H:%M}" if isinstance(value, datetime) else value


@jinja2.pass_context
def _prose(context: jinja2.runtime.Context, text: str) -> Markup:
    """Render a message as escaped HTML, without secrets. Text in backticks becomes code, or an action's link."""
    parts = without_secrets(text).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    shown = []
    for words, code in zip(parts[:-1:2], parts[1::2], strict=True):
        if link := _button(context, code):
            shown += [_unbroken_dates(re.sub(r"\bRun $", "Use ", re.sub(r"\brun $", "use ", words))), link]
        else:
            shown += [_unbroken_dates(words), Markup("<code>{}</code>").format(code)]
    return Markup().join([*shown, _unbroken_dates(parts[-1])])


def _button(context: jinja2.runtime.Context, code: str) -> Markup | None:
    """A link to the console action that matches the CLI command `code`. None without a match or the right to act."""
    found = COMMAND.fullmatch(code)
    if not (found and context.get("may_act") and found[2] == context["pipeline"].name):
        return None
    (label, view), url, version = BUTTONS[found[1]], context["url"], found[3]
    address = url("versions") if version == "VERSION" else url(view, version=version)
    return Markup('<a href="{}">{}</a>').format(address, label)


def _unbroken_dates(text: str) -> Markup:
    return Markup(re.sub(r"\b\d{4}-\d\d-\d\d\b", r"<time>\g<0></time>", str(escape(text))))
