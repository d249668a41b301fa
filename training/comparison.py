"""Candidate against production, like with like: on the same rows, which neither fit has seen."""

import numpy as np
import pandas as pd

from training.candidate import Candidate
from training.check import Check, figure, verdict
from training.encoding import numbers
from training.estimates import estimate_rows
from training.fit import Fitter, fit_key, fit_model, split_shards
from training.grid import Floats, Mask, day_number, days_of
from training.holdout import held_by_hash
from training.model import Description, Model
from training.newest_days import promised_days
from training.noise import FEWEST_PAIRS, class_codes, has_lower_f1, is_worse, weighted_f1
from training.predict import classify
from training.rows import is_text, known, select
from training.settings import Exclusion

_MARGIN = 0.05
_PROMISE_MARGIN = 0.1
_FEWEST_SHARED_DAYS = 7


def why_incomparable(candidate: Description, production: Description, rows: pd.DataFrame) -> str | None:
    ours, theirs = candidate.settings, production.settings
    questions = [
        (one.settings.target, one.settings.task, one.settings.by_day, one.settings.series, one.step_minutes)
        for one in (candidate, production)
    ]
    if questions[0] != questions[1]:
        return "which predicts something else"
    newest = rows[days_of(rows, ours) == day_number(candidate.last_day)] if candidate.last_day else rows
    gone = [name for name in theirs.key if name not in rows]
    for feature in production.parts[0].features:
        column = (rows if feature.optional else newest).get(feature.name)
        retyped = column is not None and is_text(column) != (feature.categories is not None)
        if column is None or retyped or (feature.name not in ours.features and column.isna().all()):
            gone.append(feature.name)
    return f"whose columns are gone: {', '.join(gone)}" if gone else None


def against_production(candidate: Candidate, production: Model, rows: pd.DataFrame, fitter: Fitter) -> Check:
    ours, theirs = candidate.model.description, production.description
    if not (theirs.fit_through and ours.holdout_first and ours.last_day):
        return _on_held_rows(candidate.model, production, rows)
    days, cut_off = days_of(rows, ours.settings), day_number(theirs.fit_through)
    held = (days >= day_number(ours.holdout_first)) & (days <= day_number(ours.last_day))
    since = held & (days > cut_off)
    if len(np.unique(days[since])) < FEWEST_PAIRS:
        return _by_settings(candidate, theirs, rows, held, fitter)
    if cut_off < day_number(ours.holdout_first) or not ours.settings.uses_history:
        errors = _holdout_errors(candidate)
        return _by_day(errors[errors.index > cut_off], _daily(production, rows, since), "that neither has seen")

    # Production has seen most of the holdout, and the holdout fit is months staler: so fit at production's cut-off.
    seen = known(select(rows, days <= cut_off), ours.settings)
    keys = [fit_key(shard, ours.settings) for shard in split_shards(seen, ours.settings)]
    if keys == [part.key for part in theirs.parts]:
        sentence = (
            f"It is production with newer data: the settings and the rows up to {theirs.fit_through} are the same."
        )
        return verdict("production", True, sentence)
    errors = _daily(fit_model(seen, ours.settings, fitter), rows, since)
    return _by_day(errors, _daily(production, rows, since), f"after {theirs.fit_through}, both fitted up to then")


def keeps_promise(candidate: Description, production: Description) -> Check:
    """The two holdouts share most days. More error on the same days means a worse model, and a looser alert limit."""
    ours, theirs = promised_days(candidate), promised_days(production)
    shared = ours.index.intersection(theirs.index)
    # A longer holdout has a staler fit, which is worse for that reason alone.
    if len(shared) < _FEWEST_SHARED_DAYS or ours.index[0] < theirs.index[0] or not theirs.loc[shared, "level"].any():
        return verdict("limit", True, "Its holdout and production's are too unlike to be set side by side.")
    ours, theirs = ours.loc[shared], theirs.loc[shared]
    # Other series have errors of another size. Targets restated in another unit get no such allowance.
    scale = (ours["level"] / theirs["level"]).median() if _series_mix(candidate) != _series_mix(production) else 1.0
    errors, rival_errors = ours["mae"].to_numpy(), theirs["mae"].to_numpy() * scale
    worse = is_worse(errors, rival_errors, _PROMISE_MARGIN)
    sentence = (
        f"It {'would loosen' if worse else 'does not loosen'} the alert limit: on the {len(shared)} days that both "
        f"holdouts share, its MAE is {figure(errors.mean())} and production's was {figure(rival_errors.mean())}."
    )
    return verdict(
        "limit", not worse, sentence, mae=errors.mean(), production_mae=rival_errors.mean(), days=len(shared)
    )


