"""Judging the newest days, which the served refit takes in and no comparison has tried."""

import numpy as np
import pandas as pd

from training.candidate import Candidate
from training.check import Check, figure, verdict
from training.estimates import estimate_rows
from training.grid import as_date, day_number, days_of
from training.model import Description

NEWEST_DAYS = 14
_FAR_OUT_DAYS = 4
_TIMES_USUAL = 2.2
_REFIT_SLACK = 1.25


def newest_days(candidate: Candidate, production: Description) -> Check:
    """A fault in the newest days spoils the refit and inflates the holdout MAE, and with it the alert limit.

    One week cannot tell a fault from a real change. Three can, so the third newest week also counts as usual.
    """
    daily = _daily_errors(candidate)
    start = daily.index[-1] - NEWEST_DAYS + 1
    newest, earlier = daily.loc[start:], daily.loc[: start - 1]
    promised = promised_days(production)
    if len(earlier) < 7:
        earlier = promised.assign(share=promised["mae"] / (2 * promised["level"]), shape=np.nan)
    usual = np.maximum(earlier.median(), earlier.tail(7).median())
    usual = usual.where(usual > 0, earlier.mean())
    already_accepted = newest["mae"].between(*(promised["mae"].reindex(newest.index) * n for n in (2 / 3, 3 / 2)))
    far_out = newest[_is_far_out(newest, usual, earlier["level"].tail(7).median()) & ~already_accepted]

    figures = {"far_out_days": len(far_out), "newest_mae": newest["mae"].mean(), "usual_mae": usual["mae"]}
    if len(far_out) < _FAR_OUT_DAYS:
        sentence = (
            f"The newest {len(newest)} days look like those before: MAE {figure(figures['newest_mae'])}, "
            f"against {figure(usual['mae'])} on a usual day."
        )
        return verdict("newest_days", True, sentence, **figures)
    sentence = (
        f"The newest data looks wrong: {len(far_out)} days from {as_date(far_out.index[0])} on have MAE "
        f"{figure(far_out['mae'].mean())}, against {figure(usual['mae'])} on a usual day. Mend them or list them in "
        "`model.exclude`. If the change is real, a retrain will pass once it is three weeks old."
    )
    return verdict("newest_days", False, sentence, **figures)


def refit(candidate: Candidate, rows: pd.DataFrame) -> Check:
    """The refit has seen the newest days, so it must do about as well on them as the holdout fit, which has not."""
    settings, holdout = candidate.model.description.settings, candidate.holdout
    days, holdout_days = days_of(rows, settings), days_of(holdout, settings)
    start = max(holdout_days.max() - NEWEST_DAYS + 1, holdout_days.min())
    chosen = (days >= start) & (days <= holdout_days.max())
    if not chosen.any():
        return verdict("refit", False, "The days that it was measured on are no longer published. Train again.")
    mae = np.abs(
        estimate_rows(candidate.model, rows, chosen).prediction - rows[settings.target].to_numpy()[chosen]
    ).mean()
    unseen_mae = (holdout["prediction"] - holdout["actual"]).abs()[holdout_days >= start].mean()
    passed = mae <= _REFIT_SLACK * max(unseen_mae, candidate.model.description.metrics["holdout_mae"])
    sentence = (
        f"The refit that would serve {'is sound' if passed else 'went wrong'}: its MAE from {as_date(start)} on is "
        f"{figure(mae)}, against {figure(unseen_mae)} for the fit that had not seen those days."
    )
    return verdict("refit", passed, sentence, mae=mae, holdout_fit_mae=unseen_mae)


def promised_days(description: Description) -> pd.DataFrame:
    """By day number: the `mae` and `level` of a version's holdout."""
    record = description.holdout_days
    assert record is not None
    return pd.DataFrame({"mae": record.mae, "level": record.level}, index=[day_number(day) for day in record.days])


def _daily_errors(candidate: Candidate) -> pd.DataFrame:
    """By day: the MAE, its `share` of the day's size, and the share left in its `shape` once the level is put right."""
    holdout = candidate.holdout
    days = days_of(holdout, candidate.model.description.settings)
    actual, prediction = holdout["actual"].to_numpy(), holdout["prediction"].to_numpy()
    sizes = pd.DataFrame({"mae": actual - prediction, "level": actual, "expected": prediction}).abs()
    daily = sizes.groupby(days).mean()
    levelled = prediction * (daily["level"] / daily["expected"]).replace(np.inf, 1.0).loc[days].to_numpy()
    shape = pd.Series(np.abs(actual - levelled)).groupby(days).mean() / daily["level"]
    return daily.assign(share=daily["mae"] / (daily["level"] + daily["expected"]), shape=shape).fillna(0)


def _is_far_out(days: pd.DataFrame, usual: pd.Series, recent_level: float) -> pd.Series:
    times_usual = days[["mae", "share", "shape"]] / usual[["mae", "share", "shape"]]
    # A wet day's error is large only as a share, and a busy season's only in itself.
    large = (times_usual["mae"] > _TIMES_USUAL) & (times_usual["share"] > _TIMES_USUAL)
    misshapen = (times_usual["mae"] > 1.5) & (times_usual["shape"] > _TIMES_USUAL) & (usual["shape"] > 0.001)
    gone_dead = (days["level"] < 0.01 * recent_level) & (days["expected"] > 0.2 * recent_level)
    return large | misshapen | gone_dead
