"""One pipeline's experiment and registered model in MLflow."""

from __future__ import annotations

import hashlib
import io
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lastgood.errors import UnavailableError
from lastgood.home import Home
from lastgood.redaction import without_secrets
from lastgood.registry import originals
from lastgood.registry.connection import INVALID, MISSING, Connection, ignoring
from lastgood.registry.copies import Copies
from lastgood.registry.integrity import digest_of
from lastgood.registry.interface import BrokenVersionError, TrialRun
from lastgood.registry.ownership import SOURCE_TAGS, Ownership, open_experiment
from lastgood.store.database import Store
from lastgood.store.versions import adopted, digests, evidence
from lastgood.store.versions.version_records import VersionRef
from lastgood_core.privacy import without_cause
from lastgood_training.metadata import RowSample

if TYPE_CHECKING:
    import pandas as pd
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

    from lastgood_core.settings import Settings
    from lastgood_training.candidate import Candidate
    from lastgood_training.gate.base import CheckResult
    from lastgood_training.model import TrainedModel

FINGERPRINT = "fingerprint"
VERDICT = "verdict"
_OUR_FILES = {"MLmodel", "description.json"}
MAX_TEXT = 4900
MAX_METRICS_PER_CALL = 1000
# Plain text, since the list of versions does not render Markdown.
STATE = "Now: "
ORPHAN = "Orphan: its retrain stopped before the gate judged it. It never served."
log = logging.getLogger(__name__)


