"""The daily run of a forecast. A day is forecast by a version that never saw it, and an ended day's forecast stands."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cache, partial

import numpy as np
import pandas as pd

from lastgood.alerts.announce import announce, scoring_lock
from lastgood.errors import UsageError
from lastgood.progress import Progress
from lastgood.steps import predict, versions
from lastgood.steps.aliases import Serving, no_production
from lastgood.steps.daily.base import DailyRun, Issued
from lastgood.steps.daily.forecast_history import about_versions, read_history, read_window
from lastgood.steps.versions import LoadedVersion
from lastgood.store import incidents, ledger, predictions, scores
from lastgood.store import versions as records
from lastgood.store.predictions import Issue
from lastgood.store.scores import DayScore
from lastgood_scoring.arrivals import Arrival, arrivals
from lastgood_scoring.detectors import DETECTORS, Observations, arrival_findings, detect
from lastgood_scoring.feature_faults import feature_findings
from lastgood_scoring.findings import Finding
from lastgood_scoring.measures import NO_MEASURES, Measures, match, measure
from lastgood_scoring.record import BASELINE_DAYS
from lastgood_scoring.window import HISTORY_DAYS, Window
from lastgood_training.calendar import as_date

MAX_DAYS = 20 * 366
EXPORTED = ["time", "series", "prediction", "lower", "upper", "version", "with_features"]


class ForecastRun(DailyRun):
    def periods(self, first: date | None = None, last: date | None = None) -> list[date]:
        ctx = self.ctx
        if last and not first:
            raise UsageError("--to needs --date, the first day of the range.")
        first = first or ctx.calendar.to_score(ctx.today)
        last = last or first
        if last < first:
            raise UsageError(f"The last day, {last}, is before the first, {first}.")
        if last > ctx.today:
            raise UsageError(f"{ctx.name}: {last} is in the future, so it has no actuals. Try `lastgood forecast`.")
        if (last - first).days > MAX_DAYS:
            raise UsageError(f"One call covers at most {MAX_DAYS:,} days. Check the years of the dates.")
        return ctx.calendar.periods(first, last)

    def issue(self, serving: Serving | None, origin: date | None, *, quiet: bool = False) -> Issued:
        ctx = self.ctx
        day = origin or ctx.calendar.shift(ctx.today, 1)
        nothing = partial(Issued, None, pd.DataFrame(), details={"day": day, "with_features": False})
        if serving is None:
            return nothing(no_production(ctx))
        stands = ctx.calendar.has_ended(day, ctx.today) and bool(self._issues([day]))
        if not stands:
            predict.require_same_quantity(ctx, serving.loaded)
            if not self._issue_honestly(serving, [day]):
                return nothing(f"Every version that served was trained on {day}, so none can forecast it.")
        frame = predictions.read_forecast(ctx.store, ctx.pipeline, day, day)
        if frame.empty:
            return nothing(f"No series has rows recent enough to forecast {day} from.")
        version, with_features = int(frame["version"].iloc[0]), bool(frame["with_features"].all())
        headline = f"Forecast for {day}: {len(frame):,} rows from version {version}."
        if not with_features:
            headline += " It was made without some of the day's features, which have not come."
        note = f"{day} has ended, so the forecast issued for it stands." if stands else serving.note
        note = " ".join([note, *self._check_features(day, quiet=quiet)]).strip()
        return Issued(version, frame, note, headline, {"day": day, "with_features": with_features})

    def predictions(self, progress: Progress) -> Iterator[pd.DataFrame]:
        ctx = self.ctx
        for span in ctx.spans(predictions.last_issues(ctx.store, ctx.pipeline), progress):
            yield predictions.read_forecast(ctx.store, ctx.pipeline, *span)[EXPORTED]

    def validate(self, period: date, *, quiet: bool = False) -> str | None:
        ctx, predicts = self.ctx, self.ctx.settings.predicts
        revisions = ctx.rows.revisions(period, period)
        [arrival] = arrivals(read_window(ctx, period, period, features=False), [period])
        current = ledger.read(ctx.store, ctx.name).current
        if arrival.verdict == "complete" or period in scores.of_other_quantities(ctx.store, ctx.name, predicts):
            return None
        if current:
            with scoring_lock(ctx):
                earlier = incidents.read_findings(ctx.store, ctx.name, ctx.calendar.shift(period, -7))
                findings = arrival_findings(arrival, earlier) if ctx.now() >= ctx.calendar.due_at(period) else []
                with ctx.store.write() as connection:
                    scores.append(connection, ctx.name, [self._unscored(arrival, revisions)])
                    scores.replace_measures(connection, ctx.name, predicts, current.run_id, [period], NO_MEASURES)
                    incidents.replace_findings(connection, ctx.name, [period], ("errors", "arrivals"), findings)
                announce(ctx, [period], quiet=quiet)
        return arrival.note if arrival.verdict == "not_scored" else None

    def score(self, serving: Serving, periods: list[date], revisions: Mapping[date, int]) -> None:
        """From a single reading of the rows, and in one transaction."""
        ctx, predicts = self.ctx, self.ctx.settings.predicts
        window = read_window(ctx, periods[0], periods[-1])
        came = arrivals(window, periods)
        complete = [arrival for arrival in came if arrival.verdict == "complete"]
        # A day with no forecast gets the one that its morning would have had.
        issued = self._issues(periods)
        if self._issue_honestly(serving, [arrival.day for arrival in complete if arrival.day not in issued]):
            issued = self._issues(periods)
        others = records.runs_predicting_otherwise(ctx.store, ctx.name, predicts)
        forecast = predictions.read_forecast(ctx.store, ctx.pipeline, periods[0], periods[-1])
        forecast = forecast[~forecast["day"].isin([day for day, issue in issued.items() if issue.run_id in others])]
        wanted = np.zeros((len(window.span), len(window.names)), dtype=bool)
        for arrival in complete:
            wanted[window.place(arrival.day)] = ~np.isin(window.names, arrival.short) if arrival.short else True
        measured = measure(match(window, forecast, wanted), window.grid, by_series=bool(window.settings.series))
        errors = self._errors(measured, issued)
        findings = self._findings(serving, window, came, measured, errors)
        day_scores = [self._score(serving, arrival, errors.get(arrival.day), revisions, findings) for arrival in came]
        with ctx.store.write() as connection:
            scores.append(connection, ctx.name, day_scores)
            scores.replace_measures(connection, ctx.name, predicts, serving.loaded.ref.run_id, periods, measured)
            incidents.replace_findings(connection, ctx.name, periods, DETECTORS, findings)

    def _issues(self, days: Sequence[date]) -> dict[date, Issue]:
        return predictions.last_issues(self.ctx.store, self.ctx.pipeline, days[0], days[-1])

    def _issue_honestly(self, serving: Serving, days: Sequence[date]) -> bool:
        """Forecast each day by production or, if that saw it, the newest good version that did not. False if none."""
        ctx = self.ctx
        others = cache(lambda: versions.good_versions(ctx, serving.ledger))
        load = cache(partial(versions.if_usable, ctx))
        chosen: dict[str, LoadedVersion] = {}
        days_of: dict[str, list[date]] = defaultdict(list)
        for day in days:
            loaded: LoadedVersion | None = serving.loaded
            if serving.loaded.record.saw(day):
                loaded = next(filter(None, (load(record.ref) for record in others() if not record.saw(day))), None)
            if loaded:
                chosen[loaded.ref.run_id] = loaded
                days_of[loaded.ref.run_id].append(day)
        for run_id, loaded in chosen.items():
            predict.issue_days(ctx, loaded, days_of[run_id])
        if chosen:
            predict.follow_moves(ctx, serving.ledger.current)
        return bool(chosen)

    def _check_features(self, day: date, *, quiet: bool) -> list[str]:
        """A fault in the features opens an incident now, a day before the errors would show it."""
        ctx = self.ctx
        if not ctx.settings.features:
            return []
        window = read_window(ctx, day, day)
        with scoring_lock(ctx):
            stored = incidents.read_findings(ctx.store, ctx.name, ctx.calendar.shift(day, -HISTORY_DAYS))
            found = feature_findings(window, [day], [finding for finding in stored if finding.day < day])
            if found or any(finding.day == day and finding.watch == "features" for finding in stored):
                with ctx.store.write() as connection:
                    incidents.replace_findings(connection, ctx.name, [day], ["features"], found)
                announce(ctx, [day], quiet=quiet)
        return [finding.evidence for finding in found]

    def _errors(self, measured: Measures, issued: Mapping[date, Issue]) -> dict[date, DayScore]:
        ctx, errors = self.ctx, {}
        record_of = cache(partial(records.get, ctx.store, ctx.name))
        for row in range(measured.series.count(None)):
            issue = issued[as_date(measured.days[row])]
            record = record_of(issue.ref)
            limit = (
                None
                if record is None or record.holdout_mae is None
                else ctx.pipeline.alerts.factor * record.holdout_mae
            )
            mae, rows, covered = (measured[name][row] for name in ("mae", "rows", "covered"))
            score = DayScore(issue.day, "all_clear", issue.version, float(mae), limit, int(rows), int(covered))
            status = "warning" if score.over_limit else score.status
            errors[issue.day] = replace(score, status=status, run_id=issue.run_id, issue=issue.id)
        return errors

    def _unscored(self, arrival: Arrival, revisions: Mapping[date, int]) -> DayScore:
        """The score of a day without an error: for want of rows or, if it has them, of a version."""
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
    ) -> list[Finding]:
        ctx, days = self.ctx, [arrival.day for arrival in came]
        data_began = serving.loaded.model.metadata.first_day or date.min
        owed = [one for one in came if one.day in errors or (one.verdict != "complete" and one.day >= data_began)]
        seen = Observations(
            window,
            overdue={arrival.day: arrival for arrival in owed if ctx.now() >= ctx.calendar.due_at(arrival.day)},
            history=read_history(ctx, serving, days, measured),
            scored=errors,
            live=[day for day in days if day in errors or not serving.loaded.record.saw(day)],
            tolerance=ctx.pipeline.alerts.tolerance,
        )
        stored = incidents.read_findings(ctx.store, ctx.name, ctx.calendar.shift(days[0], -BASELINE_DAYS))
        return [
            replace(one, evidence=f"{one.evidence} {about_versions(ctx, serving, one, errors[one.day], window)}")
            if one.opens and one.watch == "errors"
            else one
            for one in detect(seen, [finding for finding in stored if finding.day not in days])
        ]
