"""Candidate against production, on the same rows, which neither fit has seen."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lastgood_training.arrays import Floats, Ints, Mask, figure
from lastgood_training.calendar import day_number
from lastgood_training.candidate import Candidate
from lastgood_training.dataset import is_text, known, select
from lastgood_training.encoding import numbers
from lastgood_training.fitting import fit_key, fit_model, split_shards
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.grid import days_of
from lastgood_training.metadata import ModelMetadata
from lastgood_training.metrics import class_codes, weighted_f1
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.problems.rows import held_by_hash
from lastgood_training.recipes import recipe_of
from lastgood_training.settings import Exclusion
from lastgood_training.tasks import Classification

_MARGIN = 0.05
_LIMIT_MARGIN = 0.1
_FEWEST_PAIRS = 3
_FEWEST_SHARED_DAYS = 7
_BOOTSTRAP_DRAWS = 300
_MOST_ROWS = 20_000
_TOO_FEW_ROWS = result("production", True, "Too few rows are in both holdouts to compare it with production.")


def why_incomparable(given: GateInput) -> str | None:
    assert given.production is not None
    candidate, production, rows = given.metadata, given.production.metadata, given.rows
    ours, theirs = candidate.settings, production.settings
    if (ours.predicts, candidate.step_minutes) != (theirs.predicts, production.step_minutes):
        return "which predicts something else"
    newest = rows[days_of(rows, ours) == day_number(candidate.last_day)] if candidate.last_day else rows
    gone = [name for name in theirs.key if name not in rows]
    for feature in production.parts[0].features:
        column = (rows if feature.optional else newest).get(feature.name)
        retyped = column is not None and is_text(column) != (feature.categories is not None)
        if column is None or retyped or (feature.name not in ours.features and column.isna().all()):
            gone.append(feature.name)
    return f"whose columns are gone: {', '.join(gone)}" if gone else None


def on_unseen_days(given: GateInput) -> CheckResult | None:
    candidate, production, rows, fitter = given.candidate, given.production, given.rows, given.fitter
    if production is None:
        return None
    ours, theirs = given.metadata, production.metadata
    assert theirs.fit_through and ours.holdout_first and ours.last_day
    days, cut_off = days_of(rows, ours.settings), day_number(theirs.fit_through)
    held = (days >= day_number(ours.holdout_first)) & (days <= day_number(ours.last_day))
    since = held & (days > cut_off)
    if len(np.unique(days[since])) < _FEWEST_PAIRS:
        return _by_settings(given, theirs, held)
    if cut_off < day_number(ours.holdout_first) or not recipe_of(ours.settings).refits:
        errors = _holdout_errors(candidate)
        return _by_day(errors[errors.index > cut_off], _daily(production, rows, since), "that neither has seen")

    # Production has seen most of the holdout, and the holdout fit is months staler: so fit at production's cut-off.
    seen = known(select(rows, days <= cut_off), ours.settings)
    keys = [fit_key(shard, ours.settings) for shard in split_shards(seen, ours.settings)]
    if keys == [part.key for part in theirs.parts]:
        sentence = (
            f"It is production with newer data: the settings and the rows up to {theirs.fit_through} are the same."
        )
        return result("production", True, sentence)
    errors = _daily(fit_model(seen, ours.settings, fitter), rows, since)
    return _by_day(errors, _daily(production, rows, since), f"after {theirs.fit_through}, both fitted up to then")


def keeps_limit(given: GateInput) -> CheckResult | None:
    """The two holdouts share most days. More error on the same days means a worse model, and a looser alert limit."""
    if given.production is None:
        return None
    candidate, production = given.metadata, given.production.metadata
    ours, theirs = candidate.holdout_by_day(), production.holdout_by_day()
    shared = ours.index.intersection(theirs.index)
    # A longer holdout has a staler fit, which is worse for that reason alone.
    if len(shared) < _FEWEST_SHARED_DAYS or ours.index[0] < theirs.index[0] or not theirs.loc[shared, "level"].any():
        return result("limit", True, "Its holdout and production's are too unlike to be set side by side.")
    ours, theirs = ours.loc[shared], theirs.loc[shared]
    # Other series have errors of another size. Targets restated in another unit get no such allowance.
    scale = (ours["level"] / theirs["level"]).median() if _series_mix(candidate) != _series_mix(production) else 1.0
    errors, rival_errors = ours["mae"].to_numpy(), theirs["mae"].to_numpy() * scale
    worse = is_worse(errors, rival_errors, _LIMIT_MARGIN)
    sentence = (
        f"It {'would loosen' if worse else 'does not loosen'} the alert limit: on the {len(shared)} days that both "
        f"holdouts share, its MAE is {figure(errors.mean())} and production's was {figure(rival_errors.mean())}."
    )
    return result("limit", not worse, sentence, mae=errors.mean(), production_mae=rival_errors.mean(), days=len(shared))


def _series_mix(metadata: ModelMetadata) -> tuple[set[str], list[Exclusion]]:
    return metadata.live_series, [outage for outage in metadata.settings.exclude if outage.series]


def _by_settings(given: GateInput, production: ModelMetadata, held: Mask) -> CheckResult:
    """With too few days that production has not seen, fit its settings as the candidate's holdout fit was."""
    candidate, rows, fitter = given.candidate, given.rows, given.fitter
    if production.settings == candidate.model.metadata.settings:
        return result("production", True, "It has production's settings, and there are too few new days to compare on.")
    rival = fit_model(rows.iloc[: held.argmax()], production.settings, fitter)
    return _by_day(_holdout_errors(candidate), _daily(rival, rows, held), "of the holdout, both fitted before it")


