"""The learners' inputs for data that is daily or finer.

The local forecasts start from a profile: the recent mean at each slot on days of a like type, adjusted for the effects
of the calendar and the features. They differ in how long they remember, from the last hour to earlier years.
"""

from dataclasses import dataclass, replace

import numpy as np

from lastgood_core.arrays import Floats, Ints, Mask, decay, fill_nan, nan_mean, nan_median, ratio, rolling_mean, take
from lastgood_training.grid import weekday
from lastgood_training.metadata import Feature
from lastgood_training.panel import PanelLayout
from lastgood_training.recipes.forecast.autoregression import autoregression
from lastgood_training.recipes.forecast.effects import DAY_TYPE_NAMES, DAY_TYPES, UNLIKE_ANY_WEEKDAY, Effects
from lastgood_training.recipes.forecast.features import feature_columns, holiday_inputs
from lastgood_training.recipes.forecast.panel import InputName, Inputs, NamedColumns, Panel, Requests
from lastgood_training.recipes.forecast.spikes import without_spike
from lastgood_training.recipes.forecast.yearly import REFERENCE_DAYS, yearly_changes

# Pairs of constants are for data with one row a day, and for finer data.
_PROFILE_HALF_LIFE = (21, 14)
_LEVEL_HALF_LIFE = (5, 1.7)
_ODD_DAY = (4, 2.5)  # A day this many times as far from the profile as usual counts half.
_MOST_RESPONSE = 1.4
_STEPS_A_DAY = 12  # The last hours' level fades within hours, so finer data counts its leads in steps of two hours.
_WIDEN = 0.12
_LEVEL_SHARE = 0.8  # of the newest days' error, which the base forecast takes up


@dataclass(frozen=True)
class _DayWindow:
    """The recent days before each forecast origin, newest first, as arrays of origin × day × time of day."""

    target: Floats
    present: Mask
    effect: Floats  # a factor, or for a signed target a term
    types: Floats  # origin × day type × day, one-hot
    signed: bool

    def mean(self, values: Floats, weights: Floats) -> Floats:
        """The weighted mean over days with a target, as origin × day type × slot. `weights` ends in an axis of days."""
        known = self.present & ~np.isnan(values)
        return ratio(weights @ np.where(known, values, 0), weights @ known.astype(np.float32))

    def profile(self, weights: Floats) -> Floats:
        """The weighted mean target by origin × day type × time of day, with calendar and feature effects taken out."""
        if self.signed:
            return self.mean(self.target - self.effect, weights)
        return ratio(weights @ np.where(self.present, self.target, 0), weights @ (self.present * self.effect))

    def with_effect(self, profile: Floats, effect: Floats) -> Floats:
        return profile + effect if self.signed else profile * effect

    def fitted(self, profile: Floats) -> Floats:
        return self.with_effect(self.types.transpose(0, 2, 1) @ fill_nan(profile, 0.0), self.effect)


