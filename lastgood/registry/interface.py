"""The interface to one pipeline's registry, implemented by MLflow and, for replays, in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Protocol

from lastgood.errors import LastgoodError
from lastgood.store.versions.version_records import VersionRef

if TYPE_CHECKING:
    import pandas as pd

    from lastgood_core.settings import Settings
    from lastgood_training.candidate import Candidate
    from lastgood_training.gate.base import CheckResult
    from lastgood_training.model import TrainedModel

PRODUCTION = "production"
CHALLENGER = "challenger"


class BrokenVersionError(LastgoodError):
    """The registry answered, and the version is gone or its files are not a model."""


class ForeignModelError(LastgoodError):
    """The registered model or experiment of this name belongs to someone else."""


@dataclass(frozen=True)
class TrialRun:
    """Settings that were measured on a holdout and made no version: a candidate's, or those of `lastgood try`."""

    name: str
    day: date
    settings: Settings
    metrics: Mapping[str, float]
    failure: str | None
    tags: Mapping[str, str]


class Registry(Protocol):
    """The interface to one pipeline's model registry. Any call but `copy` raises UnavailableError when the registry
    does not answer.

    Any call that writes raises ForeignModelError unless the registered model is this store's.
    """

    def why_foreign(self) -> str | None:
        """If the registered model is not this store's, why not and what to do. It writes nothing."""

    def claim(self) -> None:
        """Mark the registered model as this store's, if it is and does not say so yet."""

    def version_of(self, alias: str) -> VersionRef | None: ...

    def set_alias(self, alias: str, version: int) -> None: ...

    def delete_alias(self, alias: str) -> None: ...

    def get(self, version: int) -> VersionRef | None: ...

    def locate(self, ref: VersionRef) -> VersionRef | None:
        """Find the version in the registry: `ref` if its number still has its run, else another version of that run."""

    def find(self, fingerprint: str) -> VersionRef | None:
        """The newest version made from the same data and settings."""

    def close_orphans(self) -> None:
        """Fail runs that are still open and mark versions that no gate judged. Only while no retrain is at work."""

    def start_run(self, day: date, settings: Settings, fingerprint: str, caller: str) -> str: ...

    def register(self, run_id: str, candidate: Candidate, fingerprint: str) -> VersionRef: ...

    def log_trial(self, trial: TrialRun) -> None: ...

    def end_run(self, run_id: str, failure: str | None = None) -> None: ...

    def describe(self, version: int, verdict: str, text: str, checks: Sequence[CheckResult] = ()) -> None: ...

    def show_state(self, version: int, state: str, sentence: str) -> None:
        """Tag the version with its state, and start its description with the sentence."""

    def show_hold(self, sentence: str | None) -> None:
        """Start the registered model's description with this sentence, which says that promotions are on hold.

        None removes it.
        """

    def load(self, ref: VersionRef) -> TrainedModel:
        """Load the version from the registry itself, and cache it on this worker. Raises BrokenVersionError."""

    def copy(self, ref: VersionRef) -> TrainedModel | None:
        """Load the version from this worker's cache, or return None if it is not there."""

    def holdout(self, run_id: str) -> pd.DataFrame:
        """The predictions that this training run made for its holdout, beside the actuals."""

    def log_daily_error(self, run_id: str, metric_name: str, by_day: Mapping[date, float], since: date) -> None:
        """Log the daily errors that the run lacks as MLflow metrics. `since` is its last training day."""
