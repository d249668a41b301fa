"""Which store a registered model belongs to. Every write to MLflow gets its client here, once that is settled.

The model and its experiment are tagged with the id of an MLflow run: the one that made or adopted the model. The owner
is the store that has this run on record. So there is no key to lose, and a backup or a moved home owns what it owned.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from lastgood.errors import UnavailableError
from lastgood.home import Home, Links
from lastgood.registry.connection import MISSING, Connection, every, ignoring
from lastgood.registry.interface import CHALLENGER, ForeignModelError
from lastgood.store.database import Store
from lastgood.store.versions import digests, version_records

if TYPE_CHECKING:
    from mlflow import MlflowClient

OWNER_RUN = "lastgood.owner_run"
# Where the owner was last seen. It tells a copy of a home from a home that has moved.
OWNER_STORE = "lastgood.owner_store"
# On a model that Lastgood did not make: the alias of the version that waits.
CHALLENGER_ALIAS = "lastgood.challenger_alias"
SOURCE_TAGS = {"mlflow.source.name": "lastgood"}
# Where MLflow's pages heed it, an experiment opens on its runs. Those of 3.19 go by a switch in the browser instead.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
ABOUT = "Trained, gated and promoted by Lastgood."


@dataclass(frozen=True)
class Provenance:
    """What MLflow's tags and runs show about whether this store owns a registered model."""

    objection: str | None = None
    """Why this store is not the owner."""
    untagged_run: str | None = None
    """The run that shows this store to be the owner, if the model's tags do not say so yet."""


