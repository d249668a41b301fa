"""The `refit` check: the fit that would serve is not the one that the holdout measured, so it is tried as well."""

from lastgood_training.arrays import figure
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.gate.comparison import forecast_again, locate
from lastgood_training.gate.significance import fit_noise, losses
from lastgood_training.grid import periods_of

_NEWEST = {"day": 14, "week": 8, "month": 6, "quarter": 4}
_MARGIN = 0.25
_NEGLIGIBLE = 0.001


def refit(given: GateInput) -> CheckResult:
    """The refit has seen the newest periods, so it must do about as well there as the holdout fit, which has not."""
    candidate, rows, settings = given.candidate, given.recent, given.metadata.settings
    periods, unit = periods_of(candidate.holdout, settings), f"{settings.period}s"
    start = max(periods.max() - _NEWEST[settings.period] + 1, periods.min())
    unseen = locate(candidate.holdout[periods >= start], rows, settings)
    if unseen.empty:
        return result("refit", False, f"The {unit} that it was measured on are no longer published. Train again.")
    mae = losses(forecast_again(candidate.model, unseen, rows, settings), "mae").mean()
    unseen_mae = losses(unseen, "mae").mean()
    expected = max(unseen_mae, given.metadata.metrics["holdout_mae"], _NEGLIGIBLE * unseen["actual"].abs().mean())
    passed = mae <= (1 + max(_MARGIN, 3 * fit_noise(unseen["row"].nunique(), settings))) * expected
    sentence = (
        f"The refit that would serve {'is sound' if passed else 'went wrong'}: its MAE from "
        f"{settings.calendar.first_day(start)} on is {figure(mae)}, against {figure(unseen_mae)} for the fit that had "
        f"not seen those {unit}."
    )
    return result("refit", passed, sentence, mae=mae, holdout_fit_mae=unseen_mae)
