"""The Decision tab: the rows to act on, what acting on them achieves, and what another threshold would."""

import io
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
from fastapi.responses import Response

from lastgood.console import charts, lookups
from lastgood.console.charts import Chart, Line, Style
from lastgood.console.rows import ENOUGH_ROWS
from lastgood.console.visit import Page, Tab, Visit, Visiting, parse_day
from lastgood.errors import UnavailableError
from lastgood.export import selected_rows, write_csv
from lastgood.steps.decision import DecisionHistory, list_sizes
from lastgood.steps.predict_rows import beside_labels
from lastgood.store.monitoring import scores
from lastgood.store.monitoring.scores import DayScore
from lastgood_training.decision import DecisionRule
from lastgood_training.gate.decision import ListSizes, decide_sample
from lastgood_training.metrics import PROBABILITY

TAB = Tab("decision", "Decision", applies=lambda ctx: ctx.pipeline.decision is not None)
PAGE_ROWS = 15
CHARTED_DAYS, POOLED_DAYS = 91, 28
THRESHOLDS = 25
# The table beside the chart sets the pipeline's `top`, or the odds of its threshold, against these multiples of it.
MULTIPLES = (0.25, 0.5, 1, 2, 4)
SHARES: dict[str, Style] = {"precision": "forecast", "recall": "second"}


@dataclass(frozen=True)
class TradeOff:
    """What the decision rule achieves on labelled rows, beside what other thresholds would."""

    origin: str
    """Where the labelled rows are from, in words."""
    achieved: dict[str, float]
    alternatives: list[tuple[float, bool, dict[str, float]]]
    """Each `top` or threshold, whether it is the pipeline's, and its figures."""
    shares: Chart
    cost: Chart | None


@TAB.router.get("/decision")
def decision(visit: Visiting, day: str = "", page: Page = 1) -> Response:
    ctx, history = visit.ctx, DecisionHistory.read(visit.ctx)
    if not history.records:
        return visit.page("decision.html", rule=None)
    rule, (listed_day, rows) = history.records[-1].rule, selected_rows(ctx, parse_day(day))
    recent = scores.newest(ctx.store, ctx.name, ctx.calendar.gap + CHARTED_DAYS)
    scored = [one for one in recent if one.is_scored]
    try:
        trade_off, why_not = _trade_off(rule, *_labelled(visit, history, scored)), ""
    except UnavailableError as error:
        trade_off, why_not = None, str(error)
    listed_rule = history.rule_on(listed_day or date.max)
    shown = rows.iloc[(page - 1) * PAGE_ROWS : page * PAGE_ROWS]
    hidden = ["rank", "selected", "prediction", "time", *(name for name in rows if name.startswith(PROBABILITY))]
    values = {
        "day": listed_day,
        "listed_rule": listed_rule,
        "count": len(rows),
        "ranks": list(zip(shown["rank"], listed_rule.probabilities(shown), strict=True)),
        "rows": shown.drop(columns=hidden, errors="ignore").astype(object).where(shown.notna(), None),
        "has_more": len(rows) > page * PAGE_ROWS,
        "by_day": _by_day(visit, scored[::-1]),
    }
    return visit.page("decision.html", rule=rule, trade_off=trade_off, why_not=why_not, page=page, **values)


@TAB.router.get("/decision.csv")
def download(visit: Visiting, day: str = "") -> Response:
    listed_day, rows = selected_rows(visit.ctx, parse_day(day))
    write_csv([rows], text := io.StringIO())
    disposition = f'attachment; filename="{visit.ctx.name}-selected-{listed_day or visit.ctx.today}.csv"'
    return Response(text.getvalue(), media_type="text/csv", headers={"Content-Disposition": disposition})


def _labelled(visit: Visit, history: DecisionHistory, scored: list[DayScore]) -> tuple[pd.DataFrame, ListSizes, str]:
    """Predictions with their labels, to judge a decision rule on: the newest scored days', or production's holdout.

    Also returns how many rows a `top` rule chooses among by day (for the holdout only), and the rows' source in words.
    """
    ctx, lists = visit.ctx, {}
    for score in scored[:POOLED_DAYS]:
        lists[score.day] = beside_labels(ctx, history, score.day)
        if sum(map(len, lists.values())) >= ENOUGH_ROWS:
            break
    if any(map(len, lists.values())):
        return pd.concat(filter(len, lists.values()), ignore_index=True), {}, f"{min(lists)} to {max(lists)}"
    if (production := visit.summary.serving.production) is None:
        raise UnavailableError("No version serves yet.")
    holdout = lookups.holdout(ctx, production)
    some = holdout.sample(min(len(holdout), ENOUGH_ROWS), random_state=0)
    return some, list_sizes(ctx), f"the holdout of version {production.version}"


def _trade_off(rule: DecisionRule, rows: pd.DataFrame, sizes: ListSizes, origin: str) -> TradeOff:
    chances, rows = np.nan_to_num(rule.probabilities(rows)), rows.filter(regex=f"^(time$|actual$|{PROBABILITY})")

    def with_shares(decided: pd.DataFrame) -> dict[str, float]:
        return rule.achieved(decided) | {"share": decided["selected"].mean()}

    def at(threshold: float) -> dict[str, float]:
        return with_shares(rows.assign(selected=chances >= threshold))

    alternatives: list[tuple[float, bool, dict[str, float]]]
    if rule.top:
        tops = sorted({max(round(rule.top * multiple), 1) for multiple in MULTIPLES})
        alternatives = [
            (top, top == rule.top, with_shares(decide_sample(replace(rule, top=top), rows, sizes))) for top in tops
        ]
    else:
        own = rule.cut_off or 0
        cut_offs = {one: own if one == 1 else one * own / (one * own + 1 - own) for one in MULTIPLES}
        alternatives = [(cut_off, multiple == 1, at(cut_off)) for multiple, cut_off in cut_offs.items()]
    thresholds = np.linspace(0, max(chances.max(), rule.cut_off or 0), THRESHOLDS, endpoint=False).tolist()
    curve = pd.DataFrame(map(at, thresholds)).reindex(columns=[*SHARES, "share", "cost"])
    lines = [Line(name.capitalize(), style, 100 * curve[name]) for name, style in SHARES.items()]
    lines.append(Line("Rows selected", "limit", 100 * curve["share"]))
    marks = [(rule.cut_off, "yours")] if rule.cut_off else []
    shares = Chart("Precision and recall", "number", thresholds, lines, marks=marks, x_label="Threshold", unit="%")
    cost = replace(shares, title="Cost", lines=[Line("Cost", "forecast", curve["cost"])], unit="")
    achieved = next(figures for _, is_own, figures in alternatives if is_own)
    origin = f"{rows['actual'].count():,} labelled rows of {origin}"
    return TradeOff(origin, achieved, alternatives, shares, cost if rule.false_positive else None)


def _by_day(visit: Visit, scored: list[DayScore]) -> Chart | None:
    days = [one for one in scored if "precision" in one.figures]
    lines = [
        Line(name.capitalize(), style, [100 * one.figures.get(name, np.nan) for one in days])
        for name, style in SHARES.items()
    ]
    return charts.by_day("By day", visit.ctx.calendar, [one.day for one in days], lines, unit="%") if days else None
