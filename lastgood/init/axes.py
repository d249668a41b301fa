"""Infers how a sample's rows are laid out: their time and frequency, and their series or key."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from lastgood.errors import UsageError
from lastgood.init import time_columns
from lastgood.init.choice import Choice, UndecidedError
from lastgood.init.sample import ID_NAME, MOSTLY, Sample, is_index, is_row_id, looks_like_a_date
from lastgood.pipeline.source import Source
from lastgood.sources import time_marks, times
from lastgood.sources.times import NEVER, AmbiguousError
from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import Period, as_date, infer_period

# A few repeats are a fault that ingest names; more mean that the rows are not one to a time.
NEARLY_ALL = 0.98
MINUTE = 60 * times.SECOND
FREQUENCIES = {"week": "1w", "month": "1mo", "quarter": "1q"}
MOST_SERIES_CANDIDATES = 10
# A date that spans this many times as long as another lies in the past of the row's subject, as a birthday does.
MUCH_LONGER = 3


@dataclass(frozen=True)
class Clock:
    """A sample's time columns, with each row's parsed time and day."""

    columns: list[str]
    moments: Ints
    days: Ints
    source: Source
    """The `source` section with the settings that the columns were read under."""
    is_doubtful: Mask
    """The rows with no time, or with one that the clocks skipped or repeated."""

    @property
    def time_format(self) -> str | None:
        return self.source.time_format

    @cached_property
    def distinct(self) -> Ints:
        return np.unique(self.moments[self.moments != NEVER])

    @cached_property
    def period(self) -> Period:
        days = np.unique(self.days[self.days != NEVER])
        return "day" if len(self.distinct) > 2 * len(days) else infer_period(map(as_date, days))[0]

    @cached_property
    def _steps(self) -> pd.Series:
        """The commonest gap between distinct times, as a one-row series of its share, indexed by its minutes."""
        return pd.Series(np.diff(self.distinct) // MINUTE).value_counts(normalize=True).sort_index().nlargest(1)

    @property
    def step_days(self) -> int:
        """The commonest gap between the sample's distinct times, rounded to whole days, so 0 for hourly data."""
        return round(self._steps.index[0] / 1440) if len(self._steps) else 0

    @property
    def frequency(self) -> str | None:
        if self.period != "day":
            return FREQUENCIES[self.period]
        minutes = int(self._steps.index[0]) if len(self._steps) else 0
        if not minutes or 1440 % minutes:
            return None
        return "1d" if minutes == 1440 else f"{minutes // 60}h" if minutes % 60 == 0 else f"{minutes}min"

    @property
    def is_regular(self) -> bool:
        """Whether the times lie on a regular grid: a good share of the steps between them are the same."""
        if self.period != "day" or len(self.distinct) < 3:
            return True
        minutes, share = int(self._steps.index[0]), float(self._steps.iloc[0])
        return minutes > 0 and share >= (0.3 if minutes >= 1440 else 0.5)

    def is_key(self, beside: pd.Series | None = None) -> bool:
        keys = pd.DataFrame({"time": self.moments, "beside": 0 if beside is None else beside})
        return bool(1 - keys[~self.is_doubtful].duplicated().mean() >= NEARLY_ALL)


def read_clock(sample: Sample, columns: list[str], source: Source) -> Clock | None:
    """Parse these columns as the rows' time, inferring its settings. None unless most rows have a time in them."""
    clock = _read(sample, columns, source.model_copy(update=time_columns.settings_for(sample, columns, source)))
    if not clock or clock.source.marks == "period":
        return clock
    if source.time_marks == "period":
        raise UsageError("--time-marks period needs a date and a column that counts a day's periods from 1.")
    is_within_days = clock.period == "day" and len(clock.distinct) > 2 * len(np.unique(clock.days))
    offset = time_columns.named_offset(columns) if is_within_days else None
    changes = {"utc_offset": offset} if offset and (offset, source.timezone) != ("+00:00", "UTC") else {}
    may_end = clock.is_regular and clock.frequency and (is_within_days or clock.period == "week")
    if source.time_marks == "end" or (not source.time_marks and may_end and time_columns.names_ends(sample, columns)):
        changes |= {"time_marks": "end"} | ({"frequency": clock.frequency} if clock.frequency else {})
    return _read(sample, columns, clock.source.model_copy(update=changes)) if changes else clock


