"""Joins actuals to their forecast, and summarises each series' day in the statistics that the alarm reads."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask, fill_nan, nan_mean, ratio
from lastgood_core.calendar import Calendar
from lastgood_core.settings import TIME
from lastgood_scoring.window import DAILY, Window
from lastgood_training.dataset import instants, text_codes
from lastgood_training.grid import DAY_MINUTES, first_days, period_numbers, periods_of, wall_minutes
from lastgood_training.metadata import Grid

MEASURES = (
    "rows",
    "covered",  # rows inside the interval
    "mae",
    "actual",  # this and the next two are means
    "predicted",
    "width",
    "shape",  # 0 when the day rose and fell just as forecast, whatever its level; 1 when they are unrelated
    "shift_minutes",  # the shift of the forecast, other than none, that fits the actuals best
    "shift_gain",  # log of how many times better it fits than no shift
    "outage",  # the share of the day's forecast that fell in one unbroken stretch of zeros
    "outage_from",  # this and the next two are minutes after midnight
    "outage_to",
    "worst_minute",
    "late_llr",  # the log-likelihood ratio of the day's pattern having come an hour late, against on time
    "early_llr",
)
MIN_SLOTS_FOR_SHAPE = 6  # Fewer values fit some shift by chance.
# Keeps a near-perfect fit from making a tiny difference look like a large gain.
MISFIT_FLOOR = 0.01
# An actual this small beside its forecast counts as zero.
ZERO_SHARE = 0.002
# A forecast of 0 does not rule a count out, least of all when it is rounded. So each slot's gets the larger of these.
FORECAST_FLOOR_SHARE = 0.03  # of the day's mean forecast
ROUNDED_FORECAST_FLOOR = 0.3  # in counts


@dataclass(frozen=True)
class Matched:
    """Actuals joined to their forecast, as arrays with one entry for each row that has both."""

    names: list[str]
    days: Ints
    series: Ints
    slots: Ints
    actual: Floats
    prediction: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Measures:
    """Error statistics, with a row of `values` for each day and series. The series None is all together."""

    days: Ints
    series: list[str | None]
    values: Floats

    def __getitem__(self, measure: str) -> Floats:
        return self.values[:, MEASURES.index(measure)]


def match(window: Window, forecast: pd.DataFrame, wanted: Mask) -> Matched:
    """Joins the wanted actuals to their forecast. `wanted` is period × series.

    Rows meet by instant, so that each of autumn's repeated hours finds its own. Where both sides have one row for a
    series and period they meet by period, because such a row's stamp may move.
    """
    chosen = np.flatnonzero(np.isfinite(window.target) & window.available & wanted[window.days, window.series])
    found = np.full(len(chosen), -1)
    if len(chosen) and len(forecast):
        codes, names = text_codes(forecast["series"])
        series = pd.Index(window.names).get_indexer(names)[codes]
        found = _lookup(instants(window.rows[TIME])[chosen], window.series[chosen], instants(forecast[TIME]), series)
        if window.grid.slots == 1 and (found < 0).any():
            places = periods_of(forecast, window.settings) - window.span.start
            found = np.where(found < 0, _lookup(window.days[chosen], window.series[chosen], places, series), found)
    chosen, found = chosen[found >= 0], found[found >= 0]
    forecasts = (forecast[name].to_numpy(dtype=float)[found] for name in ("prediction", "lower", "upper"))
    days = window.first_days[window.days[chosen]]
    return Matched(window.names, days, window.series[chosen], window.slots[chosen], window.target[chosen], *forecasts)


def from_holdout(holdout: pd.DataFrame, timezone: str, grid: Grid, calendar: Calendar = DAILY) -> Matched:
    series, names = text_codes(holdout["series"])
    days, minutes = np.divmod(wall_minutes(holdout[TIME], timezone), DAY_MINUTES)
    values = (holdout[name].to_numpy(dtype=float) for name in ("actual", "prediction", "lower", "upper"))
    starts = first_days(period_numbers(days, calendar), calendar)
    return Matched(names, starts, series, minutes // grid.step_minutes, *values)


def measure(matched: Matched, grid: Grid, *, by_series: bool) -> Measures:
    days, day_places = np.unique(matched.days, return_inverse=True)
    whole = Measures(days, [None] * len(days), _summaries(matched, day_places, len(days), grid))
    if not by_series:
        return whole
    count = max(len(matched.names), 1)
    pairs, places = np.unique(matched.days.astype(np.int64) * count + matched.series, return_inverse=True)
    names: list[str | None] = [matched.names[series] for series in pairs % count]
    return joined(whole, Measures(pairs // count, names, _summaries(matched, places, len(pairs), grid)))


def joined(*parts: Measures) -> Measures:
    series = [name for part in parts for name in part.series]
    return Measures(np.concatenate([part.days for part in parts]), series, np.vstack([part.values for part in parts]))


def on_days(measures: Measures, keep: Mask) -> Measures:
    return Measures(measures.days[keep], [measures.series[row] for row in np.flatnonzero(keep)], measures.values[keep])


def _lookup(times: Ints, series: Ints, other_times: Ints, other_series: Ints) -> Ints:
    """A one-to-one join on time and series: each row's position among the others, or -1."""
    codes, distinct = pd.factorize(np.concatenate([times, other_times]))
    keys = np.concatenate([series, other_series]).astype(np.int64) * len(distinct) + codes
    own, others = pd.Index(keys[: len(times)]), pd.Index(keys[len(times) :])
    if others.is_unique:
        found = others.get_indexer(own)
    else:
        single = np.flatnonzero(~others.duplicated(keep=False))
        found = np.append(single, -1)[others[single].get_indexer(own)]
    return np.where(own.duplicated(keep=False), -1, found)