class Ownership:
    def __init__(self, call: Connection, name: str, store: Store | None) -> None:
        self._call = call
        self._name = name
        self._store = store
        self._provenance: Provenance | None = None
        self._tags_seen: dict[str, str] | None = None
        """The registered model's tags when it was last looked at. None if there was no model."""

    def why_foreign(self) -> str | None:
        """Ask MLflow who owns the registered model, and return why this store may not write to it, or None if it may.

        The answer is kept for later writes.
        """
        with self._call() as client:
            self._provenance = self._find(client)
        if self._provenance.objection is None:
            return None
        name = self._name
        return (
            f"{name}: in MLflow at {self._call.address}, {self._provenance.objection}, so this home changes nothing "
            f"there. To work apart, give the pipeline's file another name or use another MLFLOW_TRACKING_URI. If this "
            f"home is to take the model over, with its versions, run `lastgood adopt {name.rpartition('.')[2]}`."
        )

    def claim(self) -> None:
        """Raise ForeignModelError unless this store may write to the registered model. Tag it as ours if needed."""
        if (self._provenance is None or self._provenance.objection) and (why := self.why_foreign()):
            raise ForeignModelError(why)
        if self._provenance and self._provenance.untagged_run:
            self._take_over(self._provenance.untagged_run)

    @contextmanager
    def writing(self, *, transfer: bool = False) -> Iterator[MlflowClient]:
        """Yield an MLflow client that can write. Raises ForeignModelError if the registered model is someone else's."""
        self.claim()
        with self._call.unguarded(transfer=transfer) as client:
            yield client

    def make_model(self, run_id: str) -> None:
        """Create the registered model if there is none, tagged as owned by the store that has `run_id` on record.

        MLflow lets only one of two homes that race for the name have it, and stores the tags in the same transaction.
        """
        self._provenance = None
        with self.writing() as client:
            if self._tags_seen is not None:
                return
            experiment = client.get_run(run_id).info.experiment_id
            with ignoring("RESOURCE_ALREADY_EXISTS"):
                client.create_registered_model(self._name, self._tags(run_id), _description(experiment))
        self._provenance = None
        self.claim()
        self._take_over(run_id)

    @contextmanager
    def adopting(self, caller: str) -> Iterator[MlflowClient]:
        """Yield a client that can write. When the block ends, the model and its experiment become this store's.

        They are taken from whoever has them, in the name of a new run that says who did.
        """
        assert self._store is not None
        if self.why_foreign() is None and self._tags_seen is not None:
            with self.writing() as client:
                yield client
            return
        with self._call.unguarded() as client:
            tags = {"mlflow.user": caller, **SOURCE_TAGS}
            experiment = open_experiment(client, self._call.home, self._name)
            run_id = client.create_run(experiment, tags=tags, run_name=f"{self._name} adopted").info.run_id
            client.set_terminated(run_id)
            # The run has no files.
            digests.put(self._store, run_id, "")
            if self._tags_seen is None:
                client.create_registered_model(self._name, self._tags(run_id), _description(experiment))
            yield client
            model = client.get_registered_model(self._name)
            if OWNER_RUN not in model.tags and ABOUT not in (model.description or ""):
                alias = f"lastgood-{CHALLENGER}" if CHALLENGER in model.aliases else CHALLENGER
                client.set_registered_model_tag(self._name, CHALLENGER_ALIAS, alias)
        self._take_over(run_id)
        self._provenance = None

    def alias(self, name: str) -> str:
        """The name in MLflow of one of Lastgood's aliases. Only `challenger` can differ, in an adopted model."""
        return self._model_tags().get(CHALLENGER_ALIAS, name) if name == CHALLENGER else name

    def was_made_elsewhere(self) -> bool:
        """Whether the registered model was adopted from others, so that its description and plain tags are theirs."""
        return CHALLENGER_ALIAS in self._model_tags()

    def _model_tags(self) -> Mapping[str, str]:
        if self._provenance is None:
            self.why_foreign()
        return self._tags_seen or {}

    def _take_over(self, run_id: str) -> None:
        """Tag the experiment and the model, as far as they exist, as this store's, whoever had them."""
        with self._call.unguarded() as client:
            experiment = client.get_experiment_by_name(self._name)
            for key, value in self._tags(run_id).items():
                if experiment and experiment.lifecycle_stage == "active":
                    client.set_experiment_tag(experiment.experiment_id, key, value)
                with ignoring(MISSING):
                    client.set_registered_model_tag(self._name, key, value)
        self._provenance = Provenance()

    def _tags(self, run_id: str) -> dict[str, str]:
        return {OWNER_RUN: run_id, OWNER_STORE: _place_of(self._store) if self._store else ""}

    def _find(self, client: MlflowClient) -> Provenance:
        with ignoring(MISSING):
            model = client.get_registered_model(self._name)
            self._tags_seen = model.tags
            what = f"the registered model {self._name}"
            if OWNER_RUN in model.tags:
                return self._by_tags(what, model.tags)
            first_run = self._first_run(client)
            if first_run and self._has_on_record(self._store, first_run):
                return Provenance(untagged_run=first_run)
            if first_run is not None or ABOUT not in (model.description or ""):
                return Provenance(f"{what} was not made with this home's store")
            return self._by_experiment(client)
        self._tags_seen = None
        return self._by_experiment(client)

    def _first_run(self, client: MlflowClient) -> str | None:
        """The run id of the registered model's first version, preferring judged ones. None without versions."""
        entries = every(client.search_model_versions, f"name = '{self._name}'", max_results=1000)
        ranked = sorted(entries, key=lambda one: (one.tags.get("verdict") in ("orphan", "unjudged"), int(one.version)))
        return (ranked[0].run_id or "") if ranked else None

    def _by_experiment(self, client: MlflowClient) -> Provenance:
        """Work out the owner from the experiment's tags and runs, for when there is no registered model."""
        from mlflow.entities import ViewType

        experiment, what = client.get_experiment_by_name(self._name), f"the experiment {self._name}"
        if experiment is None:
            return Provenance()
        if OWNER_RUN in experiment.tags:
            return self._by_tags(what, experiment.tags)
        ids, by_lastgood = [experiment.experiment_id], "tags.`mlflow.source.name` = 'lastgood'"
        if client.search_runs(ids, "", ViewType.ALL, 1) and not client.search_runs(ids, by_lastgood, ViewType.ALL, 1):
            return Provenance(f"{what} holds only runs that Lastgood did not make")
        return Provenance()

    def _by_tags(self, what: str, tags: Mapping[str, str]) -> Provenance:
        run_id, place = tags[OWNER_RUN], tags.get(OWNER_STORE, "")
        if self._store is None or not self._has_on_record(self._store, run_id):
            return Provenance(f"{what} belongs to another store, last seen at {place}")
        if place == _place_of(self._store):
            return Provenance()
        # A copy of a home that uses its own MLflow database has a copy of the model too.
        if self._call.uri != self._call.home.local_tracking_uri and self._is_still_at(Path(place), run_id):
            return Provenance(f"{what} belongs to the store at {place}, of which this home's is a copy")
        return Provenance(untagged_run=run_id)

    def _is_still_at(self, file: Path, run_id: str) -> bool:
        """Whether `file` is a SQLite store, not this home's, that has the run on record. True if unreadable."""
        assert self._store is not None
        try:
            if not file.is_file() or (self._store.is_sqlite and file.samefile(_place_of(self._store))):
                return False
            url = sa.URL.create("sqlite", database=file.as_uri(), query={"mode": "ro", "uri": "true"})
            return self._has_on_record(Store(sa.create_engine(url, poolclass=sa.NullPool)), run_id)
        except (OSError, ValueError, UnavailableError, sa.exc.DatabaseError):
            # Such as a home that only another user may enter.
            return True

    def _has_on_record(self, store: Store | None, run_id: str) -> bool:
        """Whether the store made this run: it has its digest or verdict, which it lacks for versions it merely saw."""
        if store is None:
            return False
        if digests.get(store, run_id) is not None:
            return True
        return version_records.is_judged(store, run_id)


def open_experiment(client: MlflowClient, home: Home, name: str) -> str:
    """The id of the pipeline's experiment, which is made or restored if need be."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        location = None if home.has_mlflow_server else str(home.artifacts / name)
        return client.create_experiment(name, location, EXPERIMENT_TAGS)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    for key, value in EXPERIMENT_TAGS.items():
        if key not in experiment.tags:
            client.set_experiment_tag(experiment.experiment_id, key, value)
    return str(experiment.experiment_id)


def _place_of(store: Store) -> str:
    """The store's address without the account: its SQLite file, or its Postgres server and database."""
    url = store.engine.url
    return str(Path(url.database or "").resolve()) if store.is_sqlite else f"postgresql://{url.host}/{url.database}"


def _description(experiment_id: str) -> str:
    # A bare fragment, which holds at any address of MLflow.
    return f"{ABOUT} See [its runs]({Links(mlflow='').runs(experiment_id).removeprefix('/')})."
