"""Scores days on the forecasts that were issued for them, and scores again those whose rows have changed."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from lastgood.alerts.announce import announce
from lastgood.days import DAY, days_between, pieces_of
from lastgood.errors import LastgoodError, UsageError
from lastgood.progress import Progress, silent
from lastgood.site import Site
from lastgood.steps import alias
from lastgood.steps.score_context import read_window
from lastgood.steps.score_days import arrival_findings, score_days, unscored
from lastgood.steps.serving import no_production, serving
from lastgood.store import incidents, ledger, measures, scores, versions
from lastgood.store.scores import DayScore
from scoring.arrivals import Arrival, arrivals
from scoring.measures import NO_MEASURES
from scoring.window import HISTORY_DAYS

MAX_DAYS = 20 * 366


def score(site: Site, first: date, last: date, *, quiet: bool = False, progress: Progress = silent) -> list[DayScore]:
    """A score for each day from `first` to `last`. `quiet` records incidents and sends nothing."""
    check_days(site, first, last)
    asked = days_between(first, last)
    with serving(site) as current:
        if current is None:
            return [DayScore(day, "before_model", note=no_production(site)) for day in asked]
        revisions = site.rows.revisions()
        changed = [day for day, seen in scores.revisions(site.store, site.name).items() if seen != revisions.get(day)]
        days = sorted({*asked, *changed})
        # Each piece reads weeks of history too, so one of a day or two would save no memory.
        for piece in pieces_of(days, current.loaded.model.description.rows_per_day, shortest=7, gap=HISTORY_DAYS):
            score_days(site, current, piece, revisions)
            progress(days.index(piece[-1]) + 1, len(days))
        announce(site, days, quiet=quiet)
        scored = set(days)
        results = [one for one in scores.read(site.store, site.name, days[0], days[-1]) if one.day in scored]
    _log_errors(site, results)
    return [one for one in results if first <= one.day <= last]


def validate(site: Site, day: date, *, quiet: bool = False) -> Arrival:
    """Whether the day has enough targets to score. One that has not is recorded, and reported as missing."""
    check_days(site, day, day)
    revisions = site.rows.revisions(day, day)
    [arrival] = arrivals(read_window(site, day, day, features=False), [day])
    if arrival.verdict == "complete" or ledger.read(site.store, site.name).current is None:
        return arrival
    with alias.locked(site):
        findings = arrival_findings(site, arrival, incidents.read_findings(site.store, site.name, day - 7 * DAY))
        with site.store.write() as connection:
            scores.save(connection, site.name, [unscored(site, arrival, revisions)])
            measures.replace(connection, site.name, [day], NO_MEASURES)
            incidents.replace_findings(connection, site.name, [day], ("errors", "arrivals"), findings)
        announce(site, [day], quiet=quiet)
    return arrival


def check_days(site: Site, first: date, last: date) -> None:
    if not site.pipeline.settings.timed:
        raise UsageError(f"{site.pipeline.file} has no `source.time`, so it has no days to score. Leave out the dates.")
    if last < first:
        raise UsageError(f"--to {last} is before --date {first}.")
    if last > site.today:
        raise UsageError(f"{site.name}: {last} is in the future, so it has no actuals. Try `lastgood forecast`.")
    if (last - first).days > MAX_DAYS:
        raise UsageError(f"One call scores at most {MAX_DAYS:,} days. Check the years of --date and --to.")


def _log_errors(site: Site, results: Sequence[DayScore]) -> None:
    """So that versions can be compared in MLflow on how they really did. Scores are safe in the store without it."""
    by_version: dict[int, dict[date, float]] = defaultdict(dict)
    for result in results:
        if result.version is not None and result.mae is not None:
            by_version[result.version][result.day] = result.mae
    with suppress(LastgoodError):
        for version, errors in by_version.items():
            if record := versions.get(site.store, site.name, version):
                site.registry.log_daily_error(record.run_id, errors)
