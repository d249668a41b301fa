"""The page's charts, from what the store and the published rows hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from lastgood.report.plot import Plot
from lastgood.store.incidents import Incident
from lastgood.store.ledger import LedgerEntry
from lastgood.store.scores import DayScore
from lastgood_scoring.feature_faults import daily_features
from lastgood_scoring.findings import Finding
from lastgood_scoring.window import Window
from lastgood_training.arrays import nan_quantile
from lastgood_training.calendar import Calendar, as_date, day_number
from lastgood_training.grid import DAY_MINUTES, wall_minutes
from lastgood_training.settings import TIME

WIDTH, HEIGHT = 1040, 190
SPARK_WIDTH, SPARK_HEIGHT = 200, 30
FEWEST_DAYS_DRAWN = 14
RECENT_DAYS = 7


@dataclass(frozen=True)
class ForecastChart:
    plot: Plot
    interval: str
    prediction: str
    actual: str
    ahead: date | None
    """The first day that has a forecast and no actuals after it."""


@dataclass(frozen=True)
class ErrorChart:
    plot: Plot
    days: Sequence[DayScore]
    limit: str
    incidents: list[Incident]
    moves: list[tuple[date, LedgerEntry]]
    bar_width: float
    estimate: str
    band: str


@dataclass(frozen=True)
class FeatureRow:
    name: str
    band: str
    line: str
    recent: float
    usual: float
    drift: float
    """How far the last week lies from the weeks before, in their standard deviations from day to day."""
    fault: str | None


def forecast_chart(window: Window, forecast: pd.DataFrame, first: date, last: date) -> ForecastChart:
    """Many series are drawn as their sum."""
    shown = window.days >= window.place(first)
    times = window.rows[TIME][shown] if len(window.rows) else forecast[TIME][:0]
    actual = pd.Series(window.target[shown], name="actual").groupby(pd.DatetimeIndex(times)).sum(min_count=1)
    said = forecast.groupby(TIME)[["prediction", "lower", "upper"]].sum(min_count=1).astype(float)
    both = said.join(actual, how="outer")
    minutes = wall_minutes(pd.to_datetime(both.index, utc=True), window.settings.timezone)
    both.index = pd.Index((minutes + window.grid.step_minutes / 2) / DAY_MINUTES)
    # Days with nothing at all break the lines.
    gaps = np.setdiff1d(np.arange(day_number(first), day_number(last)), minutes // DAY_MINUTES)
    if len(gaps) < (last - first).days / 2:
        both = pd.concat([both, pd.DataFrame(np.nan, index=gaps + 0.5, columns=both.columns)]).sort_index(kind="stable")
    plot = Plot.fitting(WIDTH, HEIGHT, first, last, both.to_numpy())
    days, column = both.index.to_numpy(), {name: values.to_numpy() for name, values in both.items()}
    known = days[np.isfinite(column["actual"])]
    ahead = window.settings.calendar.shift(as_date(known.max()), 1) if len(known) else first
    return ForecastChart(
        plot,
        plot.band(days, column["lower"], column["upper"]),
        plot.line(days, column["prediction"]),
        plot.line(days, column["actual"]),
        ahead if ahead <= last else None,
    )


def error_chart(
    days: Sequence[DayScore], incidents: Sequence[Incident], moves: Sequence[LedgerEntry], calendar: Calendar
) -> ErrorChart:
    last = calendar.end(days[-1].day)
    first = min(days[0].day, calendar.shift(last, 1 - FEWEST_DAYS_DRAWN))
    errors = np.array([[day.value, day.limit, day.estimate, *day.band] for day in days], dtype=float)
    # One wild day must not flatten the rest: its bar stops at the top.
    ceiling = 4 * np.fmax.reduce(nan_quantile(errors, 0.5))
    plot = Plot.fitting(WIDTH, HEIGHT, first, last, np.minimum(errors, ceiling) if ceiling > 0 else errors)
    edges = np.array(
        [[day_number(day.day), day_number(calendar.shift(day.day, 1))] for day in days], dtype=float
    ).ravel()
    dated = [(calendar.day_of(move.moved_at), move) for move in moves]
    return ErrorChart(
        plot,
        days,
        plot.line(edges, errors[:, 1].repeat(2)),
        [incident for incident in incidents if incident.last_day >= first and incident.opened <= last],
        [(day, move) for day, move in dated if day >= first],
        plot.day_width * calendar.period_days,
        plot.line(edges[::2] + 0.5, errors[:, 2]),
        plot.band(edges[::2] + 0.5, errors[:, 3], errors[:, 4]),
    )


def feature_rows(window: Window, findings: Sequence[Finding]) -> list[FeatureRow]:
    """Those with a fault first, then those that have moved most."""
    days = window.first_days + window.settings.calendar.period_days / 2
    first, last = as_date(window.first_days[0]), window.settings.calendar.end(as_date(window.first_days[-1]))
    faults = {name: one.cause for one in findings if one.watch == "features" for name in one.subjects}
    rows = []
    for name, daily in daily_features(window).items():
        means = daily.mean[np.isfinite(daily.mean)]
        if len(means) < 2 * RECENT_DAYS:
            continue
        recent, before = means[-RECENT_DAYS:].mean(), means[:-RECENT_DAYS]
        low, high = float(np.nanmin(daily.low)), float(np.nanmax(daily.high))
        margin = (high - low) * 0.05 or 1
        plot = Plot(SPARK_WIDTH, SPARK_HEIGHT, first, last, low - margin, high + margin)
        spread = before.std() if np.ptp(before) else means.std()
        drift = (recent - before.mean()) / spread if np.ptp(means) else 0.0
        band, line = plot.band(days, daily.low, daily.high), plot.line(days, daily.mean)
        rows.append(FeatureRow(name, band, line, recent, before.mean(), drift, faults.get(name)))
    return sorted(rows, key=lambda row: (row.fault is None, -abs(row.drift)))
