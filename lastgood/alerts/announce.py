"""Updates incidents from the daily findings, and announces each opening and closing once."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date, timedelta

import sqlalchemy as sa

from lastgood.alerts.notices import post, withdraw
from lastgood.context import PipelineContext
from lastgood.store.monitoring import incidents, messages, notices, scores
from lastgood.store.monitoring.incidents import Incident
from lastgood.store.monitoring.messages import Message
from lastgood.store.monitoring.scores import DayOutline, DayScore, DayStatus
from lastgood.store.predictions import prediction_log
from lastgood_scoring.episodes import Episode, episodes
from lastgood_scoring.findings import BEFORE_LABELS, Finding, watch_of

# Days further behind the newest scored day than this are history, and page nobody.
NEWS = timedelta(days=7)


def scoring_lock(ctx: PipelineContext) -> AbstractContextManager[None]:
    """The lock to hold while a pipeline's scores, findings or incidents change."""
    return ctx.store.lock(f"score:{ctx.name}")


def announce(ctx: PipelineContext, days: Collection[date], *, quiet: bool) -> None:
    """Open and close incidents from the stored findings, and queue alerts about the recent `days` unless `quiet`.

    Call it under the scoring lock. It also finishes the work of an earlier call that crashed.
    """
    known, findings = incidents.read(ctx.store, ctx.name), incidents.read_findings(ctx.store, ctx.name)
    stored = scores.outlines(ctx.store, ctx.name, _earliest(known, findings, days))
    found = _episodes(ctx, findings, stored)
    newest = max((score.day for score in stored if score.is_scored), default=min(days))
    oldest_news = min(newest - NEWS, ctx.calendar.shift(newest, -1))
    news = set() if quiet else {day for day in days if day >= oldest_news}
    changes = _reconciled(ctx, known, found, stored)
    incident_days = {day for episode in found for day in episode.days}
    stale = {one.day for one in stored if one.is_scored and (one.status == "incident") != (one.day in incident_days)}
    as_stored = scores.of_days(ctx.store, ctx.name, stale | news)
    restated = [_restated(score, incident_days) for score in as_stored]
    warned = [score for score in restated if score.day in news and score.status == "warning"]
    warned = warned if any(channel.warnings for channel in ctx.pipeline.alerts.notify) else []
    before = {incident.id: incident for incident in known}
    with ctx.store.write() as connection:
        scores.append(connection, ctx.name, [new for new, old in zip(restated, as_stored, strict=True) if new != old])
        for incident, its_days in changes:
            if not incident.id:
                incident = replace(incident, id=incidents.add(connection, ctx.name, incident))
            incident = _tell(ctx, connection, incident, its_days, news)
            if incident != before.get(incident.id):
                incidents.update(connection, incident)
        for score in warned:
            _warn(ctx, connection, score)


def acknowledge(ctx: PipelineContext, reason: str) -> tuple[list[Incident], list[str]]:
    """Acknowledge every incident and notice that waits for a person. Returns those incidents and the notices' texts."""
    now, person = ctx.now(), ctx.caller.name
    with scoring_lock(ctx):
        taken = [
            replace(incident, acknowledged_at=now, acknowledged_by=person, acknowledged_reason=reason)
            for incident in incidents.read(ctx.store, ctx.name)
            if incident.waits
        ]
        texts = [notice.text for notice in notices.read(ctx.store, ctx.name) if notice.acknowledged_at is None]
        with ctx.store.write() as connection:
            for incident in taken:
                incidents.update(connection, incident)
            notices.acknowledge(connection, ctx.name, now, person, reason)
    return taken, texts


def _episodes(ctx: PipelineContext, findings: Sequence[Finding], stored: Sequence[DayOutline]) -> list[Episode]:
    """Group daily findings into episodes, the runs of days that become incidents, oldest first.

    Any predicted day can end an episode that needs no labels to be found. Only a scored day ends the others.
    """
    early = [finding for finding in findings if finding.watch in BEFORE_LABELS]
    late = [finding for finding in findings if finding.watch not in BEFORE_LABELS]
    found = episodes(early, {score.day for score in stored if score.issue is not None}, ctx.calendar)
    found += episodes(late, {score.day for score in stored if score.is_scored}, ctx.calendar)
    return sorted(found, key=lambda episode: episode.first.day)


