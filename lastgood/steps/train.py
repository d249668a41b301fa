"""Trains a candidate, registers it, and proves that it comes back from the registry unchanged."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date

import pandas as pd

from lastgood.alerts import notices
from lastgood.days import DAY
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.registry.interface import BrokenVersionError
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.predict import naming_unusable_rows
from lastgood.store import versions as records
from lastgood.store.versions import VersionRecord, VersionRef
from training import candidate as candidates
from training.errors import UnusableRowsError
from training.fit import Fitter, fit
from training.fit import fingerprint as fingerprint_of
from training.model import Model
from training.plain import new_estimator
from training.predict import predict
from training.settings import TIME

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Trained:
    record: VersionRecord
    notes: list[str]


def train(site: Site, day: date, fitter: Fitter = fit) -> Trained:
    """Make the version for this day's data and today's settings, or find it made. It moves no alias."""
    if day > site.today:
        raise UsageError(f"{site.name}: {day} is in the future. A retrain for a day learns from the days before it.")
    settings = site.pipeline.settings
    _check_estimator(site)
    # One at a time: twins then make one version, and whatever is found open belongs to a retrain that died.
    with site.store.lock(f"train:{site.name}"), reporting_failure(site), naming_unusable_rows(site):
        rows = training_rows(site, day)
        fingerprint = fingerprint_of(rows, settings)
        site.registry.close_orphans()
        found = site.registry.find(fingerprint)
        registered, model = _reuse(site, found) or _make(site, day, rows, fingerprint, fitter, found)
        record = records.get(site.store, site.name, registered) or versions.describe(site, registered, model)
        versions.remember(site, record)
        records.update(site.store, site.name, record.run_id, requested_at=site.now())
    return Trained(record, [*model.description.notes, *_staleness(day, record)])


def tell_retrain_failed(site: Site, cause: str) -> None:
    """Once a day at most, however many steps and tries run into it."""
    text = f"A retrain of {site.name} failed, and production stays as it was. {cause}"
    notices.replace(site, "retrain_failed", str(site.today), text)


@contextmanager
def reporting_failure(site: Site, run_id: str | None = None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        cause = str(error) or type(error).__name__
        with suppress(UnavailableError):
            if run_id:
                site.registry.end_run(run_id, cause)
        # A retry may mend an outage, and whoever made a wrong call is reading the answer.
        if isinstance(error, Exception) and not isinstance(error, UnavailableError | UsageError):
            tell_retrain_failed(site, cause)
        raise


def training_rows(site: Site, day: date) -> pd.DataFrame:
    settings = site.pipeline.settings
    rows = site.rows.read(last=day - DAY if settings.timed else None, columns=settings.columns)
    if settings.target not in rows or rows[settings.target].isna().all():
        before = f" before {day}" if settings.timed else ""
        raise LastgoodError(
            f"{site.name}: no row with a `{settings.target}` is published{before}, so nothing to learn from."
        )
    return rows


def _check_estimator(site: Site) -> None:
    """Reading a pipeline file imports no scikit-learn, so this one part of it is checked here."""
    try:
        new_estimator(site.pipeline.settings)
    except UnusableRowsError as error:
        raise UsageError(f"{site.pipeline.file}: {error}") from None


def _reuse(site: Site, found: VersionRef | None) -> tuple[VersionRef, Model] | None:
    """A version is recorded in the store only after it has been proved."""
    if found and records.get(site.store, site.name, found):
        with suppress(BrokenVersionError):
            return found, site.registry.load(found)
    return None


def _make(
    site: Site, day: date, rows: pd.DataFrame, fingerprint: str, fitter: Fitter, found: VersionRef | None
) -> tuple[VersionRef, Model]:
    settings = site.pipeline.settings
    candidate = None
    if found:
        # An earlier try registered this very version and died before proving it.
        with suppress(BrokenVersionError):
            site.registry.load(found)
            candidate = candidates.train(rows, settings, fitter)
            _prove(site, found, candidate.model, rows)
            site.registry.end_run(found.run_id)
            return found, candidate.model
    run_id = site.registry.start_run(day, settings, fingerprint, site.caller.name)
    with reporting_failure(site, run_id), naming_unusable_rows(site):
        candidate = candidate or candidates.train(rows, settings, fitter)
        registered = site.registry.register(run_id, candidate, fingerprint)
        try:
            _prove(site, registered, candidate.model, rows)
        except BrokenVersionError as error:
            with suppress(UnavailableError):
                site.registry.describe(registered.version, "refused", f"Refused. {error}")
            raise
        site.registry.end_run(run_id)
    return registered, candidate.model


def _prove(site: Site, ref: VersionRef, model: Model, rows: pd.DataFrame) -> None:
    loaded = site.registry.load(ref)
    sample = _sample(model, rows)
    if not predict(loaded, sample).equals(predict(model, sample)):
        raise BrokenVersionError(f"{site.name}: version {ref.version} predicts differently once it is loaded.")


def _sample(model: Model, rows: pd.DataFrame) -> pd.DataFrame:
    """The newest rows with their targets emptied, behind as much history as the model reads."""
    description = model.description
    target = description.settings.target
    if description.last_day is None:
        return rows.tail(SAMPLE_ROWS).assign(**{target: None})
    wall_clock = rows[TIME].dt.tz_localize(None)
    last_day = pd.Timestamp(description.last_day)
    recent = wall_clock.between(last_day - description.lookback_days * DAY, last_day + DAY, inclusive="left")
    sample = rows[recent]
    return sample.assign(**{target: sample[target].where(wall_clock[recent] < last_day)})


def _staleness(day: date, record: VersionRecord) -> list[str]:
    if record.last_day is None or record.last_day >= day - DAY:
        return []
    return [
        f"The data is stale: its last target is on {record.last_day}, {(day - record.last_day).days} days before {day}."
    ]