def _summaries(matched: Matched, groups: Ints, count: int, grid: Grid) -> Floats:
    rows = np.bincount(groups, minlength=count)
    cells = groups * grid.slots + matched.slots
    filled = np.bincount(cells, minlength=count * grid.slots)

    def total(values: Floats | Mask) -> Floats:
        return np.bincount(groups, values, minlength=count).astype(float)

    def by_slot(values: Floats) -> Floats:
        sums = np.bincount(cells, values, minlength=len(filled))
        return (sums / np.where(filled, filled, np.nan)).reshape(count, grid.slots)

    actual, prediction = by_slot(matched.actual), by_slot(matched.prediction)
    shape, shift, gain = _timing(actual, prediction)
    outage, first, last = _outage(actual, prediction)
    columns = [
        rows,
        total((matched.lower <= matched.actual) & (matched.actual <= matched.upper)),
        total(np.abs(matched.actual - matched.prediction)) / rows,
        total(matched.actual) / rows,
        total(matched.prediction) / rows,
        total(fill_nan(matched.upper - matched.lower, 0)) / rows,
        shape,
        shift * grid.step_minutes,
        gain,
        outage,
        first * grid.step_minutes,
        np.minimum((last + 1) * grid.step_minutes, DAY_MINUTES),
        fill_nan(np.abs(actual - prediction), -1).argmax(axis=1) * grid.step_minutes,
        *_hour_shift_llrs(actual, prediction, grid),
    ]
    return np.column_stack(columns).astype(float)


def _timing(actual: Floats, prediction: Floats) -> tuple[Floats, Ints, Floats]:
    """Cross-correlate actuals and forecasts, given as day × time of day. Return for each day how badly their shapes
    match, the non-zero shift in time steps that fits best, and the log of how many times better it fits than none."""
    slots = actual.shape[1]
    if slots < MIN_SLOTS_FOR_SHAPE:
        return np.full(len(actual), np.nan), np.zeros(len(actual), dtype=int), np.full(len(actual), np.nan)
    # The square root stabilises the variance of counts, so quiet hours weigh in too. Signed targets are left alone.
    signed = (actual < 0).any(axis=1, keepdims=True)
    actual, prediction = (np.where(signed, day, np.sqrt(np.maximum(day, 0))) for day in (actual, prediction))
    spectrum = np.fft.rfft(_standardised(actual)) * np.fft.rfft(_standardised(prediction)).conj()
    misfit = np.maximum(1 - np.fft.irfft(spectrum, slots), 0) + MISFIT_FLOOR
    best = fill_nan(misfit[:, 1:], 0).argmin(axis=1) + 1
    gain = np.log(misfit[:, 0] / misfit[np.arange(len(best)), best])
    return np.sqrt(misfit[:, 0]), np.where(best > slots / 2, best - slots, best), gain


