"""Issues predictions by the rules: a day is forecast by a version that never saw it, and an ended day's stands."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, partial

import pandas as pd

from lastgood.alerts.announce import announce, scoring_lock
from lastgood.days import DAY
from lastgood.errors import LastgoodError, UsageError
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.aliases import Serving, no_production
from lastgood.steps.predict import follow_moves, issue_days, naming_unusable_rows
from lastgood.steps.score_context import read_window
from lastgood.steps.versions import LoadedVersion
from lastgood.store import incidents, predictions
from scoring.feature_faults import feature_findings
from scoring.window import HISTORY_DAYS


@dataclass(frozen=True)
class Issued:
    day: date
    version: int | None
    """None when no version could honestly forecast the day; `note` then says why."""
    forecast: pd.DataFrame
    note: str = ""

    @property
    def with_features(self) -> bool:
        return bool(self.forecast["with_features"].all())


@dataclass(frozen=True)
class Labelled:
    version: int | None
    """None when there is no production version; `note` then says what to run."""
    rows: int
    note: str = ""


def forecast(site: Site, serving: Serving | None, day: date, *, quiet: bool = False) -> Issued:
    """Forecast the day, unless it has ended and has its forecast, and check the features that went into it."""
    if not site.pipeline.settings.timed:
        raise UsageError(f"{site.pipeline.file} has no `source.time`. `lastgood score {site.name}` predicts its rows.")
    if serving is None:
        return Issued(day, None, predictions.read_forecast(site.store, site.pipeline, day, day), no_production(site))
    stands = day < site.today and bool(predictions.last_issues(site.store, site.pipeline, day, day))
    if not stands:
        require_same_quantity(site, serving)
    honest = stands or _issue_honestly(site, serving, [day])
    frame = predictions.read_forecast(site.store, site.pipeline, day, day)
    if not honest:
        return Issued(day, None, frame, f"Every version that served was trained on {day}, so none can forecast it.")
    if frame.empty:
        return Issued(day, None, frame, f"No series has rows recent enough to forecast {day} from.")
    note = f"{day} has ended, so the forecast issued for it stands." if stands else serving.note
    note = " ".join([note, *_check_features(site, day, quiet=quiet)]).strip()
    return Issued(day, int(frame["version"].iloc[0]), frame, note)


def label(site: Site, serving: Serving | None) -> Labelled:
    from training.predict import predict

    if serving is None:
        return Labelled(None, 0, no_production(site))
    require_same_quantity(site, serving)
    settings = serving.loaded.model.description.settings
    rows = site.rows.read(columns=settings.columns)
    with naming_unusable_rows(site):
        outputs = predict(serving.loaded.model, rows)
    inputs = rows.loc[outputs.index].drop(columns=settings.target, errors="ignore")
    predictions.save_rows(site.store, site.pipeline, serving.loaded.ref, inputs, outputs, site.now())
    return Labelled(serving.loaded.version, len(outputs), serving.note)


def why_paused(site: Site, serving: Serving) -> str | None:
    """Why nothing can be issued or scored, if the pipeline file has come to ask for another quantity."""
    mismatch = versions.mismatch(site, serving.loaded)
    return mismatch and f"{mismatch} Run `lastgood train {site.name}`, or change the file back."


def require_same_quantity(site: Site, serving: Serving) -> None:
    if reason := why_paused(site, serving):
        raise LastgoodError(f"{site.name}: {reason}")


def issue_missing(site: Site, serving: Serving, days: Sequence[date]) -> None:
    """Give each day that has no forecast the one that its morning would have had."""
    if days:
        issued = predictions.last_issues(site.store, site.pipeline, min(days), max(days))
        _issue_honestly(site, serving, [day for day in days if day not in issued])


def _issue_honestly(site: Site, serving: Serving, days: Sequence[date]) -> bool:
    """Whether any of the days had a version that never saw it."""
    choose = _chooser(site, serving)
    chosen: dict[str, LoadedVersion] = {}
    days_of: dict[str, list[date]] = defaultdict(list)
    for day in days:
        if loaded := choose(day):
            chosen[loaded.ref.run_id] = loaded
            days_of[loaded.ref.run_id].append(day)
    for run_id, loaded in chosen.items():
        issue_days(site, loaded, days_of[run_id])
    if chosen:
        follow_moves(site, serving.ledger.current)
    return bool(chosen)


def _chooser(site: Site, serving: Serving) -> Callable[[date], LoadedVersion | None]:
    others = cache(lambda: versions.good_versions(site, serving.ledger))
    load = cache(partial(versions.if_usable, site))

    def choose(day: date) -> LoadedVersion | None:
        if not serving.loaded.record.saw(day):
            return serving.loaded
        return next(filter(None, (load(record.ref) for record in others() if not record.saw(day))), None)

    return choose


def _check_features(site: Site, day: date, *, quiet: bool) -> list[str]:
    """A fault in the features opens an incident now, a day before the errors would show it."""
    if not site.pipeline.settings.features:
        return []
    window = read_window(site, day, day)
    with scoring_lock(site):
        stored = incidents.read_findings(site.store, site.name, day - HISTORY_DAYS * DAY)
        found = feature_findings(window, [day], [finding for finding in stored if finding.day < day])
        if found or any(finding.day == day and finding.watch == "features" for finding in stored):
            with site.store.write() as connection:
                incidents.replace_findings(connection, site.name, [day], ["features"], found)
            announce(site, [day], quiet=quiet)
    return [finding.evidence for finding in found]
