"""Scores days on the forecasts that were issued for them, and scores again those whose rows have changed."""

from collections import defaultdict
from contextlib import suppress
from datetime import date

from lastgood.alerts.announce import announce, scoring_lock
from lastgood.days import DAY, days_between, pieces_of
from lastgood.errors import UnavailableError, UsageError
from lastgood.progress import Progress, silent
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.aliases import Serving, no_production
from lastgood.steps.forecast import why_paused
from lastgood.steps.score_context import read_window
from lastgood.steps.score_days import arrival_findings, score_days, unscored
from lastgood.store import incidents, ledger, scores
from lastgood.store import versions as records
from lastgood.store.scores import DayScore
from scoring.arrivals import Arrival, arrivals
from scoring.measures import NO_MEASURES
from scoring.window import HISTORY_DAYS

MAX_DAYS = 20 * 366


def score(
    site: Site, serving: Serving | None, first: date, last: date, *, quiet: bool = False, progress: Progress = silent
) -> list[DayScore]:
    """A score for each day from `first` to `last`. `quiet` records incidents and sends nothing."""
    check_days(site, first, last)
    asked = days_between(first, last)
    if serving is None:
        return [DayScore(day, "before_model", note=no_production(site)) for day in asked]
    with scoring_lock(site):
        revisions, scored_on = site.rows.revisions(), scores.revisions(site.store, site.name)
        if reason := why_paused(site, serving):
            # With no revision, these days are scored again once production predicts what the file asks for.
            new = [DayScore(day, "before_model", note=reason, scored_at=site.now()) for day in asked]
            with site.store.write() as connection:
                scores.append(connection, site.name, [one for one in new if one.day not in scored_on])
            return scores.read(site.store, site.name, first, last)
        changed = [day for day, seen in scored_on.items() if seen != revisions.get(day)]
        days = sorted({*asked, *changed} - _of_another_quantity(site))
        # Each piece reads weeks of history too, so one of a day or two would save no memory.
        for piece in pieces_of(days, serving.loaded.model.description.rows_per_day, shortest=7, gap=HISTORY_DAYS):
            score_days(site, serving, piece, revisions)
            progress(days.index(piece[-1]) + 1, len(days))
        if days:
            announce(site, days, quiet=quiet)
        _log_errors(site)
        return scores.read(site.store, site.name, first, last)


def validate(site: Site, day: date, *, quiet: bool = False) -> Arrival:
    """Whether the day has enough targets to score. One that has not is recorded, and reported as missing."""
    check_days(site, day, day)
    revisions = site.rows.revisions(day, day)
    [arrival] = arrivals(read_window(site, day, day, features=False), [day])
    current = ledger.read(site.store, site.name).current
    if arrival.verdict == "complete" or current is None or day in _of_another_quantity(site):
        return arrival
    with scoring_lock(site):
        findings = arrival_findings(site, arrival, incidents.read_findings(site.store, site.name, day - 7 * DAY))
        predicts = versions.predicts(site.pipeline.settings)
        with site.store.write() as connection:
            scores.append(connection, site.name, [unscored(site, arrival, revisions)])
            scores.replace_measures(connection, site.name, predicts, current.run_id, [day], NO_MEASURES)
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


def _of_another_quantity(site: Site) -> set[date]:
    """The days that were scored before the target, the zone or the series was edited. Their scores stand."""
    others = records.runs_predicting_otherwise(site.store, site.name, versions.predicts(site.pipeline.settings))
    return scores.days_scored_by(site.store, site.name, others)


def _log_errors(site: Site) -> None:
    """Copy daily errors to the versions' runs in MLflow. Those missed while it is down go with a later run."""
    waiting, through = scores.not_logged(site.store, site.name)
    by_run: dict[str, dict[date, float]] = defaultdict(dict)
    for result in waiting:
        if result.run_id and result.mae is not None:
            by_run[result.run_id][result.day] = result.mae
    with suppress(UnavailableError):
        for run_id, errors in by_run.items():
            site.registry.log_daily_error(run_id, errors)
        scores.mark_logged(site.store, site.name, through)
