"""Keeps each pipeline's production version loaded. Threads do the polling and loading, and requests only read."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from lastgood.alerts.delivery import delivering
from lastgood.context import Caller, PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.home import Home
from lastgood.ingest.given.rows import RowReader
from lastgood.outputs.relay import relaying
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.load import load_all
from lastgood.redaction import without_secrets
from lastgood.registry.interface import PRODUCTION
from lastgood.serve.access import RequestError
from lastgood.sources.listing import list_path
from lastgood.steps import overrides, versions
from lastgood.steps.decision import usable_rule
from lastgood.steps.reissue import reissue
from lastgood.steps.release import aliases
from lastgood.steps.versions import LoadedVersion
from lastgood.store.predictions.overrides import newest_id
from lastgood.store.versions import ledger
from lastgood.store.versions.version_records import VersionRef
from lastgood_core.spelling import did_you_mean
from lastgood_training.decision import DecisionRule

POLL_SECONDS = 1.0
FILES_SECONDS = 3.0
# A file of overrides is read when it changes. A table, or an object in S3, is asked for this often.
OVERRIDES_SECONDS = 15.0
RETRY_SECONDS = 30.0
FIRST_LOAD_SECONDS = 30.0
CALLER = Caller("lastgood serve")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deployment:
    """The loaded version and all else that a request needs. It is swapped whole, so a request keeps its version."""

    ctx: PipelineContext
    loaded: LoadedVersion
    reader: RowReader
    rule: DecisionRule | None = None


class Follower:
    """Keeps one pipeline's production version loaded, taking only what the ledger or `steps.release` has accepted."""

    def __init__(self, home: Home, pipeline: Pipeline) -> None:
        self.home, self.pipeline = home, pipeline
        self.deployment: Deployment | None = None
        self.note = f"{pipeline.name} is still loading."
        """Why nothing is served, or why it may not be production."""
        self.has_polled, self.stopped = threading.Event(), threading.Event()
        self._ctx: PipelineContext | None = None
        self._current: VersionRef | None = None
        self._resolved: tuple[object, float] = (None, 0.0)
        self._resolved_note = ""
        self._overrides_read: object = None

    def run(self) -> None:
        while not self.stopped.is_set():
            try:
                self._note(self._poll())
            except Exception as error:
                # Whatever it was, the loaded version goes on serving, and the next poll tries again.
                self._note(str(error) if isinstance(error, LastgoodError) else f"{type(error).__name__}: {error}")
            self.has_polled.set()
            self.stopped.wait(POLL_SECONDS)

    def _poll(self) -> str:
        if self._ctx is None or self._ctx.pipeline is not self.pipeline:
            self._open()
        ctx = self._follow_ledger()
        self._follow_overrides(ctx)
        try:
            alias = ctx.registry.version_of(PRODUCTION)
        except UnavailableError as outage:
            return str(outage) if self.deployment else self._resolve("outage")
        if alias and self.deployment and alias == self._current == self.deployment.loaded.ref:
            self._resolved = None, 0.0
            self._deploy(ctx, self.deployment.loaded)
            return ""
        return self._resolve((alias, self._current))

    def _open(self) -> PipelineContext:
        """Open and keep a new context, since an old one holds on to every model that it has loaded."""
        self._ctx = PipelineContext.open(self.home, self.pipeline, CALLER)
        return self._ctx

    def _follow_ledger(self) -> PipelineContext:
        """Deploy the ledger's current version if it has changed, without waiting for MLflow: it is vetted already."""
        assert self._ctx is not None
        ctx, book = self._ctx, ledger.read(self._ctx.store, self._ctx.name)
        if book.current == self._current:
            return ctx
        ctx, self._current = self._open(), book.current
        try:
            if book.current and (loaded := versions.if_usable(ctx, book.current)):
                self._deploy(ctx, loaded)
        finally:
            if self.deployment and self.deployment.loaded.ref.run_id in book.rolled_back:
                self.deployment = None
        return ctx

    def _follow_overrides(self, ctx: PipelineContext) -> None:
        if not (section := ctx.pipeline.overrides):
            return
        stamps: object = time.monotonic() // OVERRIDES_SECONDS
        if section.path and not section.path.startswith("s3://"):
            with suppress(LastgoodError, OSError):
                listing = list_path(self.home.root, section.path)
                stamps = listing and [one.stamp for one in listing.deliveries]
        if (section, stamps) != self._overrides_read:
            before = newest_id(ctx.store, ctx.name)
            with delivering(ctx):
                overrides.source.synchronise(ctx)
            self._overrides_read = section, stamps
            if newest_id(ctx.store, ctx.name) != before:
                with relaying(ctx):
                    log.info("%s: the overrides have changed.", ctx.name)

    def _resolve(self, seen: object) -> str:
        """Reconcile MLflow's `production` alias with the ledger, deploy the result, and return any problem as text.

        `seen` is the state that prompted the call. While it stays the same, a problem is retried only now and then.
        """
        if seen == self._resolved[0] and time.monotonic() < self._resolved[1]:
            return self._resolved_note
        with relaying(ctx := self._open()):
            try:
                serving = aliases.resolve_production(ctx)
                if serving:
                    reissue(ctx, serving.ledger.current)
                    self._deploy(ctx, serving.loaded)
                self._resolved_note = serving.note if serving else aliases.no_production(ctx)
            except LastgoodError as error:
                self._resolved_note = str(error)
        # A move that was put back leaves things as they were, and the same move may be made again.
        self._resolved = seen, time.monotonic() + (RETRY_SECONDS if self._resolved_note else 0)
        return self._resolved_note

    def _deploy(self, ctx: PipelineContext, loaded: LoadedVersion) -> None:
        before = self.deployment
        if before and before.ctx is ctx and before.loaded is loaded and before.reader.is_current():
            return
        self.deployment = Deployment(ctx, loaded, RowReader.open(ctx, loaded.model.metadata), usable_rule(ctx))
        if before is None or before.loaded.ref != loaded.ref:
            log.info("%s: version %d serves.", ctx.name, loaded.version)

    def _note(self, note: str) -> None:
        note = without_secrets(note)
        if note and note != self.note:
            log.warning("%s", note)
        self.note = note


