"""The `newest_days` check for weekly, monthly and quarterly data.

A few periods say little about what error is usual, so this looks only for gross faults, against the whole history.
"""

import numpy as np
import pandas as pd

from lastgood_training.arrays import figure
from lastgood_training.calendar import as_date
from lastgood_training.dataset import series_codes
from lastgood_training.encoding import numbers
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.grid import first_days, periods_of

_NEWEST = {"week": 3, "month": 2, "quarter": 2}
_OUT_OF_RANGE = 3.0
_OUT_OF_RANGE_WITHOUT_PRODUCTION = 5.0
_TIMES_USUAL_CHANGE = 5.0


def newest_periods(given: GateInput) -> CheckResult | None:
    """Refuses a mean target that is several times the highest so far, or a fraction of the lowest."""
    settings = given.metadata.settings
    if settings.period == "day":
        return None
    unit, count = settings.period, _NEWEST[settings.period]
    levels = _levels(given, count)
    newest, earlier = levels.iloc[-count:], levels.iloc[:-count]
    if given.production:
        accepted = given.production.metadata.holdout_by_day()["level"].reindex(newest.index)
        is_accepted = newest.between(accepted * 2 / 3, accepted * 3 / 2)
        newest, earlier = newest[~is_accepted], pd.concat([earlier, newest[is_accepted]])
    low, typical, high = earlier.min(), earlier.median(), earlier.max()
    times = _OUT_OF_RANGE if given.production else _OUT_OF_RANGE_WITHOUT_PRODUCTION
    # A history that already spans a wide range, as lumpy demand does, may leave it by more.
    out_of_range = (typical > 0) & ((newest > high * max(times, high / (typical or 1))) | (newest < low / times))
    usual_change = np.fmin(*(earlier.diff(lag).abs().mean() for lag in (1, settings.calendar.season)))
    far_out = newest[out_of_range & ((newest - typical).abs() > _TIMES_USUAL_CHANGE * usual_change)]
    if far_out.empty:
        return result("newest_days", True, f"The newest {count} {unit}s look like those before.", far_out_days=0)
    sentence = (
        f"The newest data looks wrong: in the {unit} from {as_date(far_out.index[0])}, the mean target is "
        f"{figure(far_out.iloc[0])}, and in earlier {unit}s it was between {figure(low)} and {figure(high)}. Mend the "
        f"data or list the {unit} in `model.exclude`. If the change is real, run `lastgood promote NAME VERSION`, or "
        f"wait: a retrain will pass once {count} more {unit}s have come."
    )
    return result("newest_days", False, sentence, far_out_days=len(far_out), newest_level=far_out.iloc[0])


def _levels(given: GateInput, newest: int) -> pd.Series:
    """The mean absolute target by period, of the series that have both newest and earlier rows."""
    rows, settings = given.rows, given.metadata.settings
    periods, codes = periods_of(rows, settings), series_codes(rows, settings)[0]
    is_new = periods > periods.max() - newest
    lasting = np.isin(codes, np.intersect1d(codes[is_new], codes[~is_new]))
    sizes = pd.Series(np.abs(numbers(rows[settings.target]))[lasting])
    return sizes.groupby(first_days(periods[lasting], settings.calendar)).mean()
