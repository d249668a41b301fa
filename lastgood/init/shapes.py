"""Finds out whether a sample is wide, a log of events or one file for each series, and brings it into long form."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.errors import UsageError
from lastgood.ingest.stage import reshape
from lastgood.init.axes import FREQUENCIES, Clock, find_clocks, find_series, read_clock
from lastgood.init.sample import (
    TARGET_NAME,
    WEAKER_TARGET_NAME,
    Sample,
    is_row_id,
    looks_like_a_date,
    take_sample,
    typed_sample,
)
from lastgood.pipeline.source import SERIES, Source
from lastgood.sources import cells
from lastgood.sources.times import NEVER
from lastgood_core.settings import TIME, fold

FEWEST_DATES, FEWEST_HOURS, FEWEST_ROWS = 3, 12, 14
ALIKE = 0.5
"""The median rank correlation from which columns are taken to measure one thing."""
COUNT_NAME = r"count|cnt|n|events|orders|trips|rides|visits|calls|tickets|transactions|requests|views|bookings"
SUM_NAME = r"(^|_)(units|quantity|qty|sales|revenue|amount|total|volume|demand|sold|items|kwh|count|cnt)($|[_(])"
COUNTS_OF_ROWS = ("count", "cnt", "n", "events")
LINES_OF_AN_ORDER = 1.1
"""The least mean number. Fewer repeats of a column are chance."""
FEWEST_REPEATED_TOTALS = 5
"""Quantities that are nearly all 1 agree within each order by chance."""
SUMS = "(the sums of a log)"
PLACE_NAME = r"(store|shop|site|station|location|branch|region|outlet|warehouse)(_?(id|name|code|nbr|no))?"


@dataclass(frozen=True)
class Reshaped:
    """A sample in long form, with the `source` section that says how to read it."""

    sample: Sample
    source: Source
    target: str | None
    proposed: dict[str, Any] = field(default_factory=dict)
    """The fields of the proposal that the shape settles."""
    note: str = ""


@dataclass(frozen=True)
class Finder:
    """Detects a sample's layout (wide, a log of events or a file for each series) and reshapes it."""

    root: Path
    sample: Sample
    source: Source
    target: str | None
    wants_forecast: bool
    """Whether an option, such as `--horizon`, asks for a forecast."""
    wants_rows: bool
    """Whether an option, such as `--key` or `--features`, shows that the rows are meant as they are."""

    def find(self) -> Reshaped:
        unchanged = Reshaped(self.sample, self.source, self.target)
        if self.sample.label:
            return unchanged
        if by_date := self._by_date():
            return by_date
        if not (clock := self._clock(self.sample)):
            return unchanged
        if by_hour := self._by_hour(clock):
            return by_hour
        series = [] if clock.is_key() else self._series(self.sample, clock)
        if clock.is_key() and clock.is_regular:
            return self._by_series(clock) or unchanged
        if series and clock.is_regular:
            return unchanged
        return self._by_path(clock) or self._events(clock) or unchanged

    def count_target(self) -> str | None:
        """The `--target` name that would count events, `orders` or `count`. None unless the sample is an event log."""
        proposed = replace(self, target="orders").find().proposed
        if "aggregate" not in proposed:
            return None
        return "orders" if proposed["key"] else "count"

    @property
    def _is_new_name(self) -> bool:
        """Whether `--target` is absent or resembles no existing column, and so may name one that reshaping creates."""
        name = fold(self.target or "")
        return not get_close_matches(name, list(self.sample.frame), n=1, cutoff=0.8)

    def _clock(self, sample: Sample) -> Clock | None:
        columns = [fold(name) for name in self.source.time if fold(name) in sample.frame]
        besides = [fold(self.target)] if self.target else []
        if columns:
            return read_clock(sample, columns, self.source)
        return next(iter(find_clocks(sample, self.source, besides)), None)

    def _series(self, sample: Sample, clock: Clock) -> list[str]:
        """The columns that identify a row together with the time, if there are any."""
        if not self.source.series_columns:
            return find_series(sample, clock, [fold(self.target or "")])
        named = [sample.find("--series", name) for name in self.source.series_columns]
        return named if clock.is_key(sample.frame.groupby(named, dropna=False).ngroup()) else []

    def _melted(self, time: list[str], series: list[str], what: str, **settings: Any) -> Reshaped:
        target = self.target or reshape.VALUE
        source = self.source.model_copy(update={"time": tuple(time), "series_columns": tuple(series), **settings})
        sample = typed_sample(reshape.melt(self.sample.cells, source, target), source)
        note = (
            f"There is one column for each {what}. The values are published as {target}; --target gives another name."
        )
        return Reshaped(sample, source, target, {"layout": "wide"}, note)

    def _by_date(self) -> Reshaped | None:
        dates = reshape.time_headers(self.sample.cells.headers, self.source, are_dates=True)
        if len(dates) < FEWEST_DATES or 2 * len(dates) < len(self.sample.frame.columns) - 6 or not self._is_new_name:
            return None
        frame, others = self.sample.frame, [name for name in self.sample.frame if name not in dates]
        series = [self.sample.find("--series", name) for name in self.source.series_columns]
        usable = [name for name in others if frame[name].notna().all() and not re.fullmatch("total|sum", name)]
        options = [[name] for name in usable if name not in self.sample.numbers or name == others[0]]
        options += [usable[:count] for count in range(2, len(usable) + 1)]
        series = series or next((names for names in options if not frame.duplicated(names).any()), [])
        if not series and len(frame) > 1:
            raise UsageError("There is one column for each date, and no columns tell the rows apart. Give --series.")
        return self._melted(list(self.source.time) or [TIME], list(map(self.sample.spelled, series)), "date")

    def _by_hour(self, clock: Clock) -> Reshaped | None:
        hours = reshape.time_headers(self.sample.cells.headers, self.source, are_dates=False)
        if len(hours) < FEWEST_HOURS or clock.frequency != "1d" or not self._is_new_name:
            return None
        labels, settings = list(hours.values()), {}
        if all(map(str.isdigit, labels)) and max(map(int, labels)) > 25:
            settings = {"time_marks": "period", "frequency": "30min" if len(labels) <= 50 else "15min"}
        elif re.match(r"24(:00)*$", labels[-1]) or (labels[-1] == "25" and int(labels[0]) == 1):
            settings = {"time_marks": "period" if labels[-1] == "25" else "end"}
            settings |= {"frequency": "1h"} if len(labels) <= 25 else {}
        settings |= {"time_marks": self.source.time_marks} if self.source.time_marks else {}
        series = [] if clock.is_key() else self._series(_without(self.sample, hours), clock)
        time = [*map(self.sample.spelled, clock.columns), "hour"]
        found = self._melted(time, list(map(self.sample.spelled, series)), "time of day", **settings)
        return replace(found, proposed=found.proposed | settings)

    def _by_series(self, clock: Clock) -> Reshaped | None:
        sample, frame = self.sample, self.sample.frame
        names = [name for name in sample.numbers if name not in clock.columns and not is_row_id(sample, name)]
        totals = [name for name in names if len(names) > 2 and _is_total(frame[names], name)]
        names = [name for name in names if name not in totals]
        if len(names) < 2 or self.wants_rows or any(fold(name) in frame for name in self.source.series_columns):
            return None
        ranks = frame[names[:50]].tail(5_000).corr("spearman", FEWEST_ROWS).to_numpy()
        are_alike = pd.Series(ranks[np.triu_indices(len(ranks), 1)]).median() >= ALIKE
        has_target = any(re.search(f"{TARGET_NAME}|{WEAKER_TARGET_NAME}", name) for name in names)
        if not self._is_new_name:
            note = "If each column is a series, give --target a name that no column has, such as `value`."
            return Reshaped(sample, self.source, self.target, note=note) if are_alike and not has_target else None
        if not (self.target == reshape.VALUE or (are_alike and not has_target) or self.source.series_columns):
            return None
        kept = [name for name in sample.numbers if name not in (*names, *clock.columns)]
        types = {sample.spelled(name): "number" for name in kept}
        series = list(self.source.series_columns) or [SERIES]
        found = self._melted(list(map(sample.spelled, clock.columns)), series, "series", types=types)
        return replace(found, sample=_without(found.sample, kept), proposed=found.proposed | {"types": types})

    def _by_path(self, clock: Clock) -> Reshaped | None:
        """Reshape the sample with each file's or folder's name as its series.

        Returns None unless the files repeat each other's times with other values, and that name tells them apart.
        """
        frame = self.sample.frame
        repeats = len(frame) - len(clock.distinct)
        if (
            self.source.url
            or self.source.series_columns
            or not clock.is_regular
            or frame.duplicated().sum() > 0.7 * repeats
        ):
            return None
        added = [name for name in (reshape.FOLDER, reshape.FILENAME) if name not in frame]
        whole = take_sample(self.root, self.source, [*frame, *added])
        for name in added:
            sample = _without(whole, set(added) - {name})
            if (own := self._clock(sample)) and name in (series := self._series(sample, own)):
                source = self.source.model_copy(update={"series_columns": tuple(map(sample.spelled, series))})
                return Reshaped(sample, source, self.target, note=f"Each series is named by its {name}.")
        return None

    def _events(self, clock: Clock) -> Reshaped | None:
        sample, dated = self.sample, clock.days != NEVER
        sums = [name for name in sample.numbers if re.search(SUM_NAME, name) and name not in clock.columns]
        target = fold(self.target or (sums[0] if len(sums) == 1 else ""))
        is_count = target not in sample.frame and bool(re.fullmatch(COUNT_NAME, target))
        order = _order_column(sample, clock)
        per_order = sample.frame.groupby(order)[target] if order and target in sample.numbers else None
        is_on_one_line = per_order is not None and per_order.count().max() == 1
        # Naming the series asks for a forecast too, and irregular times within the day have no step to forecast by.
        needs_step = bool(self.source.series_columns) and not clock.is_regular and not clock.step_days
        is_sum = target in sums or is_on_one_line or ((self.wants_forecast or needs_step) and target in sample.numbers)
        if self.wants_rows or not (is_count or is_sum) or dated.sum() < 1.2 * len(np.unique(clock.days[dated])):
            return None
        series = [sample.find("--series", name) for name in self.source.series_columns]
        places = [name for name in sample.frame if re.fullmatch(PLACE_NAME, name) and sample.frame[name].notna().all()]
        series = series or [name for name in places if sample.frame[name].nunique() > 1][:1]
        values = sample.frame[target] if is_sum else pd.Series(1, sample.frame.index)
        # An order is counted once, and so is a total that each of its lines repeats.
        is_repeated = per_order is not None and per_order.nunique(dropna=False).max() == 1
        is_repeated = is_repeated and values[sample.frame.duplicated(order)].nunique() >= FEWEST_REPEATED_TOTALS
        key = [sample.spelled(order)] if order and (is_repeated or (is_count and target not in COUNTS_OF_ROWS)) else []
        days = pd.Series(clock.days.astype("datetime64[D]"), name=clock.columns[0])
        sums_by_day = (
            values.groupby([days, *(sample.frame[name] for name in series)]).sum().rename(target).reset_index()
        )
        spelled = sample.cells.headers | ({target: str(self.target)} if is_count else {})
        table = pa.Table.from_pandas(sums_by_day.rename(columns=spelled))
        named = tuple(spelled[name] for name in series)
        source = Source(path=SUMS, time=(spelled[clock.columns[0]],), series=named)
        how = "count" if is_count else "sum"
        proposed = {"time": [spelled[name] for name in clock.columns], "time_format": clock.time_format}
        period = clock.period if len(clock.distinct) == len(np.unique(clock.days)) else "day"
        once = f", with each {key[0]} taken once" if key else "" if is_sum else ", with each line taken as one"
        note = (
            f"The rows are events, so {spelled[target]} is their {how} for each {period}{once}. Change "
            "`source.frequency`, `series` or `aggregate` for other sums or means, or give --task regression to predict "
            "each row."
        )
        summed = typed_sample(cells.from_table(table, np.arange(len(table))), source)
        return Reshaped(
            replace(summed, codes={name: codes for name, codes in sample.codes.items() if name == target}),
            source,
            spelled[target],
            {**proposed, "frequency": FREQUENCIES.get(period, "1d"), "key": key, "aggregate": {spelled[target]: how}},
            note,
        )


