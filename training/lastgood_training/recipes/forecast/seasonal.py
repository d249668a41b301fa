"""The learners' inputs for weekly, monthly and quarterly data.

The window before each origin is seasonally adjusted by classical decomposition. The base forecast is the mean of the
Theta method and damped-trend exponential smoothing, which are fitted for all origins at once by grid search.
"""

from dataclasses import dataclass

import numpy as np

from lastgood_core.arrays import (
    Floats,
    Ints,
    Mask,
    decay,
    fill_nan,
    forward_fill,
    nan_mean,
    nan_median,
    ratio,
    rolling_mean,
    take,
)
from lastgood_training.metadata import Feature
from lastgood_training.recipes.forecast.features import holiday_inputs
from lastgood_training.recipes.forecast.panel import Inputs, NamedColumns, Panel, Requests
from lastgood_training.recipes.forecast.spikes import without_spike

# Seasonal naive, Theta, damped trend, seasonal naive with drift, and last year's mean with the long-run trend.
LOCAL_PRIOR = (0.04, 0.46, 0.34, 0.06, 0.1)
_DAMPING = {"week": 0.9, "month": 0.96, "quarter": 0.92}
_SEASON_HALF_LIFE = 3  # years
# Rows of smoothing weights: that of the level, and that of the trend.
_SIMPLE = np.array([[0.05, 0.12, 0.25, 0.4, 0.6, 0.8, 1.0], [0.0] * 7], dtype=np.float32)
_DAMPED = np.array([[0.1, 0.25, 0.5, 0.5, 0.8, 1.0, 1.0], [0.005, 0.02, 0.02, 0.1, 0.06, 0.1, 0.4]], dtype=np.float32)


@dataclass(frozen=True)
class _Smoothed:
    """Each origin's state after exponential smoothing, averaged over the grid by likelihood."""

    level: Floats
    trend: Floats
    alpha: Floats
    error: Floats  # the mean absolute error one step ahead


