"""Finds the marks that a broken feed leaves on the newest targets. It needs no model.

Holidays, heat waves and price spikes are hard to forecast, but the target stays within a few times its usual level,
and each day keeps a course that some earlier day had. Zeroed, rescaled, frozen or shifted data does not.
"""

from calendar import SATURDAY
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np
import pandas as pd
from scipy.stats import f_oneway

from lastgood_core.arrays import Floats, Ints, figure
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import DAY_MINUTES, first_days, period_numbers, wall_minutes, weekday

# How many periods are judged. A change that has lasted longer counts as real.
NEWEST = {"day": 14, "week": 3, "month": 2, "quarter": 2}
# A day is compared with a quarter of a year, as the level of another season says little.
_EARLIER_DAYS = 91
_WEEKS_FOR_USUAL_LEVEL = 4
# The same weekday and the same date, a year before.
_YEAR_LAGS = (364, 365, 366)
_DAYS_READ = max(_YEAR_LAGS) + NEWEST["day"] + 7 * _WEEKS_FOR_USUAL_LEVEL
# A slip of the decimal point gives ten, and most real spells stay under three.
_TIMES_USUAL_LEVEL = 4.0
# Small counts move by large factors by chance. So a gap must also be this many of the history's usual changes:
_CHANGES_FOR_ONE_PERIOD = 5.0
_CHANGES_FOR_SEVERAL_DAYS = 2.0
# Fewer values than this correlate with some earlier day's by chance.
_FEWEST_HOURS = 6
# A day's course is new if it correlates by less than this with every earlier day's,
_LEAST_CORRELATION = 0.88
# and if it falls short of 1 by this many times as much as nine in ten earlier days do.
_TIMES_USUAL_NOVELTY = 2.0
# A shift of dates shows in a whole week or, if it began later, in a span that still has days of two kinds.
_DAYS_FOR_A_SHIFT = (7, 5)
_TIMES_BETTER_FIT = 3.0
# Weekdays that differ only by chance make a usual week that some shift fits better. So an ANOVA on ranks comes first.
_WEEKLY_PATTERN_P = 0.01
# Where this share of pairs of earlier days are equal, as with small counts, a repeat is no sign of a fault.
_MOST_REPEATS = 0.02


@dataclass(frozen=True)
class FeedFault:
    """A sign of a broken feed in the newest targets, with the periods that show it."""

    periods: Ints
    """The first day of each period that has it."""
    evidence: str
    too_low: bool = False
    """Whether the target is too low, which a closure could explain as well."""
    fewest: int = 1
    """How many such periods it takes to refuse a version."""


