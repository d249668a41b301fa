"""A registry that lives only as long as a replay."""

from collections.abc import Mapping, Sequence
from datetime import date

import pandas as pd

from lastgood.registry.interface import TrialRun
from lastgood.store.versions.version_records import VersionRef
from lastgood_core.settings import Settings
from lastgood_training.candidate import Candidate
from lastgood_training.gate.base import CheckResult
from lastgood_training.model import TrainedModel


class MemoryRegistry:
    """A `Registry` in memory, for replays. A run's id is its fingerprint. What MLflow only displays is not kept."""

    def __init__(self) -> None:
        self._aliases: dict[str, int] = {}
        self._versions: dict[int, VersionRef] = {}
        self._models: dict[int, TrainedModel] = {}
        self._holdouts: dict[str, pd.DataFrame] = {}

    def version_of(self, alias: str) -> VersionRef | None:
        return self._versions.get(self._aliases.get(alias, 0))

    def set_alias(self, alias: str, version: int) -> None:
        self._aliases[alias] = version

    def delete_alias(self, alias: str) -> None:
        del self._aliases[alias]

    def get(self, version: int) -> VersionRef | None:
        return self._versions.get(version)

    def locate(self, ref: VersionRef) -> VersionRef | None:
        return ref

    def why_foreign(self) -> str | None:
        return None

    def find(self, fingerprint: str) -> VersionRef | None:
        return next((known for known in self._versions.values() if known.run_id == fingerprint), None)

    def start_run(self, day: date, settings: Settings, fingerprint: str, caller: str) -> str:
        return fingerprint

    def register(self, run_id: str, candidate: Candidate, fingerprint: str) -> VersionRef:
        registered = VersionRef(len(self._versions) + 1, run_id)
        self._versions[registered.version] = registered
        self._models[registered.version] = candidate.model
        # With many series a holdout is large, and only those of the versions in use are ever asked for.
        in_use = {self._versions[version].run_id for version in self._aliases.values()}
        self._holdouts = {run: holdout for run, holdout in self._holdouts.items() if run in in_use}
        self._holdouts[run_id] = candidate.holdout
        return registered

    def load(self, ref: VersionRef) -> TrainedModel:
        return self._models[ref.version]

    def copy(self, ref: VersionRef) -> TrainedModel | None:
        return self.load(ref)

    def holdout(self, run_id: str) -> pd.DataFrame:
        return self._holdouts[run_id]

    def claim(self) -> None: ...

    def close_orphans(self) -> None: ...

    def log_trial(self, trial: TrialRun) -> None: ...

    def end_run(self, run_id: str, failure: str | None = None) -> None: ...

    def describe(self, version: int, verdict: str, text: str, checks: Sequence[CheckResult] = ()) -> None: ...

    def log_daily_error(self, run_id: str, metric_name: str, by_day: Mapping[date, float], since: date) -> None: ...
    def show_state(self, version: int, state: str, sentence: str) -> None: ...

    def show_hold(self, sentence: str | None) -> None: ...
