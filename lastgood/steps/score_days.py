"""Scores one stretch of days from a single reading of their rows, and stores the result in one transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime

import numpy as np

from lastgood.days import DAY
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.aliases import Serving
from lastgood.steps.forecast import issue_missing
from lastgood.steps.score_context import about_versions, read_record, read_window
from lastgood.store import incidents, predictions, scores
from lastgood.store import versions as records
from lastgood.store.scores import DayScore
from scoring.alarm import error_findings
from scoring.arrivals import Arrival, arrivals
from scoring.episodes import LONGEST_GAP
from scoring.feature_faults import feature_findings
from scoring.findings import Finding, Watch
from scoring.measures import Measures, match, measure
from scoring.record import YARDSTICK_DAYS
from scoring.window import Window
from training.grid import Mask, as_date

WATCHES: tuple[Watch, ...] = ("errors", "features", "arrivals")


def score_days(site: Site, current: Serving, days: list[date], revisions: Mapping[date, int]) -> None:
    """`revisions` were read before the rows, so that rows published meanwhile are scored again next time."""
    window = read_window(site, days[0], days[-1])
    came = arrivals(window, days)
    complete = [arrival for arrival in came if arrival.verdict == "complete"]
    issue_missing(site, current, [arrival.day for arrival in complete])
    predicts = versions.predicts(site.pipeline.settings)
    others = records.runs_predicting_otherwise(site.store, site.name, predicts)
    issued = predictions.last_issues(site.store, site.pipeline, days[0], days[-1])
    forecast = predictions.read_forecast(site.store, site.pipeline, days[0], days[-1])
    forecast = forecast[~forecast["day"].isin([day for day, issue in issued.items() if issue.run_id in others])]
    matched = match(window, forecast, _wanted(window, complete))
    measured = measure(matched, window.grid, by_series=bool(window.settings.series))
    errors = _errors(site, measured, issued)
    day_scores = [_score(site, current, arrival, errors.get(arrival.day), revisions) for arrival in came]
    findings = _findings(site, current, window, came, measured, errors)
    for place, score in enumerate(day_scores):
        evidence = [one.evidence for one in findings if one.day == score.day and one.evidence != score.note]
        day_scores[place] = replace(score, note=" ".join([*evidence, score.note]).strip())
    with site.store.write() as connection:
        scores.append(connection, site.name, day_scores)
        scores.replace_measures(connection, site.name, predicts, current.loaded.ref.run_id, days, measured)
        incidents.replace_findings(connection, site.name, days, WATCHES, findings)


def unscored(site: Site, arrival: Arrival, revisions: Mapping[date, int]) -> DayScore:
    """The score of a day without an error: for want of rows or, if it has them, of a version."""
    status = "before_model" if arrival.verdict == "complete" else arrival.verdict
    revision = revisions.get(arrival.day)
    return DayScore(
        arrival.day, status, expected_rows=arrival.expected, note=arrival.note, revision=revision, scored_at=site.now()
    )


def arrival_findings(site: Site, arrival: Arrival, earlier: Sequence[Finding]) -> list[Finding]:
    """Rows are missing only once `ready_by` has passed on the morning after."""
    if site.now() < datetime.combine(arrival.day + DAY, site.pipeline.source.ready_time, site.pipeline.zone):
        return []
    recent = [one for one in earlier if one.watch == "arrivals" and arrival.day - LONGEST_GAP <= one.day < arrival.day]
    last = max((one.day for one in recent if one.subjects), default=None)
    # A series stays watched across days on which nothing came, but not across one on which it was whole.
    unbroken = last is not None and len({one.day for one in recent if one.day >= last}) == (arrival.day - last).days
    return arrival.findings({name for one in recent if unbroken and one.day == last for name in one.subjects})


def _wanted(window: Window, complete: Sequence[Arrival]) -> Mask:
    wanted = np.zeros((len(window.span), len(window.names)), dtype=bool)
    for arrival in complete:
        wanted[window.place(arrival.day)] = ~np.isin(window.names, arrival.short) if arrival.short else True
    return wanted


def _errors(site: Site, measured: Measures, issued: Mapping[date, predictions.Issue]) -> dict[date, DayScore]:
    promises = {}
    for ref in {one.ref for one in issued.values()}:
        record = records.get(site.store, site.name, ref)
        promises[ref] = record.holdout_mae if record else None
    errors = {}
    for row in range(measured.series.count(None)):
        day = as_date(measured.days[row])
        version = issued[day].version
        promise = promises[issued[day].ref]
        limit = None if promise is None else site.pipeline.alerts.factor * promise
        mae, rows, covered = (measured[name][row] for name in ("mae", "rows", "covered"))
        score = DayScore(day, "all_clear", version, float(mae), limit, int(rows), int(covered))
        score = replace(score, run_id=issued[day].run_id, issue=issued[day].id)
        errors[day] = replace(score, status="warning") if score.over_limit else score
    return errors


def _score(
    site: Site, current: Serving, arrival: Arrival, error: DayScore | None, revisions: Mapping[date, int]
) -> DayScore:
    score = unscored(site, arrival, revisions)
    if error:
        note = f"{arrival.note} {current.note}".strip()
        return replace(error, expected_rows=arrival.expected, note=note, revision=score.revision, scored_at=site.now())
    if score.status == "before_model":
        return replace(
            score, note="No version can score it: each that served was trained on it or did not forecast this quantity."
        )
    return score


def _findings(
    site: Site,
    current: Serving,
    window: Window,
    came: Sequence[Arrival],
    measured: Measures,
    errors: Mapping[date, DayScore],
) -> list[Finding]:
    days = [arrival.day for arrival in came]
    stored = incidents.read_findings(site.store, site.name, days[0] - YARDSTICK_DAYS * DAY)
    earlier = [finding for finding in stored if finding.day not in days]
    # Features of a day that production has learned from, and that nobody forecast, are history.
    live = [day for day in days if day in errors or not current.loaded.record.saw(day)]
    found = feature_findings(window, live, earlier)
    explained = {finding.day for finding in found}
    data_began = current.loaded.model.description.first_day or date.min
    record = read_record(site, current, days, measured)
    for arrival in came:
        if arrival.day in errors or (arrival.verdict != "complete" and arrival.day >= data_began):
            found += arrival_findings(site, arrival, [*earlier, *found])
        if arrival.day in errors and arrival.day not in explained:
            for finding in error_findings(record, arrival.day, [*earlier, *found], site.pipeline.alerts.tolerance):
                if finding.opens:
                    about = about_versions(site, current, finding, errors[arrival.day], window)
                    finding = replace(finding, evidence=f"{finding.evidence} {about}")
                found.append(finding)
    return found
