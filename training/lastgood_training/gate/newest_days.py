"""The `newest_days` check for data by day or finer. The served refit takes these days in, and no comparison has."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lastgood_training.arrays import figure
from lastgood_training.calendar import Duration, as_date
from lastgood_training.encoding import numbers
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.gate.days_off import looks_like_a_weekend, near_a_holiday
from lastgood_training.grid import days_of
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.settings import TIME, Settings

NEWEST_DAYS = 14
_FAR_OUT_DAYS = 4
_TIMES_USUAL = 2.2
_TIMES_USUAL_WITHOUT_PRODUCTION = 3.0
_SPIKE = 3.0
_NAIVE_DAYS = 56
_FEW_VALUES_A_DAY = 12
_NEGLIGIBLE = 0.01
_NEAR_A_HOLIDAY = 2.0


def newest_days(given: GateInput) -> CheckResult | None:
    """A fault in the newest days spoils the refit and inflates the holdout MAE, and with it the alert limit.

    One week cannot tell a fault from a real change. Three can, so the third newest week also counts as usual.
    """
    candidate, settings = given.candidate, given.metadata.settings
    if settings.period != "day":
        return None
    production = given.production and given.production.metadata
    newest, earlier = _split(_daily_errors(_at_first_lead(given), settings), NEWEST_DAYS)
    accepted = production.holdout_by_day() if production else newest.iloc[:0]
    error = "MAE"
    if len(earlier) < 7 and production:
        earlier = accepted.assign(share=accepted["mae"] / (2 * accepted["level"]), shape=np.nan)
    elif len(earlier) < 7:
        naive, error = _naive_errors(candidate.model, given.recent), "seasonal naive MAE"
        newest, earlier = _split(naive, NEWEST_DAYS if len(naive) >= NEWEST_DAYS + 7 else 7)
    if earlier.empty:
        return result("newest_days", True, "There are no earlier days to compare the newest with.")
    usual = np.maximum(earlier.median(), earlier.tail(7).median())
    usual = usual.where(usual > 0, earlier.mean())
    at_all_leads = _daily_errors(candidate.holdout, settings) if settings.horizon > 1 else newest
    bounds = (accepted["mae"].reindex(newest.index) * share for share in (2 / 3, 3 / 2))
    unjudged = newest[~at_all_leads["mae"].reindex(newest.index).between(*bounds)]

    is_gross, is_unusual, is_spike = _faults(given, unjudged, earlier, usual)
    far_out = unjudged[is_gross | is_unusual]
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


def _faults(
    given: GateInput, days: pd.DataFrame, earlier: pd.DataFrame, usual: pd.Series
) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Which days are dead or far above any so far, which have an error that no holiday explains, and which spike."""
    settings, holdout = given.metadata.settings, given.candidate.holdout
    # With nothing to serve meanwhile, a refusal costs more, so it takes stronger evidence.
    times = _TIMES_USUAL if given.production else _TIMES_USUAL_WITHOUT_PRODUCTION
    recent_level, least_error = earlier["level"].tail(7).median(), _NEGLIGIBLE * earlier["level"].mean()
    is_dead = (days["level"] < 0.01 * recent_level) & (days["expected"] > 0.2 * recent_level)
    is_spike = (days["level"] > _SPIKE * earlier["level"].max()) & (days["mae"] > times * usual["mae"])

    values = holdout[holdout["actual"] != 0].drop_duplicates([TIME, "series"])
    if len(values) < _FEW_VALUES_A_DAY * len(given.metadata.holdout_by_day()):
        # The mean of a few errors varies widely by chance, and small counts are often zero.
        high = earlier["mae"].quantile(0.95) if given.production else 1.5 * earlier["mae"].max()
        least_error = max(least_error, (times + 1) * usual["mae"], high)
        is_dead &= recent_level > 3 * usual["mae"]
        is_spike &= (days["level"] > earlier["level"].max() ** 2 / (earlier["level"].median() or np.nan)) & (
            days["mae"] > least_error
        )

    times_usual = days[["mae", "share", "shape"]] / usual[["mae", "share", "shape"]]
    bar = times * np.where(near_a_holiday(days.index.to_numpy(), settings), _NEAR_A_HOLIDAY, 1.0)
    # A wet day's error is large only as a share, and a busy season's only in itself.
    large = (times_usual["mae"] > bar) & (times_usual["share"] > bar)
    misshapen = (times_usual["mae"] > 1.5) & (times_usual["shape"] > bar) & (usual["shape"] > 0.001)
    is_unusual = (large | misshapen) & (days["mae"] > least_error)
    if (is_unusual | is_dead | is_spike).sum() >= _FAR_OUT_DAYS:
        is_unusual &= ~looks_like_a_weekend(days.index.to_numpy(), given.recent, settings)
    return is_dead | is_spike, is_unusual, is_spike


def _split(daily: pd.DataFrame, newest: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_new = daily.index > daily.index.max() - newest
    return daily[is_new], daily[~is_new]


def _at_first_lead(given: GateInput) -> pd.DataFrame:
    """Each holdout row at its shortest lead, with the error scaled to the first lead's, so that days are alike."""
    holdout, lead_mae = given.candidate.holdout, np.array(given.metadata.lead_mae)
    if given.metadata.settings.horizon == 1:
        return holdout
    nearest = holdout.sort_values("lead", kind="stable").drop_duplicates([TIME, "series"])
    growth = lead_mae[nearest["lead"] - 1] / lead_mae[0] if lead_mae.all() else 1.0
    return nearest.assign(prediction=nearest["actual"] + (nearest["prediction"] - nearest["actual"]) / growth)


def _naive_errors(model: TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
    """Daily errors of the same time a week before. It needs no fit, so it reaches back beyond a short holdout."""
    settings = replace(model.metadata.settings, horizon=1, lead=Duration(), delay=Duration())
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
