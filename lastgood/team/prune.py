"""Removes versions that nothing needs, and their files. Runs keep their params and metrics, and the ledger stays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from lastgood.context import PipelineContext
from lastgood.registry.connection import every
from lastgood.registry.tracking import FINGERPRINT, MlflowRegistry, is_lastgoods
from lastgood.steps.release import aliases
from lastgood.steps.versions import good_versions
from lastgood.store.monitoring import scores
from lastgood.store.predictions import prediction_log
from lastgood.store.versions import evidence, version_records
from lastgood.store.versions.ledger import Ledger

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

PRUNED = "pruned"
# A retrain's tasks hold no lock between them, and its DAG may be paused or wait for a worker.
RETRAIN_SPAN = timedelta(days=7)


@dataclass(frozen=True)
class PrunePlan:
    kept: dict[int, str]
    """Each version that stays, and why."""
    removed: list[int]
    runs: list[str]
    """The MLflow runs whose files are deleted: the removed versions', and older ones that have no version."""


def prune(ctx: PipelineContext, keep: int, rollbacks: int | None, *, act: bool) -> PrunePlan:
    registry = MlflowRegistry(ctx.home, ctx.name, ctx.store)
    with ctx.store.lock(f"train:{ctx.name}"), aliases.changing(ctx) as standing:
        standing.require_alias()
        needs = dict(reversed(list(needed(ctx, standing.ledger, rollbacks))))
        with registry.write() as client:
            plan = _plan(client, ctx, needs, keep)
            if not act:
                return plan
            plan = _remove_versions(client, ctx.pipeline.qualified_name, plan)
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    # Versions go first, so that none is ever left without its files. Files left by a crash go the next time.
    for run_id in plan.runs:
        evidence.remove(ctx.store, run_id)
        registry.copies.remove(run_id)
        with registry.write() as client:
            run = client.get_run(run_id).info
            get_artifact_repository(run.artifact_uri, registry.call.uri).delete_artifacts()
            if run.lifecycle_stage == "active":
                client.set_tag(run_id, PRUNED, ctx.now().date().isoformat())
    return plan


def needed(ctx: PipelineContext, book: Ledger, rollbacks: int | None) -> Iterator[tuple[str, str]]:
    """Yield the MLflow run id of each version that pruning must keep, and why. An id may come more than once.

    `rollbacks` is how many rollbacks in a row must stay possible, and None keeps every version that one could reach.
    """
    if book.current is not None:
        yield book.current.run_id, "production"
    ways_back = book.served.keys() - book.rolled_back
    if rollbacks is not None:
        ways_back = {ref.run_id for ref in book.earlier[:rollbacks]}
    for run_id in ways_back:
        yield run_id, "a rollback can lead to it"
    for run_id in _for_unscored_days(ctx, book):
        yield run_id, "a day that it forecasts is not scored yet"
    for record in version_records.by_run(ctx.store, ctx.name).values():
        undecided = record.verdict != "refused" and record.run_id not in book.served
        if undecided and record.requested_at > ctx.now() - RETRAIN_SPAN:
            yield record.run_id, "its retrain may not have finished"


def _for_unscored_days(ctx: PipelineContext, book: Ledger) -> Iterator[str]:
    recorded = scores.read(ctx.store, ctx.name)
    scored = {score.day for score in recorded if score.issue is not None}
    issues = prediction_log.last_issues(ctx.store, ctx.pipeline)
    yield from (issue.run_id for day, issue in issues.items() if issue.origin and day not in scored)
    # A day with no forecast gets one when its rows come, from the newest good version that never saw it.
    good = good_versions(ctx, book)
    for day in {score.day for score in recorded} - scored - set(issues):
        yield from [record.run_id for record in good if not record.saw(day)][:1]


def _plan(client: MlflowClient, ctx: PipelineContext, needs: dict[str, str], keep: int) -> PrunePlan:
    listed = every(client.search_model_versions, f"name = '{ctx.pipeline.qualified_name}'", max_results=1000)
    entries = {int(entry.version): entry for entry in listed}
    labels = _aliases(client, ctx.pipeline.qualified_name) if entries else {}
    newest = sorted(entries)[-keep:]
    by_hand = [entry for entry in entries.values() if not is_lastgoods(entry)]
    kept = {}
    for version, entry in sorted(entries.items()):
        among_newest = f"among the newest {keep}" if version in newest else None
        why = (
            labels.get(version)
            or needs.get(entry.run_id or "")
            or among_newest
            or _not_ours_alone(client, entry, by_hand)
        )
        if why:
            kept[version] = why
    removed = sorted(set(entries) - set(kept))

    # The files of a needed version that someone deleted are the way to get it back.
    in_use = {entry.run_id for entry in entries.values()} | set(needs)
    cutoff = entries[newest[0]].creation_timestamp if entries else 0
    old = {
        run.info.run_id for run in _runs_with_files(client, ctx.pipeline.qualified_name) if run.info.start_time < cutoff
    }
    leftovers = [run_id for run_id in sorted(old - in_use) if not _users(client, run_id, by_hand)]
    return PrunePlan(kept, removed, [*(str(entries[version].run_id) for version in removed), *leftovers])


def _remove_versions(client: MlflowClient, name: str, plan: PrunePlan) -> PrunePlan:
    kept, runs = dict(plan.kept), list(plan.runs)
    for version in plan.removed:
        # People in MLflow's UI take no lock, and MLflow deletes a version even when it has an alias.
        entry = client.get_model_version(name, str(version))
        if entry.aliases:
            kept[version] = f"it has the alias {entry.aliases[0]}"
            runs.remove(str(entry.run_id))
        else:
            client.delete_model_version(name, str(version))
    return PrunePlan(kept, [version for version in plan.removed if version not in kept], runs)


def _aliases(client: MlflowClient, name: str) -> dict[int, str]:
    labels = client.get_registered_model(name).aliases
    return {int(version): f"it has the alias {label}" for label, version in labels.items()}


def _not_ours_alone(client: MlflowClient, entry: ModelVersion, by_hand: list[ModelVersion]) -> str | None:
    if not is_lastgoods(entry) or not entry.run_id:
        return "it was registered by hand"
    for user in _users(client, entry.run_id, by_hand):
        if (user.name, user.version) != (entry.name, entry.version):
            return f"version {user.version} of {user.name} shares its files"
    return None


def _users(client: MlflowClient, run_id: str, by_hand: list[ModelVersion]) -> list[ModelVersion]:
    """The versions, of any model, that are made of this run's files. MLflow's copies share them with the original."""
    unlinked = [entry for entry in by_hand if run_id in str(entry.source)]
    return [*client.search_model_versions(f"run_id = '{run_id}'"), *unlinked]


def _runs_with_files(client: MlflowClient, name: str) -> Iterator[Run]:
    experiment = client.get_experiment_by_name(name)
    if experiment is not None:
        ours = f"attributes.status != 'RUNNING' and tags.{FINGERPRINT} LIKE '%'"
        runs = every(client.search_runs, [experiment.experiment_id], ours)
        yield from (run for run in runs if PRUNED not in run.data.tags)
