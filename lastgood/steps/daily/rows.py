"""The daily run for a table without a time: production predicts every row that has no target."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date

import pandas as pd

from lastgood.errors import UsageError
from lastgood.progress import Progress, silent
from lastgood.steps import decision, predict, predict_rows
from lastgood.steps.daily.base import DailyRun, Issued
from lastgood.steps.decision import DecisionHistory
from lastgood.steps.reasons import with_text_reasons
from lastgood.steps.release.aliases import Serving, no_production
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_columns import HASH
from lastgood.store.predictions.prediction_log import Cause, Issue
from lastgood_training.decision import COLUMNS


class RowsRun(DailyRun):
    def periods(self, first: date | None = None, last: date | None = None) -> list[date]:
        if first or last:
            file = self.ctx.pipeline.file
            raise UsageError(f"{file} has no `source.time`, so it has no days to score. Leave out the dates.")
        return []

    def issue(
        self, serving: Serving | None, origin: date | None, *, quiet: bool = False, cause: Cause = "daily"
    ) -> Issued:
        ctx = self.ctx
        if origin:
            raise UsageError(
                f"{ctx.pipeline.file} has no `source.time`. `lastgood score {ctx.name}` predicts its rows."
            )
        if serving is None:
            return Issued(None, pd.DataFrame(), no_production(ctx))
        loaded = serving.loaded
        predict.require_same_quantity(ctx, loaded)
        frame = predict_rows.predict_table(ctx, loaded, cause)
        decision.require_usable_rule(ctx)
        headline = f"Version {loaded.version} predicted {len(frame):,} rows that have no target."
        if ctx.pipeline.decision:
            history, issues = DecisionHistory.read(ctx), prediction_log.current(ctx.store, ctx.pipeline)
            listed = history.apply(predict_rows.current_rows(ctx, issues)).reindex(columns=[HASH, *COLUMNS])
            frame = frame.join(listed.set_index(HASH), on="series")
            headline += history.sentence(ctx.today, frame)
        return Issued(
            loaded.version, frame, serving.note, f"{headline} `lastgood export {ctx.name} forecasts` lists them."
        )

    def batches(
        self, issues: Sequence[Issue], days: Collection[date] = (), progress: Progress = silent
    ) -> Iterator[tuple[None, Sequence[Issue]]]:
        yield None, issues

    def file_dates(self, changed: Sequence[Issue]) -> list[date]:
        """The `{date}` of the one output file of a table without a time, as a list that is empty if nothing changed.

        It is the day on which the table was last predicted or its `model.decision` selection changed.
        """
        selected_on = [record.since for record in DecisionHistory.read(self.ctx).records]
        return [max([self.ctx.calendar.day_of(issue.issued_at), *selected_on]) for issue in changed[-1:]]

    def rows_of(self, issues: Sequence[Issue], outputs: Sequence[str]) -> pd.DataFrame:
        frame = DecisionHistory.read(self.ctx).apply(predict_rows.current_rows(self.ctx, issues))
        last = [*outputs, *(COLUMNS if self.ctx.pipeline.decision else ()), "version", "issue"]
        inputs = [name for name in frame if name not in (*last, HASH)]
        return with_text_reasons(frame.reindex(columns=[*inputs, *last]))
