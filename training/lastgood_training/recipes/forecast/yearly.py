"""What earlier years say of each day to forecast, for data that is daily or finer."""

import numpy as np

from lastgood_core.arrays import Floats, Ints, fill_nan, nan_mean, nan_median, ratio, running_totals, take
from lastgood_training.recipes.forecast.features import HOLIDAY_YEAR_AGO
from lastgood_training.recipes.forecast.panel import NamedColumns, Panel, Requests

YEAR_MARGIN_DAYS = 56  # The yearly inputs read this much beyond a whole number of years.
REFERENCE_DAYS = 28  # Earlier years' changes are measured from so many days before the origin.


def yearly_changes(
    panel: Panel, requests: Requests, size: Floats, floor: Floats, capped: Ints, windows: Floats
) -> NamedColumns:
    """Model inputs for each day to forecast: relative changes around it in earlier years, and in the long-run level.

    `size` and `floor` go into the changes' denominators. The requests at the places `capped` have a recent spike, and
    take their newest days from the winsorised `windows` (request × day × time of day).
    """
    used, series = np.unique(requests.series, return_inverse=True)
    stored = panel.summary.daily_means[used]
    newer = np.arange(panel.trained_until - panel.first, requests.origin.max())
    means = np.column_stack([stored, nan_mean(take(panel.target, used[:, None], np.tile(newer, (len(used), 1))), 2)])
    offset = panel.first - panel.trained_until + stored.shape[1]
    origin, day = requests.origin + offset, requests.period + offset
    own, places = means[series[capped]], origin[capped, None] - 1 - np.arange(windows.shape[1])
    own[np.nonzero(places >= 0)[0], places[places >= 0]] = nan_mean(windows, 2)[places >= 0]
    series[capped] = len(means) + np.arange(len(capped))
    means = np.concatenate([means, own])
    totals, counts = running_totals(means)
    row_starts = series * totals.shape[1]

    def mean_between(start: Ints, stop: Ints) -> Floats:
        start, stop = (np.minimum(ends, origin).clip(0, means.shape[1]) for ends in (start, stop))
        start, stop = row_starts + start, row_starts + stop
        return ratio(totals.take(stop) - totals.take(start), counts.take(stop) - counts.take(start))

    def change(new: Floats, old: Floats) -> Floats:
        return ratio(new - old, (size if panel.kind.signed else old) + floor).clip(-2, 2)

    def departure(days: Ints) -> Floats:
        """Each day's relative change from the median of the same weekday in the two weeks on either side."""
        around = np.stack([mean_between(days + shift, days + shift + 1) for shift in (-14, -7, 7, 14)])
        return change(mean_between(days, days + 1), nan_median(around, 0))

    dates = np.array([[365], [730], [1096]])
    dates = dates[: 1 + (dates[1:] < day.max() + YEAR_MARGIN_DAYS).sum()]  # Earlier years have no values.
    weekdays = np.round(dates / 7).astype(int) * 7
    recent = mean_between(origin - 21, origin)
    season = mean_between(day - dates - 10, day - dates + 11)
    week = mean_between(day - weekdays - 3, day - weekdays + 4)
    before = mean_between(origin - weekdays - REFERENCE_DAYS, origin - weekdays)
    by_year = {
        "season_change": change(season, before),
        "week_change": change(week, before),
        "week_departure": change(week, season),
        "season_over_recent": change(season, recent),
        "weekday_departure": departure(day - weekdays),
        "date_departure": departure(day - dates),
    }
    columns = {f"yearly_{name}": nan_median(values, 0) for name, values in by_year.items()}
    columns |= {f"mean_{span}d_over_recent": change(mean_between(origin - span, origin), recent) for span in (91, 364)}
    if panel.holidays.size:
        back = panel.holidays[requests.period, HOLIDAY_YEAR_AGO]
        columns["yearly_holiday_departure"] = np.where(
            np.isnan(back), 0, departure(day - fill_nan(back, 364).astype(int))
        )
    return {name: values.astype(np.float32) for name, values in columns.items()}
