"""The `newest_days` check. The served refit takes the newest periods in, and no comparison has seen them."""

from dataclasses import replace
from datetime import date

import holidays
import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask, figure
from lastgood_core.calendar import as_date, day_number
from lastgood_core.settings import TIME, Settings
from lastgood_training.gate import feed_faults
from lastgood_training.gate.base import CheckResult, GateInput, not_checked, result
from lastgood_training.gate.feed_faults import NEWEST, FeedFault, Targets
from lastgood_training.grid import days_of

# A long weekend or a storm takes up to three days, and so few do a fit little harm.
_FEWEST_DAYS = 4
# One period is enough if it is this far outside the range of the earlier ones.
_TIMES_RANGE = 3.0
# With nothing to serve meanwhile, a refusal costs more. A few weeks or months may not have shown every season, either.
_TIMES_RANGE_FOR_A_FIRST_VERSION = 5.0
# Production has accepted a period whose level has not moved by more than this factor since.
_SAME_LEVEL = 1.5
# A day's error is an outlier at this multiple of the usual one,
_TIMES_USUAL_ERROR = 2.2
# and at this modified z-score of its logarithm, so that the bar is higher where errors vary more, as with prices.
_OUTLIER_Z = 3.5
_MAD_TO_SD = 1.4826
# Where most days have no error, as with small counts, the spread says nothing. So the bar is at least this quantile.
_RARE_ERROR = 0.95
# A wrong shape needs less of a rise in the MAE.
_TIMES_USUAL_ERROR_IF_MISSHAPEN = 1.5
# The factor on the bar around a holiday. Three days take in a long weekend, and the days from Christmas to New Year.
_NEAR_A_HOLIDAY = 2.0
_DAYS_AROUND_A_HOLIDAY = 3
# Errors below this share of the level are rounding.
_NEGLIGIBLE = 0.01
# A forecast below this share of the usual level has foreseen a closure, from a feature such as `open`.
_FORESEEN = 0.25


def newest_days(given: GateInput) -> CheckResult:
    """Refuse a candidate whose newest targets look like a broken feed's.

    Such data spoils the refit, and inflates the holdout MAE and with it the alert limit.
    """
    settings = given.settings
    targets, unit = Targets.of(given.rows, settings), settings.period
    if targets.levels.empty:
        return not_checked("newest_days", f"No series has both newest and earlier {unit}s to compare.")
    accepted = _accepted(given, targets)
    # The longest first, so that the sentence names all the days to mend.
    for fault in sorted(_faults(given, targets), key=lambda fault: -len(fault.periods)):
        periods = np.setdiff1d(fault.periods, accepted)
        if len(periods) >= fault.fewest:
            units = unit if len(periods) == 1 else f"{unit}s"
            wait = "it is three weeks old" if unit == "day" else f"{NEWEST[unit]} more {unit}s have come"
            sentence = (
                f"The newest data looks wrong: in {len(periods)} {units} from {as_date(periods[0])} on, "
                f"{fault.evidence}. Mend the data or list the {units} in `model.exclude`. If the change is real, run "
                f"`lastgood promote NAME VERSION`, or wait: a retrain will pass once {wait}."
            )
            return result("newest_days", False, sentence, far_out_days=len(periods))
    sentence = f"The newest {len(targets.newest)} {unit}s show no sign of a broken feed."
    return result("newest_days", True, sentence, far_out_days=0)


def _faults(given: GateInput, targets: Targets) -> list[FeedFault]:
    settings = given.settings
    times = _TIMES_RANGE if given.production else _TIMES_RANGE_FOR_A_FIRST_VERSION
    extremes = feed_faults.out_of_range(targets, settings, times)
    if settings.period != "day":
        return extremes
    # One day far above the range can loosen the alert limit by half. One far below it is a closed day.
    spikes = [fault for fault in extremes if not fault.too_low]
    errors = _daily_errors(given)
    lasting = [
        _without_closures(fault, given, targets, errors) if fault.too_low else fault
        for fault in feed_faults.rescaled(targets, settings)
    ]
    lasting += [*feed_faults.frozen(targets), *feed_faults.misshapen(targets), *feed_faults.misdated(targets)]
    # A model that has seen no Christmas misses it widely. That is no reason to leave a pipeline with nothing to serve.
    if given.production:
        lasting += _outlying_errors(errors, targets, settings)
    return spikes + [replace(fault, fewest=_FEWEST_DAYS) for fault in lasting]


def _accepted(given: GateInput, targets: Targets) -> Ints:
    """Return the day numbers of the newest periods that the production model has already learned from, at about their
    present level, so that they are not held against a candidate."""
    newest, production = targets.newest, given.production and given.production.metadata
    if not production or not production.holdout_days:
        return np.zeros(0, dtype=int)
    levels = production.holdout_by_day()["level"].reindex(newest.index)
    return np.asarray(newest.index[newest.between(levels / _SAME_LEVEL, levels * _SAME_LEVEL)])