def _read(sample: Sample, columns: list[str], source: Source) -> Clock | None:
    parts = {name: sample.cells.columns[name] for name in columns}
    try:
        found = time_marks.read(parts, source, time_marks.Spelling(), lambda: np.zeros(len(sample.frame), bool))
    except AmbiguousError as error:
        problem = f"{source.path or 'The database'} {error}"
        problem = problem.replace("Set `source.time_format`", "Give --time-format")
        choice = Choice(
            "--time-format", f"{problem.partition('. Give')[0]}. Which format is it in?", [*error.formats], False
        )
        raise (UndecidedError(choice, problem) if error.formats else UsageError(problem)) from None
    parsed, codes = found.times, found.column.codes
    is_doubtful = parsed.skipped | (parsed.repeats > 0) | (parsed.moments == NEVER)
    clock = Clock(columns, parsed.moments[codes], parsed.days[codes], source, is_doubtful[codes])
    return clock if (clock.moments != NEVER).mean() >= MOSTLY else None


def find_clocks(sample: Sample, source: Source, besides: Sequence[str] = ()) -> list[Clock]:
    """Find and parse each column, or set of columns, that holds a time. The rows' likeliest own time is first."""
    options = time_columns.candidates(sample, source, list(besides))
    if source.time_marks == "period":
        options = [columns for columns in options if len(columns) > 1]
    clocks = [clock for columns in options if (clock := read_clock(sample, columns, source))]
    clocks.sort(key=lambda clock: -len(clock.distinct))
    starts = [one for one in clocks if not any(re.search(time_columns.END_NAME, name) for name in one.columns)]
    if starts and len(starts[0].distinct) >= NEARLY_ALL * len(clocks[0].distinct):
        clocks = starts
    different: list[Clock] = []
    for clock in clocks:
        if not any(_is_same_time(clock, finer) for finer in different):
            different.append(clock)
    if len(different) < 2 or (different[0].is_regular and different[0].is_key()):
        return different
    places = list(sample.frame)
    return sorted(different, key=lambda one: (_doubts_about(one, different), places.index(one.columns[0])))


def _is_same_time(clock: Clock, finer: Clock) -> bool:
    """Whether `clock` only repeats or rounds `finer`, as a column of months does a column of dates."""
    if clock.columns[0] == finer.columns[0] or (clock.moments == finer.moments).all():
        return True
    in_order = clock.moments[np.argsort(finer.moments, kind="stable")]
    return len(clock.distinct) < len(finer.distinct) and bool((in_order[1:] >= in_order[:-1]).all())


def _doubts_about(clock: Clock, clocks: list[Clock]) -> tuple[bool, bool, bool, bool, int]:
    """A sort key of the signs that `clock`, among the sample's `clocks`, is not the time of the row's own event.

    Weightiest first: it is often missing, the rows are not sorted by it, no other date correlates with it, it spans far
    longer than another (as birthdays do), and the number of other dates that come before it.
    """
    days = pd.DataFrame([one.days for one in clocks]).T
    days = days.where(days != NEVER)
    own, spans = days[[one is clock for one in clocks].index(True)], days.quantile(0.95) - days.quantile(0.05)
    steps = own.diff().dropna()
    return (
        bool(own.count() < days.count().max() * NEARLY_ALL),
        bool(max((steps >= 0).mean(), (steps <= 0).mean()) < NEARLY_ALL),
        bool((days.corr()[own.name].drop(own.name) < 0.5).all()),
        bool(spans[own.name] > MUCH_LONGER * spans.min()),
        int(((days.le(own, axis=0).mean() > MOSTLY) & days.lt(own, axis=0).any()).sum()),
    )