def _hour_shift_llrs(actual: Floats, prediction: Floats, grid: Grid) -> Floats:
    """Each day's log-likelihood ratios of its pattern being an hour late and an hour early, quasi-multinomial."""
    if grid.step_minutes > 60:
        return np.full((2, len(actual)), np.nan)
    present, seen, said = ~np.isnan(actual), fill_nan(actual, 0), fill_nan(prediction, 0).clip(0)
    total, slots = seen.sum(axis=1, keepdims=True), present.sum(axis=1)
    usable = (slots >= MIN_SLOTS_FOR_SHAPE) & (seen >= 0).all(axis=1) & seen.any(axis=1) & said.any(axis=1)
    counts, rounded = ((values == values.round()).all(axis=1) for values in (seen, said))
    # Noise and rounding in the forecast would pass for a pattern, so it is smoothed first.
    said = (np.roll(said, 1, axis=1) + 4 * said + np.roll(said, -1, axis=1)) / 6
    said += np.maximum(FORECAST_FLOOR_SHARE * said.mean(axis=1), ROUNDED_FORECAST_FLOOR * (rounded | ~usable))[:, None]
    hour, likelihoods, dispersions = 60 // grid.step_minutes, [], []
    for shift in (0, hour, -hour):
        moved = np.roll(said, shift, axis=1)
        shares = moved / (moved * present).sum(axis=1, keepdims=True)
        likelihoods.append((seen * np.log(shares)).sum(axis=1))
        pearson = ratio(present * (seen - total * shares) ** 2, total * shares).sum(axis=1)
        dispersions.append(ratio(pearson, slots - 1))
    dispersion = np.maximum(np.min(dispersions, axis=0), np.where(counts, 1, 1e-6 * total[:, 0]))
    return ratio(np.array(likelihoods[1:]) - likelihoods[0], np.where(usable, dispersion, np.nan))


def _standardised(values: Floats) -> Floats:
    """Each row centred and scaled to unit norm, or NaN for a flat or nearly empty day."""
    centred = fill_nan(values - nan_mean(values, axis=1)[:, None], 0)
    length = np.linalg.norm(centred, axis=1, keepdims=True)
    enough = (~np.isnan(values)).sum(axis=1, keepdims=True) >= MIN_SLOTS_FOR_SHAPE
    standardised: Floats = centred / np.where(enough & (length > 1e-9), length, np.nan)
    return standardised


def _outage(actual: Floats, prediction: Floats) -> tuple[Floats, Ints, Ints]:
    """For each day, find the run of zero actuals that covers most of the forecast. Return its share of the day's
    forecast, and its first and last time step. The arguments are day × time of day."""
    size = fill_nan(np.abs(prediction), 0)
    nonzero = np.abs(actual) > ZERO_SHARE * size
    lost = np.where(nonzero, 0, size).cumsum(axis=1)
    stretch = lost - np.maximum.accumulate(np.where(nonzero, lost, 0), axis=1)
    last = stretch.argmax(axis=1)
    after_nonzero = np.maximum.accumulate(np.where(nonzero, np.arange(1, nonzero.shape[1] + 1), 0), axis=1)
    first = after_nonzero[np.arange(len(last)), last]
    # With one row a day there is no part of the day to lose, and a zero is a matter of level.
    share = ratio(stretch.max(axis=1), size.sum(axis=1)) if actual.shape[1] > 1 else np.full(len(last), np.nan)
    return share, first, last
