"""The daily run for a table without a time: production predicts every row that has no target."""

from collections.abc import Iterator
from datetime import date

import pandas as pd

from lastgood.errors import UsageError
from lastgood.progress import Progress
from lastgood.steps import predict
from lastgood.steps.aliases import Serving, no_production
from lastgood.steps.daily.base import DailyRun, Issued
from lastgood.store import predictions


class RowsRun(DailyRun):
    def periods(self, first: date | None = None, last: date | None = None) -> list[date]:
        if first or last:
            file = self.ctx.pipeline.file
            raise UsageError(f"{file} has no `source.time`, so it has no days to score. Leave out the dates.")
        return []

    def issue(self, serving: Serving | None, origin: date | None, *, quiet: bool = False) -> Issued:
        ctx = self.ctx
        if origin:
            raise UsageError(
                f"{ctx.pipeline.file} has no `source.time`. `lastgood score {ctx.name}` predicts its rows."
            )
        if serving is None:
            return Issued(None, pd.DataFrame(), no_production(ctx))
        loaded = serving.loaded
        predict.require_same_quantity(ctx, loaded)
        frame = predict.predict_due(ctx, loaded, [ctx.today])
        predictions.save_rows(ctx.store, ctx.pipeline, loaded.ref, frame, ctx.now())
        headline = f"Version {loaded.version} predicted {len(frame):,} rows that have no target."
        return Issued(
            loaded.version, frame, serving.note, f"{headline} `lastgood export {ctx.name} forecasts` lists them."
        )

    def table(self, name: str, progress: Progress) -> Iterator[pd.DataFrame]:
        if name != "forecasts":
            raise UsageError(
                f"{self.ctx.name} predicts rows, so it has no {name}. Export `forecasts` for its predictions."
            )
        yield predictions.read_rows(self.ctx.store, self.ctx.pipeline)