def _without_closures(fault: FeedFault, given: GateInput, targets: Targets, errors: pd.DataFrame) -> FeedFault:
    """Remove likely closures from a fault's days of too low targets: the days that the model forecast to be low and, if
    there is no production model, those around a holiday."""
    recent, low = errors.tail(NEWEST["day"] + 7), _FORESEEN * targets.earlier.tail(NEWEST["day"]).mean()
    # A model that reads recent targets soon expects a dead feed to stay dead, so a surprise counts for later days too.
    surprised = ((recent["level"] < low) & (recent["expected"] >= low)).cummax()
    is_closed = np.isin(fault.periods, recent.index[(recent["expected"] < low) & ~surprised])
    if not given.production:
        is_closed = is_closed | _near_a_holiday(fault.periods, given.settings)
    return replace(fault, periods=fault.periods[~is_closed])


def _outlying_errors(errors: pd.DataFrame, targets: Targets, settings: Settings) -> list[FeedFault]:
    """Find the days whose error is far beyond the spread of the earlier days', whatever the cause."""
    earlier = errors[errors.index < targets.first_new]
    newest = errors.drop([*earlier.index, *feed_faults.days_off(targets)], errors="ignore")
    if len(earlier) < settings.calendar.season:
        return []
    usual = np.maximum(earlier.median(), earlier.tail(7).median())
    usual = usual.where(usual > 0, earlier.mean()).clip(lower=np.finfo(float).tiny)
    logs = earlier.clip(lower=_NEGLIGIBLE * usual, axis=1).apply(np.log)
    spread = _MAD_TO_SD * (logs - logs.median()).abs().median()
    times = np.exp(_OUTLIER_Z * spread).clip(lower=_TIMES_USUAL_ERROR)
    bars = (times * usual).clip(lower=earlier.quantile(_RARE_ERROR))
    allowance = np.where(_near_a_holiday(newest.index.to_numpy(), settings), _NEAR_A_HOLIDAY, 1.0)
    beyond = newest.div(allowance, axis=0) > bars
    # A wet day's error is large only as a share, and a busy season's only in itself.
    large = beyond["share"] & (newest["mae"] > _TIMES_USUAL_ERROR * usual["mae"])
    misshapen = beyond["shape"] & (newest["mae"] > _TIMES_USUAL_ERROR_IF_MISSHAPEN * usual["mae"])
    found = newest[(large | misshapen) & (newest["mae"] > _NEGLIGIBLE * usual["level"])]
    evidence = f"the MAE is {figure(found['mae'].mean())}, against {figure(usual['mae'])} on a usual day"
    return [FeedFault(found.index.to_numpy(), evidence)]


def _daily_errors(given: GateInput) -> pd.DataFrame:
    """Return by day the holdout's `mae`, its mean absolute actual (`level`) and forecast (`expected`), and two ratios.

    `share` is the MAE over the sum of those two. `shape` is the MAE over `level` once the forecast is scaled to that
    level. Each row counts once, at its shortest lead.
    """
    holdout = given.candidate.holdout
    if given.settings.horizon > 1:
        holdout = holdout.sort_values("lead", kind="stable").drop_duplicates([TIME, "series"])
    days = days_of(holdout, given.settings)
    actual, prediction = holdout["actual"].to_numpy(), holdout["prediction"].to_numpy()
    sizes = pd.DataFrame({"mae": actual - prediction, "level": actual, "expected": prediction}).abs()
    daily = sizes.groupby(days).mean()
    levelled = prediction * (daily["level"] / daily["expected"]).replace(np.inf, 1.0).loc[days].to_numpy()
    shape = pd.Series(np.abs(actual - levelled)).groupby(days).mean() / daily["level"]
    # With one value a day, no shape is left but rounding.
    return daily.assign(share=daily["mae"] / (daily["level"] + daily["expected"]), shape=shape.round(9)).fillna(0)


def _near_a_holiday(days: Ints, settings: Settings) -> Mask:
    """Say which days are near one of `model.holidays`, or near Christmas or New Year if that is not set."""
    if not len(days):
        return np.zeros(0, dtype=bool)
    years = range(as_date(days.min()).year - 1, as_date(days.max()).year + 2)
    if settings.holidays:
        country, _, region = settings.holidays.upper().partition("-")
        dates = list(holidays.country_holidays(country, region or None, years))
    else:
        dates = [date(year, month, day) for year in years for month, day in ((12, 25), (1, 1))]
    distances = np.abs(days[:, None] - np.array([day_number(one) for one in dates]))
    return np.asarray((distances <= _DAYS_AROUND_A_HOLIDAY).any(axis=1))
