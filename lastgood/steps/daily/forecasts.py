"""The daily run of a forecast. A day is forecast by a version that never saw it, and an ended day's forecast stands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lastgood.alerts.announce import announce, scoring_lock
from lastgood.progress import Progress
from lastgood.steps import predict
from lastgood.steps.daily import accuracy, limits
from lastgood.steps.daily.base import DailyRun, Issued
from lastgood.steps.daily.forecast_history import (
    excusing_unavailable,
    issues_to_score,
    read_history,
    read_scale,
    read_window,
)
from lastgood.steps.daily.forecast_sums import current_windows, totals_of
from lastgood.steps.daily.late_features import tell_of_late_features
from lastgood.steps.daily.long_leads import read_long_leads, with_long_leads
from lastgood.steps.daily.previous_version import about_versions
from lastgood.steps.daily.renamed_series import tell_of_renamed_series
from lastgood.steps.overrides.final import final_of, series_values
from lastgood.steps.reissue import follow_moves
from lastgood.steps.release.aliases import Serving, no_production
from lastgood.steps.release.challenger import shadowing
from lastgood.steps.versions import LoadedVersion
from lastgood.store.monitoring import incidents, scores, series_measures
from lastgood.store.monitoring.scores import ChallengerScore, DayScore
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_log import Cause, Issue
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood_core.arrays import Mask
from lastgood_core.calendar import DAY, ROWS_PER_BATCH, Duration
from lastgood_scoring.arrivals import Arrival, arrivals
from lastgood_scoring.detectors import DETECTORS, Observations, detect
from lastgood_scoring.feature_faults import feature_findings
from lastgood_scoring.findings import Finding
from lastgood_scoring.leads import errors_by_issue
from lastgood_scoring.measures import Measures, match, measure
from lastgood_scoring.record import BASELINE_DAYS
from lastgood_scoring.window import HISTORY_DAYS, Window
from lastgood_training.problems.forecast import naive_mae

FORECAST_COLUMNS = [
    "time",
    "series",
    "prediction",
    "lower",
    "upper",
    "version",
    "with_features",
    "mean",
    "lead",
    "late",
]
SCORED_OUTPUTS = ["prediction", "lower", "upper"]
LEAD_COLUMNS = ["lead", "mae", "rows", "coverage"]


class ForecastRun(DailyRun):
    def issue(
        self, serving: Serving | None, origin: date | None, *, quiet: bool = False, cause: Cause = "daily"
    ) -> Issued:
        ctx, calendar = self.ctx, self.ctx.calendar
        todays = calendar.origin_on(ctx.today)
        origin = calendar.start(origin) if origin else todays
        nothing = partial(Issued, None, pd.DataFrame(), details={"day": origin, "with_features": False, "late": 0})
        if serving is None:
            return nothing(no_production(ctx))
        settings = serving.loaded.model.metadata.settings
        covered = calendar.periods(origin, calendar.shift(origin, settings.horizon - 1))
        has_ended = calendar.has_ended(origin, ctx.today)
        before = prediction_log.issues_from(ctx.store, ctx.pipeline, origin) if has_ended else []
        own = [one for one in before if one.day <= covered[-1]]
        # Scoring gives a period with no forecast one of its own, which is not a whole horizon.
        if has_ended and len(own) >= min(len(covered), 2):
            frame, version = read_forecast(ctx.store, ctx.pipeline, own), own[0].version
            note = f"{origin} has ended, so the forecast issued for it stands."
        else:
            predict.require_same_quantity(ctx, serving.loaded)
            loaded = self._chooser(serving)(origin)
            if loaded is None:
                return nothing(f"Every version that served was trained on {origin}, so none can forecast it.")
            too_early = origin > calendar.shift(todays, 1)
            frame = (
                pd.DataFrame()
                if too_early
                else predict.issue_forecast(ctx, loaded, cause, origin, self._unsettled(covered))
            )
            if frame.empty:
                return nothing(self._why_unreachable(origin, loaded, too_early=too_early))
            follow_moves(ctx, serving.ledger.current)
            with shadowing(ctx, serving) as shadow:
                if shadow and not shadow.record.saw(origin):
                    predict.issue_forecast(ctx, shadow, "shadow", origin)
            if origin == todays and not quiet:
                tell_of_late_features(ctx, loaded.model.metadata, origin, frame)
                tell_of_renamed_series(ctx, loaded.model, origin, frame)
            version, note = loaded.version, serving.note
        last, late, with_features = max(frame["day"]), int(frame["late"].min()), bool(frame["with_features"].all())
        span = f"{origin} to {calendar.end(last)}" if calendar.end(last) > origin else origin
        headline = f"Forecast for {span}: {len(frame):,} rows from version {version}."
        if late:
            known = calendar.shift(calendar.known_before(origin), -late) - DAY
            headline += f" Targets are late, so it was made from those up to {known}, with a wider interval."
        series = frame["series"].array
        if behind := len(series[frame["late"].to_numpy() > late].unique()):
            headline += f" The targets of {behind:,} series are behind the others', so their intervals are wider."
        if cold := len(series[frame["cold_start"].to_numpy()].unique()):
            headline += f" {cold:,} series had next to no recent history, and are marked `cold_start`."
        if not with_features:
            headline += " It was made without some of its features, which have not come."
        note = " ".join([note, *self._check_features(serving, origin, quiet=quiet)]).strip()
        return Issued(version, frame, note, headline, {"day": origin, "with_features": with_features, "late": late})

    def table(self, name: str, progress: Progress) -> Iterator[pd.DataFrame]:
        ctx = self.ctx
        if name == "leads":
            yield pd.DataFrame(scores.by_lead(ctx.store, ctx.name, ctx.settings.predicts), columns=LEAD_COLUMNS)
        elif name == "issues":
            yield from map(self.with_source_keys, accuracy.issue_rows(ctx, progress=progress))
        elif name == "accuracy":
            yield accuracy.accuracy(accuracy.error_sums(accuracy.issue_rows(ctx, progress=progress)))
        elif name == "totals":
            for _, some in self.batches(prediction_log.current(ctx.store, ctx.pipeline), progress=progress):
                yield totals_of(ctx, some).drop(columns="issue")
        elif name == "windows":
            yield current_windows(self)
        else:
            yield from super().table(name, progress)

    def rows_of(self, issues: Sequence[Issue], outputs: Sequence[str]) -> pd.DataFrame:
        quantiles = sorted((name for name in outputs if name[0] == "q"), key=lambda name: float(name[1:]))
        frame = read_forecast(self.ctx.store, self.ctx.pipeline, issues)
        frame["final"] = final_of(self.ctx, frame)
        columns = [*FORECAST_COLUMNS, *quantiles, "cold_start", "final", "issue"]
        return self._with_series_columns(frame.reindex(columns=columns))

    def with_source_keys(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return forecast rows with the source's own series columns, such as a store id, after `time` and `series`."""
        frame = self._with_series_columns(frame.copy())
        if (name := self.ctx.settings.series) and name.lower() not in frame:
            frame.insert(2, name, frame["series"])
        return frame

    def predicted_through(self) -> date | None:
        last = super().predicted_through()
        return last if last and last >= self.ctx.today else None

    def overall(self, scored: Sequence[DayScore]) -> dict[str, Any]:
        ctx, rows = self.ctx, sum(day.rows for day in scored)
        return {
            "mae": sum(day.mae * day.rows for day in scored if day.mae) / rows if rows else None,
            "naive_mae": naive_mae(ctx.rows.read(), ctx.settings, [day.day for day in scored]),
            "rows": rows,
            "coverage": sum(day.covered for day in scored) / rows if rows else None,
            "by_lead": scores.by_lead(ctx.store, ctx.name, ctx.settings.predicts),
        }

    def _with_series_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Add, in place and after `series`, the source columns whose values make up each series' name, if missing."""
        columns = self.ctx.settings.series_columns
        if set(columns) <= set(frame):
            return frame
        values = series_values(self.ctx, frame["series"].unique())
        for place, column in enumerate(columns):
            if column not in frame:
                frame.insert(2 + place, column, frame["series"].map(values[column]))
        return frame

    def _unsettled(self, periods: list[date]) -> list[date]:
        """The periods whose forecast may still change: all but those that have ended and been scored."""
        ctx = self.ctx
        ended = [one for one in periods if ctx.calendar.has_ended(one, ctx.today)]
        found = scores.read(ctx.store, ctx.name, ended[0], ended[-1]) if ended else []
        scored = {one.day for one in found if one.issue is not None}
        return [one for one in periods if one not in scored]

    def _why_unreachable(self, origin: date, loaded: LoadedVersion, *, too_early: bool) -> str:
        ctx, calendar = self.ctx, self.ctx.calendar
        horizon = loaded.model.metadata.settings.horizon
        remedy = f"A forecast covers {horizon} {calendar.period}{'s' * (horizon > 1)}; `model.horizon` sets that."
        if too_early:
            return f"{origin} is out of reach: its forecast is issued on {calendar.issue_day(origin)}. {remedy}"
        usable = calendar.known_before(origin) - DAY
        last = ctx.rows.last_target_day()
        if last is not None and last < usable:
            return f"{origin} is out of reach: the targets end on {last}, and it needs them up to {usable}. {remedy}"
        return f"No series is due on {origin}: each has ended, or never has rows on that day of the week."

    def validate(self, period: date) -> str | None:
        ctx = self.ctx
        if period in scores.of_other_quantities(ctx.store, ctx.name, ctx.settings.predicts):
            return None
        [arrival] = self._arrivals(read_window(ctx, period, period, features=False), [period])
        return arrival.note if arrival.verdict == "not_scored" else None

    def score(self, serving: Serving, periods: list[date], revisions: Mapping[date, int]) -> None:
        """Score the periods and store their scores and findings, reading the rows once and in one transaction."""
        ctx, predicts = self.ctx, self.ctx.settings.predicts
        window = read_window(ctx, periods[0], periods[-1])
        came = self._arrivals(window, periods)
        complete = [arrival for arrival in came if arrival.verdict == "complete"]
        forecast_days = prediction_log.last_issues(ctx.store, ctx.pipeline, periods[0], periods[-1])
        if missing := [arrival.day for arrival in complete if arrival.day not in forecast_days]:
            self._issue_missing(serving, missing)
        issued, earlier_issues = issues_to_score(ctx, periods)
        forecast = read_forecast(ctx.store, ctx.pipeline, issued.values())
        wanted = np.zeros((len(window.span), len(window.names)), dtype=bool)
        for arrival in complete:
            wanted[window.place(arrival.day)] = ~np.isin(window.names, arrival.short) if arrival.short else True
        measured = measure(match(window, forecast, wanted), window.grid, by_series=bool(window.settings.series))
        scale = read_scale(ctx, serving.loaded)
        errors = limits.judged(ctx, measured, issued, forecast)
        if ctx.settings.metric_name != "mae":
            own = self._errors_of(window, wanted, [issued[day] for day in errors], scale)
            errors |= {one.day: limits.by_metric(ctx, errors[one.day], one.figures) for one in own}
        earlier = self._errors_of(window, wanted, earlier_issues, scale)
        earlier = with_long_leads(ctx, window, wanted, earlier_issues, earlier)
        findings = self._findings(serving, window, came, measured, errors, earlier)
        day_scores = [self._score(serving, arrival, errors.get(arrival.day), revisions, findings) for arrival in came]
        day_scores = [excusing_unavailable(one, window, wanted) for one in day_scores]
        with ctx.store.write() as connection:
            scores.append(connection, ctx.name, day_scores, earlier)
            series_measures.replace_measures(
                connection, ctx.name, predicts, serving.loaded.ref.run_id, periods, measured
            )
            incidents.replace_findings(connection, ctx.name, periods, DETECTORS, findings)
        with shadowing(ctx, serving) as shadow:
            if shadow and errors:
                self._score_challenger(shadow, window, wanted, {day: issued[day] for day in errors}, errors, scale)

    def _score_challenger(
        self,
        shadow: LoadedVersion,
        window: Window,
        wanted: Mask,
        issued: Mapping[date, Issue],
        errors: Mapping[date, DayScore],
        scale: pd.Series,
    ) -> None:
        """Score the challenger on the periods that it forecast from production's origin, or has not learned from."""
        ctx, ref, first, last = self.ctx, shadow.ref, min(issued), max(issued)

        def comparable() -> list[Issue]:
            own = prediction_log.history(ctx.store, ctx.pipeline, first, last, shadow=True)
            own = [one for one in own if one.ref == ref and one.day in issued and one.origin == issued[one.day].origin]
            return list({one.day: one for one in own}.values())

        done = {one.day for one in comparable()}
        unseen = [
            day
            for day, one in issued.items()
            if one.origin == day and not shadow.record.saw(ctx.calendar.issue_day(day))
        ]
        predict.issue_first_periods(ctx, shadow, "shadow", [day for day in unseen if day not in done])
        metric = ctx.settings.metric_name
        pairs = [
            ChallengerScore(ref.run_id, one.day, ref.version, one.rows, one.all_figures[metric], ours[metric])
            for one in self._errors_of(window, wanted, comparable(), scale)
            if metric in one.all_figures and metric in (ours := errors[one.day].all_figures)
        ]
        scores.save_challenger(self.ctx.store, self.ctx.name, pairs)

    def _arrivals(self, window: Window, periods: list[date]) -> list[Arrival]:
        """Say for each period whether its targets have come. One that is not due yet is awaited, not missing."""
        calendar, source = self.ctx.calendar, self.ctx.pipeline.source
        absent = source.absent or ("zero" if source.aggregate else "unknown")
        found = arrivals(window, periods, absent_is_zero=absent == "zero")
        patient = calendar.delay != Duration() or calendar.period != "day"
        return [
            replace(
                one,
                verdict="awaiting_actuals",
                note=f"The targets of {one.day} are due on {calendar.due_day(one.day)}.",
            )
            if patient and one.verdict != "complete" and self.ctx.now() < calendar.due_at(one.day)
            else one
            for one in found
        ]

    def _chooser(self, serving: Serving) -> Callable[[date], LoadedVersion | None]:
        """A function that gives the version to forecast from an origin with: production, or else an earlier good one.

        The version must not have trained on the origin. For a past origin it must not have seen targets that were then
        unknown or, failing that, the day of issue. The function gives None if no version qualifies.
        """
        ctx, unaware_of = self.ctx, self._unaware_of(serving)

        def choose(origin: date) -> LoadedVersion | None:
            if not ctx.calendar.has_ended(origin, ctx.today):
                return unaware_of(origin)
            return unaware_of(ctx.calendar.known_before(origin)) or unaware_of(ctx.calendar.issue_day(origin))

        return choose

    def _issue_missing(self, serving: Serving, periods: Sequence[date]) -> None:
        """Give each period the forecast that it would have had as the first of a horizon."""
        choose = self._chooser(serving)
        chosen = {period: loaded for period in periods if (loaded := choose(period))}
        for run_id, loaded in {one.ref.run_id: one for one in chosen.values()}.items():
            own = [period for period, one in chosen.items() if one.ref.run_id == run_id]
            predict.issue_first_periods(self.ctx, loaded, "scoring", own)
        follow_moves(self.ctx, serving.ledger.current)

    def _check_features(self, serving: Serving, day: date, *, quiet: bool) -> list[str]:
        """Check the day's features, record and announce any fault before the errors show it, and return messages."""
        ctx = self.ctx
        if not ctx.settings.features:
            return []
        window = read_window(ctx, day, day)
        with scoring_lock(ctx):
            stored = incidents.read_findings(ctx.store, ctx.name, ctx.calendar.shift(day, -HISTORY_DAYS))
            earlier = [finding for finding in stored if finding.day < day]
            found = feature_findings(window, [day], earlier, serving.loaded.model.metadata.categories)
            if found or any(finding.day == day and finding.watch == "features" for finding in stored):
                with ctx.store.write() as connection:
                    incidents.replace_findings(connection, ctx.name, [day], ["features"], found)
                announce(ctx, [day], quiet=quiet)
        return [finding.evidence for finding in found]

    def _errors_of(self, window: Window, wanted: Mask, issues: list[Issue], scale: pd.Series) -> list[DayScore]:
        """Compute the MAE and `model.metric` of each of these issues, such as earlier origins' or a challenger's."""
        found, by_id = [], {issue.id: issue for issue in issues}
        at_once = max(ROWS_PER_BATCH // max(len(window.names) * window.grid.slots, 1), 1)
        for start in range(0, len(issues), at_once):
            some = issues[start : start + at_once]
            frame = read_forecast(self.ctx.store, self.ctx.pipeline, some, SCORED_OUTPUTS)
            for number, figures in errors_by_issue(window, frame, wanted, scale).items():
                issue = by_id[number]
                score = DayScore(issue.day, "all_clear", issue.version, issue=issue.id, lead=issue.lead)
                found.append(score.with_figures(figures))
        return found

    def _unscored(self, arrival: Arrival, revisions: Mapping[date, int]) -> DayScore:
        """The score of a day that could not be scored, with the reason: it lacks rows, or a version to score."""
        score = DayScore(arrival.day, "before_model", expected_rows=arrival.expected, scored_at=self.ctx.now())
        if arrival.verdict == "complete":
            note = "No version can score it: each that served was trained on it or did not forecast this quantity."
            return replace(score, note=note, revision=revisions.get(arrival.day))
        return replace(score, status=arrival.verdict, note=arrival.note, revision=revisions.get(arrival.day))

    def _score(
        self,
        serving: Serving,
        arrival: Arrival,
        error: DayScore | None,
        revisions: Mapping[date, int],
        findings: Sequence[Finding],
    ) -> DayScore:
        score = self._unscored(arrival, revisions)
        if error:
            note = f"{arrival.note} {serving.note}".strip()
            score = replace(
                error, expected_rows=arrival.expected, note=note, revision=score.revision, scored_at=score.scored_at
            )
        evidence = [one.evidence for one in findings if one.day == score.day and one.evidence != score.note]
        return replace(score, note=" ".join([*evidence, score.note]).strip())

    def _findings(
        self,
        serving: Serving,
        window: Window,
        came: Sequence[Arrival],
        measured: Measures,
        errors: Mapping[date, DayScore],
        earlier: Sequence[DayScore],
    ) -> list[Finding]:
        ctx, days = self.ctx, [arrival.day for arrival in came]
        data_began = serving.loaded.model.metadata.first_day or date.min
        # Series that are missing from the newest period are late, even if a version has just learned from it.
        judged = {*errors, ctx.calendar.to_score(ctx.today)}
        owed = [one for one in came if one.day in judged or (one.verdict != "complete" and one.day >= data_began)]
        seen = Observations(
            window,
            overdue={arrival.day: arrival for arrival in owed if ctx.now() >= ctx.calendar.due_at(arrival.day)},
            history=read_history(ctx, serving, days, measured),
            scored=errors,
            live=[day for day in days if day in errors or not serving.loaded.record.saw(day)],
            tolerance=ctx.pipeline.alerts.tolerance,
            categories=serving.loaded.model.metadata.categories,
            long_leads=read_long_leads(ctx, days, earlier),
        )
        stored = incidents.read_findings(ctx.store, ctx.name, ctx.calendar.shift(days[0], -BASELINE_DAYS))
        about = partial(about_versions, ctx, serving.ledger)
        return [
            replace(one, evidence=f"{one.evidence} {about(errors[one.day], one.subjects)}")
            if one.opens and one.watch == "errors"
            else one
            for one in detect(seen, [finding for finding in stored if finding.day not in days])
        ]
