"""The console's views of one pipeline as a single HTML file, which asks for nothing from outside.

The file is passed on to people who have no login, so it quotes no cell and names no text value of a feature.
"""

import base64
import hashlib
import re
from dataclasses import replace
from datetime import date

from markupsafe import Markup

from lastgood.alerts.notices import title_of
from lastgood.console import data, incidents, pages, summary, versions
from lastgood.console.views import views_of
from lastgood.context import PipelineContext
from lastgood.redaction import without_values
from lastgood.steps.pipeline_state import Need
from lastgood.steps.release import version_states
from lastgood_scoring.findings import watch_of

INCIDENTS_CHARTED = 5
# The kinds of notice whose text holds whole rows, or an error of any library.
QUOTING_ROWS = {
    "halt",
    "join_halt",
    "check_warning",
    "retrain_failed",
    "candidate_failed",
    "run_failed",
    "output_failed",
}


def render(ctx: PipelineContext, replayed: tuple[date, date] | None = None) -> str:
    """The pipeline's report as one HTML page. `replayed` is the first and last day, if `ctx` is a replay's result."""
    found = _anonymous(summary.summarise(ctx, live=replayed is None))
    views = views_of(ctx)
    values = views.report(found)
    if replayed is None and "data" not in values:
        values["data"] = data.read(ctx)
    newest = [incidents.read(ctx, one, found.serving.ledger) for one in found.incidents[::-1][:INCIDENTS_CHARTED]]
    script, style = (
        "\n".join((pages.STATIC / name).read_text(encoding="utf-8") for name in names)
        for names in (pages.SCRIPTS, pages.STYLES)
    )
    return pages.render(
        "report.html",
        **pages.about(ctx),
        **values,
        summary=found,
        replayed=replayed,
        incident_views=[views.with_charts(view, anonymous=True) for view in newest],
        versions=version_states.listed(ctx, found.serving)[: versions.PAGE],
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=Markup(style),
    )


def _anonymous(found: summary.Summary) -> summary.Summary:
    def masked(need: Need) -> Need:
        pointer = f"Notice: {title_of(need.kind)}. `lastgood status {found.name}` and the console give the details."
        return replace(need, text=pointer if need.kind in QUOTING_ROWS else _without_cells(need.text))

    return replace(
        found,
        needs=list(map(masked, found.needs)),
        acknowledged=list(map(masked, found.acknowledged)),
        incidents=[
            replace(one, evidence=_without_cells(one.evidence)) if watch_of(one.cause) == "features" else one
            for one in found.incidents
        ],
        days=[replace(day, note=_without_cells(day.note)) for day in found.days],
    )


def _without_cells(evidence: str) -> str:
    """Remove the data's values from an incident's evidence: quoted text, and lists of new values."""
    return re.sub(r"(new values in \d+% of rows): .*?\.(?=\s|$)", r"\1.", without_values(evidence))