def _earliest(known: Sequence[Incident], findings: Sequence[Finding], days: Collection[date]) -> date:
    return min([*days, *(incident.opened for incident in known[:1]), *(finding.day for finding in findings[:1])])


def _reconciled(
    ctx: PipelineContext, known: list[Incident], found: list[Episode], stored: Sequence[DayOutline]
) -> list[tuple[Incident, set[date]]]:
    """Match the episodes (runs of days with findings) to the known incidents, and return each incident with its days.

    A new incident has the id 0. A known one that no episode matches is returned closed, with no days.
    """
    unclaimed, changes = list(known), []
    for episode in found:
        first = episode.first
        series = [] if first.watch == "features" else list(first.subjects)
        same = [incident for incident in unclaimed if _overlap(incident, episode, series)]
        if same:
            incident = min(same, key=lambda one: (one.opened != first.day, one.cause != first.cause, not one.announced))
            unclaimed.remove(incident)
        else:
            issue = prediction_log.last_issues(ctx.store, ctx.pipeline, first.day, first.day).get(first.day)
            version = issue.version if issue else next((one.version for one in stored if one.day == first.day), None)
            incident = Incident(0, first.day, first.day, None, first.cause, series, "", version)
        if incident.closed and not episode.closed:
            incident = replace(incident, acknowledged_at=None, acknowledged_by=None, acknowledged_reason=None)
        incident = replace(incident, opened=first.day, last_day=episode.last_day, closed=episode.closed)
        changes.append((replace(incident, cause=first.cause, series=series, evidence=first.evidence), episode.days))
    # Late or corrected rows have taken away what these were about. They stay on record, closed.
    return changes + [(replace(incident, closed=incident.closed or incident.last_day), set()) for incident in unclaimed]


def _overlap(incident: Incident, episode: Episode, series: list[str]) -> bool:
    return (
        incident.opened <= episode.last_day
        and episode.first.day <= incident.last_day
        and watch_of(incident.cause) == episode.first.watch
        and (incident.series == series or bool(set(incident.series) & set(series)))
    )


def _restated(score: DayScore, incident_days: Collection[date]) -> DayScore:
    status: DayStatus = "incident" if score.day in incident_days else "warning" if score.over_limit else "all_clear"
    return replace(score, status=status) if score.is_scored else score


def _tell(
    ctx: PipelineContext, connection: sa.Connection, incident: Incident, days: set[date], news: set[date]
) -> Incident:
    topic, cause = f"incident:{incident.id}", incident.cause.replace("_", " ")
    untold = incident.announced is None or (incident.announced == "closed" and incident.closed is None)
    if untold and days & news and incident.acknowledged_at is None:
        body = f"{incident.evidence}\nCause: {incident.cause}. `lastgood ack {ctx.name}` acknowledges it."
        title = f"{ctx.name}: incident since {incident.opened}, {cause}"
        post(ctx, connection, Message(topic, "incident", title, body), incident.version)
        incident = replace(incident, announced="opened")
    if incident.announced == "opened" and incident.closed and news:
        body = f"The days are normal again, as of {incident.closed}. The last that was out was {incident.last_day}."
        if not days:
            body = f"Rows that came late or were corrected have put {incident.opened} right."
        title = f"{ctx.name}: incident of {incident.opened} closed, {cause}"
        post(ctx, connection, Message(topic, "closed", title, body), incident.version)
        withdraw(ctx, connection, topic)
        incident = replace(incident, announced="closed")
    return incident


def _warn(ctx: PipelineContext, connection: sa.Connection, score: DayScore) -> None:
    topic = f"warning:{score.day}"
    if not messages.was_queued(connection, ctx.name, topic):
        message = Message(topic, "warning", f"{ctx.name}: warning for {score.day}", score.sentence)
        post(ctx, connection, message, score.version)
