"""The forecast view: one series or total over a range of days."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from lastgood.console import charts
from lastgood.console.charts import Chart, Line, Style
from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.steps.daily.forecast_sums import totals_of
from lastgood.steps.overrides.final import final_of
from lastgood.store import browsing
from lastgood.store.monitoring.incidents import Incident
from lastgood.store.predictions import overrides, prediction_log
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood_core.settings import ALL, TIME
from lastgood_training.dataset import is_available, is_text, labels, series_codes
from lastgood_training.encoding import numbers

# A range with more published rows, or more points on its chart, is read in pieces and drawn with one point a period.
MOST_ROWS = 500_000
MOST_POINTS = 6_000
MOST_PERIODS = 20 * 366
COLUMNS = ["actual", "median", "mean", "lower", "upper", "version", "final"]
STYLES: dict[str, Style] = {"mean": "forecast", "median": "second", "final": "final"}


@dataclass(frozen=True)
class Subject:
    """What a forecast chart shows: one series or, with a `level`, one of the sums of series in `model.totals`."""

    name: str = ""
    level: str = ""

    @property
    def label(self) -> str:
        if not self.level:
            return self.name
        return "Total of all series" if self.level == ALL else f"Total of {self.level} {self.name}"


@dataclass(frozen=True)
class Curve:
    """The actuals and the forecast of one series or total over a range of days."""

    subject: Subject
    first: date
    last: date
    rows: pd.DataFrame
    """The `COLUMNS` by time, and `demand`: the actual where all was available. What is missing is NaN, never zero."""
    table: pd.DataFrame
    """The rows or, if they are `averaged`, their mean in each period."""
    by_period: bool
    averaged: bool
    chart: Chart | None

    @cached_property
    def forecasts(self) -> dict[str, str]:
        return forecast_labels(self.table)

    @property
    def sums(self) -> dict[str, pd.DataFrame]:
        """The curve's rows, not yet summed, in labelled groups: actual only, actual and forecast, forecast only."""
        actual, forecast = self.rows["actual"].notna(), self.rows["mean"].notna()
        groups = {
            "Actual only": actual & ~forecast,
            "Actual and forecast": actual & forecast,
            "Forecast only": ~actual & forecast,
        }
        return {label: self.rows[chosen] for label, chosen in groups.items() if chosen.any()}


@dataclass(frozen=True)
class Outlook:
    """The forecast of the period that comes next."""

    day: date
    rows: pd.DataFrame

    @cached_property
    def forecasts(self) -> dict[str, str]:
        return forecast_labels(self.rows)