@dataclass(frozen=True)
class _SeasonWindow:
    """The history before each forecast origin, oldest first, scaled by the series' size and seasonally decomposed."""

    periods: Ints  # origin × period, as are the next two
    target: Floats
    adjusted: Floats
    unit: Floats  # by origin, as are the next two
    multiplicative: Mask
    strength: Floats  # the share of the measured season that is not noise
    season: Floats  # origin × phase, in logarithms where it is multiplicative
    raw_season: Floats  # before it was shrunk

    @staticmethod
    def before(panel: Panel, series: Ints, origin: Ints) -> "_SeasonWindow":
        length, cycle, target = panel.layout.window, panel.layout.calendar.season, panel.target[:, :, 0]
        gap = np.isnan(take(target, series[:, None], origin[:, None] - 1 - np.arange(length))).argmin(axis=1)
        periods = (origin - gap)[:, None] + np.arange(-length, 0)
        past = take(target, series[:, None], np.where(periods < origin[:, None] - length, -1, periods))
        past = without_spike(past[:, :, None], cycle)[:, :, 0]
        past[:, -1] = fill_nan(past[:, -1], panel.summary.usual[series, 0])
        size = nan_mean(np.abs(past[:, -2 * cycle :]), 1)
        unit = np.where(size > 0, size, 1)
        past /= unit[:, None]
        positive = (np.fmin.reduce(past, axis=1) > 0.02)[:, None]
        season, raw_season, strength = _decompose(np.where(positive, np.log(past.clip(0.02)), past), cycle)
        every_year = np.tile(season, length // cycle)
        adjusted = np.where(positive, past / np.exp(every_year.clip(-9, 9)), past - every_year)
        return _SeasonWindow(periods, past, adjusted, unit, positive[:, 0], strength, season, raw_season)


def seasonal_inputs(panel: Panel, future: Panel, requests: Requests, features: list[Feature]) -> Inputs:
    """Compute simple per-series forecasts and the other model inputs for each requested week, month or quarter.
    Past targets and features come from `panel`, and the forecast periods' features from `future`."""
    series, origin, at = requests.origins()
    layout, window = panel.layout, _SeasonWindow.before(panel, series, origin)
    length, cycle, past, adjusted = layout.window, layout.calendar.season, window.target, window.adjusted
    count = (~np.isnan(past)).sum(axis=1).astype(np.float32)
    lead = requests.period - window.periods[at, -1] - 1
    steps, phase, short = (lead + 1).astype(np.float32), lead % cycle, max(cycle // 4, 2)
    season, multiplicative = window.season[at, phase], window.multiplicative[at]
    factor, term = np.where(multiplicative, np.exp(season.clip(-9, 9)), 1), np.where(multiplicative, 0, season)

    # The local forecasts.
    damping = _DAMPING[layout.calendar.period]
    slope, recent_slope = (_slope(adjusted, memory) * (count / (count + cycle / 2)) ** 2 for memory in (np.inf, cycle))
    simple, damped = _smooth(adjusted, _SIMPLE, slope / 2, 1.0), _smooth(adjusted, _DAMPED, slope, damping)
    theta = (simple.level[at] + steps * simple.trend[at]) * factor + term
    holt = (damped.level[at] + damped.trend[at] * damping * (1 - damping**steps) / (1 - damping)) * factor + term
    naive = fill_nan(forward_fill(past.reshape(len(past), -1, cycle), 1)[at, -1, phase], past[at, -1])
    changes = past[:, cycle:] - past[:, :-cycle]
    recent_growth, growth = (fill_nan(nan_mean(changes[:, -span:], 1), 0.0)[at] for span in (short, cycle))
    drifting = naive + (recent_growth + growth) / 2 * factor * (1 + 0.5 * (lead // cycle))
    from_mean = (nan_mean(adjusted[:, -cycle:], 1)[at] + slope[at] * (steps + cycle / 2)) * factor + term

    # The scale mixes the error of seasonal naive with that of smoothing, which grows with the lead.
    step_error = simple.error + 0.2 * decay(count, 1) * (count < 8) * (past[:, -1] != 0)
    naive_error = fill_nan(
        nan_mean(np.abs(changes), 1, decay(np.arange(length - cycle)[::-1], 2 * cycle)), 2 * step_error
    )
    scale = (0.3 * naive_error[at] + 0.7 * step_error[at] * np.sqrt(1 + lead * simple.alpha[at] ** 2)) * np.sqrt(factor)
    repeats = ((naive_error == 0) & ((~np.isnan(changes)).sum(axis=1) >= cycle))[at]
    base, scale = np.where(repeats, naive, (theta + holt) / 2), np.where(repeats | (scale < 1e-6), 0, scale)

    local: NamedColumns = {
        "seasonal_naive": naive,
        "theta": theta,
        "damped_trend": holt,
        "naive_with_drift": drifting,
        "year_mean_with_trend": from_mean,
    }

    spans = {"recent": short + 1, "half_year": 2 * short, "year": cycle, "two_years": 2 * cycle, "whole_window": length}
    levels = {f"lag_{back}": adjusted[:, -back] for back in (1, 2, 3)}
    levels |= {f"mean_{name}": nan_mean(adjusted[:, -span:], 1) for name, span in spans.items()}
    levels["median_recent"] = nan_median(adjusted[:, -max(short, 5) :], 1)
    level = (simple.level + damped.level) / 2
    # What the decomposition left over at and around this phase in the last years, and around the origin a year ago.
    left = adjusted - rolling_mean(adjusted, cycle // 2, cycle // 2)
    shifts = {"1y": 0, "1y_period_before": -1, "1y_period_after": 1, "2y": -cycle, "3y": -2 * cycle}
    seasons = {"season_at_period": season, "season_at_origin": window.season[at, -1]}
    for name, shift in (("period_before", -1), ("at_period", 0), ("period_after", 1)):
        seasons[f"raw_season_{name}"] = window.raw_season[at, (phase + shift) % cycle] - season
    departures: NamedColumns = {
        **{f"level_{name}": (values - level)[at] * factor for name, values in levels.items()},
        "trend_whole_window": slope[at] * steps * factor,
        "trend_recent": recent_slope[at] * steps * factor,
        "growth_recent": recent_growth * factor * steps / cycle,
        "growth_last_year": growth * factor * steps / cycle,
        "growth_of_all_series": np.minimum(steps / cycle, 2) * np.minimum(np.abs(base) * 0.03, scale),
        **{f"remainder_{name}": take(left, at, length - cycle + phase + one) * factor for name, one in shifts.items()},
        "remainder_1y_at_origin": left[at, -cycle - 1] * factor,
        "remainder_1y_before_origin": nan_mean(left[:, -cycle - short : -cycle], 1)[at] * factor,
        **{name: values * np.where(multiplicative, base, 1) for name, values in seasons.items()},
    }

    angle = layout.year_angle(panel.first + requests.period)
    zeros = nan_mean(np.where(np.isnan(past), np.nan, past == 0)[:, -2 * cycle :], 1)[at]
    recent_error = fill_nan(nan_mean(np.abs(np.diff(adjusted[:, -short - 2 :], axis=1)), 1), step_error)
    errors = {"naive": naive_error, "damped_trend": damped.error, "recent": recent_error}
    context: NamedColumns = {
        "log_lead": np.log(steps),
        "year_angle": angle,
        "share_of_zeros": zeros,
        "log_relative_error": np.log(scale + 1e-3),
        "theta_alpha": simple.alpha[at],
        "damped_trend_alpha": damped.alpha[at],
        "season_strength": window.strength[at],
        "log_periods_of_history": np.log(count)[at],
        **{f"{name}_error_over_usual": ratio(values, step_error)[at] for name, values in errors.items()},
        **holiday_inputs(panel.holidays[requests.period]),
    }
    given: NamedColumns = {}
    for number, feature in enumerate(features):
        ahead = future.features[number][:, :, 0]
        context[feature.name, "value"] = given[feature.name] = ahead[requests.series, requests.period]
        if feature.static:
            continue
        # The level and the season already hold the effect of the values that they were estimated under.
        before = np.where(
            np.isnan(past), np.nan, take(panel.features[number][:, :, 0], series[:, None], window.periods)
        )
        in_level = nan_mean(before, 1, (1 - 0.99 * simple.alpha[:, None]) ** np.arange(length)[::-1])[at]
        in_season = nan_mean((before - nan_mean(before, 1)[:, None]).reshape(len(past), -1, cycle), 1)
        in_season = fill_nan(in_season[at, phase], 0.0) * window.strength[at]
        change, previous = (take(ahead, requests.series, requests.period - back) - in_level for back in (0, 1))
        size = panel.summary.feature_sizes[requests.series, number] if feature.continuous else np.ones(1)
        for what, values in {"change": change, "in_season": in_season, "change_period_before": previous}.items():
            departures[feature.name, what] = ratio(0.1 * np.abs(base) * values, size, 0.0)
        context[feature.name, "change_beyond_season"] = change - in_season

    unit, inverse = window.unit[at], ratio(np.ones_like(scale), scale, 0.0)
    weight = ratio(scale, (naive_error + 0.5 * step_error)[at], 0.0).clip(0, 4)
    unrest = ratio(recent_error, step_error, 0.0)[at] * scale * unit
    return Inputs.broadcast(
        base=base * unit,
        scale=scale * unit,
        weight=weight,
        curvature=np.zeros(1),
        lead=lead,
        farness=np.minimum(np.log(steps) / np.log(max(layout.leads, 4)), 1),
        mean=base * unit,
        zeros=zeros,
        recent_error=unrest,
        adjustment=np.abs(base - naive) * unit,
        local={name: (values - base) * inverse for name, values in local.items()},
        departures={name: values * inverse for name, values in departures.items()},
        context=context,
        features=given,
    )


def _decompose(values: Floats, cycle: int) -> tuple[Floats, Floats, Floats]:
    """Estimate the additive season of each row of `values` by classical decomposition, with `cycle` periods a year.
    Return the season shrunk for noise, the raw season, and each row's share of it that is not noise."""
    origins, length = values.shape
    half, years = cycle // 2, length // cycle

    def centred_mean(values: Floats) -> Floats:
        return (rolling_mean(values, half, half - 1) + rolling_mean(values, half - 1, half)) / 2

    # Near either end the moving average lacks part of a year, so at first it keeps its last whole value.
    first = np.isnan(values).argmin(axis=1)[:, None]
    whole = np.minimum(np.maximum(np.arange(length), first + half), length - 1 - half)
    trend = np.take_along_axis(centred_mean(values), whole, axis=1)
    weights = decay(np.arange(years)[::-1], _SEASON_HALF_LIFE)[:, None]
    for last in (False, True):
        detrended = (values - trend).reshape(origins, years, cycle)
        season = nan_mean(detrended, 1, weights)
        season = fill_nan(season - nan_mean(season, 1)[:, None], 0.0)
        if not last:
            trend = centred_mean(values - np.tile(season, years))

    counts = (~np.isnan(detrended)).sum(axis=1)
    freedom = (counts - 1).clip(0).sum(axis=1)
    noise = ratio(np.nansum(np.square(detrended - season[:, None]), axis=(1, 2)), freedom - 1, np.inf)
    noise = (noise / counts.mean(axis=1).clip(1, 7))[:, None].astype(np.float32)

    def kept(part: Floats, noise: Floats) -> Floats:
        return (1 - ratio(noise, np.square(part).mean(axis=1, keepdims=True), 1.0)).clip(0, 1)

    strength = kept(season, noise)
    if cycle <= 12:
        return season * strength, season, strength[:, 0]
    # Neighbouring weeks share most of their season. One that stands far out, as Christmas does, keeps its own.
    smooth = nan_median(np.stack([np.roll(season, shift, axis=1) for shift in range(-2, 3)]), 0)
    rough = season - smooth
    own = np.maximum(kept(rough, noise), 1 - ratio(4 * noise, np.square(rough), 1.0))
    return smooth * kept(smooth, noise / 2) + rough * own, season, strength[:, 0]


def _slope(values: Floats, half_life: float) -> Floats:
    """Each row's least-squares slope over time, with weights that halve every `half_life` steps back."""
    time = np.where(np.isnan(values), np.nan, np.arange(-values.shape[1], 0, dtype=np.float32))
    weights = decay(np.arange(values.shape[1])[::-1], half_life)
    time -= nan_mean(time, 1, weights)[:, None]
    centred = values - values[:, -1:]
    return ratio(nan_mean(time * centred, 1, weights), nan_mean(time * time, 1, weights), 0.0)


def _smooth(values: Floats, grid: Floats, first_trend: Floats, damping: float) -> _Smoothed:
    """Fit Holt's exponential smoothing at each point of the grid, and average by likelihood. Gaps are skipped."""
    origins, length = values.shape
    present = ~np.isnan(values)
    first = present.argmax(axis=1)
    start = nan_mean(take(values, np.arange(origins)[:, None], first[:, None] + np.arange(3)), 1)
    alpha, beta = grid[:, :, None]
    level, trend = np.tile(start, (len(alpha), 1)), np.tile(first_trend, (len(alpha), 1))
    loss = np.zeros_like(level)
    recency = decay(np.arange(length)[::-1], length / 3)
    columns, scored = (
        fill_nan(values, 0.0).T.copy(),
        (present & (np.arange(length) > first[:, None])).T.astype(np.float32),
    )
    for step in range(int(first.min()) + 1, length):
        running = step > first
        trend *= np.where(running, np.float32(damping), np.float32(1))
        level += trend * running
        error = (columns[step] - level) * scored[step]
        level += alpha * error
        trend += beta * error
        loss += recency[step] * np.abs(error)
    evidence = (recency.astype(float) @ scored).astype(np.float32)
    best = loss.min(axis=0)
    likelihood = ratio(np.broadcast_to(best, loss.shape), loss, 1.0) ** evidence
    likelihood /= likelihood.sum(axis=0)
    level, trend, alpha = ((likelihood * state).sum(axis=0) for state in (level, trend, alpha))
    return _Smoothed(level, trend, alpha, ratio(best, evidence, 0.0))
