"""The gate: the checks that a candidate must pass to become production.

Those in `CHECKS` are for every kind of problem. Each kind has a module with the rest, and a line in `GATES`.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from lastgood_core.privacy import without_cause
from lastgood_core.settings import ProblemName, UnusableRowsError
from lastgood_training.candidate import Candidate
from lastgood_training.fitting import Fitter, fit
from lastgood_training.gate import columns, forecasts, history, production, timed_rows, untimed_rows
from lastgood_training.gate.base import CheckResult, GateCheck, GateInput, ProblemGate, not_applicable, not_checked
from lastgood_training.gate.slices import no_slice_is_worse
from lastgood_training.model import TrainedModel
from lastgood_training.table import TrainingTable

GATES: dict[ProblemName, ProblemGate] = {
    "forecast": forecasts.GATE,
    "rows": untimed_rows.GATE,
    "timed_rows": timed_rows.GATE,
}
CHECKS = [
    GateCheck("empty_features", columns.features_are_filled, only_if=lambda given: given.settings.features),
    GateCheck("leakage", columns.no_target_leakage, only_if=lambda given: given.settings.features),
    GateCheck("features", history.keeps_features, needs_production=True),
    GateCheck("history", history.keeps_history, needs_production=True, guards_comparisons=True),
    GateCheck("classes", production.keeps_classes, task="classification", needs_production=True),
    GateCheck("production", production.no_worse, needs_production=True),
    GateCheck("slices", no_slice_is_worse, needs_production=True, only_if=lambda given: given.slices),
]


def judge(
    candidate: Candidate,
    serving: TrainedModel | None,
    rows: pd.DataFrame | TrainingTable,
    fitter: Fitter = fit,
    slices: Sequence[str] = (),
    more_checks: Sequence[GateCheck] = (),
    baseline: Candidate | None = None,
) -> list[CheckResult]:
    """Run each gate check that applies to the candidate. `serving` is the version that serves if it fails.

    `rows` are those that the candidate was trained on, with production's columns where they still exist.
    `slices` are columns of `rows`, or `series`, `hour`, `weekday` or `lead`.
    """
    if serving and serving.metadata.settings.predicts != candidate.model.metadata.settings.predicts:
        serving = None
    gate = GATES[candidate.model.metadata.settings.problem]
    given = GateInput(candidate, serving, TrainingTable.of(rows), fitter, tuple(slices), gate.compare, baseline)
    # The other checks use production only if it can be run on these rows.
    own = replace(given, production=None) if given.obstacle else given
    results = []
    for check in (*gate.floors, *CHECKS, *more_checks, *gate.newest_data):
        if not check.applies(given):
            continue
        results.append(_run(check, given if check.needs_production else own))
        if check.guards_comparisons and results[-1].outcome == "failed":
            sentence = "It was not compared with production, whose training data was rewritten."
            results.append(not_applicable("production", sentence))
            given = own = replace(given, production=None)
    return results if serving else [_without_waiting(one) for one in results]


def judge_after_an_edit(candidate: Candidate, former: TrainedModel, rows: pd.DataFrame | TrainingTable) -> CheckResult:
    """Compare a candidate's holdout error with that stored by the `former` production model, which can no longer serve
    because the pipeline file was edited."""
    compare = GATES[candidate.model.metadata.settings.problem].compare
    return production.after_an_edit(GateInput(candidate, former, TrainingTable.of(rows), fit, (), compare))


def _run(check: GateCheck, given: GateInput) -> CheckResult:
    """Run one check. If it gives no result or cannot use the rows, its outcome is `not_checked`."""
    try:
        return check.run(given) or not_checked(check.name, f"The check `{check.name}` could not be made.")
    except UnusableRowsError as error:
        logging.getLogger(__name__).warning("The check `%s` could not be made. %s", check.name, error)
        return not_checked(check.name, f"The check `{check.name}` could not be made. {without_cause(str(error))}")


def _without_waiting(check: CheckResult) -> CheckResult:
    if check.outcome != "not_checked":
        return check
    return not_applicable(check.name, f"{check.sentence} It does not wait for that, as no other version can serve.")