def find_series(sample: Sample, clock: Clock, besides: list[str]) -> list[str]:
    """Find up to three columns that, with the time, identify a row and make the fewest series. Empty if none do.

    Columns of text are preferred to numbers, and those in `besides` are not considered.
    """
    frame = sample.frame
    sizes = {name: frame[name].nunique() for name in frame if name not in (*clock.columns, *besides)}
    whole = [name for name in sizes if name not in sample.numbers or (frame[name] % 1 == 0).all()]
    # A series has a row for a good share of the times; a flight number does not.
    rows_per_time = len(frame) / len(clock.distinct)
    most = min(len(frame) / 2, 10 * rows_per_time)
    fitting = [name for name in whole if frame[name].notna().all() and 1 < sizes[name] <= most]
    fitting = [name for name in fitting if not is_index(sample, name)]
    fitting.sort(key=lambda name: (sizes[name], name in sample.numbers))
    found = [(sizes[name], [name]) for name in fitting if clock.is_key(frame[name])][:1]
    if found and found[0][0] <= 2 * rows_per_time:
        return found[0][1]
    likeliest = sorted(fitting, key=lambda name: name in sample.numbers and not re.search(ID_NAME, name))
    codes = {name: pd.factorize(frame[name])[0] for name in likeliest[:MOST_SERIES_CANDIDATES]}
    for names in (*combinations(codes, 2), *combinations(codes, 3)):
        if prod(sizes[name] for name in names) >= NEARLY_ALL * rows_per_time:
            series = pd.Series(np.ravel_multi_index([codes[name] for name in names], [sizes[name] for name in names]))
            count = series.nunique()
            if count < min([4 * rows_per_time, most, *(size for size, _ in found)]) and clock.is_key(series):
                found = [(count, [name for name in frame if name in names])]
    return found[0][1] if found else []


def find_key(sample: Sample, clock: Clock, besides: list[str]) -> list[str]:
    """Find the key of timed rows: an id of their own, or else the time with whatever tells its rows apart."""
    frame = sample.frame
    names = [name for name in frame if name not in (*clock.columns, *besides) and frame[name].notna().all()]
    ids = [name for name in names if is_row_id(sample, name) and not looks_like_a_date(sample, name)]
    if ids:
        return [max(ids, key=lambda name: bool(re.search(ID_NAME, name)))]
    owners = [name for name in names if re.search(ID_NAME, name) and clock.is_key(frame[name])][:1]
    if not owners and len(clock.distinct) == len(frame):
        return clock.columns
    if not owners and (others := find_series(sample, clock, besides)):
        # Columns that are no ids may tell most rows apart by chance, so they must tell all of them apart.
        rows = frame.drop(columns=besides).drop_duplicates()
        owners = [] if rows.duplicated([*others, *clock.columns]).any() else others
    return [*owners, *clock.columns] if owners else []


def widened(sample: Sample, clock: Clock, columns: list[str], besides: list[str], is_series: bool) -> list[str]:
    """Extend `columns`, the series if `is_series` and else the key, so that they tell repeated rows apart.

    They come back unchanged if no row repeats, or no further column helps.
    """
    frame = sample.frame.drop_duplicates()
    identity = list(dict.fromkeys([*columns, *clock.columns])) if is_series else columns
    repeated = frame.duplicated(identity, keep=False)
    names = [name for name in frame if name not in (*identity, *besides) and frame[name].notna().all()]
    names = [name for name in names if name not in sample.numbers or (frame[name] % 1 == 0).all()]
    if is_series:  # Only an attribute of the series will do. The weather also differs between two rows.
        single = frame[~repeated].groupby(columns or np.zeros((~repeated).sum()))
        options = [[name] for name in names if (single[name].nunique() == 1).mean() >= MOSTLY]
    else:
        options = [[name for name in clock.columns if name not in identity]]
        options += [[name] for name in names if re.search(f"{ID_NAME}|line|item|product|sku", name)]
    fitting = (more for more in options if not frame[repeated].duplicated([*identity, *more]).any())
    return [*columns, *next(fitting, [])] if repeated.any() else columns
