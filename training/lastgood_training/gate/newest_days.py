"""Checks of the newest days, which the served refit takes in and no comparison has tried."""

import numpy as np
import pandas as pd

from lastgood_training.arrays import figure
from lastgood_training.calendar import as_date
from lastgood_training.encoding import numbers
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.grid import days_of
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes import recipe_of
from lastgood_training.settings import TIME, Settings

NEWEST_DAYS = 14
_FAR_OUT_DAYS = 4
_TIMES_USUAL = 2.2
_TIMES_USUAL_WITHOUT_PRODUCTION = 3.0
_REFIT_SLACK = 1.25
_SPIKE = 3.0
_NAIVE_DAYS = 56


def newest_days(given: GateInput) -> CheckResult:
    """A fault in the newest days spoils the refit and inflates the holdout MAE, and with it the alert limit.

    One week cannot tell a fault from a real change. Three can, so the third newest week also counts as usual.
    """
    candidate, rows, production = given.candidate, given.rows, given.production and given.production.metadata
    newest, earlier = _split(_daily_errors(candidate.holdout, candidate.model.metadata.settings), NEWEST_DAYS)
    accepted = production.holdout_by_day() if production else newest.iloc[:0]
    error = "MAE"
    if len(earlier) < 7 and production:
        earlier = accepted.assign(share=accepted["mae"] / (2 * accepted["level"]), shape=np.nan)
    elif len(earlier) < 7:
        naive, error = _naive_errors(candidate.model, rows), "seasonal naive MAE"
        newest, earlier = _split(naive, NEWEST_DAYS if len(naive) >= NEWEST_DAYS + 7 else 7)
    if earlier.empty:
        return result("newest_days", True, "There are no earlier days to compare the newest with.")
    usual = np.maximum(earlier.median(), earlier.tail(7).median())
    usual = usual.where(usual > 0, earlier.mean())
    already_accepted = newest["mae"].between(*(accepted["mae"].reindex(newest.index) * n for n in (2 / 3, 3 / 2)))
    unjudged = newest[~already_accepted]
    # With nothing to serve meanwhile, a refusal costs more, so it takes stronger evidence.
    times = _TIMES_USUAL if production else _TIMES_USUAL_WITHOUT_PRODUCTION
    is_spike = (unjudged["level"] > _SPIKE * earlier["level"].max()) & (unjudged["mae"] > times * usual["mae"])
    far_out = unjudged[_is_far_out(unjudged, usual, earlier["level"].tail(7).median(), times) | is_spike]
    # Even one day at several times the highest level so far can loosen the alert limit by half.
    inflated = unjudged["mae"][is_spike].sum() > (earlier["mae"].sum() + newest["mae"].sum()) / 3

    figures = {"far_out_days": len(far_out), "newest_mae": newest["mae"].mean(), "usual_mae": usual["mae"]}
    if len(far_out) < _FAR_OUT_DAYS and not inflated:
        sentence = (
            f"The newest {len(newest)} days look like those before: {error} {figure(figures['newest_mae'])}, "
            f"against {figure(usual['mae'])} on a usual day."
        )
        return result("newest_days", True, sentence, **figures)
    days = "day" if len(far_out) == 1 else "days"
    sentence = (
        f"The newest data looks wrong: on {len(far_out)} {days} from {as_date(far_out.index[0])} on, the {error} is "
        f"{figure(far_out['mae'].mean())}, against {figure(usual['mae'])} on a usual day. Mend the data or list the "
        f"{days} in `model.exclude`. If the change is real, run `lastgood promote NAME VERSION`, or wait: a retrain "
        "will pass once it is three weeks old."
    )
    return result("newest_days", False, sentence, **figures)


def refit(given: GateInput) -> CheckResult | None:
    """The refit has seen the newest days, so it must do about as well on them as the holdout fit, which has not."""
    candidate, rows = given.candidate, given.rows
    settings, holdout = candidate.model.metadata.settings, candidate.holdout
    if not recipe_of(settings).refits:
        return None
    days, holdout_days = days_of(rows, settings), days_of(holdout, settings)
    start = max(holdout_days.max() - NEWEST_DAYS + 1, holdout_days.min())
    chosen = (days >= start) & (days <= holdout_days.max())
    if not chosen.any():
        return result("refit", False, "The days that it was measured on are no longer published. Train again.")
    query = problem_of(settings).query(rows, chosen)
    mae = np.abs(candidate.model.predict(rows, query).values - numbers(rows[settings.target])[query.rows]).mean()
    unseen_mae = (holdout["prediction"] - holdout["actual"]).abs()[holdout_days >= start].mean()
    passed = mae <= _REFIT_SLACK * max(unseen_mae, candidate.model.metadata.metrics["holdout_mae"])
    sentence = (
        f"The refit that would serve {'is sound' if passed else 'went wrong'}: its MAE from {as_date(start)} on is "
        f"{figure(mae)}, against {figure(unseen_mae)} for the fit that had not seen those days."
    )
    return result("refit", passed, sentence, mae=mae, holdout_fit_mae=unseen_mae)


def _split(daily: pd.DataFrame, newest: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_new = daily.index > daily.index.max() - newest
    return daily[is_new], daily[~is_new]


def _naive_errors(model: TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
    """Daily errors of the same time a week before. It needs no fit, so it reaches back beyond a short holdout."""
    settings = model.metadata.settings
    days = days_of(rows, settings)
    recent = days > days.max() - _NAIVE_DAYS
    problem = problem_of(settings)
    query = problem.query(rows, recent)
    some = rows.iloc[query.rows]
    answers = some[[TIME]].assign(actual=numbers(some[settings.target]), prediction=problem.naive(model, rows, query))
    return _daily_errors(answers.dropna(), settings)


def _daily_errors(holdout: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """By day: the MAE, its `share` of the day's size, and the share left in its `shape` once the level is put right."""
    days = days_of(holdout, settings)
    actual, prediction = holdout["actual"].to_numpy(), holdout["prediction"].to_numpy()
    sizes = pd.DataFrame({"mae": actual - prediction, "level": actual, "expected": prediction}).abs()
    daily = sizes.groupby(days).mean()
    levelled = prediction * (daily["level"] / daily["expected"]).replace(np.inf, 1.0).loc[days].to_numpy()
    shape = pd.Series(np.abs(actual - levelled)).groupby(days).mean() / daily["level"]
    return daily.assign(share=daily["mae"] / (daily["level"] + daily["expected"]), shape=shape).fillna(0)


def _is_far_out(days: pd.DataFrame, usual: pd.Series, recent_level: float, times: float) -> pd.Series:
    times_usual = days[["mae", "share", "shape"]] / usual[["mae", "share", "shape"]]
    # A wet day's error is large only as a share, and a busy season's only in itself.
    large = (times_usual["mae"] > times) & (times_usual["share"] > times)
    misshapen = (times_usual["mae"] > 1.5) & (times_usual["shape"] > times) & (usual["shape"] > 0.001)
    gone_dead = (days["level"] < 0.01 * recent_level) & (days["expected"] > 0.2 * recent_level)
    return large | misshapen | gone_dead
