"""The data view: rows by day, deliveries, halts, checks, and how the features have moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd

from lastgood.console import charts
from lastgood.console.charts import Chart, Line
from lastgood.context import PipelineContext
from lastgood.pipeline.sections import Check
from lastgood.redaction import without_secrets
from lastgood.sources.cells import spell
from lastgood.store import browsing
from lastgood.store.data import failed_checks, matches
from lastgood.store.data.deliveries import load_halts
from lastgood.store.data.matches import Match
from lastgood.store.monitoring import notices
from lastgood.store.packed import UNDATED
from lastgood_core.calendar import as_date
from lastgood_core.settings import TIME

PAGE = 30
CHARTED_DAYS = 366
RECENT_PERIODS = 7
FEATURE_PERIODS = 42
MOST_FEATURE_ROWS = 500_000


@dataclass(frozen=True)
class DeliveryView:
    name: str
    status: str
    rows: int
    modified: datetime | None
    days: list[date]
    """The first and the last day that it holds or, for a file of labels, that it labels."""


@dataclass(frozen=True)
class CheckState:
    rule: str
    on_failure: str
    is_failing: bool
    rows: int
    """How many rows fail the check. A check of the table's size fails without any."""


@dataclass(frozen=True)
class Data:
    """Everything that the data page shows."""

    chart: Chart | None
    deliveries: list[DeliveryView]
    has_more: bool
    halts: list[tuple[str, str]]
    """For each halt, the delivery's name and the message that names its lines."""
    warnings: list[str]
    checks: list[CheckState]
    matches: list[Match]


@dataclass(frozen=True)
class FeatureMove:
    """How one feature's mean has changed between the earlier periods and the newest."""

    name: str
    chart: Chart
    before: float
    recent: float
    drift: float
    """How far the recent mean lies from the one before, in standard deviations of the periods' means."""


def read(ctx: PipelineContext, page: int = 1) -> Data:
    found = browsing.newest_deliveries(ctx.store, ctx.name, (page - 1) * PAGE, PAGE + 1)
    standing = notices.read(ctx.store, ctx.name)
    told = {(one.kind, one.key) for one in standing}
    # The key of a join's halt starts with the join's name.
    halting = {key if kind == "halt" else key.partition(" ")[2] for kind, key in told if kind in ("halt", "join_halt")}
    with ctx.store.read() as connection:
        recorded = {name: own for table in ctx.pipeline.tables for name, own in load_halts(connection, table).items()}
    # A delivery that was taken away keeps its record, and its halt is over.
    halts = [(name, text) for name, own in recorded.items() for key, text in own.items() if key in halting]
    deliveries = [
        DeliveryView(
            without_secrets(name),
            status,
            rows,
            datetime.fromtimestamp(modified / 1e9, UTC) if modified else None,
            [as_date(day) for day in span or () if day != UNDATED],
        )
        for name, status, rows, modified, span in found[:PAGE]
    ]
    checks = []
    for number, check in enumerate(ctx.pipeline.checks, 1):
        failed = failed_checks.by_delivery(ctx.store, ctx.pipeline.tables, check.rule)
        if check.on_failure == "halt":
            failed = {name: failed[name] for name in failed.keys() & dict(halts)}
        is_failing = bool(failed) or ("check_warning", f"check {number}") in told
        checks.append(CheckState(_rule(check), check.on_failure, is_failing, sum(failed.values())))
    return Data(
        chart=_rows_chart(ctx) if ctx.pipeline.timed else None,
        deliveries=deliveries,
        has_more=len(found) > PAGE,
        halts=[(name, text.removeprefix(f"{ctx.name}: ")) for name, text in halts],
        warnings=[
            one.text.removeprefix(f"{ctx.name}: ") for one in standing if one.kind in ("check_warning", "unmatched")
        ],
        checks=checks,
        matches=matches.load(ctx.store, ctx.name),
    )


def _rule(check: Check) -> str:
    settings = check.model_dump(exclude_defaults=True, exclude={"on_failure"})
    return "; ".join(f"{key}: {_as_written(value)}" for key, value in settings.items())


def _as_written(value: object) -> str:
    return ", ".join(value) if isinstance(value, tuple) else spell(value)


def _rows_chart(ctx: PipelineContext) -> Chart | None:
    calendar, by_day = ctx.calendar, browsing.rows_by_day(ctx.store, ctx.name, CHARTED_DAYS)
    if not by_day:
        return None
    periods = calendar.periods(max(min(by_day), calendar.shift(max(by_day), 1 - CHARTED_DAYS)), max(by_day))
    counts = pd.Series(by_day).groupby(calendar.start).sum().reindex(periods, fill_value=0)
    return charts.by_day(f"Published rows by {calendar.period}", calendar, periods, [Line("Rows", "bar", counts)])


def features(
    ctx: PipelineContext, last: date, names: Sequence[str] | None = None, newest: int = RECENT_PERIODS
) -> list[FeatureMove]:
    """Chart each numeric feature's mean and range by period up to `last`, and measure how far its mean has moved.

    The `newest` periods are compared with those before, largest move first. Features with too little data are left out.
    """
    calendar, columns = ctx.calendar, list(ctx.settings.features if names is None else names)
    if not columns:
        return []
    size = max(browsing.rows_by_day(ctx.store, ctx.name, RECENT_PERIODS).values(), default=1)
    count = int(np.clip(MOST_FEATURE_ROWS // size, 2 * RECENT_PERIODS, FEATURE_PERIODS))
    periods = calendar.periods(calendar.shift(last, 1 - count), last)
    rows = ctx.rows.read(periods[0], calendar.end(last), [TIME, *columns])
    edges = pd.to_datetime([charts.midnight(day, calendar.zone) for day in periods], unit="s", utc=True)
    places = np.searchsorted(edges.as_unit("us").asi8, pd.DatetimeIndex(rows[TIME]).as_unit("us").asi8, "right") - 1
    found = []
    for name, column in rows.select_dtypes("number").items():
        figures = column.groupby(places).agg(["mean", "min", "max"]).reindex(range(len(periods)))
        means = figures["mean"].dropna().to_numpy()
        if len(means) <= RECENT_PERIODS or figures["mean"].tail(newest).isna().all():
            continue
        recent, before = means[-newest:], means[:-newest]
        spread = before.std() if np.ptp(before) else means.std()
        drift = (recent.mean() - before.mean()) / spread if np.ptp(means) else 0.0
        lines = [
            Line("Mean", "forecast", figures["mean"]),
            Line("Range", "lower", figures["min"]),
            Line("to", "upper", figures["max"]),
        ]
        found.append(
            FeatureMove(name, charts.by_day(name, calendar, periods, lines), before.mean(), recent.mean(), drift)
        )
    return sorted(found, key=lambda feature: -abs(feature.drift))
