"""Fits the `forecast` recipe. Time and memory are bounded by sampling: first series, then origins and leads."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, decay, fill_nan, nan_mean, nan_median, ratio, stack
from lastgood_core.settings import Settings
from lastgood_training.dataset import select, series_codes
from lastgood_training.encoding import encode, learn_feature, numbers
from lastgood_training.grid import infer_grid, periods_of
from lastgood_training.metadata import Feature
from lastgood_training.panel import PanelLayout, PanelRows, mean_by
from lastgood_training.recipes.base import Model
from lastgood_training.recipes.forecast import daily, seasonal, trees, yearly
from lastgood_training.recipes.forecast.blend import Blend, fit_blend
from lastgood_training.recipes.forecast.effects import Effects, fit_effects
from lastgood_training.recipes.forecast.features import describe, public_holidays
from lastgood_training.recipes.forecast.learners import fit_learners
from lastgood_training.recipes.forecast.model import (
    CELLS_AT_ONCE,
    ForecastModel,
    ForecastState,
    batches,
    build_panel,
    feature_cubes,
    inputs_of,
    sparseness,
)
from lastgood_training.recipes.forecast.panel import (
    ForecastExamples,
    Inputs,
    Panel,
    Requests,
    SeriesSummary,
    TargetKind,
)
from lastgood_training.recipes.forecast.special_days import SpecialDays, fit_special_days, period_codes
from lastgood_training.threads import one_blas_thread

_PERIODS_TO_LEARN_FROM = (400, 2000)  # at least, however many series there are, and at most
_MOST_DAILY_MEANS = 25_000_000
_EXAMPLES = (5000, 120_000)  # at least, if the table has them, and at most
_FEWEST_EXAMPLES = 30
_VALIDATION_SHARE = 0.2
_LOCAL_PRIOR_STRENGTH, _LEARNER_PRIOR_STRENGTH = 6, 2  # A dozen weights overfit more easily than three.
# Before validation, the learners get up to this share of the weight, and half of it with so many independent targets.
_MOST_FOR_LEARNERS, _EVIDENCE_FOR_HALF = 0.8, 300


class ForecastRecipe:
    refits = True
    libraries: tuple[str, ...] = ("holidays", "lightgbm", "threadpoolctl")

    def check(self, settings: Settings) -> None:
        trees.user_params(settings.params)
        if settings.holidays:
            public_holidays(settings.holidays, range(0))

    def fit(self, rows: pd.DataFrame, settings: Settings) -> ForecastModel:
        with one_blas_thread():
            model, examples = fit_base(rows, settings)
            return model if examples is None else _learn(model, examples)

    def load(self, files: Mapping[str, bytes], settings: Settings) -> ForecastModel:
        return ForecastModel.load(files, settings)

    def history_days(self, settings: Settings) -> int | None:
        """How many of the newest days a fit needs with many series: its training span and a year before.
        It is None, meaning all, for weekly or coarser data."""
        return _PERIODS_TO_LEARN_FROM[0] + 365 if settings.period == "day" else None

    def add_series(self, model: Model, rows: pd.DataFrame) -> ForecastModel:
        assert isinstance(model, ForecastModel)
        settings, state, layout = model.settings, model.state, model.layout
        rows = select(rows, periods_of(rows, settings) < state.trained_until)
        if rows.empty:
            return model
        (codes, names), target = series_codes(rows, settings), numbers(rows[settings.target])
        own, days = state.model_copy(update={"series": names}), model.summary.daily_means.shape[1]
        summary, special = _summarise(PanelRows.locate(rows, codes, layout), target, own, settings, days)
        added = TargetKind.of(target)
        widened = {"negative": state.kind.negative or added.negative, "whole": state.kind.whole and added.whole}
        return replace(
            model,
            state=state.model_copy(
                update={"series": state.series + names, "kind": state.kind.model_copy(update=widened)}
            ),
            summary=model.summary.joined(summary, _MOST_DAILY_MEANS),
            special_days=model.special_days.joined(special),
        )


RECIPE = ForecastRecipe()


def fit_base(frame: pd.DataFrame, settings: Settings) -> tuple[ForecastModel, ForecastExamples | None]:
    """Fit the forecaster's first stage, a blend of simple per-series forecasts.
    Return it with the examples on which the second stage learns its errors, or with None if they are too few."""
    layout, random = PanelLayout(settings.calendar, infer_grid(frame, settings)), np.random.default_rng(0)
    codes, names = series_codes(frame, settings)
    rows, target = PanelRows.locate(frame, codes, layout), numbers(frame[settings.target])
    series, span = _sample_series(rows, len(names), layout, random)
    sample = rows.of(series, span)

    encodings = _learn_encodings(rows, target, settings)
    cubes = feature_cubes(sample, encodings, (len(series), len(span), layout.slots))
    state = ForecastState(
        grid=layout.grid,
        kind=TargetKind.of(target),
        features=[describe(feature, cube, layout) for feature, cube in zip(encodings, cubes, strict=True)],
        series=names,
        trained_until=span.stop,
    )
    years = int(np.clip(_MOST_DAILY_MEANS // ((len(names) + 1) * 400), 1, 3))
    days = min(365 * years + yearly.YEAR_MARGIN_DAYS, span.stop - int(rows.period.min()))
    summary, special = _summarise(rows, target, state, settings, days if settings.period == "day" else 0)
    panel = build_panel(sample, cubes, span, settings, state, summary[series], special[series])
    effect_model, effects = fit_effects(panel, state.features) if settings.period == "day" else (None, None)

    local_blend = Blend.fixed(daily.local_prior(layout) if settings.period == "day" else seasonal.LOCAL_PRIOR)
    # Past this many, more examples cost time and add no accuracy.
    examples = _examples(panel, effects, state.features, int(np.clip(70 * len(frame) ** 0.5, *_EXAMPLES)), random)
    if examples:
        # A local forecast reads nothing after its origin, so every example is out of sample for it.
        local_blend = fit_blend(local_blend, examples.inputs.local, examples, _LOCAL_PRIOR_STRENGTH)
        weights = local_blend.weights(examples.inputs.farness)
        examples = replace(examples, inputs=examples.inputs.rebased(weights))
    model = ForecastModel(settings, state, summary, special, effect_model, local_blend, None, Blend.fixed((1,)))
    return model, examples


def _learn(model: ForecastModel, examples: ForecastExamples) -> ForecastModel:
    """Add the second stage to a forecaster: a linear model and trees that correct its base forecast, their blend
    weights, and the mean's offset from the median. With too few examples it is returned unchanged."""
    older = examples.period < np.quantile(examples.period, 1 - _VALIDATION_SHARE)
    if older.sum() < _FEWEST_EXAMPLES:
        return model
    learners, validation = fit_learners(examples, older, trees.user_params(model.settings.params))
    evidence = examples.evidence * model.layout.slots**0.5
    share = _MOST_FOR_LEARNERS * evidence / (evidence + _EVIDENCE_FOR_HALF)
    prior = Blend.fixed((1 - share, share / 2, share / 2))
    blend = fit_blend(prior, validation, examples[~older], _LEARNER_PRIOR_STRENGTH)

    some = examples[:: 1 + len(older) // 5000]
    medians = (learners.predict(some.inputs) * blend.weights(some.inputs.farness)).sum(axis=1)
    dense = some.weights * (1 - sparseness(some.inputs))
    skew = float(dense @ (some.departure - medians).clip(-30, 30) / (dense.sum() + 30))
    return replace(model, learners=learners, blend=blend, state=model.state.model_copy(update={"skew": skew}))


def _sample_series(rows: PanelRows, count: int, layout: PanelLayout, random: np.random.Generator) -> tuple[Ints, range]:
    """The series and the periods of the panel to learn from."""
    stop = int(rows.period.max()) + 1
    length = int(np.clip(CELLS_AT_ONCE // (count * layout.slots), *_PERIODS_TO_LEARN_FROM))
    span = range(max(int(rows.period.min()), stop - length), stop)
    live = np.flatnonzero(np.bincount(rows.series[rows.period >= span.start]))
    return np.sort(random.permutation(live)[: max(CELLS_AT_ONCE // (len(span) * layout.slots), 1)]), span


def _learn_encodings(rows: PanelRows, target: Floats, settings: Settings) -> list[Feature]:
    """Learn the encoding of each feature that varies. Categories are ordered by their mean relative target."""
    sizes = np.bincount(rows.series, np.abs(target)) / np.bincount(rows.series)
    relative = ratio(target, sizes[rows.series], 0.0) if settings.features else target
    features = (learn_feature(rows.frame[name], order_by=relative) for name in settings.features)
    return [feature for feature in features if feature.varies and feature.rare_share < 1]


def _summarise(
    rows: PanelRows, target: Floats, state: ForecastState, settings: Settings, days: int
) -> tuple[SeriesSummary, SpecialDays]:
    """Compute what the model stores of each series: usual values, daily means of the last `days`, and the effects of
    special days such as paydays. Both results have an extra last row, for series that training did not see."""
    layout = PanelLayout(settings.calendar, state.grid)
    count, age = len(state.series) + 1, state.trained_until - 1 - rows.period
    recent = np.where(age < max(layout.window // 4, 28), rows.series, -1)
    usual = fill_nan(*(mean_by((series, rows.slot), target, (count, layout.slots)) for series in (recent, rows.series)))
    usual[-1] = nan_median(usual, 0)
    sizes = [mean_by((rows.series,), np.abs(encode(rows.frame[one.name], one)), (count,)) for one in state.features]
    feature_sizes = stack(sizes, (count,))
    feature_sizes = fill_nan(feature_sizes, nan_mean(feature_sizes, 0))
    length = days or min(2 * layout.window, int(age.max()) + 1)
    means = mean_by((rows.series, length - 1 - age), target, (count, length))
    codes = period_codes(settings.holidays, layout, state.trained_until + np.arange(-length, 0))
    special = fit_special_days(means, codes, settings)
    some = np.flatnonzero(special.sizes.any(axis=1))
    means[some] = special.applied(means[some], some[:, None], codes, sign=-1)
    return SeriesSummary(fill_nan(usual, 0.0), feature_sizes, means[:, :days], np.arange(count)), special


def _examples(
    panel: Panel, effects: Effects | None, features: list[Feature], most: int, random: np.random.Generator
) -> ForecastExamples | None:
    """Sample about `most` training examples, each the inputs at a past origin and its target. None if too few."""
    slots = panel.layout.slots
    # Slots of one day tell much the same, so fine data takes some slots from each of more days.
    requests = _sample_requests(panel, min(most, max(2 * most // slots, min(300, 12 * most // slots))), random)
    inputs, actual, places = [], [], []
    for some in batches(requests, panel.layout):
        batch = inputs_of((panel, effects), (panel, effects), some, features)
        values = panel.target[some.series, some.period].ravel()
        chosen = random.random(len(values)) < most / (len(requests) * slots)
        keep = np.flatnonzero(chosen & ~np.isnan(values) & (batch.scale > 0))
        inputs.append(batch[keep])
        actual.append(values[keep])
        places.append(np.stack([some.series, some.period])[:, keep // slots])
    if sum(map(len, actual)) < _FEWEST_EXAMPLES:
        return None
    return ForecastExamples(Inputs.concatenate(inputs), np.concatenate(actual), *np.concatenate(places, axis=1))


def _sample_requests(panel: Panel, most: int, random: np.random.Generator) -> Requests:
    """Sample about `most` pairs of origin and lead, favouring newer origins. A few leads lie past the horizon."""
    leads, seen = panel.layout.leads, ~np.isnan(nan_mean(panel.target, 2))
    length, through = seen.shape[1], seen.cumsum(axis=1)
    before, within_reach = through - seen, through[:, np.minimum(np.arange(length) + leads - 1, length - 1)]
    series, origin = np.nonzero((before > 0) & (within_reach > before))
    each = int(np.clip(-(-most // max(len(series), 1)), min(leads, 4), leads))
    # Weighted sampling without replacement, by exponential keys.
    chance = decay(length - origin, length / 3) * np.minimum(before[series, origin] / 14, 1)
    chosen = np.sort(np.argsort(random.exponential(size=len(series)) / chance)[: max(most // each, 1)])
    series, origin = series[chosen], origin[chosen]
    lead = ((np.arange(each) + random.random((len(series), each))) * leads / each).astype(int)
    late = leads + random.integers(0, panel.layout.calendar.most_late, len(series))
    late[random.random(len(series)) > 0.12 * min(each, 3)] = length
    period = origin[:, None] + np.column_stack([lead, late])
    requests = Requests(series.repeat(each + 1), origin.repeat(each + 1), period.ravel())
    requests = requests[requests.period < length]
    return requests[seen[requests.series, requests.period]]