def _order_column(sample: Sample, clock: Clock) -> str | None:
    """The column of order ids, if the sample's rows are order lines: ids repeat, each at one time only. Else None."""
    # A column with one value a day describes the day.
    fewest = max(len(clock.distinct), len(np.unique(clock.days)) + 1)
    for name in sample.frame:
        column = sample.frame[name]
        if not fewest <= column.nunique() <= len(column) / LINES_OF_AN_ORDER or column.isna().any():
            continue
        is_measure = name in sample.numbers and (column % 1 != 0).any()
        if is_measure or name in clock.columns or looks_like_a_date(sample, name):
            continue
        if pd.Series(clock.moments).groupby(column).nunique().max() == 1:
            return str(name)
    return None


def _without(sample: Sample, names: Collection[str]) -> Sample:
    columns = {name: column for name, column in sample.cells.columns.items() if name not in names}
    codes = {name: found for name, found in sample.codes.items() if name not in names}
    return replace(sample, cells=replace(sample.cells, columns=columns), frame=sample.frame[list(columns)], codes=codes)


def _is_total(frame: pd.DataFrame, name: str) -> bool:
    """Whether the column is the sum of the others on nearly all rows."""
    return bool(np.isclose(2 * frame[name].fillna(0), frame.sum(axis=1), rtol=1e-3).mean() > 0.9)
