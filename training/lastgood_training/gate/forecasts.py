"""The gate for forecasts: the comparison with production, the floors, and the checks of the refit and the limit."""

from dataclasses import replace
from functools import partial

import pandas as pd

from lastgood_core.arrays import Mask, figure
from lastgood_core.settings import TIME
from lastgood_training.dataset import is_known, select
from lastgood_training.gate.base import CheckResult, GateCheck, GateInput, ProblemGate, not_applicable, result
from lastgood_training.gate.baseline import against_naive, beats_constant
from lastgood_training.gate.comparison import MAY_HAVE_SEEN, Comparison, NotCompared, continues, shared_leads
from lastgood_training.gate.newest_days import newest_days
from lastgood_training.gate.over_time import BEFORE_HOLDOUT, UNSEEN, ComparisonOverTime
from lastgood_training.gate.significance import FEWEST_PAIRS, fit_noise, losses
from lastgood_training.gate.stored_errors import has_more_error, shared_holdout_errors
from lastgood_training.grid import periods_of
from lastgood_training.model import TrainedModel
from lastgood_training.problems.forecast import ForecastProblem
from lastgood_training.problems.holdout_forecasts import forecast_again, locate, origins_of
from lastgood_training.recipes import recipe_of
from lastgood_training.stacking import fit_like

_PERIODS_FOR_SLICES = 28
_REFIT_PERIODS = {"day": 14, "week": 8, "month": 6, "quarter": 4}
_REFIT_MARGIN = 0.25
_NEGLIGIBLE = 0.001


class ForecastComparison(ComparisonOverTime):
    def periods_for_new_settings(self) -> int:
        """The periods needed to judge new settings: the whole horizon from several origins, and more for slices."""
        longest = shared_leads(self.given.settings, self.production.metadata.settings)[-1]
        return max(longest + FEWEST_PAIRS - 1, _PERIODS_FOR_SLICES if self.given.slices else 0)

    def both_before_holdout(self) -> Comparison | NotCompared:
        given, theirs = self.given, self.production.metadata.settings
        if measured := self._against_baseline():
            return measured
        assert given.metadata.holdout_first and given.metadata.first_day
        last = ForecastProblem(given.settings).fit_before(given.metadata.holdout_first, given.metadata.first_day)
        before = given.table.for_settings(theirs).until(last, given.settings)
        before = replace(before, rows=select(before.rows, is_known(before.rows, given.settings)))
        rival = fit_like(self.production.metadata, before, given.fitter)
        return self._against(rival, given.candidate.holdout, BEFORE_HOLDOUT)

    def _against_baseline(self) -> Comparison | None:
        """Compare the candidate's holdout forecasts with those of a model already fitted with production's settings on
        the same rows, which saves a fit. None if there is no such model, or its holdout differs."""
        given, theirs = self.given, self.production.metadata.settings
        # An ensemble's holdout is cross-fitted, and other outages mean other rows to fit on.
        if given.baseline is None or theirs.members or theirs.exclude != given.settings.exclude:
            return None
        ours, other, keys = given.candidate.holdout, given.baseline.holdout, [TIME, "series", "lead"]
        if given.baseline.model.metadata.settings != theirs or len(ours) != len(other):
            return None
        if not pd.MultiIndex.from_frame(ours[keys]).equals(pd.MultiIndex.from_frame(other[keys])):
            return None
        both = ours[[*keys, "actual", "prediction", "scale"]].assign(theirs=other["prediction"].to_numpy())
        located = locate(both, given.recent, given.settings)
        rival = located.pop("theirs")
        return Comparison(located, located.assign(prediction=rival), BEFORE_HOLDOUT) if len(located) else None

    def on_holdout(self, unseen: Mask) -> Comparison | NotCompared:
        """Compare with production on the holdout's forecasts whose origin lies after production's fit."""
        holdout, settings = self.given.candidate.holdout, self.given.settings
        assert self.production.metadata.fit_through
        cut_off = settings.calendar.number(self.production.metadata.fit_through)
        return self._against(self.production, holdout[origins_of(holdout, settings) > cut_off], UNSEEN)

    def on_whole_holdout(self, held: Mask) -> Comparison | NotCompared:
        return self._against(self.production, self.given.candidate.holdout, MAY_HAVE_SEEN)

    def against_production(self, model: TrainedModel, unseen: Mask, which: str) -> Comparison | NotCompared:
        forecasts = ForecastProblem(self.given.settings).beside_targets(model, self.given.recent, unseen)
        scales = self.given.candidate.holdout.groupby("series")["scale"].first()
        forecasts["scale"] = scales.reindex(forecasts["series"]).to_numpy()
        return self._against(self.production, forecasts, which)

    def _against(self, rival: TrainedModel, forecasts: pd.DataFrame, which: str) -> Comparison | NotCompared:
        rows, settings = self.given.recent, self.given.settings
        leads = shared_leads(settings, rival.metadata.settings)
        shared = forecasts.loc[forecasts["lead"].isin(leads), [TIME, "series", "lead", "actual", "prediction", "scale"]]
        ours = locate(shared, rows, settings)
        if ours.empty:
            return NotCompared("It has no forecast that can be compared with one of production's.")
        if len(leads) < settings.horizon:
            which += ", at the leads that both have"
        return Comparison(ours, forecast_again(rival, ours, rows, settings), which)