@dataclass(frozen=True)
class Targets:
    """The target's means by period and hour, in which to look for a broken feed. Periods are indexed by their first
    day's number, and those from `first_new` on are judged. Only series with rows on both sides of it count."""

    levels: pd.Series
    """The mean absolute target by period."""
    hours: pd.DataFrame
    """The mean target by period and hour of the day."""
    first_new: int

    @property
    def newest(self) -> pd.Series:
        return self.levels[self.levels.index >= self.first_new]

    @property
    def earlier(self) -> pd.Series:
        return self.levels[self.levels.index < self.first_new]

    @cached_property
    def nearest(self) -> pd.DataFrame:
        """For each day, the earlier `day` whose hourly pattern is most like its own, and their `correlation`."""
        hours = self.hours[self.levels > 0].dropna(thresh=_FEWEST_HOURS)
        earlier = hours.index[hours.index < self.first_new]
        if len(earlier) < 2:
            return pd.DataFrame({"day": earlier[:0], "correlation": np.nan})
        courses = _standardised(hours.interpolate(axis=1, limit_direction="both").to_numpy())
        # Data that is stamped in UTC moves by an hour when the clocks change.
        moved = (np.roll(courses[: len(earlier)], shift, axis=1) for shift in (-1, 0, 1))
        correlations = np.max([courses @ one.T for one in moved], axis=0)
        np.fill_diagonal(correlations, -1)
        best = {"day": earlier[correlations.argmax(axis=1)], "correlation": correlations.max(axis=1)}
        return pd.DataFrame(best, index=hours.index)

    @classmethod
    def of(cls, rows: pd.DataFrame, settings: Settings) -> "Targets":
        minutes = wall_minutes(rows[TIME], settings.timezone)
        periods, codes = period_numbers(minutes // DAY_MINUTES, settings.calendar), series_codes(rows, settings)[0]
        # Periods with no row, such as those of `model.exclude`, must leave some earlier ones to compare with.
        distinct = np.unique(periods)
        first_new = max(distinct[-1] - NEWEST[settings.period] + 1, distinct[len(distinct) // 3])
        used = np.isin(codes, np.intersect1d(codes[periods >= first_new], codes[periods < first_new]))
        used &= periods >= distinct[-_DAYS_READ:][0]
        values, days = pd.Series(numbers(rows[settings.target])[used]), first_days(periods[used], settings.calendar)
        hours = values.groupby([days, minutes[used] % DAY_MINUTES // 60]).mean().unstack()
        return cls(
            values.abs().groupby(days).mean(), hours, int(first_days(np.array([first_new]), settings.calendar)[0])
        )


def out_of_range(targets: Targets, settings: Settings, times: float) -> list[FeedFault]:
    """Find the newest periods whose mean absolute target is over `times` times the highest earlier one, or under the
    lowest earlier one divided by `times`."""
    newest, earlier = targets.newest, targets.earlier
    if settings.period == "day":
        a_year_ago = np.abs(earlier.index - (targets.first_new - _YEAR_LAGS[0])) <= NEWEST["day"]
        earlier = pd.concat([earlier.iloc[:-_EARLIER_DAYS][a_year_ago[:-_EARLIER_DAYS]], earlier.tail(_EARLIER_DAYS)])
    low, typical, high = earlier.min(), earlier.median(), earlier.max()
    if not typical:
        return []
    is_far = (newest - typical).abs() > _CHANGES_FOR_ONE_PERIOD * _usual_change(earlier, settings)
    # A history that already spans a wide range, as lumpy demand does, may leave it by more.
    above, below = (
        newest[is_far & (newest > high * max(times, high / typical))],
        newest[is_far & (newest < low / times)],
    )
    before = f"in earlier {settings.period}s it was between {figure(low)} and {figure(high)}"
    return [
        FeedFault(
            found.index.to_numpy(), f"the mean target is {figure(found.mean())}, and {before}", too_low=found is below
        )
        for found in (above, below)
        if len(found)
    ]


def rescaled(targets: Targets, settings: Settings) -> list[FeedFault]:
    """Find the newest days whose mean target is several times above or below the usual one for their weekday, unless
    those dates were so a year before."""
    newest, earlier = targets.newest, targets.earlier.tail(_EARLIER_DAYS)
    usual = _weekday_levels(earlier, newest.index, _WEEKS_FOR_USUAL_LEVEL)
    plausible = [usual, _weekday_levels(earlier, newest.index, 1), pd.Series(usual.median(), newest.index)]
    for lag in _YEAR_LAGS:
        then = targets.levels.set_axis(targets.levels.index + lag)
        weeks_before = then[then.index < targets.first_new].tail(7 * _WEEKS_FOR_USUAL_LEVEL)
        plausible.append(then.reindex(newest.index) * earlier.tail(len(weeks_before)).mean() / weeks_before.mean())
    bounds, change = pd.concat(plausible, axis=1), _usual_change(earlier, settings)
    is_far = (newest - usual).abs() > _CHANGES_FOR_SEVERAL_DAYS * change
    above = newest[is_far & (newest > _TIMES_USUAL_LEVEL * bounds.max(axis=1).clip(lower=change)) & (usual > 0)]
    below = newest[is_far & (newest < bounds.min(axis=1) / _TIMES_USUAL_LEVEL)]
    return [
        FeedFault(
            found.index.to_numpy(),
            f"the mean target is {figure(found.mean())}, against {figure(usual[found.index].mean())} on those weekdays "
            "before",
            too_low=found is below,
        )
        for found in (above, below)
        if len(found)
    ]


def frozen(targets: Targets) -> list[FeedFault]:
    """Find the newest days whose mean absolute target exactly repeats the day before's, as a stuck feed's does. Days
    off are left out, and none is found if repeats were common before."""
    levels = targets.levels[targets.levels > 0]
    repeats, is_new = levels.diff() == 0, levels.index >= targets.first_new
    counts = levels[~is_new].tail(_EARLIER_DAYS).value_counts()
    if (counts * (counts - 1)).sum() >= _MOST_REPEATS * counts.sum() * (counts.sum() - 1):
        return []
    return [
        FeedFault(np.setdiff1d(levels.index[repeats & is_new], days_off(targets)), "the target repeats the day before")
    ]


def misshapen(targets: Targets) -> list[FeedFault]:
    """Return one fault with the newest days, if any, whose hourly pattern of the target is like no earlier day's."""
    novelty = 1 - targets.nearest["correlation"]
    is_new = novelty.index >= targets.first_new
    bar = max(1 - _LEAST_CORRELATION, _TIMES_USUAL_NOVELTY * novelty[~is_new].quantile(0.9))
    evidence = "the target takes a course over the hours that no earlier day took, as if its times were shifted"
    return [FeedFault(novelty.index[is_new & (novelty > bar)].to_numpy(), evidence)]


def misdated(targets: Targets) -> list[FeedFault]:
    """Find a shift of dates: the last days fit the usual weekly pattern far better once it is moved by some days."""
    earlier = targets.earlier.tail(_EARLIER_DAYS)
    if len(earlier) < 7 * _WEEKS_FOR_USUAL_LEVEL:
        return []
    noise = (earlier - _weekday_levels(earlier, earlier.index, _EARLIER_DAYS // 7)).abs().mean()
    for count in _DAYS_FOR_A_SHIFT:
        last = targets.newest.tail(count)
        gaps = [last - _weekday_levels(earlier, last.index - shift, _WEEKS_FOR_USUAL_LEVEL).array for shift in range(7)]
        bar = _TIMES_BETTER_FIT * max(noise, min(gap.abs().mean() for gap in gaps))
        # A holiday moves days one way. A shift takes from some weekdays and gives to others.
        if min(gaps[0].abs().mean(), gaps[0].max(), -gaps[0].min()) > bar and _has_weekly_pattern(earlier):
            return [
                FeedFault(last.index.to_numpy(), "the target has other weekdays' levels, as if its dates were shifted")
            ]
    return []


def _has_weekly_pattern(levels: pd.Series) -> bool:
    by_weekday = [own for _, own in levels.rank().groupby(weekday(levels.index.to_numpy()))]
    return len(by_weekday) > 1 and bool(f_oneway(*by_weekday).pvalue < _WEEKLY_PATTERN_P)


def days_off(targets: Targets) -> Ints:
    """Find likely holidays: the days from Monday to Friday whose hourly pattern is most like a weekend day's."""
    days, nearest = targets.nearest.index.to_numpy(), targets.nearest["day"].to_numpy()
    return np.asarray(days[(weekday(days) < SATURDAY) & (weekday(nearest) >= SATURDAY)])


def _standardised(courses: Floats) -> Floats:
    """Centre and scale each row, so that the product of two rows is their correlation."""
    centred = courses - courses.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), np.finfo(float).tiny))


def _weekday_levels(earlier: pd.Series, days: pd.Index, weeks: int) -> pd.Series:
    """Return for each of `days` the median level of its weekday in the last `weeks` that have one."""
    levels, weekdays = earlier.to_numpy(), weekday(earlier.index.to_numpy())
    medians = np.array([median(levels[weekdays == day][-weeks:].tolist() or [np.nan]) for day in range(7)])
    return pd.Series(medians[weekday(days.to_numpy())], days)


def _usual_change(levels: pd.Series, settings: Settings) -> float:
    """Return the mean absolute change over one period or over one season, whichever is less."""
    return float(np.fmin(*(levels.diff(lag).abs().mean() for lag in (1, settings.calendar.season))))
