"""Issues forecasts by the rules: a day is forecast by a version that never saw it, and an ended day's stands."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache

import pandas as pd

from lastgood.errors import UsageError
from lastgood.registry.interface import BrokenVersionError
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.predict import issue_days
from lastgood.steps.serving import Serving, good_versions, no_production, serving
from lastgood.steps.versions import Loaded
from lastgood.store import forecasts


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


def issue(site: Site, day: date) -> Issued:
    """Forecast the day from production, unless it has ended and has its forecast."""
    if not site.pipeline.settings.timed:
        raise UsageError(f"{site.pipeline.file} has no `source.time`. `lastgood score {site.name}` predicts its rows.")
    with serving(site) as current:
        if current is None:
            return Issued(day, None, forecasts.read(site.store, site.pipeline, day, day), no_production(site))
        stands = day < site.today and bool(forecasts.last_issues(site.store, site.pipeline, day, day))
        honest = stands or _issue_honestly(site, current, [day])
        forecast = forecasts.read(site.store, site.pipeline, day, day)
    if not honest:
        return Issued(day, None, forecast, f"Every version that served was trained on {day}, so none can forecast it.")
    if forecast.empty:
        return Issued(day, None, forecast, f"No series has rows recent enough to forecast {day} from.")
    note = f"{day} has ended, so the forecast issued for it stands." if stands else current.note
    return Issued(day, int(forecast["version"].iloc[0]), forecast, note)


def issue_missing(site: Site, current: Serving, days: Sequence[date]) -> None:
    """Give each day that has no forecast the one that its morning would have had. Call it inside `serving`."""
    if days:
        issued = forecasts.last_issues(site.store, site.pipeline, min(days), max(days))
        _issue_honestly(site, current, [day for day in days if day not in issued])


def _issue_honestly(site: Site, current: Serving, days: Sequence[date]) -> bool:
    """Whether any of the days had a version that never saw it."""
    choose = _chooser(site, current)
    chosen: dict[int, Loaded] = {}
    days_of: dict[int, list[date]] = defaultdict(list)
    for day in days:
        if loaded := choose(day):
            chosen[loaded.version] = loaded
            days_of[loaded.version].append(day)
    for version, loaded in chosen.items():
        issue_days(site, loaded, days_of[version])
    return bool(chosen)


def _chooser(site: Site, current: Serving) -> Callable[[date], Loaded | None]:
    others = cache(lambda: good_versions(site, current.ledger))

    @cache
    def load(version: int) -> Loaded | None:
        with suppress(BrokenVersionError):
            return versions.from_anywhere(site, version)
        return None

    def choose(day: date) -> Loaded | None:
        if not current.loaded.record.saw(day):
            return current.loaded
        return next(filter(None, (load(record.version) for record in others() if not record.saw(day))), None)

    return choose