def _series_mix(description: Description) -> tuple[set[str], list[Exclusion]]:
    live = {name for part in description.parts for name in part.live_series}
    return live, [outage for outage in description.settings.exclude if outage.series]


def keeps_features(candidate: Description, production: Description) -> Check:
    """A feature that is stuck hurts production just as much on today's rows, so no comparison shows it."""
    stuck = sorted((_varying(production) - _varying(candidate)) & set(candidate.settings.features))
    if not stuck:
        return verdict("features", True, "Every feature that varied for production still varies.")
    sentence = (
        f"Every row now has the same value for {', '.join(stuck)}, which varied when production was trained. "
        "Mend the data, or take it out of `model.features`."
    )
    return verdict("features", False, sentence, stuck_features=len(stuck))


def _varying(description: Description) -> set[str]:
    return {feature.name for part in description.parts for feature in part.features if feature.varies}


def _by_settings(
    candidate: Candidate, production: Description, rows: pd.DataFrame, held: Mask, fitter: Fitter
) -> Check:
    """With too few days that production has not seen, fit its settings as the candidate's holdout fit was."""
    if production.settings == candidate.model.description.settings:
        return verdict(
            "production", True, "It has production's settings, and there are too few new days to compare on."
        )
    rival = fit_model(rows.iloc[: held.argmax()], production.settings, fitter)
    return _by_day(_holdout_errors(candidate), _daily(rival, rows, held), "of the holdout, both fitted before it")


def _by_day(errors: pd.Series, rival_errors: pd.Series, which: str) -> Check:
    errors, rival_errors = errors.align(rival_errors, join="inner")
    return _paired(errors.to_numpy(), rival_errors.to_numpy(), f"days {which}")


def _paired(errors: Floats, rival_errors: Floats, which: str) -> Check:
    worse = len(errors) >= FEWEST_PAIRS and is_worse(errors, rival_errors, _MARGIN)
    mae, rival_mae = errors.mean(), rival_errors.mean()
    sentence = (
        f"It is {'worse than production' if worse else 'no worse than production, within noise'}: "
        f"MAE {figure(mae)} against {figure(rival_mae)} on the {len(errors)} {which}."
    )
    return verdict("production", not worse, sentence, mae=mae, production_mae=rival_mae, compared=len(errors))


def _on_held_rows(candidate: Model, production: Model, rows: pd.DataFrame) -> Check:
    settings = candidate.description.settings
    unseen = held_by_hash(rows, settings) & held_by_hash(rows, production.description.settings)
    if unseen.sum() < FEWEST_PAIRS:
        return verdict("production", True, "Too few rows are in both holdouts to compare it with production.")
    if settings.task == "regression":
        return _paired(
            _errors(candidate, rows, unseen), _errors(production, rows, unseen), "rows that neither has seen"
        )
    answers = (classify(model, rows[unseen])["prediction"] for model in (candidate, production))
    actual, predicted, rival = class_codes(rows.loc[unseen, settings.target].astype(str), *answers)
    worse = has_lower_f1(actual, predicted, rival)
    f1, rival_f1 = weighted_f1(actual, predicted), weighted_f1(actual, rival)
    sentence = (
        f"It is {'worse than production' if worse else 'no worse than production, within noise'}: "
        f"weighted F1 {f1:.3f} against {rival_f1:.3f} on the {len(actual)} rows that neither has seen."
    )
    return verdict("production", not worse, sentence, f1=f1, production_f1=rival_f1, compared=len(actual))


def _errors(model: Model, rows: pd.DataFrame, chosen: Mask) -> Floats:
    actual = numbers(rows[model.description.settings.target])[chosen]
    errors: Floats = np.abs(estimate_rows(model, rows, chosen).prediction - actual)
    return errors


def _daily(model: Model, rows: pd.DataFrame, chosen: Mask) -> pd.Series:
    return pd.Series(_errors(model, rows, chosen)).groupby(days_of(rows, model.description.settings)[chosen]).mean()


def _holdout_errors(candidate: Candidate) -> pd.Series:
    return promised_days(candidate.model.description)["mae"]