def _by_day(errors: pd.Series, rival_errors: pd.Series, which: str) -> CheckResult:
    errors, rival_errors = errors.align(rival_errors, join="inner")
    return _paired(errors.to_numpy(), rival_errors.to_numpy(), f"days {which}")


def _paired(errors: Floats, rival_errors: Floats, which: str) -> CheckResult:
    worse = len(errors) >= _FEWEST_PAIRS and is_worse(errors, rival_errors, _MARGIN)
    mae, rival_mae = errors.mean(), rival_errors.mean()
    sentence = (
        f"It is {'worse than production' if worse else 'no worse than production, within noise'}: "
        f"MAE {figure(mae)} against {figure(rival_mae)} on the {len(errors)} {which}."
    )
    return result("production", not worse, sentence, mae=mae, production_mae=rival_mae, compared=len(errors))


def on_held_rows(given: GateInput) -> CheckResult | None:
    if given.production is None:
        return None
    unseen = _held_by_both(given, given.production)
    if unseen.sum() < _FEWEST_PAIRS:
        return _TOO_FEW_ROWS
    errors, rival_errors = (_errors(model, given.rows, unseen) for model in (given.candidate.model, given.production))
    return _paired(errors, rival_errors, "rows that neither has seen")


def on_held_classes(given: GateInput) -> CheckResult | None:
    if given.production is None:
        return None
    unseen, rows, settings = _held_by_both(given, given.production), given.rows, given.metadata.settings
    if unseen.sum() < _FEWEST_PAIRS:
        return _TOO_FEW_ROWS
    query, models = problem_of(settings).query(rows, unseen), (given.candidate.model, given.production)
    answers = (Classification().outputs(model.predict(rows, query), None)["prediction"] for model in models)
    actual, predicted, rival = class_codes(rows.loc[unseen, settings.target].astype(str), *answers)
    worse = has_lower_f1(actual, predicted, rival)
    f1, rival_f1 = weighted_f1(actual, predicted), weighted_f1(actual, rival)
    sentence = (
        f"It is {'worse than production' if worse else 'no worse than production, within noise'}: "
        f"weighted F1 {f1:.3f} against {rival_f1:.3f} on the {len(actual)} rows that neither has seen."
    )
    return result("production", not worse, sentence, f1=f1, production_f1=rival_f1, compared=len(actual))


def _held_by_both(given: GateInput, production: TrainedModel) -> Mask:
    return held_by_hash(given.rows, given.metadata.settings) & held_by_hash(given.rows, production.metadata.settings)


def _errors(model: TrainedModel, rows: pd.DataFrame, chosen: Mask) -> Floats:
    return _backtest(model, rows, chosen)[1]


def _backtest(model: TrainedModel, rows: pd.DataFrame, chosen: Mask) -> tuple[Ints, Floats]:
    """The position of each row that was predicted, at each of its leads, and the absolute error."""
    settings = model.metadata.settings
    query = problem_of(settings).query(rows, chosen)
    return query.rows, np.abs(model.predict(rows, query).values - numbers(rows[settings.target])[query.rows])


def _daily(model: TrainedModel, rows: pd.DataFrame, chosen: Mask) -> pd.Series:
    positions, errors = _backtest(model, rows, chosen)
    return pd.Series(errors).groupby(days_of(rows, model.metadata.settings)[positions]).mean()


def _holdout_errors(candidate: Candidate) -> pd.Series:
    return candidate.model.metadata.holdout_by_day()["mae"]


def is_worse(errors: Floats, rival_errors: Floats, margin: float) -> bool:
    """Worse by more than `margin`, and significantly so in a one-sided paired t-test at 5%."""
    gaps = errors - rival_errors
    by_chance = stdtrit(len(gaps) - 1, 0.95) * gaps.std(ddof=1) / np.sqrt(len(gaps))
    return bool(gaps.mean() > max(by_chance, margin * rival_errors.mean()))


def has_lower_f1(actual: Ints, predicted: Ints, rival: Ints) -> bool:
    """A paired bootstrap: whether the rival is ahead in 95% of resamplings of the rows."""
    random = np.random.default_rng(0)
    draws = (random.integers(len(actual), size=min(len(actual), _MOST_ROWS)) for _ in range(_BOOTSTRAP_DRAWS))
    gaps = [weighted_f1(actual[rows], predicted[rows]) - weighted_f1(actual[rows], rival[rows]) for rows in draws]
    return bool(np.quantile(gaps, 0.95) < 0)