class _Origins:
    """Statistics of the recent days, such as the mean daily curve and its errors, for each series and forecast origin.
    They do not depend on the day to forecast. Each array's first axis is the pair of series and origin."""

    def __init__(self, panel: Panel, effects: Effects, series: Ints, origin: Ints) -> None:
        kind, slots = panel.kind, panel.layout.slots
        days = origin[:, None] - 1 - np.arange(panel.layout.window)
        self.cells, usual = (series[:, None], days.clip(0)), panel.summary.usual[series]
        factors = 1.0 if kind.signed else np.exp(effects.effect[self.cells])
        delivered = take(panel.target, series[:, None], days)
        past = without_spike(delivered, panel.layout.calendar.season, factors)
        self.has_spike = np.asarray((np.abs(past) < np.abs(delivered)).any(axis=(1, 2)))
        self.seen = np.asarray((present := ~np.isnan(past)).any(axis=2))
        self.days_seen = self.seen.sum(axis=1, dtype=np.float32)[:, None]
        self.age = age = (self.seen.cumsum(axis=1) - self.seen).astype(np.float32)  # in days that have targets
        self.usual = usual + fill_nan(nan_mean(past - usual[:, None], (1, 2)), 0.0)[:, None] * (usual != 0)
        centre = nan_mean(past, (1, 2))[:, None, None] if kind.signed else 0
        self.size = fill_nan(nan_mean(np.abs(past - centre), (1, 2)), np.abs(usual).mean(axis=1))[:, None]
        self.floor = 0.03 * self.size + (0.3 if kind.whole else 1e-20)

        types = (effects.day_type[self.cells][:, None] == np.arange(DAY_TYPES)[:, None]).astype(np.float32)
        self.signed, self.response = kind.signed, np.ones_like(self.size)
        window = _DayWindow(past, present, self.effect(effects.effect[self.cells]), types, kind.signed)
        self.response = _response(window, types if panel.features else np.ones_like(types))
        self.window = window = replace(window, effect=self.effect(effects.effect[self.cells]))
        self.alike = _likeness(window, effects.likeness) @ types
        without_effects = replace(window, effect=np.full_like(past, not kind.signed))
        self.alike_unadjusted = _likeness(without_effects, effects.likeness) @ types

        # A storm or an outage says little about the days after it, so days far from the rest count for less.
        recency = decay(age, _PROFILE_HALF_LIFE[slots > 1])
        oddness = nan_mean(np.abs(past - window.fitted(window.profile(self.alike * recency[:, None]))), 2)
        limit = nan_mean(oddness, 1)[:, None] * _ODD_DAY[slots > 1] + 0.5 * kind.whole
        self.trust = 1 / (1 + ratio(fill_nan(oddness, 0.0), limit, 0.0) ** 4)
        self.weights = (self.trust * recency)[:, None]
        self.profile = window.profile(self.alike * self.weights)
        self.fitted = window.fitted(self.profile)

        self.errors = past - self.fitted
        units = np.where(present, (self.size[:, None] if kind.signed else np.abs(self.fitted)) + self.floor[:, None], 0)
        self.relative_errors = ratio(self.errors, units).clip(-3, 3)
        self.day_errors, self.day_units = fill_nan(self.errors, 0.0).sum(axis=2), units.sum(axis=2)
        recency = decay(age, 14)[:, :, None]
        mean_unit = nan_mean(np.where(present, units, np.nan), (1, 2), recency)[:, None]
        self.mean_unit = fill_nan(mean_unit, self.size + self.floor)
        # A profile of a few days fits them too well, so a short history adds to the error.
        doubt = 0.3 * self.size * decay(self.days_seen, 2) * (self.days_seen < 14)
        slot_error = rolling_mean(nan_mean(np.abs(self.errors), 1, recency), slots // 24, slots // 24)
        self.error = fill_nan(nan_mean(slot_error, 1), 0.0)[:, None] + doubt
        self.slot_error = fill_nan(slot_error + doubt, self.error)
        self.recent_error = fill_nan(nan_mean(nan_mean(np.abs(self.errors), 2), 1, decay(age, 2))[:, None], self.error)
        weekly_changes = np.abs(past[:, 7:] - past[:, :-7])
        self.repeats = ((nan_mean(weekly_changes, (1, 2)) == 0) & (self.days_seen[:, 0] >= 14))[:, None]

    def effect(self, scores: Floats, at: Ints | slice = slice(None)) -> Floats:
        """Turn scores of calendar and feature effects into factors on the target or, if it is often negative, terms.
        Each is scaled by how strongly its series responds. `at` picks the origin of each row of `scores`."""
        shape = (-1,) + (1,) * (scores.ndim - 1)
        scores = scores * self.response[at].reshape(shape)
        return scores * self.size[at].reshape(shape) if self.signed else np.exp(scores)

    def level_shift(self, weights: Floats | Mask) -> Floats:
        """For each origin, how far the weighted recent days lay above their fitted values, as a relative error."""
        shift = ratio((self.day_errors * weights).sum(axis=1), (self.day_units * weights).sum(axis=1), 0.0)
        return shift.clip(-3, 3)[:, None]


def local_prior(layout: PanelLayout) -> tuple[float, ...]:
    """The prior blend weights of the simple per-series forecasts of daily or finer data, in `daily_inputs`' order."""
    return (0.2, 3, 1, 0.5, 1, 0.5, 0.3, 0.3, 1, 3, 1, 1) if layout.slots > 1 else (0.2, 1, 1, 1, 1, 1, 1, 1)


def daily_inputs(
    history: tuple[Panel, Effects], future: tuple[Panel, Effects], requests: Requests, features: list[Feature]
) -> Inputs:
    """Compute simple per-series forecasts and the other model inputs for each requested day, in daily or finer data.
    Past targets and features come from `history`, and the forecast days' features from `future`."""
    panel, (series, origin, at) = history[0], requests.origins()
    origins, slots = _Origins(*history, series, origin), panel.layout.slots
    window, age, trust, floor, error = origins.window, origins.age, origins.trust, origins.floor[at], origins.error[at]
    day_type, lead = future[1].day_type[requests.series, requests.period], requests.period - requests.origin
    effect = origins.effect(future[1].effect[requests.series, requests.period], at)
    profile = fill_nan(window.with_effect(origins.profile[at, day_type], effect), origins.usual[at])

    def adjusted(weights: Floats) -> Floats:
        return fill_nan(window.with_effect(window.profile(weights)[at, day_type], effect), profile)

    def unit_of(values: Floats) -> Floats:
        return (np.broadcast_to(origins.size[at], values.shape) if window.signed else np.abs(values)) + floor

    # The local forecasts.
    shift = origins.level_shift(trust * decay(age, _LEVEL_HALF_LIFE[slots > 1]))[at]
    shifted = profile + _LEVEL_SHARE * shift * unit_of(profile)
    unit = unit_of(shifted)
    weeks_back = (6 - lead % 7)[:, None] + np.arange(0, panel.layout.window, 7)
    same_weekday = window.target[at[:, None], weeks_back]
    newest = np.isnan(same_weekday).argmin(axis=1)[:, None]
    naive = fill_nan(np.take_along_axis(same_weekday, newest, 1)[:, 0], profile)
    iterated, iterated_error = autoregression(np.where(window.present, window.target, origins.fitted), at, lead)
    advantage = ratio(iterated_error, origins.error, 1.0)[at]
    share = ((0.9 - advantage) / 0.5).clip(0, 1) * (origins.days_seen[at] >= 21)
    base = np.where(origins.repeats[at], naive, shifted + share * (iterated - shifted))
    capped = np.flatnonzero(origins.has_spike[at])
    yearly = yearly_changes(panel, requests, origins.size[at, 0], floor[:, 0], capped, window.target[at[capped]])
    errors = _recent_errors(origins, at, weeks_back[:, 0])

    def moved(values: Floats, relative_change: Floats) -> Floats:
        return values + relative_change * unit_of(values)

    def with_features(values: Floats) -> Floats:
        """A forecast from the raw targets, changed as the day's effects change the profile."""
        return moved(values, ((profile - plain) / unit_of(plain)).clip(-3, 3)) if features else values

    plain = fill_nan(window.mean(window.target, origins.alike_unadjusted * origins.weights)[at, day_type], profile)
    four_weeks = moved(profile, origins.level_shift(age < REFERENCE_DAYS)[at])
    local: NamedColumns = {
        "seasonal_naive": naive,
        "smoothed_level": base,
        "autoregression": with_features(iterated),
        "same_weekday_median": with_features(nan_median(same_weekday[:, :6], 1)),
        "last_days_level": moved(profile, errors["error_last_day"]),
        "median_level": moved(profile, errors["error_median_28d"]),
        "season_of_earlier_years": moved(four_weeks, yearly["yearly_season_change"][:, None]),
        "week_of_earlier_years": moved(four_weeks, yearly["yearly_week_change"][:, None]),
    }
    if slots > 1:
        newest = origins.errors[np.arange(len(age)), origins.seen.argmax(axis=1)]
        rise = nan_mean((newest - origins.errors[:, 1])[:, -max(slots // 24, 1) :], 1)
        local["last_hours_level"] = moved(profile, errors["error_last_1h"])
        # A day that its features close, or more than halve, takes up less of the errors of the days before it.
        uptake = np.minimum(2 * unit_of(profile) / unit_of(plain), 1)
        local["slot_regression"] = profile + uptake * _slot_regression(origins, at, lead, day_type)
        local["last_days_curve"] = moved(profile, errors["slot_error_last_day"])
        local["last_days_curve_from_last_hour"] = profile + uptake * (newest + rise[:, None])[at]
    yearly = {name: values[:, None] * unit for name, values in yearly.items()}

    # The scale mixes the errors at this slot with errors in proportion to the forecast.
    height = unit / origins.mean_unit[at]
    weight = 0.3 * ratio(origins.slot_error[at], error, 0.0) + 0.1 + 0.6 * height.clip(0, 10) ** 0.8
    # It is wider where earlier years had a large change, which would otherwise look like an outlier.
    weight = np.hypot(
        weight, _WIDEN * ratio(fill_nan(np.fmax.reduce(np.abs([*yearly.values()])), 0.0), error, 0.0).clip(0, 50)
    )
    narrowing = 1 + share * (np.minimum(advantage * np.sqrt(lead + 1, dtype=np.float32)[:, None], 1.5) - 1)
    scale = np.where((error > 1e-6 * origins.size[at]) & ~origins.repeats[at], weight * error * narrowing, 0)
    inverse = ratio(np.ones_like(scale), scale, 0.0)

    fast, last = decay(age, 2.5)[:, None], decay(age, 0.5)[:, None]
    profiles: NamedColumns = {
        "raw_profile": plain,
        "profile_whole_window": adjusted(origins.alike * trust[:, None]),
        "profile_recent": adjusted(origins.alike * (trust[:, None] * fast)),
        "profile_last_day": adjusted(origins.alike * last),
        "profile_same_day_type": adjusted((window.types + 1e-4) * origins.weights),
        "profile_all_day_types": adjusted(np.ones_like(window.types) * origins.weights),
    }
    changes = {name: values - shifted for name, values in profiles.items()}
    changes |= {name: values * unit for name, values in errors.items()}
    if slots > 1:
        changes["profile_smoothed"] = rolling_mean(shifted, 1, 1) - shifted
    departures = {name: values * ((1 - share) * inverse) for name, values in changes.items()}
    departures |= {name: values * inverse for name, values in yearly.items()}

    lead = (lead + origins.seen.argmax(axis=1)[at])[:, None]
    steps = lead if slots == 1 else (lead + np.arange(slots) / slots) * _STEPS_A_DAY
    horizon = max(panel.layout.leads, 4) if slots == 1 else panel.layout.leads * _STEPS_A_DAY + 1
    zeros = fill_nan(nan_mean(np.where(window.present, window.target == 0, np.float32(np.nan)), 1), 0.0)[at]
    unrest = ratio(origins.recent_error[at], error, 0.0)
    context: NamedColumns = {
        "log_lead": np.log1p(lead),
        "share_of_zeros": zeros,
        "log_relative_error": np.log(scale / unit + 1e-3),
        "base_over_recent_mean": height,
        "base_error_over_usual": weight,
        "recent_error_over_usual": unrest,
        "autoregression_error_over_usual": advantage,
        "log_base_forecast": np.log1p(np.abs(base)),
        "log_days_of_history": np.log1p(origins.days_seen.clip(0, 21))[at],
        **_calendar(*future, requests),
    }
    given: NamedColumns = {}
    for feature, cube, ahead in zip(features, panel.features, future[0].features, strict=True):
        values = given[feature.name] = ahead[requests.series, requests.period]
        context.update([*feature_columns(feature, values, ahead[requests.series, requests.period - 1]).items()][:3])
        if feature.continuous:
            change = values - window.mean(cube[origins.cells], origins.alike_unadjusted * origins.weights)[at, day_type]
            context[feature.name, "change"] = change
            if feature.within_day:
                context[feature.name, "day_mean_change"] = nan_mean(change, 1)[:, None]

    memory = decay(age, 28)[:, None]
    mean = adjusted((window.types + 0.3 * origins.alike) * memory + 1e-4)
    return Inputs.broadcast(
        base=base,
        scale=scale,
        weight=weight,
        curvature=np.zeros(1) if window.signed else scale / (np.abs(base) + floor),
        lead=lead,
        farness=np.minimum(np.log1p(steps) / np.log(horizon), 1),
        mean=mean,
        zeros=zeros,
        recent_error=unrest * scale,
        adjustment=np.abs(base - plain),
        local={name: fill_nan(values - base, 0.0) * inverse for name, values in local.items()},
        departures=departures,
        context=context,
        features=given,
    )


def _slot_regression(origins: _Origins, at: Ints, lead: Ints, day_type: Ints) -> Floats:
    """Predict each time of day's departure from the usual daily curve, by a ridge regression for each forecast day.

    The regressors are the last known day's departures: at that time, in its last hour and over the whole day.
    """
    _, length, slots = origins.errors.shape
    errors = fill_nan(origins.errors, 0.0).transpose(0, 2, 1).astype(float)
    last_hour, day = (errors[:, -count:].mean(axis=1, keepdims=True) for count in (max(slots // 24, 1), slots))
    table = np.stack(np.broadcast_arrays(errors, last_hour, day), axis=1).transpose(0, 3, 2, 1)
    days = np.arange(length) + lead[:, None] + 1
    known = (days < length) & origins.seen[at] & origins.seen[at[:, None], days.clip(0, length - 1)]
    earlier = table[at[:, None], days.clip(0, length - 1)].transpose(0, 2, 3, 1)  # request × slot × regressor × day
    weights = origins.weights[at, 0] * known
    weighted = earlier * np.sqrt(weights)[:, None, None]
    gram = weighted @ earlier.swapaxes(2, 3)
    gram += np.eye(3) * (0.02 * gram.diagonal(axis1=2, axis2=3)[..., None] + 1e-30)
    slopes = np.linalg.solve(gram, weighted @ errors[at][..., None])[..., 0]
    # The profile of this type of day already holds whatever went before such days in the window.
    alike = origins.alike[at, day_type] * weights
    usual = (earlier @ ratio(alike, alike.sum(axis=1, keepdims=True), 0.0)[:, None, :, None])[..., 0]
    return np.asarray((slopes * (table[at, 0] - usual)).sum(axis=2), dtype=np.float32)


def _recent_errors(origins: _Origins, at: Ints, same_weekday: Ints) -> NamedColumns:
    """Model inputs that say how far the newest days and hours lay from the usual daily curve, as relative errors.
    `at` is each forecast's origin, and `same_weekday` the place of its weekday among the days before, newest first."""
    age, slots, week_ago = origins.age, origins.errors.shape[2], origins.relative_errors[at, same_weekday]
    by_day = ratio(origins.day_errors, origins.day_units).clip(-3, 3)
    weights = {"last_day": age == 0, "day_before_last": age == 1, "recent": decay(age, 2), "7d": age < 7}
    columns: NamedColumns = {f"error_{name}": origins.level_shift(one) for name, one in weights.items()}
    columns |= {f"error_median_{span}d": nan_median(by_day[:, :span], 1)[:, None] for span in (7, 28)}
    if slots > 1:
        newest = columns["slot_error_last_day"] = origins.relative_errors[
            np.arange(len(age)), origins.seen.argmax(axis=1)
        ]
        for hours in (1, 4):
            columns[f"error_last_{hours}h"] = nan_mean(newest[:, -max(slots * hours // 24, 1) :], 1)[:, None]
    by_request = {name: values[at] for name, values in columns.items()}
    return by_request | {"slot_error_same_weekday": week_ago, "error_same_weekday": nan_mean(week_ago, 1)[:, None]}


def _calendar(panel: Panel, effects: Effects, requests: Requests) -> NamedColumns:
    slots, days = panel.layout.slots, panel.first + requests.period
    day_type, day_before = (effects.day_type[requests.series, requests.period - back] for back in (0, 1))
    by_day: dict[InputName, Floats | Ints | Mask] = {
        "day_type": day_type,
        "day_type_before": day_before,
        "day_of_week": weekday(days),
        "unlike_its_weekday": day_type != weekday(days),
        "day_of_year": panel.layout.day_of_year(days),
        **{f"like_{name}": day_type == one for one, name in enumerate(DAY_TYPE_NAMES)},
        **holiday_inputs(panel.holidays[requests.period]),
    }
    if slots == 1:
        dates = days.astype("datetime64[D]")
        by_day["day_of_month"] = (dates - dates.astype("datetime64[M]")).astype(np.float32)
    columns: NamedColumns = {name: values[:, None].astype(np.float32) for name, values in by_day.items()}
    columns["slot"] = np.arange(slots, dtype=np.float32)
    return columns


def _response(window: _DayWindow, weights: Floats) -> Floats:
    """How far each series follows the effects that all share, as a regression slope, shrunk towards 1."""
    fitted, by_day = window.fitted(window.profile(weights)), window.types.transpose(0, 2, 1)
    expected, actual = (
        np.where(window.present, values - by_day @ fill_nan(window.mean(values, weights), 0.0), 0).astype(float)
        for values in (fitted, window.target)
    )
    pairs = (expected, expected), (expected, actual), (actual, actual)
    spread, product, total = (np.einsum("ods,ods->o", one, other) for one, other in pairs)
    # A day counts as one observation, since its slots err together.
    noise = (total - ratio(product**2, spread, 0.0)).clip(0) / window.present.any(axis=2).sum(axis=1).clip(1)
    prior = noise / 0.2**2
    slope = np.where(window.present.any(axis=2).sum(axis=1) >= 7, ratio(product + prior, spread + prior, 1.0), 1.0)
    return slope.clip(0, _MOST_RESPONSE).astype(np.float32)[:, None]


def _likeness(window: _DayWindow, shared: Floats) -> Floats:
    """The similarity of day types, as origin × day type × day type: 1 if they differ only by noise, down to 0.

    It is weighed with the likeness that all series share, which alone decides for a type that has hardly occurred.
    """
    origins, length, slots = window.target.shape
    errors = window.target - window.with_effect(window.profile(np.ones_like(window.types[:, :1])), window.effect)
    weeks = errors.reshape(origins, length // 7, 7, slots)
    errors = (weeks - nan_mean(weeks, 2)[:, :, None]).reshape(errors.shape)
    curves = fill_nan(window.mean(errors, window.types), 0.0)
    noise = fill_nan(nan_mean(np.square(errors - window.types.transpose(0, 2, 1) @ curves, dtype=float), (1, 2)), 0.0)
    days = (window.types @ window.present.mean(axis=2, keepdims=True))[:, :, 0].clip(0.5)
    products = curves.astype(float) @ curves.transpose(0, 2, 1) / slots
    squares = products.diagonal(axis1=1, axis2=2)
    distances = squares[:, :, None] + squares[:, None] - 2 * products
    by_chance = noise[:, None, None] * (1 / days[:, :, None] + 1 / days[:, None]) + 1e-30
    likeness: Floats = np.exp(-(distances / by_chance - 1).clip(0, 50) / 1.5, dtype=np.float32)
    rare = (window.types @ window.present.any(axis=2, keepdims=True))[:, :, 0] < 2
    rare[:, UNLIKE_ANY_WEEKDAY] = True
    return np.where(rare[:, :, None] | rare[:, None], shared, likeness * (0.1 + 0.9 * shared)) + 1e-4
