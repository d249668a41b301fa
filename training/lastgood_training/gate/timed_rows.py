"""The gate for timed rows: the comparison with production, the floor, and whether the newest labels are sound."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from lastgood_core.arrays import Mask, figure
from lastgood_core.calendar import as_date, day_number
from lastgood_core.settings import Settings
from lastgood_training.dataset import labels, select
from lastgood_training.gate import baseline
from lastgood_training.gate.base import CheckResult, GateCheck, GateInput, ProblemGate, not_applicable, result
from lastgood_training.gate.comparison import MAY_HAVE_SEEN, Comparison, NotCompared, continues
from lastgood_training.gate.missing_labels import missing_labels, some_are_missing
from lastgood_training.gate.over_time import BEFORE_HOLDOUT, UNSEEN, ComparisonOverTime
from lastgood_training.grid import days_of
from lastgood_training.metadata import ModelMetadata
from lastgood_training.metrics import METRICS, difference
from lastgood_training.model import TrainedModel
from lastgood_training.problems.timed_rows import TimedRowsProblem, at_most
from lastgood_training.recipes import recipe_of
from lastgood_training.stacking import fit_like

_DAYS_FOR_NEW_SETTINGS = 28
_FRESH_DAYS = 28
_FEWEST_RARE_ROWS = 15
_CLEARLY_RANKED = 2.5  # in standard errors
_CLEARLY_REVERSED = 3.3
_REVERSED_CORRELATION = 0.2
_RARE_SHARE = 0.2
_FEWEST_ROWS = 20
_OTHER_UNIT = 5


class TimedRowsComparison(ComparisonOverTime):
    def periods_for_new_settings(self) -> int:
        return _DAYS_FOR_NEW_SETTINGS

    def both_before_holdout(self) -> Comparison:
        given = self.given
        assert given.metadata.holdout_first
        held = days_of(given.rows, given.settings) >= day_number(given.metadata.holdout_first)
        measured, rival = self._measured(), self._before_holdout(self.production.metadata)
        return Comparison(_predicted(measured, given.rows, held), _predicted(rival, given.rows, held), BEFORE_HOLDOUT)

    def on_holdout(self, unseen: Mask) -> Comparison | NotCompared:
        """Compare with production on the `unseen` rows. A candidate that saw them in its refit is fitted again."""
        ours = self.given.metadata
        if not recipe_of(ours.settings).refits:
            return self.against_production(self.given.candidate.model, unseen, UNSEEN)
        return self.with_newer_data() or self.against_production(self._before_holdout(ours), unseen, BEFORE_HOLDOUT)

    def on_whole_holdout(self, held: Mask) -> Comparison:
        return self.against_production(self._measured(), held, MAY_HAVE_SEEN)

    def against_production(self, model: TrainedModel, unseen: Mask, which: str) -> Comparison:
        rows = self.given.rows
        return Comparison(_predicted(model, rows, unseen), _predicted(self.production, rows, unseen), which)

    def _measured(self) -> TrainedModel:
        given = self.given
        return self._before_holdout(given.metadata) if recipe_of(given.settings).refits else given.candidate.model

    def _before_holdout(self, version: ModelMetadata) -> TrainedModel:
        rows = self.given.rows
        before = ~TimedRowsProblem(self.given.settings).split(rows).rows
        return fit_like(version, select(rows, before), self.given.fitter)


def _predicted(model: TrainedModel, rows: pd.DataFrame, chosen: Mask) -> pd.DataFrame:
    return TimedRowsProblem(model.metadata.settings).beside_targets(model, rows, at_most(chosen))


def floor(given: GateInput) -> CheckResult:
    """Check that the candidate clearly beats a constant guess on the holdout or else on its first four weeks."""
    holdout, settings = given.candidate.holdout, given.settings
    check = _beats_base_rate if settings.task == "classification" else baseline.beats_constant
    days, verdict = days_of(holdout, settings), check(given)
    fresh = holdout[days < days.min() + _FRESH_DAYS]
    if verdict.passed or len(fresh) == len(holdout) or _rows_to_judge_by(fresh, settings) < _FEWEST_RARE_ROWS:
        return verdict
    early = check(replace(given, candidate=replace(given.candidate, holdout=fresh)))
    if not early.passed:
        return verdict
    return replace(early, sentence=f"{early.sentence} That is in its first {_FRESH_DAYS} days, before the fit aged.")


def _beats_base_rate(given: GateInput) -> CheckResult:
    holdout, settings = given.candidate.holdout, given.settings
    guess, name = baseline.base_rates(holdout, _class_shares(given.rows[settings.target])), settings.metric_name
    # A useful model of a rare class may never give it more than even odds, so only its probabilities show its skill.
    if name in ("f1", "accuracy") and holdout["actual"].value_counts(normalize=True).iloc[0] > 1 - _RARE_SHARE:
        name = "log_loss"
    metric = METRICS[name]
    value, guessed = metric.compute(holdout), metric.compute(guess)
    figures = {name: value, f"constant_{name}": guessed}
    measured = f"its {metric.label} on the holdout is {figure(value)}, and the base rates give {figure(guessed)}."
    if (rare := _rows_to_judge_by(holdout, settings)) < _FEWEST_RARE_ROWS:
        rise = difference(holdout, guess, replace(settings, metric="log_loss")).low
        worse = rise > 0.2 * METRICS["log_loss"].compute(guess)
        verdict = "It is clearly worse than a guess" if worse else "It is no worse than a guess, within noise"
        sentence = f"{verdict}: {measured} Only {rare} of those rows are outside the commonest class."
        return result("beats_constant", not worse, sentence, **figures)
    ranked = max((z for _, _, z in _rankings(holdout)), default=0) > _CLEARLY_RANKED
    if ranked and (value > guessed if metric.higher_is_better else value < guessed):
        return result("beats_constant", True, f"It beats a guess: {measured}", **figures)
    sentence = f"It does not clearly beat a guess: {measured} Check the labels and the features."
    return result("beats_constant", False, sentence, **figures)


def _rows_to_judge_by(answers: pd.DataFrame, settings: Settings) -> int:
    """Count the rows that can show skill: all of them or, for a classifier, those outside the commonest class."""
    return len(answers) - (int(answers["actual"].value_counts().max()) if settings.task == "classification" else 0)


def _class_shares(target: pd.Series) -> pd.Series:
    shares = target.value_counts(normalize=True)
    return shares.set_axis(labels(shares.index.to_series()))


def _rankings(answers: pd.DataFrame) -> Iterator[tuple[str, float, float]]:
    """For each class: its name, its ROC AUC against the rest, and the z-score of the Mann-Whitney test."""
    for column in answers.filter(regex="^probability_"):
        name = column.removeprefix("probability_")
        inside = (answers["actual"] == name).to_numpy()
        positives, negatives = int(inside.sum()), int((~inside).sum())
        if positives and negatives:
            auc = (answers[column].rank().to_numpy()[inside].mean() - (positives + 1) / 2) / negatives
            yield name, auc, (auc - 0.5) * np.sqrt(12 * positives * negatives / (len(answers) + 1))


def newest_labels(given: GateInput) -> CheckResult:
    """Check that the newest labels are not reversed, stuck or in another unit. Mere drift passes.

    The judge is production if there is one, since the candidate's own fit may have learned the wrong labels.
    """
    settings, rows, production = given.settings, given.rows, given.production
    assert given.metadata.holdout_first
    days, answers, judge = days_of(rows, settings), given.candidate.holdout, given.metadata
    first = day_number(given.metadata.holdout_first)
    if production is not None:
        judge = production.metadata
        assert judge.fit_through
        if continues(judge.settings, judge, rows):  # What production learned from has been accepted.
            first = max(first, day_number(judge.fit_through) + 1)
        if not (days >= first).any():
            return not_applicable("newest_labels", "It has no labels that production has not seen.")
        answers = _predicted(production, rows, days >= first)
    if len(answers) < _FEWEST_ROWS:
        return not_applicable("newest_labels", f"Only {len(answers)} labels are new, too few to show a faulty feed.")
    earlier, answered = rows[settings.target][(days < first) & (days >= first - 365)], days_of(answers, settings)
    shares = _class_shares(earlier) if settings.task == "classification" else None
    for window in _windows(answered - answered.max()):
        some = answers[window]
        if len(some) < _FEWEST_ROWS:
            continue
        if fault := _number_fault(some, judge) if shares is None else _class_fault(some, judge, shares):
            start, end = as_date(answered[window].min()), as_date(answered[window].max())
            sentence = (
                f"The labels from {start} to {end} look wrong: {fault}. Mend them, or list the days in "
                "`model.exclude`. If the change is real, run `lastgood promote NAME VERSION`."
            )
            return result("newest_labels", False, sentence, rows=len(some))
    sentence = f"The labels from {as_date(answered.min())} on agree with those before."
    return result("newest_labels", True, sentence, rows=len(answers))


def _windows(offsets: np.ndarray) -> Iterator[Mask]:
    """Yield masks of the rows in each week from the newest back, then in the last 3, 14, 28 and 56 days, as far as the
    rows reach. `offsets` are the rows' days relative to the newest, so 0 or less."""
    for week in np.unique(-offsets // 7):
        yield -offsets // 7 == week
    for length in (3, 14, 28, 56):
        if length <= 7 - offsets.min():
            yield -offsets < length


def _class_fault(some: pd.DataFrame, judge: ModelMetadata, earlier: pd.Series) -> str | None:
    usual = max(judge.metrics.get("holdout_roc_auc", 0.5), 0.55)
    for name, auc, z in _rankings(some):
        if z < -_CLEARLY_REVERSED and 0.5 - auc > (usual - 0.5) / 2:
            return f"the likelier class {name} seems, the rarer it is (ROC AUC {auc:.2f}), as if they were flipped"
    shares = some["actual"].value_counts(normalize=True)
    commonest = shares.index[0]
    was = earlier.get(commonest, 0.0)
    # The features must not explain it, as they do when a season brings a class.
    expected = some[f"probability_{commonest}"].mean() if f"probability_{commonest}" in some else 0.0
    if shares.iloc[0] > 1 - _RARE_SHARE and max(was, expected) < _RARE_SHARE:
        return f"{shares.iloc[0]:.0%} of them are {commonest}, against {was:.1%} before"
    if len(shares) == 1 and (1 - max(was, expected)) * len(some) > 2 * _FEWEST_ROWS:
        return f"all {len(some):,} of them are {commonest}"
    return None


def _number_fault(some: pd.DataFrame, judge: ModelMetadata) -> str | None:
    actual, prediction = some["actual"], some["prediction"]
    far_off = (actual - prediction).abs().mean() > 2 * judge.metrics["holdout_mae"]
    if far_off and actual.nunique() == 1:
        return f"all {len(some):,} of them are {figure(actual.iloc[0])}"
    if actual.nunique() > 1 and prediction.nunique() > 1:
        correlation = actual.rank().corr(prediction.rank())
        if correlation < -max(_REVERSED_CORRELATION, _CLEARLY_REVERSED / np.sqrt(len(some))):
            return f"they fall where the prediction rises (rank correlation {correlation:.2f})"
    size, expected = actual.abs().median(), prediction.abs().median()
    if far_off and min(size, expected) > 0 and max(size / expected, expected / size) > _OTHER_UNIT:
        return f"they are {figure(size / expected)} times the predictions, as if in another unit"
    return None


GATE = ProblemGate(
    TimedRowsComparison.compare,
    floors=[GateCheck("beats_constant", floor)],
    newest_data=[
        GateCheck("newest_labels", newest_labels),
        GateCheck("missing_labels", missing_labels, only_if=some_are_missing),
    ],
)
