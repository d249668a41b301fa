"""Month-ends, paydays and, in weekly data, holidays: periods that keep no place in the week or the year.

Each series gets those of their effects that are significant, by forward selection. The recipe forecasts the target
with these effects taken out, and puts them back.
"""

from dataclasses import dataclass

import numpy as np

from lastgood_core.arrays import Floats, Ints, fill_nan, nan_mean, ratio
from lastgood_core.settings import Settings
from lastgood_training.grid import first_days, weekday
from lastgood_training.panel import PanelLayout
from lastgood_training.recipes.forecast.features import HOLIDAY_NAME, HOLIDAY_OFFSET, holiday_columns

_MOST_EFFECTS = 6
_LEAST_T_STATISTIC = 4.5  # Some 200 codes are tried, and chance should pass one in under 1% of series.
# Promotions and the like often fall on certain days of the month. Where there are features, an effect must be this
# many standard deviations, and a smaller one is left to the models that see them.
_LEAST_BESIDE_FEATURES = 2
_FEWEST_OCCURRENCES = {"day": 4, "week": 2}
_SERIES_AT_ONCE = 2000
_CODES_OF_A_KIND = 10_000


@dataclass(frozen=True)
class SpecialDays:
    codes: Ints  # series × effect, as `period_codes` gives them
    sizes: Floats  # series × effect: the logarithm of the factor on the target plus the offset
    offsets: Floats  # by series: keeps the logarithm defined, and makes effects nearly add where there are negatives

    def __getitem__(self, series: Ints) -> "SpecialDays":
        return SpecialDays(self.codes[series], self.sizes[series], self.offsets[series])

    def joined(self, other: "SpecialDays") -> "SpecialDays":
        """These effects with those of further series, keeping the last row for series that training did not see."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return SpecialDays(*(np.concatenate([ours[:-1], theirs]) for ours, theirs in pairs))

    def applied(self, values: Floats, series: Ints, codes: Ints, sign: int = 1) -> Floats:
        """`values` with the effects of special days, such as paydays, put in, or taken out if `sign` is -1.
        `series` gives each value's series, and `codes` its period's calendar codes along an extra last axis."""
        total = np.zeros(np.broadcast_shapes(series.shape, codes.shape[:-1]), dtype=np.float32)
        for effect in np.flatnonzero(self.sizes.any(axis=0)):
            total += self.sizes[series, effect] * (codes == self.codes[series, effect][..., None]).any(axis=-1)
        return np.asarray(values + (values + self.offsets[series]) * np.expm1(sign * total))


def period_codes(region: str | None, layout: PanelLayout, periods: Ints) -> Ints:
    """Codes for each period's place in its month, or beside a holiday, as period × column. 0 is none."""
    days = first_days(periods, layout.calendar)
    if layout.calendar.period == "day":
        kinds = _places_in_month(days)
    elif layout.calendar.period == "week":
        kinds = [(_day_of_month(days + 6 + shift) <= 7) * 1 for shift in (0, 1)]  # It holds a first or a last day.
        if region:
            holidays = holiday_columns(region, layout, periods)
            kinds.append(fill_nan(3 * holidays[:, HOLIDAY_NAME] + holidays[:, HOLIDAY_OFFSET] + 2, 0).astype(int))
    else:
        kinds = [0 * days]
    return np.column_stack([(values + kind * _CODES_OF_A_KIND) * (values > 0) for kind, values in enumerate(kinds)])


def _day_of_month(days: Ints) -> Ints:
    dates = days.astype("datetime64[D]")
    return np.asarray((dates - dates.astype("datetime64[M]")).astype(int) + 1)


def _places_in_month(days: Ints) -> list[Ints]:
    """Number each day in its month by date, working day and weekday, from either end, and by shifted paydays."""
    dates, date, working = days.astype("datetime64[D]"), _day_of_month(days), weekday(days) < 5
    start, stop = ((dates.astype("datetime64[M]") + months).astype("datetime64[D]") for months in (0, 1))
    left = (stop - dates).astype(int)
    kinds = [date, left, working * np.busday_count(start, dates + 1), working * np.busday_count(dates, stop)]
    kinds += [((count - 1) // 7 * 7 + weekday(days) + 1) for count in (date, left)]
    for sign, moved_to in ((1, 4), (-1, 0)):
        paid = [working * date, *((weekday(days) == moved_to) * _day_of_month(days + sign * by) for by in (1, 2))]
        kinds.append(np.column_stack(paid))
    return kinds


def fit_special_days(means: Floats, codes: Ints, settings: Settings) -> SpecialDays:
    """Choose each series' significant calendar effects by forward selection. `means` is series × period."""
    shape, lowest = (len(means), _MOST_EFFECTS), np.fmin.reduce(means, axis=1, initial=0)
    offsets = fill_nan(0.1 * nan_mean(np.abs(means), 1), 0.0) - 10 * lowest + np.float32(1e-20)
    found = SpecialDays(np.zeros(shape, dtype=np.int32), np.zeros(shape, dtype=np.float32), offsets)
    tried = np.unique(codes[codes > 0])
    marks = (codes[:, :, None] == tried).any(axis=1).astype(np.float32)
    for first in range(0, len(means) if len(tried) else 0, _SERIES_AT_ONCE):
        series = np.arange(first, min(first + _SERIES_AT_ONCE, len(means)))
        logs = np.log(means[series] + offsets[series, None])
        for effect in range(_MOST_EFFECTS):
            sizes, scores = _t_statistics(logs, marks, settings)
            passed = np.flatnonzero(scores.max(axis=1) > _LEAST_T_STATISTIC)
            series, best = series[passed], scores[passed].argmax(axis=1)
            found.codes[series, effect], found.sizes[series, effect] = tried[best], sizes[passed, best]
            logs = logs[passed] - sizes[passed, best, None] * marks.T[best]
    return found


def _t_statistics(logs: Floats, marks: Floats, settings: Settings) -> tuple[Floats, Floats]:
    """The effect of each kind of special day on each series' log target, and its absolute t statistic or 0 if it is too
    rare or small. `marks` is period × kind, and effects are measured against the two weeks on either side."""
    week, length = 7 if settings.period == "day" else 1, logs.shape[1]
    padded = np.pad(logs, ((0, 0), (2 * week, 2 * week)), constant_values=np.nan)
    departures = logs - nan_mean(np.stack([padded[:, place * week :][:, :length] for place in (0, 1, 3, 4)]), 0)
    filled, counts = fill_nan(departures, 0.0), ~np.isnan(departures) @ marks
    sizes = ratio(filled @ marks, counts, 0.0)
    # The marked periods' own variance keeps a single outlier from passing.
    own = ratio(np.square(filled) @ marks - counts * np.square(sizes), counts - 1, 0.0)
    variance = np.fmax(own, np.pi / 2 * np.square(nan_mean(np.abs(departures), 1))[:, None]) + 1e-8
    deviations = np.abs(sizes) / np.sqrt(variance)
    eligible = (counts >= _FEWEST_OCCURRENCES[settings.period]) & (
        deviations > _LEAST_BESIDE_FEATURES * bool(settings.features)
    )
    return sizes, deviations * np.sqrt(counts) * eligible