class MlflowRegistry:
    """The `Registry` in MLflow, which is imported only at the first call, so that other work does not wait for it.

    The store holds the digests of the versions' files, and their holdouts and row samples. Without one, versions are
    neither registered nor loaded.
    """

    def __init__(self, home: Home, name: str, store: Store | None = None) -> None:
        self.name = home.qualified(name)
        self._pipeline = name
        self._store = store
        self.call = Connection(home)
        self._ownership = Ownership(self.call, self.name, store)
        self.write = self._ownership.writing
        self.copies = Copies(
            home.state / "copies" / name,
            lambda ref: digests.get(store, ref.run_id) if store else None,
            lambda ref: adopted.description(store, ref.run_id) if store else None,
        )
        self._loaded: dict[VersionRef, TrainedModel] = {}
        self._copied: dict[VersionRef, TrainedModel | None] = {}

    def why_foreign(self) -> str | None:
        return self._ownership.why_foreign()

    def claim(self) -> None:
        self._ownership.claim()

    def version_of(self, alias: str) -> VersionRef | None:
        alias = self._ownership.alias(alias)
        # The registered model lists all its aliases, but MLflow loads every version to describe it.
        with self.call() as client, ignoring(MISSING), ignoring(INVALID), self._unless_gone(client):
            return self._ref(client.get_model_version_by_alias(self.name, alias))
        return None

    def set_alias(self, alias: str, version: int) -> None:
        with self.write() as client:
            client.set_registered_model_alias(self.name, self._ownership.alias(alias), str(version))

    def delete_alias(self, alias: str) -> None:
        with self.write() as client:
            client.delete_registered_model_alias(self.name, self._ownership.alias(alias))

    def get(self, version: int) -> VersionRef | None:
        entry = self._entry(version)
        return self._ref(entry) if entry else None

    def locate(self, ref: VersionRef) -> VersionRef | None:
        if self.get(ref.version) == ref:
            return ref
        return next(map(self._ref, self._search(f"run_id = '{ref.run_id}'")), None) if ref.run_id.isalnum() else None

    def find(self, fingerprint: str) -> VersionRef | None:
        return next(map(self._ref, self._search(f"tags.{FINGERPRINT} = '{fingerprint}'")), None)

    def close_orphans(self) -> None:
        with self.write() as client:
            still_open = f"attributes.status = 'RUNNING' and tags.{FINGERPRINT} LIKE '%'"
            runs = client.search_runs([open_experiment(client, self.call.home, self.name)], still_open)
        for run in runs:
            self._end_run(run.info.run_id, "The retrain was stopped before it finished.")
        for entry in self._search(f"tags.{VERDICT} = 'unjudged'"):
            self.describe(int(entry.version), "orphan", ORPHAN)

    def start_run(self, day: date, settings: Settings, fingerprint: str, caller: str) -> str:
        with self.write() as client:
            from lastgood.registry import run_record

            tags = {FINGERPRINT: fingerprint, "mlflow.user": caller, **SOURCE_TAGS}
            tags |= run_record.git_tags(self.call.home.pipelines)
            run_id = self._create_run(client, f"{self.name} {day}", tags)
            client.log_batch(run_id, params=run_record.settings_params(day, settings))
        return run_id

    def register(self, run_id: str, candidate: Candidate, fingerprint: str) -> VersionRef:
        from lastgood.registry import run_record

        with tempfile.TemporaryDirectory() as folder:
            run_record.write_files(candidate, Path(folder))
            assert self._store is not None
            digests.put(self._store, run_id, digest_of(Path(folder, "model")))
            evidence.put(self._store, run_id, "holdout", candidate.holdout.to_parquet(index=False, compression="zstd"))
            if sample := candidate.model.metadata.sample:
                evidence.put(self._store, run_id, "sample", sample.model_dump_json().encode())
            self._ownership.make_model(run_id)
            with self.write() as client:
                params, libraries = run_record.data_params(candidate), run_record.library_tags(candidate)
                client.log_batch(run_id, run_record.metrics(candidate), params, libraries)
                client.log_inputs(run_id, [run_record.dataset_input(self.name, candidate)])
            with self.write(transfer=True) as client:
                client.log_artifacts(run_id, folder)
        with self.write() as client:
            source = f"{client.get_run(run_id).info.artifact_uri}/model"
            tags = {VERDICT: "unjudged", FINGERPRINT: fingerprint}
            return self._ref(client.create_model_version(self.name, source, run_id, tags, await_creation_for=0))

    def log_trial(self, trial: TrialRun) -> None:
        if foreign := self.why_foreign():
            log.warning("The trial is not logged. %s", foreign)
            return
        with self.write() as client:
            from lastgood.registry import metrics, run_record

            tags = {**SOURCE_TAGS, **run_record.git_tags(self.call.home.pipelines), **trial.tags}
            run_id = self._create_run(client, f"{without_secrets(trial.name)[:200]} {trial.day}", tags)
            params = run_record.settings_params(trial.day, trial.settings)
            client.log_batch(run_id, metrics.as_metrics(trial.metrics), params)
        self.end_run(run_id, trial.failure)

    def end_run(self, run_id: str, failure: str | None = None) -> None:
        self._end_run(run_id, failure and without_cause(failure))

    def _end_run(self, run_id: str, failure: str | None) -> None:
        # A run that someone deleted takes no changes, and its version may still be sound.
        with self.write() as client, ignoring(INVALID), ignoring(MISSING):
            if failure:
                client.set_tag(run_id, "failure", failure[:MAX_TEXT])
            client.set_terminated(run_id, "FAILED" if failure else "FINISHED")

    def describe(self, version: int, verdict: str, text: str, checks: Sequence[CheckResult] = ()) -> None:
        lines = [f"- {check.label}: {check.sentence}" for check in checks]
        with self.write() as client:
            client.update_model_version(self.name, str(version), without_secrets("\n".join([text, *lines]))[:MAX_TEXT])
            client.set_model_version_tag(self.name, str(version), VERDICT, verdict)

    def show_state(self, version: int, state: str, sentence: str) -> None:
        if (entry := self._entry(version)) and not self._adopted(entry):
            with self.write() as client:
                client.update_model_version(self.name, str(version), _with_state(entry.description, sentence))
                client.set_model_version_tag(self.name, str(version), "state", state)

    def show_hold(self, sentence: str | None) -> None:
        with self.write() as client:
            if self._ownership.was_made_elsewhere():
                client.set_registered_model_tag(self.name, "lastgood.held", str(sentence is not None).lower())
                return
            description = client.get_registered_model(self.name).description
            client.update_registered_model(self.name, _with_state(description, sentence))
            client.set_registered_model_tag(self.name, "held", str(sentence is not None).lower())

    def load(self, ref: VersionRef) -> TrainedModel:
        if ref not in self._loaded:
            with self._naming(ref):
                self._loaded[ref] = self._with_sample(ref, self._download(ref))
        return self._loaded[ref]

    def copy(self, ref: VersionRef) -> TrainedModel | None:
        if ref in self._loaded:
            return self._loaded[ref]
        if self._copied.get(ref) is None:
            with self._naming(ref):
                model = self.copies.read(ref)
            self._copied[ref] = model and self._with_sample(ref, model)
        return self._copied[ref]

    def _with_sample(self, ref: VersionRef, model: TrainedModel) -> TrainedModel:
        stored = self._store and evidence.get(self._store, ref.run_id, "sample")
        if not stored:
            return model
        return replace(
            model, metadata=model.metadata.model_copy(update={"sample": RowSample.model_validate_json(stored)})
        )

    @contextmanager
    def _naming(self, ref: VersionRef) -> Iterator[None]:
        try:
            yield
        except BrokenVersionError as error:
            reason = str(error).removesuffix(".")
            raise type(error)(f"{self.name}: version {ref.version} does not load: {reason}.") from None

    def holdout(self, run_id: str) -> pd.DataFrame:
        import pandas as pd

        if stored := self._store and evidence.get(self._store, run_id, "holdout"):
            return pd.read_parquet(io.BytesIO(stored))
        # Versions of model formats 1 and 2 have it in their run.
        with tempfile.TemporaryDirectory() as folder, self.call(transfer=True) as client:
            return pd.read_parquet(client.download_artifacts(run_id, "holdout.parquet", folder))

    def log_daily_error(self, run_id: str, metric_name: str, by_day: Mapping[date, float], since: date) -> None:
        with self.write() as client, ignoring(INVALID), ignoring(MISSING):
            from lastgood.registry.metrics import daily_metrics

            history = client.get_metric_history(run_id, f"daily_{metric_name}")
            metrics = daily_metrics(metric_name, by_day, since, history)
            for start in range(0, len(metrics), MAX_METRICS_PER_CALL):
                client.log_batch(run_id, metrics[start : start + MAX_METRICS_PER_CALL])

    def _create_run(self, client: MlflowClient, name: str, tags: dict[str, str]) -> str:
        """Create an MLflow run and return its id. A name that is taken gets a number, as in "bike 2024-03-03 (2)"."""
        experiment, stem = (
            open_experiment(client, self.call.home, self.name),
            hashlib.sha256(name.encode()).hexdigest()[:16],
        )
        earlier = len(client.search_runs([experiment], f"tags.name_hash = '{stem}'"))
        name += f" ({earlier + 1})" if earlier else ""
        return str(client.create_run(experiment, tags={**tags, "name_hash": stem}, run_name=name).info.run_id)

    def _entry(self, version: int) -> ModelVersion | None:
        with self.call() as client, ignoring(MISSING), self._unless_gone(client):
            return client.get_model_version(self.name, str(version))
        return None

    @contextmanager
    def _unless_gone(self, client: MlflowClient) -> Iterator[None]:
        """Replace MLflow's PERMISSION_DENIED with RESOURCE_DOES_NOT_EXIST if the registered model does not exist."""
        try:
            yield
        except Exception as error:
            if getattr(error, "error_code", None) == "PERMISSION_DENIED":
                client.get_registered_model(self.name)
            raise

    def _search(self, condition: str) -> list[ModelVersion]:
        with self.call() as client:
            where = f"name = '{self.name}' and {condition}"
            return client.search_model_versions(where, max_results=100, order_by=["version_number DESC"])

    def _download(self, ref: VersionRef) -> TrainedModel:
        entry = self._entry(ref.version)
        if entry is None or self._ref(entry) != ref:
            raise BrokenVersionError("the registry has no such version")
        if self._adopted(entry):
            return self._fetch(entry, ref, {"MLmodel"})
        if is_lastgoods(entry):
            return self._fetch(entry, ref, _OUR_FILES)
        # Registered by hand: its source may be anywhere, so failing to reach that says nothing about the registry.
        try:
            return self._fetch(entry, ref, _OUR_FILES)
        except UnavailableError:
            raise BrokenVersionError("its source cannot be read") from None
        except originals.MissingFilesError as error:
            remedy = f"If it was trained elsewhere, `lastgood adopt {self._pipeline} {ref.version}` serves it"
            raise BrokenVersionError(f"{error}. {remedy}") from None

    def _fetch(self, entry: ModelVersion, ref: VersionRef, needed: set[str]) -> TrainedModel:
        with self.call() as client:
            location = originals.location_of(client, entry)
        return self.copies.fetch(ref, partial(originals.download, self.call, location, needed))

    def _ref(self, entry: ModelVersion) -> VersionRef:
        """The `VersionRef` of a model version, with a made-up run id if it was registered by hand without a run."""
        return self._adopted(entry) or VersionRef(int(entry.version), entry.run_id or f"unlinked-{entry.version}")

    def _adopted(self, entry: ModelVersion) -> VersionRef | None:
        if self._store is None or is_lastgoods(entry):
            return None
        return adopted.find(self._store, self._pipeline, int(entry.version), originals.created_at(entry))


def is_lastgoods(entry: ModelVersion) -> bool:
    """Whether a Lastgood retrain registered this MLflow version: it has both the tags `fingerprint` and `verdict`."""
    return FINGERPRINT in entry.tags and VERDICT in entry.tags


def _with_state(description: str | None, sentence: str | None) -> str:
    """An MLflow description with "Now: SENTENCE" as its first paragraph, in place of an earlier such one.

    With no `sentence`, that paragraph is removed.
    """
    rest = description or ""
    if rest.startswith(STATE):
        rest = rest.partition("\n\n")[2]
    return (f"{STATE}{without_secrets(sentence)}\n\n{rest}" if sentence else rest)[:MAX_TEXT]
