"""A fit of the `forecast` recipe. It predicts, and is stored as JSON, plain arrays and LightGBM's text format."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import Booster

from lastgood_core.arrays import Floats, Ints
from lastgood_core.privacy import without_extremes
from lastgood_core.settings import Settings
from lastgood_training.dataset import is_known
from lastgood_training.encoding import encode, numbers
from lastgood_training.grid import period_numbers
from lastgood_training.metadata import Feature, Grid, Stored
from lastgood_training.panel import PanelLayout, PanelRows
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.forecast.blend import Blend
from lastgood_training.recipes.forecast.daily import daily_inputs
from lastgood_training.recipes.forecast.effects import EffectModel, Effects
from lastgood_training.recipes.forecast.features import holiday_columns
from lastgood_training.recipes.forecast.learners import Learners
from lastgood_training.recipes.forecast.network import Network
from lastgood_training.recipes.forecast.panel import (
    Inputs,
    Panel,
    Requests,
    SeriesSummary,
    TargetKind,
)
from lastgood_training.recipes.forecast.seasonal import seasonal_inputs
from lastgood_training.recipes.forecast.special_days import SpecialDays, period_codes
from lastgood_training.recipes.imputation import as_if_missing, has_come, impute
from lastgood_training.threads import in_two_threads, is_thread_safe, one_blas_thread

CELLS_AT_ONCE = 1_000_000
_WINDOW_CELLS_AT_ONCE = 500_000
_STATE_FILE, _ARRAYS_FILE = "state.json", "arrays.npz"


class ForecastState(Stored):
    grid: Grid
    kind: TargetKind
    features: list[Feature]
    series: list[str]
    trained_until: int  # the number of the period after the last one in training
    skew: float = 0.0  # the mean's departure from the median


@dataclass(frozen=True)
class ForecastModel:
    settings: Settings
    state: ForecastState
    summary: SeriesSummary  # Its last row is for series that training did not see.
    special_days: SpecialDays  # with the same rows
    effects: EffectModel | None  # for data that is daily or finer
    local_blend: Blend  # of the local forecasts, which gives the base forecast
    learners: Learners | None  # unless there was too little to learn from
    blend: Blend  # of the base forecast and the learners

    @cached_property
    def layout(self) -> PanelLayout:
        return PanelLayout(self.settings.calendar, self.state.grid)

    @property
    def lookback_days(self) -> int:
        """The days of history that it reads: the window and one more period, whose features bear on the first."""
        return (self.layout.window + 1) * self.layout.calendar.period_days

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        layout = self.layout
        period, slot = layout.locate(query.minutes)
        origin = np.minimum(period_numbers(query.known_before, layout.calendar), period)
        span = range(int(origin.min()) - layout.window - 1, int(period.max()) + 1)
        located = PanelRows.of_series(rows, query.names, span, layout, self.settings)
        trained = pd.Index(self.state.series).get_indexer(query.names)
        wanted = Requests(query.series, origin - span.start, period - span.start)

        answers, size = np.empty((8, len(query))), max(CELLS_AT_ONCE // (len(span) * layout.slots), 1)
        with one_blas_thread():
            for first in range(0, len(query.names), size):
                series = np.arange(first, min(first + size, len(query.names)))
                entries = np.flatnonzero(query.series // size == first // size)
                if len(entries):
                    requests, places = replace(wanted[entries], series=query.series[entries] - first).distinct()
                    some = located.of(series, range(len(span)))
                    by_slot = self._forecast(some, trained[series], span, requests, query.without_features)
                    answers[:, entries] = by_slot[:, places * layout.slots + slot[entries]]
        median, mean, *difficulty, came = answers
        # The median of a count is a whole number.
        return Predictions(median.round() + 0.0 if self.state.kind.whole else median, came > 0, difficulty, mean=mean)

    def _forecast(
        self, rows: PanelRows, trained: Ints, span: range, requests: Requests, without_features: bool
    ) -> Floats:
        """Forecast the requested periods, with a column for each time step in them. The rows are the median, the mean,
        five measures of the likely error, and whether the features were given and not imputed."""
        layout, features = self.layout, self.state.features
        cubes = feature_cubes(rows, features, (len(trained), len(span), layout.slots))
        came = np.ones(len(requests), dtype=bool)
        for feature, cube in zip(features, cubes, strict=True):
            came &= has_come(feature, cube, requests.series, requests.period)
        special = self.special_days[trained]
        panel = future = build_panel(rows, cubes, span, self.settings, self.state, self.summary[trained], special)
        effects = future_effects = self.effects.predict(panel, features) if self.effects else None
        if without_features:
            pairs = zip(features, panel.features, strict=True)
            future = replace(panel, features=[as_if_missing(*pair, layout) for pair in pairs])
            future_effects = self.effects.predict(future, features) if self.effects else None

        def answer(some: Requests) -> Floats:
            inputs = inputs_of((panel, effects), (future, future_effects), some, features)
            return self.combine(inputs.rebased(self.local_blend.weights(inputs.farness)))

        jobs = [partial(answer, some) for some in batches(requests, layout)]
        answers = in_two_threads(jobs) if len(jobs) > 1 and is_thread_safe(self.settings) else [job() for job in jobs]
        found = np.concatenate(answers, axis=1).reshape(-1, len(requests), layout.slots)
        codes = period_codes(self.settings.holidays, layout, panel.periods)[requests.period, None]
        put_in = partial(special.applied, series=requests.series[:, None], codes=codes)
        # The measures of difficulty are distances between values.
        found = np.concatenate([put_in(found[:2]), put_in(found[2:]) - put_in(0 * found[2:])])
        found[:2] = found[:2] if self.state.kind.negative else found[:2].clip(0)
        return np.vstack([found.reshape(len(found), -1), came.repeat(layout.slots)])

    def combine(self, inputs: Inputs) -> Floats:
        """Blend the base forecast with the learned corrections, as output × input row.
        The outputs are the median, the mean and five measures of the likely error."""
        members = self.learners.predict(inputs) if self.learners else np.zeros((len(inputs.base), 1))
        weights = self.blend.weights(inputs.farness)
        departure = (members * weights).sum(axis=1)
        median = inputs.base + inputs.scale * departure
        # Where most targets are 0, the median says little of the mean, and the local average says more.
        sparse = sparseness(inputs) * (inputs.scale > 0)
        mean = sparse * inputs.mean + (1 - sparse) * (median + self.state.skew * inputs.scale)
        disagreement = (np.abs(members - departure[:, None]) * weights).sum(axis=1)
        disagreement += (np.abs(inputs.local) * self.local_blend.weights(inputs.farness)).sum(axis=1)
        spreads = (inputs.scale * spread for spread in (1, disagreement, np.abs(departure)))
        return np.stack([median, mean, *spreads, inputs.recent_error, inputs.adjustment])

    def save(self) -> dict[str, bytes]:
        arrays: dict[str, Any] = vars(self.summary) | vars(self.special_days) | vars(self.blend)
        arrays["local_by_lead"] = self.local_blend.by_lead
        boosters = {}
        if self.effects:
            arrays["day_curves"] = self.effects.day_curves
            for fold, network in enumerate(self.effects.networks):
                arrays |= network.to_arrays(f"effects-{fold}")
            boosters = {f"effects-{fold}.txt": booster for fold, booster in enumerate(self.effects.boosters)}
        if self.learners:
            arrays["linear"] = self.learners.linear
            boosters["trees.txt"] = self.learners.booster
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **arrays)
        files = {_STATE_FILE: self.state.model_dump_json().encode(), _ARRAYS_FILE: content.getvalue()}
        return files | {name: without_extremes(one.model_to_string()).encode() for name, one in boosters.items()}

    @staticmethod
    def load(files: Mapping[str, bytes], settings: Settings) -> "ForecastModel":
        arrays = dict(np.load(io.BytesIO(files[_ARRAYS_FILE]), allow_pickle=False))
        effects = learners = None
        if "day_curves" in arrays:
            folds = [name.removesuffix(".0") for name in arrays if name.startswith("effects-") and name.endswith(".0")]
            boosters = [Booster(model_str=files[f"{fold}.txt"].decode()) for fold in folds if f"{fold}.txt" in files]
            effects = EffectModel(arrays["day_curves"], [Network.from_arrays(arrays, fold) for fold in folds], boosters)
        if "linear" in arrays:
            learners = Learners(arrays["linear"], Booster(model_str=files["trees.txt"].decode()))
        summary = SeriesSummary(arrays["usual"], arrays["feature_sizes"], arrays["daily_means"], arrays["daily_rows"])
        state = ForecastState.model_validate_json(files[_STATE_FILE])
        local, blend = Blend(arrays["local_by_lead"]), Blend(arrays["by_lead"])
        special = SpecialDays(arrays["codes"], arrays["sizes"], arrays["offsets"])
        return ForecastModel(settings, state, summary, special, effects, local, learners, blend)


def feature_cubes(rows: PanelRows, features: list[Feature], shape: tuple[int, ...]) -> list[Floats]:
    return [rows.cube(encode(rows.frame[feature.name], feature), shape) for feature in features]


def build_panel(
    rows: PanelRows,
    features: list[Floats],
    span: range,
    settings: Settings,
    state: ForecastState,
    summary: SeriesSummary,
    special: SpecialDays,
) -> Panel:
    layout = PanelLayout(settings.calendar, state.grid)
    known = np.where(is_known(rows.frame, settings), numbers(rows.frame[settings.target]), np.nan)
    target = rows.cube(known, (len(summary.usual), len(span), layout.slots))
    codes = period_codes(settings.holidays, layout, np.array(span))
    target = special.applied(target, np.arange(len(target))[:, None, None], codes[:, None], sign=-1)
    imputed = [impute(feature, cube, layout) for feature, cube in zip(state.features, features, strict=True)]
    holidays = holiday_columns(settings.holidays, layout, np.array(span))
    return Panel(layout, state.kind, span.start, target, imputed, holidays, summary, state.trained_until)


def batches(requests: Requests, layout: PanelLayout) -> list[Requests]:
    """The requests in batches, so that their windows take little memory."""
    size = max(_WINDOW_CELLS_AT_ONCE // (layout.window * layout.slots), 1)
    return [requests[start : start + size] for start in range(0, len(requests), size)]


def inputs_of(
    history: tuple[Panel, Effects | None],
    future: tuple[Panel, Effects | None],
    requests: Requests,
    features: list[Feature],
) -> Inputs:
    """Compute the forecasting model's inputs for the requested periods, by the daily method or the coarser one.
    Past targets and features come from `history`, and the forecast periods' features from `future`."""
    (panel, effects), (future_panel, future_effects) = history, future
    if effects is None or future_effects is None:
        return seasonal_inputs(panel, future_panel, requests, features)
    return daily_inputs((panel, effects), (future_panel, future_effects), requests, features)


def sparseness(inputs: Inputs) -> Floats:
    """How intermittent each row's series is: 0 if under a tenth of its recent targets were 0, up to 1 if half were."""
    return ((inputs.zeros - 0.1) / 0.4).clip(0, 1)
