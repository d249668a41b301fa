"""The work of each stage of `sequences.DAILY`."""

from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property

from lastgood import steps
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.progress import Reporter
from lastgood.steps.daily import health, respond
from lastgood.steps.daily.base import Issued
from lastgood.steps.daily.runs import run_of
from lastgood.steps.daily.score import score
from lastgood.steps.ingest import take_in
from lastgood.steps.reissue import reissue
from lastgood.steps.release.aliases import Serving, resolve_production
from lastgood.steps.sequences import DAILY, run_stages
from lastgood.store.monitoring import scores
from lastgood.store.monitoring.responses import Response
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_log import Cause
from lastgood_scoring.window import HISTORY_DAYS


@dataclass
class DailyJob:
    """One daily run of a pipeline, with a method for each stage and the results so far.

    Under Airflow, each task makes its own instance and calls only its stage.
    """

    ctx: PipelineContext
    first: date | None = None
    """The first period to score. Default: the one that is due."""
    last: date | None = None
    origin: date | None = None
    """The origin of the predictions to issue. Default: just after the periods asked for, or else today's."""
    is_backfill: bool = False
    """Whether the run is about history. It then records incidents, and neither announces nor responds to them."""
    reporter: Reporter = field(default_factory=Reporter)

    cause: Cause = field(init=False, default="daily")
    halts: list[str] = field(init=False, default_factory=list)
    lacks_source: bool = field(init=False, default=False)
    """Whether the source is missing. It is looked up only for `alerts.on_incident`."""
    scores: list[DayScore] = field(init=False, default_factory=list)
    scored_after: int | None = field(init=False, default=None)
    scoring_began: datetime | None = field(init=False, default=None)
    issued: Issued = field(init=False)
    issue_failure: LastgoodError | None = field(init=False, default=None)
    retrain_request: Response | None = field(init=False, default=None)
    responses: list[str] = field(init=False, default_factory=list)
    """A sentence on each thing that `alerts.on_incident` did."""

    def run(self) -> None:
        """Run every stage of the daily run, and raise the first error, with two exceptions.

        A failure to predict after scoring is kept in `issue_failure`, and one of `alerts.on_incident` in `responses`.
        """
        self.periods()  # Refuses a wrong range before any work.
        for stage, error in run_stages(self, DAILY).items():
            if stage == "issue" and self.scores:
                self.issue_failure = error
            elif stage in ("roll_back", "request_retrain", "retrain"):
                self.responses.append(f"`alerts.on_incident` failed: {error}")
            else:
                raise error

    def forecast(self) -> Issued:
        """Ingest and predict, by default from tomorrow on, without scoring."""
        self.extract()
        self.origin = self.origin or self.ctx.calendar.next_origin(self.ctx.today)
        self.cause = "hand"
        self.reissue()
        self.issue()
        return self.issued

    def periods(self) -> list[date]:
        return run_of(self.ctx).periods(self.first, self.last)

    @property
    def day(self) -> date:
        """The day on which this run is due, which says what targets it may know."""
        calendar = self.ctx.calendar
        return calendar.due_day(self.last or self.first or calendar.to_score(self.ctx.today))

    @cached_property
    def serving(self) -> Serving | None:
        return resolve_production(self.ctx)

    def extract(self) -> None:
        self.halts = take_in(self.ctx, self.reporter).halts
        self.lacks_source = bool(self.ctx.pipeline.alerts.on_incident and health.missing_source(self.ctx))

    def reissue(self) -> None:
        """Have production replace the predictions that a move of its alias has outdated, if they may still change."""
        if self.serving:
            reissue(self.ctx, self.serving.ledger.current)

    def score(self, *, again: bool = True) -> None:
        self.scored_after, self.scoring_began = prediction_log.last_id(self.ctx.store), self.ctx.now()
        with self.reporter.progress(f"Scoring {self.ctx.name}") as advance:
            self.scores = score(
                self.ctx, self.serving, self.periods(), quiet=self.is_backfill, again=again, progress=advance
            )

    def earlier_incidents(self) -> list[DayScore]:
        """The scores with status `incident` that this run gave to periods before its own, as after corrected data."""
        if not (self.scores and (began := self.scoring_began)):
            return []
        shift, first = self.ctx.calendar.shift, self.scores[0].day
        recent = scores.read(self.ctx.store, self.ctx.name, shift(first, -HISTORY_DAYS), shift(first, -1))
        return [one for one in recent if one.status == "incident" and one.scored_at and one.scored_at >= began]

    def check_health(self) -> None:
        """Run the health checks. They are about today, so a run for an earlier day skips them."""
        if not self.is_backfill and self.periods() == run_of(self.ctx).periods():
            health.watch(self.ctx)

    def issue(self) -> None:
        if self.origin is None and self.first:
            self.origin = self.ctx.calendar.origin_on(self.day)
        run = replace(run_of(self.ctx), scored_after=self.scored_after)
        self.issued = run.issue(self.serving, self.origin, quiet=self.is_backfill, cause=self.cause)

    def _may_respond(self) -> bool:
        """Whether `alerts.on_incident` may act: not in a backfill, nor on a day that lacks its targets or source."""
        unscored = [one.day for one in self.scores[-1:] if one.status == "not_scored"]
        return not (self.is_backfill or self.lacks_source or any(map(run_of(self.ctx).validate, unscored)))

    def roll_back(self) -> None:
        if self._may_respond() and (response := respond.roll_back(self.ctx, self.day)):
            self.responses.append(response.reason)

    def request_retrain(self, *, retry: bool = False) -> None:
        self.retrain_request = respond.request_retrain(self.ctx, retry=retry) if self._may_respond() else None
        if self.retrain_request:
            self.responses.append(self.retrain_request.reason)

    def retrain(self) -> None:
        """Run the retrain that an incident requested. Under Airflow, the request starts the train DAG instead."""
        if self.retrain_request:
            self.responses.append(steps.train.retrain.retrain(self.ctx, self.day).decision.reason)

    def heartbeat(self) -> None:
        if not self.is_backfill:
            health.heartbeat(self.ctx)
