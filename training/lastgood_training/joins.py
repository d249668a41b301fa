"""Point-in-time joins of tables whose time steps differ, and the rows that a forecast's future features are put on."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints
from lastgood_core.calendar import Calendar, as_date, day_number
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import instants, is_text, labels
from lastgood_training.grid import DAY_MINUTES, first_days, grid_of_periods, period_numbers, wall_minutes, weekday

# Capitals keep these apart from the joined columns, whose names are folded to lower case.
ISSUED, _KEY, _SLOT, _ROW = "Issued", "Key", "Slot", "Row"
_MINUTE = 60 * 10**6
_LIVE_DAYS, _LIVE_PERIODS = 14, 3


@dataclass(frozen=True)
class TimeStep:
    """How long a table's rows last: one period of the calendar, or some minutes of a day."""

    calendar: Calendar
    minutes: int = DAY_MINUTES

    @property
    def length(self) -> int:
        return self.minutes * self.calendar.period_days

    def slots(self, times: pd.Series) -> Ints:
        """An id for the step, such as the hour or week, in which each time lies. Ids need not be consecutive."""
        minutes = wall_minutes(times, self.calendar.timezone)
        if self.minutes >= DAY_MINUTES:
            return period_numbers(minutes // DAY_MINUTES, self.calendar).astype(np.int64)
        if 60 % self.minutes:
            return np.asarray(minutes // self.minutes, np.int64)
        # By the instant, which tells the two occurrences of autumn's repeated hour apart.
        return np.asarray(instants(times) // _MINUTE - minutes % self.minutes)

    def starts(self, times: pd.Series) -> pd.Series:
        """The start of the step in which each time lies."""
        slots, zone = self.slots(times), self.calendar.timezone
        if 60 % self.minutes == 0:
            return pd.Series(pd.to_datetime(slots * _MINUTE, unit="us", utc=True).tz_convert(zone), times.index)
        minutes = first_days(slots, self.calendar).astype(np.int64) * self.minutes
        return pd.Series(on_the_clock(pd.to_datetime(minutes * _MINUTE, unit="us"), zone), times.index)


def match(
    left: pd.DataFrame,
    right: pd.DataFrame,
    on: list[str],
    columns: list[str],
    steps: tuple[TimeStep | None, TimeStep] | None,
    cutoffs: Callable[[pd.DataFrame], pd.Series],
) -> pd.DataFrame:
    """Look up the right table's `columns` for each left row. A coarser row is repeated, and finer ones are averaged.

    Rows match on the columns `on` and, given both tables' time `steps`, on time; left rows that are instants have no
    step. If the right table has issue times, in the column `Issued`, a row gets the newest issue at or before its
    cutoff.
    """
    if right.empty:
        return pd.DataFrame(np.nan, left.index, columns)
    keys = np.zeros(len(left) + len(right), np.int64)
    for name in on:
        codes, distinct = pd.factorize(pd.concat([labels(left[name]), labels(right[name])]), use_na_sentinel=False)
        keys = pd.factorize(keys * len(distinct) + codes)[0]
    ours = pd.DataFrame({_KEY: keys[: len(left)], _SLOT: 0, _ROW: np.arange(len(left))})
    theirs = right[columns].assign(**{_KEY: keys[len(left) :], _SLOT: 0})
    if ISSUED in right:
        theirs[ISSUED] = instants(right[ISSUED])
    if steps and steps[0] and steps[0].length > steps[1].length:
        if ISSUED in right:
            known = theirs.assign(**{_SLOT: instants(right[TIME])})[theirs[ISSUED] <= instants(cutoffs(right))]
            theirs = known.sort_values(ISSUED).drop_duplicates([_KEY, _SLOT], keep="last").sort_index()
        ours[_SLOT], theirs[_SLOT] = steps[0].slots(left[TIME]), steps[0].slots(right[TIME])[theirs.index]
        theirs = _averaged(theirs, columns, [_KEY, _SLOT])
    elif steps and steps[1].minutes >= DAY_MINUTES:
        ours[_SLOT], theirs[_SLOT] = steps[1].slots(left[TIME]), steps[1].slots(right[TIME])
    elif steps:
        theirs[_SLOT] = instants(right[TIME])
        ours[_SLOT] = _covering(ours.assign(**{TIME: instants(left[TIME])}), theirs, steps[1].minutes * _MINUTE)
    if ISSUED in theirs:
        ours[ISSUED] = instants(cutoffs(left))
        theirs = _averaged(theirs, columns, [ISSUED, _KEY, _SLOT]).sort_values(ISSUED)
        found = pd.merge_asof(ours.sort_values(ISSUED), theirs, on=ISSUED, by=[_KEY, _SLOT]).sort_values(_ROW)
    else:
        found = ours.merge(_averaged(theirs, columns, [_KEY, _SLOT]), on=[_KEY, _SLOT], how="left")
    return found[columns].set_axis(left.index)


def on_the_clock(wall: pd.DatetimeIndex, timezone: str) -> pd.DatetimeIndex:
    """Localise naive times. A repeated time takes its first occurrence, and a skipped one the next valid time."""
    return wall.tz_localize(timezone, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")


def _averaged(rows: pd.DataFrame, columns: list[str], by: list[str]) -> pd.DataFrame:
    """One row for each group: the mean of numbers, and the first of anything else."""
    if not rows.duplicated(by).any():
        return rows[[*by, *columns]]
    return rows.groupby(by, as_index=False).agg({name: "first" if is_text(rows[name]) else "mean" for name in columns})


def _covering(ours: pd.DataFrame, theirs: pd.DataFrame, length: int) -> Ints:
    """For each row of `ours`, the start time of the row of `theirs` with the same key whose `length` microseconds cover
    it. A row that none covers gets its own time."""
    starts = theirs[[_KEY, _SLOT]].drop_duplicates().sort_values(_SLOT)
    rows = ours.drop(columns=_SLOT).sort_values(TIME)
    found = pd.merge_asof(rows, starts, left_on=TIME, right_on=_SLOT, by=_KEY, tolerance=length - 1).sort_values(_ROW)
    return np.asarray(found[_SLOT].fillna(found[TIME]), np.int64)


def times_to_come(recent: pd.DataFrame, settings: Settings, calendar: Calendar, last: date) -> pd.DataFrame:
    """Generate the future rows up to the day `last`, each with the other columns of its series' newest row.

    They keep to the weekdays and times of day that the recent rows have, and leave out series that have ended.
    """
    if recent.empty:
        return recent
    minutes = wall_minutes(recent[TIME], calendar.timezone)
    days, newest = minutes // DAY_MINUTES, as_date(minutes.max() // DAY_MINUTES)
    periods = period_numbers(days, calendar)
    series = pd.factorize(recent[settings.series])[0] if settings.series else np.zeros(len(recent), np.int64)
    seen = pd.DataFrame({_KEY: series, "kind": weekday(days), "minute": minutes % DAY_MINUTES})
    if calendar.period == "day":
        ahead, gaps = np.arange(days.max(), day_number(last) + 1), np.diff(np.unique(days))
        ahead = ahead[:: np.gcd.reduce(gaps) if len(gaps) > 2 else 1]
        kinds, live = weekday(ahead), days > days.max() - _LIVE_DAYS
    else:
        starts = first_days(np.arange(periods.max() + 1, calendar.number(last) + 2), calendar)
        into = (newest - calendar.start(newest)).days
        at_the_end = newest == calendar.end(newest) or grid_of_periods(np.unique(minutes), calendar).offset_days < 0
        ahead = starts[1:] - 1 if at_the_end else starts[:-1] + into
        kinds, live = np.zeros(len(ahead), np.int64), periods > periods.max() - _LIVE_PERIODS
        seen["kind"] = 0
    if is_daily := _is_daily(days, series):
        seen["minute"] = seen["minute"].iloc[-1]
    grid = pd.DataFrame({"day": ahead, "kind": kinds}).merge(seen[["kind", "minute"]].drop_duplicates())
    wall = pd.DatetimeIndex((grid["day"] * DAY_MINUTES + grid["minute"]).to_numpy(np.int64).astype("datetime64[m]"))
    # An hour that the clocks skip has no row, but a day whose midnight they skip has one.
    skipped: Literal["shift_forward", "NaT"] = "shift_forward" if is_daily else "NaT"
    both = [
        grid.assign(**{TIME: wall.as_unit("us").tz_localize(calendar.zone, np.full(len(wall), summer), skipped)})
        for summer in (True, False)
    ]
    grid = pd.concat(both).drop_duplicates(TIME)
    grid = grid[grid[TIME] > recent[TIME].max()].merge(
        seen.loc[np.isin(series, series[live]), [_KEY, "kind"]].drop_duplicates()
    )
    attributes = recent.drop(columns=TIME).assign(**{_KEY: series}).drop_duplicates(_KEY, keep="last")
    return grid[[TIME, _KEY]].merge(attributes).drop(columns=_KEY)


def _is_daily(days: Ints, series: Ints) -> bool:
    """Whether no series has two rows on one day. The time of day may then move, as UTC does on a local clock."""
    return not pd.DataFrame({"day": days, "series": series}).duplicated().any()
