"""The windows tab: what each series and total will add up to over the coming days, weeks or months."""

import io
from typing import Any

import pandas as pd
from fastapi.responses import Response

from lastgood.console.forecast import Subject
from lastgood.console.visit import Page, Tab, Text, Visiting
from lastgood.export import write_csv
from lastgood.steps.daily.forecast_sums import current_windows
from lastgood.steps.daily.runs import run_of
from lastgood_core.settings import ALL
from lastgood_training.intervals import quantile_name
from lastgood_training.windows import SERIES, final_names

TAB = Tab("windows", "Windows", applies=lambda ctx: bool(ctx.pipeline.model and ctx.pipeline.model.windows))
TABLE_ROWS = 100


@TAB.router.get("/windows")
def windows(visit: Visiting, window: Text = "", start: Text = "", q: Text = "", page: Page = 1) -> Response:
    """Show one window's sums: the totals first, and each level from its largest sum down."""
    ctx = visit.ctx
    table = current_windows(run_of(ctx))
    if table.empty:
        return visit.page("windows.html")
    spans = list(table[["window", "start", "end"]].drop_duplicates().itertuples(index=False))
    chosen = next((one for one in spans if one.window == window and start in ("", str(one.start))), spans[0])
    rows = table[(table["window"] == chosen.window) & (table["start"] == chosen.start)]
    rows = rows.assign(subject=_subjects(rows), place=(rows["level"] == SERIES) * 1 - (rows["level"] == ALL))
    rows = rows[[q.strip().casefold() in one.label.casefold() for one in rows["subject"]]]
    rows = rows.sort_values(["place", "level", "mean"], ascending=[True, True, False])
    finals = final_names(ctx.settings)
    figures = {"so_far": "Actuals so far"} if rows["so_far"].any() else {}
    figures |= {"mean": "Expected"} | ({"final": "With overrides"} if rows["final"].ne(rows["mean"]).any() else {})
    figures |= {finals[quantile_name(level)]: f"{100 * level:g}% quantile" for level in ctx.settings.quantiles}
    values: dict[str, Any] = {"spans": spans, "chosen": chosen, "q": q.strip(), "page": page, "figures": figures}
    values |= {"rows": rows[(page - 1) * TABLE_ROWS : page * TABLE_ROWS], "has_more": len(rows) > page * TABLE_ROWS}
    return visit.page("windows.html", **values, newest=table.iloc[0])


@TAB.router.get("/windows.csv")
def download(visit: Visiting) -> Response:
    text = io.StringIO()
    write_csv([current_windows(run_of(visit.ctx))], text)
    disposition = f'attachment; filename="{visit.ctx.name}-windows.csv"'
    return Response(text.getvalue(), media_type="text/csv", headers={"Content-Disposition": disposition})


def _subjects(rows: pd.DataFrame) -> list[Subject]:
    pairs = zip(rows["series"], rows["level"], strict=True)
    return [Subject(name, "" if level == SERIES else level) for name, level in pairs]
