"""The gate: the checks that a candidate must pass to become production. A new check is a line in `CHECKS`."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from lastgood_training.candidate import Candidate
from lastgood_training.fitting import Fitter, fit
from lastgood_training.gate import baseline, history, newest_days, production, refit, timed_rows
from lastgood_training.gate.base import CheckResult, GateCheck, GateInput, result
from lastgood_training.gate.slices import no_slice_is_worse
from lastgood_training.model import TrainedModel
from lastgood_training.table import TrainingTable

CHECKS = [
    GateCheck(baseline.beats_constant, problem="forecast"),
    GateCheck(baseline.beats_constant, problem="rows", task="regression"),
    GateCheck(baseline.beats_naive, problem="forecast"),
    GateCheck(baseline.beats_guessing, problem="rows", task="classification"),
    GateCheck(timed_rows.floor, problem="timed_rows"),
    GateCheck(refit.refit, problem="forecast"),
    GateCheck(history.keeps_features),
    GateCheck(history.keeps_history, guards_comparisons=True),
    GateCheck(production.no_worse),
    GateCheck(no_slice_is_worse),
    GateCheck(timed_rows.newest_labels, problem="timed_rows"),
    GateCheck(production.keeps_limit, problem="forecast"),
    GateCheck(newest_days.newest_days, problem="forecast"),
]


def judge(
    candidate: Candidate,
    serving: TrainedModel | None,
    rows: pd.DataFrame | TrainingTable,
    fitter: Fitter = fit,
    slices: Sequence[str] = (),
) -> list[CheckResult]:
    """`rows` are those that the candidate was trained on, with production's columns where they still exist.

    `slices` are columns of `rows`, or `series`, `hour`, `weekday` or `lead`.
    """
    given = GateInput(candidate, serving, TrainingTable.of(rows), fitter, tuple(slices))
    settings, results = candidate.model.metadata.settings, []
    for check in CHECKS:
        applies = check.problem in (None, settings.problem) and check.task in (None, settings.task)
        if not applies or (verdict := check.run(given)) is None:
            continue
        results.append(verdict)
        if check.guards_comparisons and given.production:
            obstacle = production.why_incomparable(given) if verdict.passed else "whose training data was rewritten"
            if obstacle:
                results.append(result("production", True, f"It was not compared with production, {obstacle}."))
                given = replace(given, production=None)
    return results
