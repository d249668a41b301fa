"""What a gate check is given, and what it says."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from lastgood_core.privacy import without_cause
from lastgood_core.settings import Settings, TaskName, UnusableRowsError
from lastgood_training.candidate import Candidate
from lastgood_training.dataset import is_known, select
from lastgood_training.fitting import Fitter
from lastgood_training.gate.comparison import MAY_HAVE_SEEN, Comparison, NotCompared, why_incomparable
from lastgood_training.metadata import ModelMetadata
from lastgood_training.model import TrainedModel
from lastgood_training.problems.forecast import ForecastProblem
from lastgood_training.recipes.adopted import AdoptedMetadata
from lastgood_training.table import TrainingTable

CheckOutcome = Literal["passed", "failed", "not_applicable", "not_checked", "suspect"]
Verdict = Literal["passed", "refused", "needs_approval"]
LABELS: dict[CheckOutcome, str] = {
    "passed": "passed",
    "failed": "FAILED",
    "not_applicable": "does not apply",
    "not_checked": "NOT CHECKED",
    "suspect": "SUSPECT",
}


@dataclass(frozen=True)
class CheckResult:
    name: str
    outcome: CheckOutcome
    """`not_checked` means that the check applies and could not be made. It and `suspect` call for a person."""
    sentence: str
    figures: dict[str, float] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    """The columns that a `suspect` result is about."""

    @property
    def passed(self) -> bool:
        return self.outcome in ("passed", "not_applicable")

    @property
    def label(self) -> str:
        return LABELS[self.outcome]

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "passed": self.passed}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "CheckResult":
        return cls(**{key: value for key, value in stored.items() if key != "passed"})


def verdict_of(checks: Sequence[CheckResult]) -> Verdict:
    if any(check.outcome == "failed" for check in checks):
        return "refused"
    return "passed" if all(check.passed for check in checks) else "needs_approval"


def not_applicable(name: str, sentence: str) -> CheckResult:
    """Build the result of a gate check that has nothing to find in this situation. It does not block promotion."""
    return CheckResult(name, "not_applicable", sentence)


def not_checked(name: str, sentence: str) -> CheckResult:
    """The result of a check that could not be made. While production can serve, the version waits for a person."""
    return CheckResult(name, "not_checked", sentence)


def result(name: str, passed: bool | np.bool_, sentence: str, **figures: float | np.number) -> CheckResult:
    """A gate check's passed or failed result, with its finite `figures`. A pass with a NaN is `not_checked`."""
    if passed and (undefined := [key for key, value in figures.items() if np.isnan(value)]):
        return not_checked(name, f"The check `{name}` could not be made: {', '.join(undefined)} is not defined.")
    finite = {key: float(value) for key, value in figures.items() if np.isfinite(value)}
    return CheckResult(name, "passed" if passed else "failed", sentence, finite)


@dataclass(frozen=True)
class GateInput:
    """What each gate check is given: the candidate, production and the rows to compare them on."""

    candidate: Candidate
    production: TrainedModel | None
    """The model that serves, or None. A check that does not need it also gets None if it cannot run on these rows."""
    table: TrainingTable
    """The rows up to the candidate's last day, with production's columns where they still exist."""
    fitter: Fitter
    slices: tuple[str, ...]
    compare: "Compare"
    baseline: Candidate | None = None
    """A fit of other settings on the same rows. If they are production's, a comparison need not fit those again."""

    @property
    def metadata(self) -> ModelMetadata:
        return self.candidate.model.metadata

    @property
    def settings(self) -> Settings:
        return self.metadata.settings

    @property
    def adopted(self) -> AdoptedMetadata | None:
        """The production model's metadata if it was trained outside Lastgood and adopted, or else None."""
        metadata = self.production and self.production.metadata
        return metadata if isinstance(metadata, AdoptedMetadata) else None

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The rows that the candidate was trained on. Of a large table, they are a sample of the series."""
        return select(self.table.rows, is_known(self.table.rows, self.settings))

    @cached_property
    def recent(self) -> pd.DataFrame:
        """The training rows that either model needs to predict the holdout again."""
        if self.table.groups is None:
            return self.rows
        first, models = self.metadata.holdout_first, filter(None, (self.candidate.model, self.production))
        assert first is not None
        start = min(ForecastProblem(model.metadata.settings).history_start(model, first) for model in models)
        rows = self.table.recent(start)[0]
        return select(rows, is_known(rows, self.settings))

    @cached_property
    def obstacle(self) -> str | None:
        """Why the production model cannot be run on the candidate's rows. None if it can, or there is none."""
        return why_incomparable(self.metadata, self.production.metadata, self.rows) if self.production else None

    @cached_property
    def comparison(self) -> Comparison | NotCompared:
        """Both models' predictions for rows that neither has seen, made once for the checks that need them."""
        assert self.production is not None
        if self.obstacle:
            return NotCompared(f"It cannot be run against production, {self.obstacle}.")
        try:
            comparison = self.compare(self, self.production)
        except UnusableRowsError as error:
            logging.getLogger(__name__).warning("The new version cannot be run against production. %s", error)
            return NotCompared(f"It cannot be run against production. {without_cause(str(error))}")
        last_day, productions = self.metadata.last_day, self.production.metadata.last_day
        productions = self.adopted.fit_through if self.adopted else productions
        if isinstance(comparison, NotCompared) and last_day and productions and last_day < productions:
            return NotCompared("Its data ends before production's, so it does not replace production.", needless=True)
        return comparison

    def unless_flattered(self, check: CheckResult) -> CheckResult:
        """Turn a failure into `not_checked` if the comparison used rows that production may have trained on."""
        is_flattered = isinstance(self.comparison, Comparison) and MAY_HAVE_SEEN in self.comparison.which
        if check.outcome != "failed" or not is_flattered:
            return check
        later = "That may flatter production. A retrain compares them fairly once enough new rows have a target."
        return replace(check, outcome="not_checked", sentence=f"{check.sentence} {later}")


Compare = Callable[[GateInput, TrainedModel], Comparison | NotCompared]


@dataclass(frozen=True)
class GateCheck:
    """A check that a candidate model must pass, and when it applies. `run` gives None if it cannot be made."""

    name: str
    run: Callable[[GateInput], CheckResult | None]
    task: TaskName | None = None
    """The only task that it applies to. None is any."""
    only_if: Callable[[GateInput], object] = lambda given: True
    needs_production: bool = False
    guards_comparisons: bool = False
    """If it fails, the later checks do not compare the candidate with production."""

    def applies(self, given: GateInput) -> bool:
        fits = self.task in (None, given.settings.task)
        return fits and (given.production is not None or not self.needs_production) and bool(self.only_if(given))


@dataclass(frozen=True)
class ProblemGate:
    """What the gate does for one kind of problem, beside the checks that all kinds share."""

    compare: Compare
    floors: Sequence[GateCheck]
    """The first checks, which compare the candidate with a model that has learned nothing."""
    newest_data: Sequence[GateCheck] = ()
    """The last checks, which look for faults in the rows that no comparison has seen."""