class Followers:
    """Keeps the production version loaded for each pipeline that has a model, and watches the pipeline files.

    A file that breaks leaves its last valid settings serving.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self.by_name: dict[str, Follower] = {}
        self._broken: dict[str, str] = {}
        self._stopped = threading.Event()

    def start(self) -> None:
        """Start loading each pipeline's production version in a thread, and wait a while for their first tries."""
        self._read_files()
        deadline = time.monotonic() + FIRST_LOAD_SECONDS
        for follower in self.by_name.values():
            follower.has_polled.wait(max(deadline - time.monotonic(), 0))
        _in_background(self._watch_files)

    def stop(self) -> None:
        self._stopped.set()
        for follower in self.by_name.values():
            follower.stopped.set()

    def deployment(self, name: str) -> Deployment:
        if follower := self.by_name.get(name):
            if deployment := follower.deployment:
                return deployment
            raise RequestError(503, follower.note or f"{name} is loading another version.")
        if name in self._broken:
            raise RequestError(503, self._broken[name])
        raise RequestError(404, f"No pipeline of that name has a model.{did_you_mean(name[:100], self.by_name)}")

    def readiness(self, only: str | None = None) -> tuple[int, dict[str, str]]:
        """Return how many pipelines have a version loaded, and why each of the others has none."""
        names = [only[:100]] if only else sorted({*self.by_name, *self._broken})
        reasons = {}
        for name in names:
            try:
                self.deployment(name)
            except RequestError as error:
                reasons[name] = without_secrets(str(error))
        return len(names) - len(reasons), reasons

    def _watch_files(self) -> None:
        while not self._stopped.wait(FILES_SECONDS):
            try:
                self._read_files()
            except OSError as error:
                log.warning("The pipeline files cannot be listed: %s", error)

    def _read_files(self) -> None:
        sound, self._broken = load_all(self.home)
        wanted = {pipeline.name: pipeline for pipeline in sound if pipeline.model}
        followers = {name: one for name, one in self.by_name.items() if name in wanted or name in self._broken}
        for name in self.by_name.keys() - followers.keys():
            self.by_name[name].stopped.set()
        for name, pipeline in wanted.items():
            if name not in followers:
                followers[name] = Follower(self.home, pipeline)
                _in_background(followers[name].run)
            elif followers[name].pipeline != pipeline:
                followers[name].pipeline = pipeline
        self.by_name = followers


def _in_background(work: Callable[[], None]) -> None:
    """Run `work` in a daemon thread, so that a call to a silent MLflow never holds up a stop."""
    threading.Thread(target=work, daemon=True).start()
