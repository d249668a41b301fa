"""The gate: the checks that a candidate must pass to become production. A new check is a line in `CHECKS`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from lastgood_training.candidate import Candidate
from lastgood_training.fitting import Fitter, fit
from lastgood_training.gate import baseline, columns, history, newest_days, production, refit, timed_rows
from lastgood_training.gate.base import CheckResult, GateCheck, GateInput, not_applicable, not_checked
from lastgood_training.gate.slices import no_slice_is_worse
from lastgood_training.model import TrainedModel
from lastgood_training.privacy import without_cause
from lastgood_training.recipes import recipe_of
from lastgood_training.settings import Settings, UnusableRowsError
from lastgood_training.table import TrainingTable


def _when(condition: Callable[[Settings], object]) -> Callable[[GateInput], object]:
    return lambda given: condition(given.metadata.settings)


CHECKS = [
    GateCheck("beats_constant", baseline.beats_constant, "forecast"),
    GateCheck("beats_constant", baseline.beats_constant, "rows", "regression"),
    GateCheck("beats_naive", baseline.beats_naive, "forecast", only_if=_when(lambda one: one.recipe != "plain")),
    GateCheck("beats_constant", baseline.beats_guessing, "rows", "classification"),
    GateCheck("beats_constant", timed_rows.floor, "timed_rows"),
    GateCheck("refit", refit.refit, "forecast", only_if=_when(lambda one: recipe_of(one).refits)),
    GateCheck("empty_features", columns.features_are_filled, only_if=_when(lambda one: one.features)),
    GateCheck("leakage", columns.no_target_leakage, only_if=_when(lambda one: one.features)),
    GateCheck("features", history.keeps_features, needs_production=True),
    GateCheck("history", history.keeps_history, needs_production=True, guards_comparisons=True),
    GateCheck("classes", production.keeps_classes, task="classification", needs_production=True),
    GateCheck("production", production.no_worse, needs_production=True),
    GateCheck("slices", no_slice_is_worse, needs_production=True, only_if=lambda given: given.slices),
    GateCheck("newest_labels", timed_rows.newest_labels, "timed_rows"),
    GateCheck("limit", production.keeps_limit, "forecast", needs_production=True),
    GateCheck("newest_days", newest_days.newest_days, "forecast"),
]


def judge(
    candidate: Candidate,
    serving: TrainedModel | None,
    rows: pd.DataFrame | TrainingTable,
    fitter: Fitter = fit,
    slices: Sequence[str] = (),
) -> list[CheckResult]:
    """A result for every check that applies. `serving` is the version that goes on serving if this one does not.

    `rows` are those that the candidate was trained on, with production's columns where they still exist.
    `slices` are columns of `rows`, or `series`, `hour`, `weekday` or `lead`.
    """
    if serving and serving.metadata.settings.predicts != candidate.model.metadata.settings.predicts:
        serving = None
    given = GateInput(candidate, serving, TrainingTable.of(rows), fitter, tuple(slices))
    # The other checks use production only if it can be run on these rows.
    own = replace(given, production=None) if given.obstacle else given
    results = []
    for check in CHECKS:
        if not check.applies(given):
            continue
        results.append(_run(check, given if check.needs_production else own))
        if check.guards_comparisons and results[-1].outcome == "failed":
            sentence = "It was not compared with production, whose training data was rewritten."
            results.append(not_applicable("production", sentence))
            given = own = replace(given, production=None)
    return results if serving else [_without_waiting(one) for one in results]


def _run(check: GateCheck, given: GateInput) -> CheckResult:
    """A check that gives no result, or cannot use the rows, has not passed."""
    try:
        return check.run(given) or not_checked(check.name, f"The check `{check.name}` could not be made.")
    except UnusableRowsError as error:
        logging.getLogger(__name__).warning("The check `%s` could not be made. %s", check.name, error)
        return not_checked(check.name, f"The check `{check.name}` could not be made. {without_cause(str(error))}")


def _without_waiting(check: CheckResult) -> CheckResult:
    if check.outcome != "not_checked":
        return check
    return not_applicable(check.name, f"{check.sentence} It does not wait for that, as no other version can serve.")
