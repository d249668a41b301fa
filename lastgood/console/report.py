"""The console's views of one pipeline as a single HTML file, which asks for nothing from outside."""

import base64
import hashlib
from datetime import date

from markupsafe import Markup

from lastgood.console import data, incidents, pages, summary, versions
from lastgood.context import PipelineContext

INCIDENTS_CHARTED = 5


def render(ctx: PipelineContext, replayed: tuple[date, date] | None = None) -> str:
    """`replayed` are the first and last day of the replay that `ctx` is the result of."""
    found = summary.summarise(ctx, live=replayed is None)
    values = pages.front_page(ctx, found)
    if forecasts := values.get("forecasts"):
        values |= {"leads": forecasts.leads(values["curve"].last), "features": data.features(ctx, forecasts.now)}
    if pages.kind_of(ctx) in pages.ROW_KINDS:
        values |= pages.quality_page(ctx, found)
    if replayed is None and "data" not in values:
        values["data"] = data.read(ctx)
    newest = found.incidents[::-1][:INCIDENTS_CHARTED]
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
        incident_views=[incidents.read(ctx, incident, found.serving.ledger) for incident in newest],
        versions=versions.listed(ctx, found.serving)[: versions.PAGE],
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=Markup(style),
    )