class ForecastReader:
    """Reads one pipeline's forecasts and actuals for the console. It knows only the series in the newest periods."""

    def __init__(self, ctx: PipelineContext) -> None:
        self.ctx, self.calendar, self.settings = ctx, ctx.calendar, ctx.settings
        self.last_target = ctx.rows.last_target_day()
        self.first_issued, self.last_issued = browsing.issued_span(ctx.store, ctx.name)
        self.now = self.calendar.start(min(filter(None, [self.last_target, self.last_issued]), default=ctx.today))
        levels = [level for level in self.settings.totals if level != ALL]
        self._sample = self._rows(self.calendar.shift(self.now, -2), self.calendar.end(self.now), levels)
        days = self._sample[TIME].dt.tz_localize(None).dt.normalize()
        self._rows_per_period = int(days.value_counts().max()) if len(days) else 1
        self._points_per_period = max(round(self._rows_per_period / max(len(self.names), 1)), 1)

    @cached_property
    def names(self) -> list[str]:
        return series_codes(self._sample, self.settings)[1]

    @cached_property
    def totals(self) -> list[Subject]:
        found = [Subject(ALL, ALL)] if ALL in self.settings.totals else []
        for level in (level for level in self.settings.totals if level != ALL and level in self._sample):
            found += [Subject(name, level) for name in sorted(labels(self._sample[level].drop_duplicates()).dropna())]
        return found

    @property
    def most_periods(self) -> int:
        """The most past periods that a forecast chart reads at once and draws without averaging each period's rows."""
        return max(min(MOST_ROWS // self._rows_per_period, MOST_POINTS // self._points_per_period), 3)

    @property
    def usual_periods(self) -> int:
        return min(14 if self._points_per_period > 1 else 56, self.most_periods)

    @cached_property
    def first_day(self) -> date | None:
        """The first day that has a forecast or published rows."""
        return min(filter(None, [self.first_issued, *self.ctx.rows.revisions()]), default=None)

    def search(self, text: str) -> list[Subject]:
        """The series and totals whose label matches `text`, by the strictest test that finds any.

        The tests are: the exact text, the same words, those words in any order, and containing each word.
        """
        every, wanted = [*self.totals, *map(Subject, self.names)], _words(text) or [text.strip()]
        return (
            [one for one in every if one.label == text]
            or [one for one in every if _words(one.label) == wanted]
            or [one for one in every if sorted(_words(one.label)) == sorted(wanted)]
            or [one for one in every if all(word in one.label.casefold() for word in wanted)]
        )

    def shared_by(self, names: Sequence[str], day: date, *, with_features: bool) -> list[str]:
        """A sentence on each column that sets these series apart from the rest, such as their store."""
        if len(names) < 2:
            return []
        settings = self.settings
        columns = [*settings.series_columns, *(level for level in settings.totals if level != ALL)]
        features = [name for name in settings.features if with_features and name not in columns]
        rows = self._rows(self.calendar.shift(day, -2), self.calendar.end(day), [*columns, *features])
        codes, known = series_codes(rows, settings)
        if not set(names) <= set(known):
            return []
        sentences = []
        for column in dict.fromkeys([*columns, *(name for name in features if is_text(rows[name]))]):
            by_series = labels(rows[column]).groupby(np.array(known, object)[codes])
            values = by_series.first().where(by_series.nunique() == 1)
            theirs = values[list(names)]
            shared, alike = sorted(theirs.dropna().unique()), int(values.isin(theirs).sum())
            are_whole_groups = alike == len(names) > len(shared)
            if theirs.notna().all() and alike < len(known) and (len(shared) == 1 or are_whole_groups):
                extent = "all" if alike == len(names) else f"{len(names):,} of the"
                sentences.append(f"They are {extent} {alike:,} series whose `{column}` is {' or '.join(shared)}.")
        return sentences

    def range(self, first: date | None, last: date | None, incidents: Sequence[Incident] = ()) -> tuple[date, date]:
        """The first and last day of a forecast chart, widened to whole periods. Raises UsageError for an invalid range.

        By default it covers recent periods and all that is forecast, and reaches back to the last incident if that is
        near.
        """
        calendar = self.calendar
        if any(day and not 1678 < day.year < 2262 for day in (first, last)):
            raise UsageError("Check the years of the dates.")
        if first is None:
            end = min(last or self.now, self.now)
            first = calendar.shift(end, 1 - self.usual_periods)
            reach = calendar.shift(end, 1 - min(3 * self.usual_periods, self.most_periods))
            starts = [calendar.shift(one.opened, -2) for one in incidents[-1:]]
            first = min([first, *(start for start in starts if start >= reach)])
        last = last or max(self.last_issued or self.now, first)
        if last < first:
            raise UsageError(f"The last day, {last}, is before the first, {first}.")
        if calendar.number(last) - calendar.number(first) > MOST_PERIODS:
            raise UsageError(f"One range covers at most {MOST_PERIODS:,} {calendar.period}s. Check the dates.")
        return calendar.start(first), calendar.end(last)

    def moved(self, curve: Curve, direction: int) -> dict[str, date]:
        """The `from_` and `to` of the curve's range, moved earlier (-1) or later (1) by half its length."""
        calendar = self.calendar
        step = direction * max((calendar.number(curve.last) - calendar.number(curve.first) + 1) // 2, 1)
        return {"from_": calendar.shift(curve.first, step), "to": calendar.end(calendar.shift(curve.last, step))}

    def curve(self, subject: Subject, first: date, last: date, incidents: Sequence[Incident] = ()) -> Curve:
        calendar = self.calendar
        newest = min(last, max(self.now, self.last_target or self.now))
        is_long = calendar.number(newest) - calendar.number(first) >= self.most_periods
        averaged = is_long and self._points_per_period > 1
        tables = self._tables(subject, first, last) if is_long else [self._table(subject, first, last)]
        rows = pd.concat(tables)
        table = self._means(rows) if averaged else rows
        by_period = averaged or self._points_per_period == 1
        chart = None
        if table[["actual", "mean"]].notna().any(axis=None):
            drawn = _with_breaks(table)
            lines = [Line("Actual", "actual", drawn["actual"])]
            for column, label in forecast_labels(table).items():
                is_drawn = (drawn["final"] != drawn["mean"]) | (column != "final")
                lines.append(Line(label, STYLES[column], drawn[column].where(is_drawn)))
            if not averaged:
                lines += [Line("90% interval", "lower", drawn["lower"]), Line("to", "upper", drawn["upper"])]
            shown = [one for one in incidents if one.opened <= last and one.last_day >= first]
            shown = [one for one in shown if subject.level or not one.series or subject.name in one.series]
            chart = Chart(
                f"Forecast against actuals: {subject.label or self.settings.target}",
                "day" if by_period else "time",
                drawn.index.as_unit("s").asi8.tolist(),
                lines,
                calendar.timezone,
                charts.incident_spans(shown, calendar, centred=by_period),
                [(charts.midnight(self.ctx.today, calendar.zone), "today")] if first < self.ctx.today <= last else [],
            )
        return Curve(subject, first, last, rows, table, by_period, averaged, chart)

    def pieces(self, subject: Subject, first: date, last: date) -> Iterator[pd.DataFrame]:
        """Yield the actuals and forecasts of a series or total from `first` to `last`, in batches, for a download."""
        for table in self._tables(subject, first, last):
            yield table.rename_axis(TIME).reset_index().assign(series=subject.label)[[TIME, "series", *COLUMNS]]

    def outlook(self, subject: Subject) -> Outlook | None:
        if self.last_issued is None or self.first_issued is None:
            return None
        day = max(min(self.calendar.next_origin(self.ctx.today), self.last_issued), self.first_issued)
        rows = self._forecast(subject, day, day)
        return Outlook(day, rows.dropna(subset="mean")) if rows["mean"].notna().any() else None

    def _rows(self, first: date, last: date, more: Sequence[str] = ()) -> pd.DataFrame:
        wanted = list(dict.fromkeys([TIME, *filter(None, [self.settings.series]), *more]))
        rows = self.ctx.rows.read(first, last, wanted)
        return rows.reindex(columns=wanted) if len(rows.columns) < len(wanted) else rows

    def members(self, subject: Subject) -> list[str] | None:
        """The names of the series in a total, or a single series' own name. None means all of the pipeline's series."""
        if not self.settings.series or subject.level == ALL:
            return None
        if not subject.level:
            return [subject.name]
        if subject not in self.totals:
            raise UsageError(f"{self.ctx.name} has no total of {subject.level} {subject.name}.")
        pairs = self._sample.drop_duplicates(self.settings.series, keep="last")
        return series_codes(pairs[labels(pairs[subject.level]) == subject.name], self.settings)[1]

    def keyed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Move the time column into the index, in local time. Daily or coarser data gets its period's start."""
        times = pd.DatetimeIndex(frame[TIME]).tz_convert(self.calendar.zone)
        if self._points_per_period == 1:
            times = self._period_starts(times)
        return frame.drop(columns=TIME).set_axis(times.as_unit("us"))

    def _period_starts(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        codes, distinct = pd.factorize(times)
        return self._midnights([self.calendar.start(day) for day in distinct.date])[codes]

    def _midnights(self, days: Sequence[date]) -> pd.DatetimeIndex:
        seconds = [charts.midnight(day, self.calendar.zone) for day in days]
        return pd.to_datetime(seconds, unit="s", utc=True).tz_convert(self.calendar.zone)

    def _forecast(self, subject: Subject, first: date, last: date) -> pd.DataFrame:
        rows = browsing.forecast_of(self.ctx.store, self.ctx.name, first, last, subject.name, subject.level)
        table = self.keyed(rows).groupby(level=0).last()
        return table.assign(final=table["mean"] + self._added(subject, first, last).reindex(table.index, fill_value=0))

    def _added(self, subject: Subject, first: date, last: date) -> pd.Series:
        """How much planners' overrides add to the mean forecast of a series or total, by time.

        Periods without an override may be absent.
        """
        ctx, calendar = self.ctx, self.calendar
        found = overrides.read(ctx.store, ctx.name, first, calendar.end(last))
        spans = {(calendar.start(one.adjustment.first_day), one.adjustment.last_day) for one in found}
        issues = prediction_log.current(ctx.store, ctx.pipeline, first, last) if spans else []
        issues = [one for one in issues if any(start <= one.day <= end for start, end in spans)]
        if not issues:
            return pd.Series(dtype=float)
        if subject.level:
            rows = totals_of(ctx, issues)
            rows = rows[rows["level"] == subject.level]
        else:
            rows = read_forecast(ctx.store, ctx.pipeline, issues, ["mean"])
            rows["final"] = final_of(ctx, rows)
        own = self.keyed(rows[rows["series"] == subject.name])
        return (own["final"] - own["mean"]).groupby(level=0).last()

    def _tables(self, subject: Subject, first: date, last: date) -> Iterator[pd.DataFrame]:
        """Yield the subject's actuals and forecasts over the range, in pieces that fit in memory."""
        periods = self.calendar.periods(first, last)
        for start in range(0, len(periods), self.most_periods):
            batch = periods[start : start + self.most_periods]
            yield self._table(subject, batch[0], self.calendar.end(batch[-1]))

    def _table(self, subject: Subject, first: date, last: date) -> pd.DataFrame:
        target, members = self.settings.target, self.members(subject)
        rows = self._rows(first, last, [target, *filter(None, [self.settings.available])])
        if members is not None:
            codes, names = series_codes(rows, self.settings)
            rows = rows[pd.Index(names).isin(members)[codes]]
        known = rows[[TIME]].assign(actual=numbers(rows[target]), available=is_available(rows, self.settings))
        by_time = self.keyed(known).groupby(level=0)
        actuals = by_time["actual"]
        actual = actuals.sum(min_count=1)
        if subject.level and len(actual):
            # A sum that lacks a series would look like low demand, so it is left out.
            forecast = browsing.series_forecast(self.ctx.store, self.ctx.name, first, last, members)
            counts = actuals.count()
            expected = self.keyed(forecast)["series"].groupby(level=0).sum().reindex(counts.index)
            actual = actual.where(counts >= expected.fillna(counts[counts > 0].median()))
        table = self._forecast(subject, first, last).join(actual, how="outer")[COLUMNS].dropna(how="all")
        return table.assign(demand=actual.where(by_time["available"].all()).reindex(table.index))

    def _means(self, table: pd.DataFrame) -> pd.DataFrame:
        """Average the actuals and forecasts by period. Interval bounds become NaN, as their mean is no interval."""
        periods = table.groupby(self._period_starts(pd.DatetimeIndex(table.index)).as_unit("us"))
        means = dict.fromkeys(["actual", "median", "mean", "final"], "mean")
        return periods.agg({**means, "version": "last"}).reindex(columns=COLUMNS)


def forecast_labels(table: pd.DataFrame) -> dict[str, str]:
    """The forecast columns to show, with their labels: `mean`, and `median` or `final` if it differs from the mean."""
    medians = table.dropna(subset="median")
    differ = (medians["median"] != medians["mean"]).any()
    shown = {"mean": "Mean forecast", "median": "Median forecast"} if differ else {"mean": "Forecast"}
    is_overridden = ((table["final"] - table["mean"]).abs() > 0).any()
    return shown | {"final": "Final"} if is_overridden else shown


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _with_breaks(table: pd.DataFrame) -> pd.DataFrame:
    """Add an empty row in each gap in the times, so that no line is drawn across it."""
    if len(table) < 3:
        return table
    steps = table.index[1:] - table.index[:-1]
    before_gaps = table.index[np.flatnonzero(steps > 1.5 * steps.median())]
    return table.reindex(table.index.union(before_gaps + steps.median()))