def _may_be_noise(given: GateInput) -> bool:
    """Whether the target may be pure noise, which excuses a forecaster from beating a constant: the model reads the
    target's history, and its error is not clearly over twice production's, if the two can be compared."""
    if given.settings.recipe_spec.features_only:
        return False
    shared = shared_holdout_errors(given) if given.production else None
    return shared is None or not has_more_error(given, shared[0], 2 * shared[1])


def beats_naive(given: GateInput) -> CheckResult:
    return against_naive(given.candidate.holdout, given.settings)


def refit(given: GateInput) -> CheckResult:
    """Check that the refit on all rows predicts the newest periods about as well as the holdout fit did."""
    candidate, rows, settings = given.candidate, given.recent, given.settings
    periods, unit = periods_of(candidate.holdout, settings), f"{settings.period}s"
    start = max(periods.max() - _REFIT_PERIODS[settings.period] + 1, periods.min())
    unseen = locate(candidate.holdout[periods >= start], rows, settings)
    if unseen.empty:
        return result("refit", False, f"The {unit} that it was measured on are no longer published. Train again.")
    mae = losses(forecast_again(candidate.model, unseen, rows, settings), "mae").mean()
    unseen_mae = losses(unseen, "mae").mean()
    expected = max(unseen_mae, given.metadata.metrics["holdout_mae"], _NEGLIGIBLE * unseen["actual"].abs().mean())
    passed = mae <= (1 + max(_REFIT_MARGIN, 3 * fit_noise(unseen["row"].nunique(), settings))) * expected
    sentence = (
        f"The refit that would serve {'is sound' if passed else 'went wrong'}: its MAE from "
        f"{settings.calendar.first_day(start)} on is {figure(mae)}, against {figure(unseen_mae)} for the fit that had "
        f"not seen those {unit}."
    )
    return result("refit", passed, sentence, mae=mae, holdout_fit_mae=unseen_mae)


def keeps_limit(given: GateInput) -> CheckResult:
    """Check that the candidate's holdout error is not clearly above production's on the periods that both have, since
    promoting it would then loosen the limit at which daily errors alert."""
    assert given.production is not None
    shared = shared_holdout_errors(given)
    if shared is None:
        # The `production` check then either runs both models or holds the version up.
        return not_applicable("limit", "Its holdout and production's share too little to compare their alert limits.")
    (errors, rival_errors), settings = shared, given.settings
    worse = has_more_error(given, errors, rival_errors)
    # If the served fit is production's with newer rows, only chance sets the two holdout fits apart.
    by_chance = worse and recipe_of(settings).refits and continues(settings, given.production.metadata, given.table)
    verb = "has production's settings and rows, so chance alone moves" if by_chance else "would loosen"
    sentence = (
        f"It {verb if worse else 'does not loosen'} the alert limit: on the {len(errors)} {settings.period}s that both "
        f"holdouts share, its MAE is {figure(errors.mean())} and production's was {figure(rival_errors.mean())}."
    )
    figures = {"mae": errors.mean(), "production_mae": rival_errors.mean(), "days": len(errors)}
    return result("limit", by_chance or not worse, sentence, **figures)


GATE = ProblemGate(
    ForecastComparison.compare,
    floors=[
        GateCheck("beats_constant", partial(beats_constant, is_excused=_may_be_noise)),
        GateCheck("beats_naive", beats_naive, only_if=lambda given: not given.settings.recipe_spec.features_only),
        GateCheck("refit", refit, only_if=lambda given: recipe_of(given.settings).refits),
    ],
    newest_data=[
        GateCheck("limit", keeps_limit, only_if=lambda given: not given.adopted, needs_production=True),
        GateCheck("newest_days", newest_days),
    ],
)
