"""The daily run of timed rows. A row is predicted once. Its day is checked when it ends, and scored when due."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from lastgood.alerts.announce import announce, scoring_lock
from lastgood.progress import Progress
from lastgood.steps import decision, predict
from lastgood.steps.daily.base import Chooser, DailyRun, Issued
from lastgood.steps.daily.row_scores import RowsOfDay, check_and_score
from lastgood.steps.decision import DecisionHistory
from lastgood.steps.predict_rows import (
    beside_labels,
    current_rows,
    day_list,
    joined,
    lacking,
    places_among,
    predict_and_store,
    stored,
    with_labels,
)
from lastgood.steps.reasons import with_text_reasons
from lastgood.steps.release.aliases import Serving, no_production
from lastgood.steps.release.challenger import shadowing
from lastgood.store.monitoring import scores
from lastgood.store.monitoring.scores import ChallengerScore, DayScore
from lastgood.store.predictions import prediction_columns, prediction_log
from lastgood.store.predictions.prediction_columns import Batch
from lastgood.store.predictions.prediction_log import Cause, Issue, log, of_pipeline
from lastgood_core.calendar import DAY
from lastgood_core.settings import TIME
from lastgood_scoring.labels import realised_figures
from lastgood_training.dataset import has_target
from lastgood_training.decision import COLUMNS
from lastgood_training.metrics import METRICS

# A day with under this part of the usual share of labels still waits for them. The search ends at a week that does not.
STILL_WAITING, SETTLED_DAYS = 0.75, 7


class TimedRowsRun(DailyRun):
    def issue(
        self, serving: Serving | None, origin: date | None, *, quiet: bool = False, cause: Cause = "daily"
    ) -> Issued:
        """Predict the new rows up to the origin or, without one, all of them, and check ended days for drift."""
        ctx, today = self.ctx, self.ctx.today
        details = {"day": origin or today}
        if serving is None:
            return Issued(None, pd.DataFrame(), no_production(ctx), details=details)
        predict.require_same_quantity(ctx, serving.loaded)
        through = origin if origin and origin <= today else date.max
        choose, new, notes = self._unaware_of(serving), self._predicted_by_scoring(), {}
        with scoring_lock(ctx):
            decision.adopt_rule(ctx)
            revisions, scored_on = ctx.revisions(), scores.revisions(ctx.store, ctx.name)
            # The day before is checked even if it has no rows, since that may be a fault.
            days = {*revisions, min(through, today) - DAY} - self._of_other_quantities()
            for day in sorted(day for day in days if day <= through):
                if scored_on[day] == revisions.get(day) if day in scored_on else serving.loaded.record.saw(day):
                    continue
                seen, batches = self._predict(serving, choose, day, cause)
                new += batches
                # A change to a day that is due is left to `score`.
                if day < min(through, today) and (day not in scored_on or day > ctx.calendar.to_score(today)):
                    notes[day] = check_and_score(ctx, serving, seen, revisions.get(day), due=False)[1]
            new += self._predict_waiting(serving, through, cause)
            if notes:
                announce(ctx, notes, quiet=quiet)
        frame, versions = joined(new), sorted({batch.ref.version for batch in new} or {serving.loaded.version})
        headline = f"Version {' and '.join(map(str, versions))} predicted {len(frame):,} new rows."
        decision.require_usable_rule(ctx)
        if new and (history := DecisionHistory.read(ctx)).records:
            days, identity = set(frame[TIME].dt.date), list(dict.fromkeys([TIME, *ctx.settings.key]))
            lists = pd.concat(day_list(ctx, history, stored(ctx, day)) for day in days)
            frame = frame.join(lists.set_index(identity)[COLUMNS], on=identity)
            headline += history.sentence(max(days), frame)
        evidence = [finding.evidence for finding in notes[max(notes)]] if notes else []
        return Issued(serving.loaded.version, frame, " ".join([serving.note, *evidence]).strip(), headline, details)

    def overlooked(self, serving: Serving, last: date) -> list[date]:
        ctx = self.ctx
        last, known = min(last, ctx.calendar.to_score(ctx.today)), scores.revisions(ctx.store, ctx.name)
        unseen = [
            day for day in ctx.rows.revisions(last=last) if day not in known and not serving.loaded.record.saw(day)
        ]
        return [*unseen, *scores.waiting_days(ctx.store, ctx.name, last)]

    def score(self, serving: Serving, periods: list[date], revisions: Mapping[date, int]) -> None:
        """Predict and score each day in a transaction of its own. Labels are not read before their delay has passed."""
        ctx, choose = self.ctx, self._unaware_of(serving)
        decision.adopt_rule(ctx)
        for day in periods:
            seen = self._predict(serving, choose, day, "scoring")[0]
            if not ctx.calendar.has_ended(day, ctx.today):
                running = DayScore(day, "awaiting_actuals", note=f"{day} has not ended.", scored_at=ctx.now())
                with ctx.store.write() as connection:
                    scores.append(connection, ctx.name, [replace(running, metric=ctx.settings.metric_name)])
                continue
            due = day <= ctx.calendar.to_score(ctx.today)
            if check_and_score(ctx, serving, seen, revisions.get(day), due=due)[0].is_scored:
                self._score_challenger(serving, seen)

    def rows_of(self, issues: Sequence[Issue], outputs: Sequence[str]) -> pd.DataFrame:
        decided = COLUMNS if self.ctx.pipeline.decision else ()
        names = dict.fromkeys([TIME, *self.ctx.settings.key, *outputs, *decided, "version", "issue"])
        frame = DecisionHistory.read(self.ctx).apply(current_rows(self.ctx, issues)).reindex(columns=list(names))
        frame = with_text_reasons(frame)
        return frame if len(frame) else frame.astype({TIME: pd.DatetimeTZDtype("us", self.ctx.pipeline.zone)})

    def table(self, name: str, progress: Progress) -> Iterator[pd.DataFrame]:
        """Yield a `lastgood export` table in batches: `forecasts`, or `issues`, which adds due labels as `actual`."""
        for frame in super().table("forecasts" if name == "issues" else name, progress):
            yield self._with_actuals(frame) if name == "issues" else frame

    def _with_actuals(self, frame: pd.DataFrame) -> pd.DataFrame:
        ctx, kind = self.ctx, "str" if self.ctx.settings.task == "classification" else "float64"
        last = ctx.calendar.last_known(ctx.today)
        days = frame.groupby(frame[TIME].dt.date) if len(frame) else []
        actuals = [pd.Series(dtype=kind)]
        for day, rows in (one for one in days if one[0] <= last and stored(ctx, one[0])):
            labelled = beside_labels(ctx, DecisionHistory(), day)
            places = places_among(labelled, rows, ctx.settings.key)
            actuals.append(labelled["actual"].reindex(places).set_axis(rows.index).astype(kind))
        return frame.assign(actual=pd.concat(actuals))

    def overall(self, scored: Sequence[DayScore]) -> dict[str, Any]:
        """Compute each metric on all the days' rows pooled, since ROC AUC is not the mean of its daily values."""
        settings, history, figures = self.ctx.settings, DecisionHistory.read(self.ctx), {}
        if scored:
            both = pd.concat((beside_labels(self.ctx, history, score.day) for score in scored), ignore_index=True)
            figures = realised_figures(both[both["actual"].notna()], settings.metric_name)
            figures |= history.rule_on(scored[-1].day).achieved(both) if history.records else {}
        coverage = {"coverage": figures.pop("covered") / figures["rows"]} if "covered" in figures else {}
        return {"rows": 0, settings.metric_name: None, **figures, **coverage}

    def _predicted_by_scoring(self) -> list[Batch]:
        if self.scored_after is None:
            return []
        is_new = of_pipeline(self.ctx.pipeline) & (log.c.id > self.scored_after) & (log.c.cause == "scoring")
        return prediction_columns.read(self.ctx.store, self.ctx.pipeline, prediction_log.select(self.ctx.store, is_new))

    def _of_other_quantities(self) -> set[date]:
        return scores.of_other_quantities(self.ctx.store, self.ctx.name, self.ctx.settings.predicts)

    def _predict(self, serving: Serving, choose: Chooser, day: date, cause: Cause) -> tuple[RowsOfDay, list[Batch]]:
        """Predict and store the day's new rows. Returns all its rows with their predictions, and the new batches.

        If every version has learned from the day, it gets no predictions or, if it has some, only for unlabelled rows.
        """
        ctx, settings = self.ctx, self.ctx.settings
        rows, before = ctx.rows.read(day, day), stored(ctx, day)
        chosen, new = lacking(before, rows, settings.key), []
        if chosen.any():
            loaded = choose(day)
            if loaded is None:
                chosen &= bool(before) & ~has_target(rows, settings)
            new = predict_and_store(ctx, loaded or serving.loaded, cause, day, rows, chosen)
        seen = RowsOfDay(day, rows, [*before, *new])
        if new:
            self._challengers_predictions(serving, seen)
        return seen, new

    def _predict_waiting(self, serving: Serving, through: date, cause: Cause) -> list[Batch]:
        """Predict and store the rows still awaiting a label on days that production trained on and no run predicted."""
        ctx, metadata = self.ctx, serving.loaded.model.metadata
        counts = {day: rows for day, rows in ctx.rows.counts(last=through).items() if serving.loaded.record.saw(day)}
        if metadata.rows >= sum(counts.values()):
            return []
        usual = metadata.rows / sum(counts.values())
        days = {day for day, rows in counts.items() if rows}
        if ctx.due_labels:
            days.intersection_update(ctx.due_labels.days_open_after(ctx.calendar.last_known(ctx.today)))
        days -= {issue.day for issue in prediction_log.current(ctx.store, ctx.pipeline) if issue.cause != "request"}
        new: list[Batch] = []
        settled = 0
        for day in sorted(days, reverse=True):
            rows = ctx.rows.read(day, day)
            waiting = ~ctx.due_labels.is_due(rows) if ctx.due_labels else ~has_target(rows, ctx.settings)
            if ctx.due_labels or 1 - waiting.mean() < STILL_WAITING * usual:
                waiting &= lacking(stored(ctx, day), rows, ctx.settings.key)
                new += predict_and_store(ctx, serving.loaded, cause, day, rows, waiting)
                settled = 0
            elif (settled := settled + 1) == SETTLED_DAYS:
                break
        return new

    def _challengers_predictions(self, serving: Serving, seen: RowsOfDay) -> pd.DataFrame:
        """Return the challenger's predictions of the day, storing those it lacks, unless it trained on that day."""
        ctx, day = self.ctx, seen.day
        with shadowing(ctx, serving) as shadow:
            if shadow and not shadow.record.saw(day):
                issues = prediction_log.history(ctx.store, ctx.pipeline, day, day, shadow=True)
                own = prediction_columns.read(ctx.store, ctx.pipeline, [one for one in issues if one.ref == shadow.ref])
                chosen = lacking(own, seen.rows, ctx.settings.key)
                return joined([*own, *predict_and_store(ctx, shadow, "shadow", day, seen.rows, chosen)])
        return pd.DataFrame()

    def _score_challenger(self, serving: Serving, seen: RowsOfDay) -> None:
        theirs, settings = self._challengers_predictions(serving, seen), self.ctx.settings
        if serving.challenger is None or theirs.empty:
            return
        rows = seen.rows[self.ctx.due_labels.is_due(seen.rows)] if self.ctx.due_labels else seen.rows
        ours = with_labels(seen.predictions, rows, settings)
        pair = with_labels(theirs, rows, settings).loc[ours.index], ours
        values = [METRICS[settings.metric_name].compute(frame) for frame in pair]
        if np.isfinite(values).all():
            score = ChallengerScore(serving.challenger.run_id, seen.day, serving.challenger.version, len(ours), *values)
            scores.save_challenger(self.ctx.store, self.ctx.name, [score])
