"""The tab in which planners override a forecast, and see and withdraw the overrides so far."""

from typing import Annotated, Any

from fastapi import Depends, Form, Request
from fastapi.responses import Response

from lastgood.console.visit import Page, Tab, Visit, Visiting, same_origin
from lastgood.errors import UsageError
from lastgood.outputs.relay import relaying
from lastgood.steps.overrides import record
from lastgood.steps.overrides.reading import MOST_REASON, KnownSeries, checked_reason, is_subdaily

TAB = Tab("overrides", "Overrides", applies=lambda ctx: ctx.pipeline.makes_forecasts)
PAGE = 50
MOST_SUGGESTED = 2000
# Before a series column's name in the form, which may be that of another field.
COLUMN = "of_"
FIELDS = {"from", "from_time", "to", "to_time", "value", "factor", "reason"}


def _page(visit: Visit, form: dict[str, str], page: int = 1, problem: str = "") -> Response:
    """Render the list of overrides and the form, filled from `form`, whose `series` may be a whole name."""
    every, known = record.history(visit.ctx), KnownSeries(visit.ctx)
    every.sort(key=lambda one: one.state != "active")
    parts = known.parts_of(form.get("series", ""))
    fields = [
        (
            COLUMN + column,
            column,
            form.get(COLUMN + column, parts.get(column, "")),
            known.values(column)[:MOST_SUGGESTED],
        )
        for column in (known.columns if visit.may_act else ())
    ]
    shown: dict[str, Any] = {"rows": every[(page - 1) * PAGE : page * PAGE], "has_more": len(every) > page * PAGE}
    shown |= {
        "form": form,
        "fields": fields,
        "has_times": visit.may_act and is_subdaily(visit.ctx),
        "most": MOST_REASON,
    }
    return visit.page(
        "overrides.html", 400 if problem else 200, page=page, problem=problem, who=visit.who.name, **shown
    )


@TAB.router.get("/overrides")
def overrides(visit: Visiting, page: Page = 1) -> Response:
    return _page(visit, dict(visit.request.query_params), page)


async def _fields(request: Request) -> dict[str, str]:
    return {name: value for name, value in (await request.form()).items() if isinstance(value, str)}


@TAB.router.post("/overrides", dependencies=[Depends(same_origin)])
def add(visit: Visiting, form: Annotated[dict[str, str], Depends(_fields)]) -> Response:
    visit.require_right_to_act()
    series = {
        name.removeprefix(COLUMN): text for name, text in form.items() if name.startswith(COLUMN) and text.strip()
    }
    first = f"{form.get('from', '')} {form.get('from_time', '')}".strip()
    last = f"{form.get('to') or form.get('from', '')} {form.get('to_time', '')}".strip()
    if not form.get("to") and not form.get("to_time"):
        last = first
    value, factor, reason = form.get("value"), form.get("factor"), form.get("reason", "")
    try:
        # A field that is left out has a meaning, so one that is misnamed must not pass for that.
        if unknown := [name for name in form if name not in FIELDS and not name.startswith(COLUMN)]:
            raise UsageError(f"the override was not recorded: the form has no field `{unknown[0][:60]}`.")
        with relaying(visit.ctx):
            outcome = record.record(visit.ctx, series, first, last, value=value, factor=factor, reason=reason)
    except UsageError as error:
        text = str(error).removeprefix(f"{visit.ctx.name}: ")
        return _page(visit, form, problem=text[0].upper() + text[1:])
    return visit.done(outcome.sentence, back="overrides")


@TAB.router.post("/overrides/{number}/withdraw", dependencies=[Depends(same_origin)])
def withdraw(visit: Visiting, number: int, reason: Annotated[str, Form()] = "") -> Response:
    visit.require_right_to_act()
    try:
        with relaying(visit.ctx):
            outcome = record.withdraw(visit.ctx, number, checked_reason(reason))
    except UsageError as error:
        return _page(visit, {}, problem=f"Nothing was withdrawn: {error}")
    return visit.done(outcome.sentence, back="overrides")
