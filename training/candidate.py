"""Training a candidate: measure a fit on the holdout, learn the interval from its errors, and fit what will serve."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from training.encoding import numbers
from training.estimates import Estimates, estimate_rows
from training.fit import Fitter, fit, fit_model, split_shards
from training.grid import DAY_MINUTES, Floats, Mask, as_date, days_of, wall_minutes
from training.history import build_history, otherwise
from training.holdout import Holdout, choose_holdout
from training.intervals import bounds, cross_validated_coverage, learn_interval, stretch
from training.model import HoldoutDays, Interval, Model
from training.noise import class_codes, weighted_f1
from training.predict import classify
from training.row_sample import sample_rows
from training.rows import digest, known, select, series_codes
from training.settings import TIME, Settings

__all__ = ["Candidate", "digest", "last_week", "planned_fits", "train"]

_BLIND_ROWS = 100_000


@dataclass(frozen=True)
class Candidate:
    model: Model
    holdout: pd.DataFrame


def planned_fits(rows: pd.DataFrame, settings: Settings) -> list[pd.DataFrame]:
    """The row sets that `train` will pass to its fitter, in that order."""
    used = known(rows, settings)
    measured = split_shards(select(used, ~choose_holdout(used, settings).rows), settings)
    return measured + split_shards(used, settings) if settings.uses_history else measured


def train(rows: pd.DataFrame, settings: Settings, fitter: Fitter = fit) -> Candidate:
    used = known(rows, settings)
    holdout = choose_holdout(used, settings)
    measured = fit_model(select(used, ~holdout.rows), settings, fitter)
    measure = _measure_classes if settings.task == "classification" else _measure_numbers
    answers, promise = measure(measured, used, holdout.rows)
    served = fit_model(used, settings, fitter) if settings.uses_history else measured
    facts = {
        "rows": len(used),
        "holdout_rows": len(answers),
        "digest": digest(used, settings),
        "sample": sample_rows(used, settings),
        "notes": [holdout.note] if holdout.note else [],
    }
    description = served.description.model_copy(update=facts | promise | _dates(used, settings, holdout))
    return Candidate(Model(description, served.estimators), answers)


def _dates(rows: pd.DataFrame, settings: Settings, holdout: Holdout) -> dict[str, Any]:
    if not settings.timed:
        return {}
    days = days_of(rows, settings)
    last = as_date(days.max())
    dates = {"first_day": as_date(days.min()), "last_day": last, "fit_through": last}
    if holdout.first_day is None:
        return dates
    if not settings.uses_history:
        dates["fit_through"] = as_date(holdout.first_day - 1)
    return dates | {"holdout_first": as_date(holdout.first_day), "holdout_last": last}


def _measure_classes(model: Model, rows: pd.DataFrame, held: Mask) -> tuple[pd.DataFrame, dict[str, Any]]:
    answers = classify(model, rows[held])
    answers.insert(0, "actual", rows.loc[held, model.description.settings.target].astype(str).array)
    metrics = {
        "holdout_f1": weighted_f1(*class_codes(answers["actual"], answers["prediction"])),
        "holdout_accuracy": float((answers["actual"] == answers["prediction"]).mean()),
    }
    return answers.reset_index(drop=True), {"metrics": metrics}


def _measure_numbers(model: Model, rows: pd.DataFrame, held: Mask) -> tuple[pd.DataFrame, dict[str, Any]]:
    settings = model.description.settings
    target = numbers(rows[settings.target])
    actual = target[held]
    said = estimate_rows(model, rows, held)
    interval = _interval(model, rows, held, said, target)
    lower, upper = bounds(interval, said.prediction, said.signs, said.with_features)
    answers = pd.DataFrame({"actual": actual, "prediction": said.prediction, "lower": lower, "upper": upper})
    errors = said.prediction - actual
    constant = float(np.median(target[~held]))
    naive = last_week(model, rows, held) if settings.timed else np.full(len(actual), np.nan)
    metrics = {
        "holdout_mae": float(np.abs(errors).mean()),
        "holdout_rmse": float(np.sqrt(np.square(errors).mean())),
        "holdout_bias": float(errors.mean()),
        "naive_mae": float(np.abs(otherwise(naive, constant) - actual).mean()),
        "coverage": cross_validated_coverage(actual, said.prediction, said.signs, interval.least),
    }
    promise: dict[str, Any] = {"metrics": metrics, "interval": interval}
    if settings.timed:
        codes, names = series_codes(select(rows, held), settings)
        answers.insert(0, TIME, select(rows, held)[TIME].array)
        answers.insert(1, "series", pd.array(names, dtype="str").take(codes))
        sizes = pd.DataFrame({"mae": errors, "level": actual}).abs()
        daily = sizes.groupby(days_of(answers, settings)).mean()
        days = [as_date(day) for day in daily.index]
        promise["holdout_days"] = HoldoutDays(days=days, mae=daily["mae"].tolist(), level=daily["level"].tolist())
    return answers, promise


def _interval(model: Model, rows: pd.DataFrame, held: Mask, said: Estimates, target: Floats) -> Interval:
    settings = model.description.settings
    interval = learn_interval(target[held], said.prediction, said.signs, least=0.0 if target.min() >= 0 else None)
    if not (settings.timed and settings.features):
        return interval
    # A sample of the series is enough for one figure.
    codes, one_in = series_codes(rows, settings)[0], 1 + int(held.sum()) // _BLIND_ROWS
    some = held & (codes % one_in == codes[-1] % one_in)
    blind = estimate_rows(model, rows, some, blind=True)
    factor = stretch(interval, target[some], blind.prediction, blind.signs)
    return interval.model_copy(update={"without_features": min(max(factor, 1.0), 10.0)})


def last_week(model: Model, rows: pd.DataFrame, held: Mask) -> Floats:
    """The naive forecast: the target at the same time a week before, or NaN."""
    settings, grid = model.description.settings, model.description.parts[0].grid
    assert grid is not None
    codes, names = series_codes(select(rows, held), settings)
    days, minutes = np.divmod(wall_minutes(select(rows, held)[TIME], settings.timezone), DAY_MINUTES)
    span = range(days.min() - 7, days.max() + 1)
    history = build_history(select(rows, days_of(rows, settings) >= span.start), settings, [], grid, span, names)
    return np.array(history.target[codes, days - 7 - span.start, minutes // grid.step_minutes], dtype=float)
