"""One source of `source.join` at one revision: the columns that it supplies, and their values for other rows."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from lastgood.pipeline.source import Join
from lastgood.store.data.deliveries import Shape
from lastgood.store.data.published import Published
from lastgood_core.calendar import DAY, Calendar, infer_period
from lastgood_core.settings import TIME, fold
from lastgood_training import joins
from lastgood_training.event_windows import EventIndex
from lastgood_training.grid import DAY_MINUTES
from lastgood_training.joins import ISSUED, TimeStep

# A weekly or monthly feed misses a period now and then. A list of special days misses more than one in ten.
REGULAR_SHARE = 0.9
# The newest days on which that is judged: enough for a year of weeks, or fewer where they hold many rows.
JUDGED_DAYS, JUDGED_ROWS, FEWEST_JUDGED_DAYS = 60, 200_000, 10
_TICK = pd.Timedelta(microseconds=1)


@dataclass(frozen=True)
class JoinedTable:
    name: str
    rows: Published
    revision: int
    shape: Shape
    spreads_lists: bool = False
    """Whether to use `apparent_step` even for what may be a list of days, to see if that makes a difference."""

    @property
    def source(self) -> Join:
        return cast(Join, self.rows.pipeline.source)

    def columns(self) -> list[str]:
        """The normalised names of the columns that this joined source can supply: not its time or its keys."""
        source = self.source
        if source.windows:
            return list(source.window_columns(self.name).values())
        own = {TIME, *map(fold, (*source.time, *source.key, *source.on, source.series or ""))}
        return [name for name in self.shape.kinds if name not in own]

    @cached_property
    def days(self) -> dict[date, int]:
        """The number of rows on each day that has any."""
        return {day: rows for day, rows in self.rows.counts().items() if rows}

    @cached_property
    def apparent_step(self) -> TimeStep:
        return step_of(self.rows)

    @cached_property
    def step(self) -> TimeStep:
        """The step of time for which a row of this joined source holds.

        A step of over a day is cut to one day unless `frequency` or `spreads_lists` is set, or the rows come regularly.
        """
        step = self.apparent_step
        if step.length <= DAY_MINUTES or self.source.frequency or self.spreads_lists or self._is_regular(step):
            return step
        return TimeStep(Calendar(self.source.timezone))

    def match(
        self, left: pd.DataFrame, names: list[str], step: TimeStep | None, cutoffs: Callable[[pd.DataFrame], pd.Series]
    ) -> dict[str, pd.Series]:
        """Look up the joined source's columns `names` for each row of `left`, by its keys and time.

        `step` is the left rows' own, or None for instants. `cutoffs` gives the time by which a value must be issued.
        """
        first, last, steps, source = date.max, date.min, None, self.source
        if source.time:
            steps = step, self.step
            margin = max(one.calendar.period_days for one in steps if one) * DAY
            first, last = left[TIME].min().date() - margin, left[TIME].max().date() + margin
        right = self.rows.read(first, last, [TIME, *source.on, *filter(None, [source.issued]), *names])
        right = right.rename(columns={source.issued: ISSUED}) if source.issued else right
        found = joins.match(left, right, list(source.on), names, steps, cutoffs)
        return {name: found[name] for name in names}

    def before(self, left: pd.DataFrame, names: list[str], step: TimeStep | None) -> dict[str, pd.Series]:
        """The joined source's aggregates `names` of the events before each left row's time, by column.

        They cover the join's `windows` or, without those, the last step of time that has ended.
        """
        times = left[TIME].dt.tz_convert(self.source.timezone)
        if not self.source.windows:
            coarser = step if step and step.length > self.step.length else self.step
            return self.match(left.assign(**{TIME: coarser.starts(times) - _TICK}), names, step, lambda _: times)
        left = left.assign(**{TIME: self._resolution.starts(times) if self._resolution else times})
        columns = self.source.window_columns(self.name)
        found = {columns[name, span]: values for name, span, values in self._index.windows(left, self.source.windows)}
        return {name: pd.Series(found[name], left.index) for name in names}

    def after_month_ends(self, left: pd.DataFrame) -> pd.DataFrame:
        """`left` with each time moved into the last month or quarter that has ended by the end of its day.

        This applies only if the joined source dates each month or quarter by its last day. Otherwise nothing moves.
        """
        if not self.source.time or self.source.issued or self.step.calendar.period not in ("month", "quarter"):
            return left
        if any(day != self.step.calendar.end(day) for day in self.days):
            return left
        return left.assign(**{TIME: self.step.starts(left[TIME] + DAY) - _TICK})

    def warm_up(self) -> None:
        """Read and index the events of `windows`, so that no request waits for that."""
        self.before(self._index.events.head(1), [], None)

    @cached_property
    def _index(self) -> EventIndex:
        aggregate, weights = {fold(name): how for name, how in self.source.aggregate.items()}, self.source.weights
        names = [*self.source.on, *aggregate, *weights.values()]
        events = self.rows.read(columns=[TIME, *names]).reindex(columns=[TIME, *names])
        return EventIndex(events, self.source.on, aggregate, weights)

    @cached_property
    def _resolution(self) -> TimeStep | None:
        """The precision of the joined events' times: the step of `frequency`, a day for dates, or None if exact."""
        if self.source.frequency:
            return self.apparent_step
        times = pd.DatetimeIndex(self._index.events[TIME])
        # The first few settle it for most logs with times of day.
        are_dates = all(some.is_normalized for some in (times[:1000], times))
        return TimeStep(Calendar(self.source.timezone)) if are_dates else None

    def _is_regular(self, step: TimeStep) -> bool:
        """Whether the joined source is a regular feed, and not a list of special days, going by its newest rows.

        Its values must vary, and its rows fill nearly every `step` between each key's first and last.
        """
        days = list(self.days)[-JUDGED_DAYS:]
        days = days[-max(JUDGED_ROWS // max(self.days.values(), default=1), FEWEST_JUDGED_DAYS) :]
        rows = self.rows.read(min(days, default=date.max), None, [TIME, *self.source.on, *self.columns()])
        slots = pd.Series(step.slots(rows[TIME]))
        by_key = slots.groupby([rows[name] for name in self.source.on] or np.zeros(len(rows)))
        is_full = by_key.nunique().sum() >= REGULAR_SHARE * (by_key.max() - by_key.min() + 1).sum()
        return bool(is_full and (rows[self.columns()].nunique() > 1).any())


def step_of(table: Published) -> TimeStep:
    """The time step of a table's rows, as the pipeline file declares it or else as the published rows show it."""
    source, days = table.pipeline.source, sorted(table.revisions())
    period, anchor = infer_period(days, source.period)
    minutes = source.step_minutes
    if not source.frequency and days:
        times = table.read(days[-7:][0], None, [TIME])[TIME].drop_duplicates()
        if len(times) > 1.5 * times.dt.date.nunique():
            period, anchor, minutes = "day", 0, max(int(times.diff().mode().iloc[0].total_seconds()) // 60, 1)
    return TimeStep(Calendar(source.timezone, period=period, anchor=anchor), minutes or DAY_MINUTES)
