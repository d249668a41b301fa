"""Trains a candidate, registers it, and proves that it comes back from the registry unchanged."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pandas as pd

from lastgood.days import DAY
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.registry.interface import BrokenVersionError, Registered
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.failure import reporting_failure
from lastgood.steps.predict import naming_unusable_rows
from lastgood.store.versions import Version
from lastgood.store.versions import get as get_record
from training import candidate as candidates
from training.errors import UnusableRowsError
from training.fit import Fitter, fit
from training.model import Model
from training.plain import new_estimator
from training.predict import predict
from training.settings import TIME

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Trained:
    record: Version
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
        fingerprint = hashlib.sha256(f"{candidates.digest(rows, settings)} {settings}".encode()).hexdigest()[:16]
        site.registry.close_orphans()
        found = site.registry.find(fingerprint)
        registered, model = _reuse(site, found) or _make(site, day, rows, fingerprint, fitter, found)
        record = versions.remember(site, registered, model)
    return Trained(record, [*model.description.notes, *_staleness(day, record)])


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


def _reuse(site: Site, found: Registered | None) -> tuple[Registered, Model] | None:
    """A version is recorded in the store only after it has been proved."""
    record = get_record(site.store, site.name, found.version) if found else None
    if found and record and record.run_id == found.run_id:
        with suppress(BrokenVersionError):
            return found, site.registry.load(found.version)
    return None


def _make(
    site: Site, day: date, rows: pd.DataFrame, fingerprint: str, fitter: Fitter, found: Registered | None
) -> tuple[Registered, Model]:
    settings = site.pipeline.settings
    candidate = None
    if found:
        # An earlier try registered this very version and died before proving it.
        with suppress(BrokenVersionError):
            site.registry.load(found.version)
            candidate = candidates.train(rows, settings, fitter)
            _prove(site, found.version, candidate.model, rows)
            site.registry.end_run(found.run_id)
            return found, candidate.model
    run_id = site.registry.start_run(day, settings, fingerprint, site.caller.name)
    with reporting_failure(site, run_id), naming_unusable_rows(site):
        candidate = candidate or candidates.train(rows, settings, fitter)
        registered = site.registry.register(run_id, candidate, fingerprint)
        try:
            _prove(site, registered.version, candidate.model, rows)
        except BrokenVersionError as error:
            with suppress(UnavailableError):
                site.registry.describe(registered.version, "refused", f"Refused. {error}")
            raise
        site.registry.end_run(run_id)
    return registered, candidate.model


def _prove(site: Site, version: int, model: Model, rows: pd.DataFrame) -> None:
    loaded = site.registry.load(version)
    sample = _sample(model, rows)
    if not predict(loaded, sample).equals(predict(model, sample)):
        raise BrokenVersionError(f"{site.name}: version {version} predicts differently once loaded from the registry.")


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


def _staleness(day: date, record: Version) -> list[str]:
    if record.last_day is None or record.last_day >= day - DAY:
        return []
    return [
        f"The data is stale: its last target is on {record.last_day}, {(day - record.last_day).days} days before {day}."
    ]
