"""The Python API, for notebooks and scripts. It mirrors the commands, and calls the same steps."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import sqlalchemy as sa

from lastgood import export, replay, steps
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.home import Home
from lastgood.ingest.given.rows import RowReader
from lastgood.outputs.relay import relaying
from lastgood.pipeline.load import load
from lastgood.progress import Reporter
from lastgood.redaction import without_secrets
from lastgood.results import Scores, plot_forecast
from lastgood.status import Status, status
from lastgood.steps.daily.job import DailyJob
from lastgood.steps.decision import decide_given, rule_asked
from lastgood.steps.explain import Explanation, Question, explain
from lastgood.steps.explain.what_if import WhatIf, what_if
from lastgood.steps.ingest import Ingested, take_in
from lastgood.steps.overrides.final import final_of
from lastgood.steps.predict import naming_unusable_rows, predict_due
from lastgood.steps.reasons import with_reasons
from lastgood.steps.train.retrain import Retrain
from lastgood.steps.train.trials import Trials
from lastgood_training.pyfunc import predict_given

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Day = datetime.date | str


def open_pipeline(name: str, home: str | Path | None = None) -> "PipelineClient":
    """Open the pipeline of `HOME/pipelines/NAME.yaml`.

    `home` defaults to LASTGOOD_HOME, and then to the current folder.
    """
    found = Home.find(Path(home) if home else None)
    load(found, name)
    return PipelineClient(name, found)


@dataclass(frozen=True)
class PipelineClient:
    """One pipeline, whose methods do what the commands of the same names do.

    Each call reads the pipeline file afresh. Dates are `datetime.date` or ISO text. Errors are subclasses of
    `lastgood.errors.LastgoodError`.

    `train`, `try_settings`, `score`, `forecast` and `replay` take in new data first. They log each halted delivery as a
    warning of the logger `lastgood`, and go on from what is published. The results of `train` and `score` also list
    them in `halts`.
    """

    name: str
    home: Home

    def ingest(self) -> Ingested:
        """Check and publish new or changed rows. Halts are in the result, and raise nothing."""
        with self._open() as ctx:
            return steps.ingest.ingest(ctx)

    def train(self, date: Day | None = None) -> Retrain:
        """Train a version on the days before `date` (default: today), and promote it if it passes the gate."""
        with self._open() as ctx:
            return steps.train.retrain.RetrainJob(ctx, _day(date) or ctx.today).run()

    def try_settings(
        self, changes: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (), date: Day | None = None
    ) -> Trials:
        """Compare the file's settings with changed ones on one holdout, and register nothing.

        `changes` is one trial, such as `{"model.params.alpha": 3}`, or a list of trials.
        """
        if not isinstance(changes or {}, Mapping) and not all(isinstance(one, Mapping) for one in changes):
            raise UsageError('A trial is a mapping, such as {"model.params.alpha": 3}.')
        ctx = self._context()
        take_in(ctx, Reporter())
        return steps.train.trials.try_settings(ctx, changes or (), _day(date) or ctx.today)

    def score(self, date: Day | None = None, to: Day | None = None) -> Scores:
        """Score a period (default: the one that is due) or a range, and issue the predictions that come next.

        It is the whole daily run, with the health checks, `alerts.on_incident` and the heartbeat.
        """
        with self._open() as ctx:
            job = DailyJob(ctx, _day(date), _day(to), is_backfill=bool(to))
            job.run()
        for sentence in job.responses:
            job.reporter.say(without_secrets(sentence))
        if job.serving is None:
            raise LastgoodError(steps.release.aliases.no_production(ctx))
        if job.issue_failure:
            raise job.issue_failure
        return Scores(job.scores, job.halts, job.issued.sentence, job.earlier_incidents())

    def forecast(self, date: Day | None = None) -> pd.DataFrame:
        """Issue and store production's forecast that starts on `date` (default: tomorrow), and return its rows."""
        with self._open() as ctx:
            issued = DailyJob(ctx, origin=_day(date)).forecast()
        if issued.version is None:
            raise LastgoodError(issued.note)
        return issued.rows.assign(final=final_of(ctx, issued.rows)) if ctx.pipeline.makes_forecasts else issued.rows

    def predict(
        self,
        rows: pd.DataFrame | None = None,
        *,
        version: int | None = None,
        date: Day | None = None,
        transformed: bool | None = None,
    ) -> pd.DataFrame:
        """Predict with any version (default: production), and store nothing.

        Given `rows`, it answers for those whose target is empty. They are read as ingest would read them, and
        `transformed` says whether they have been through `source.transform`. The result's `attrs["unseen"]` names the
        categories that the version does not know. See docs/outputs.md#how-rows-are-read.

        Without `rows`, it predicts from the published rows what the run for `date` (default: today's) would.
        """
        if rows is not None and not isinstance(rows, pd.DataFrame):
            raise UsageError(f"`rows` must be a pandas DataFrame, and is a {type(rows).__name__}.")
        ctx = self._context()
        if version is not None:
            loaded = steps.versions.from_anywhere(ctx, steps.versions.lookup(ctx, version))
        elif serving := steps.release.aliases.load_production(ctx, steps.release.alias_state.read_state(ctx)):
            loaded = serving.loaded
        else:
            raise LastgoodError(steps.release.aliases.no_production(ctx))
        with naming_unusable_rows(ctx):
            rule = rule_asked(ctx)
        if rows is not None:
            with naming_unusable_rows(ctx):
                published, unseen = RowReader.open(ctx, loaded.model.metadata).read_frame(rows, transformed)
                numbered = published.reset_index(drop=True)
                predicted = predict_given(loaded.model, numbered)
                predicted = with_reasons(ctx, loaded, numbered.loc[predicted.index], predicted)
                predicted = decide_given(rule, predicted.set_axis(published.index[predicted.index]))
            predicted.attrs["unseen"] = unseen
            return predicted
        origin = ctx.calendar.start(_day(date) or ctx.calendar.origin_on(ctx.today))
        due = predict_due(ctx, loaded, [origin])
        return (rule.apply(due) if rule else due).assign(version=loaded.version)

    def plot(
        self, series: str = "", first: Day | None = None, last: Day | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the stored forecasts of a series or total, with their interval and the actuals.

        The default is the first total, or else the first series, over the last weeks and all that is forecast.
        """
        return plot_forecast(self._context(), series, _day(first), _day(last), ax)

    def explain(
        self, series: str | None = None, date: Day | None = None, key: object = None, level: str | None = None
    ) -> Explanation:
        """Say why the current forecast of a series or total, or the prediction of the row with `key`, is what it is."""
        question = Question(*("" if one is None else str(one) for one in (series, date, key, level)))
        return explain(self._context(), question)

    def what_if(
        self, changes: Mapping[str, object], series: str = "", first: Day | None = None, last: Day | None = None
    ) -> WhatIf:
        """Make the newest forecast again with other features, such as `{"price": "-10%", "promotion": 1}`.

        The changes last from `first` to `last`, or for the whole forecast. Nothing is stored.
        """
        given = {name: str(value) for name, value in changes.items()}
        return what_if(self._context(), Question(series), given, _day(first), _day(last))

    def replay(self, first: Day, last: Day, *, rows: bool = False) -> dict[str, Any]:
        """Run the whole loop over history, changing nothing. The result is what `replay --json` prints.

        With `rows`, its `issues` is a frame of every prediction beside its actual.
        """
        ctx = self._context()
        take_in(ctx, Reporter())
        done = replay.replay(ctx, _day(first) or ctx.today, _day(last) or ctx.today, with_reasons=rows)
        issues = {"issues": pd.concat(export.pieces(done.ctx, "issues"), ignore_index=True)} if rows else {}
        return replay.summarise(done) | issues

    def table(self, name: str) -> pd.DataFrame:
        """Return a table of `export`, such as `forecasts`, or one of the store's, such as `versions` or `ledger`."""
        ctx = self._context()
        if name in export.TABLES:
            return pd.concat(export.pieces(ctx, name), ignore_index=True)
        with ctx.store.read() as connection:
            stored = (
                sa.Table(name, sa.MetaData(), autoload_with=connection)
                if sa.inspect(connection).has_table(name)
                else None
            )
            if stored is None or "pipeline" not in stored.c:
                raise UsageError(f"There is no table `{name}`. Try {', '.join(export.TABLES)}, versions or ledger.")
            return pd.read_sql(stored.select().where(stored.c.pipeline == self.name), connection).drop(
                columns="pipeline"
            )

    def status(self) -> Status:
        """Return what serves, how it does, and what needs a person."""
        ctx = self._context()
        return status(ctx, steps.release.alias_state.read_state(ctx))

    def rollback(self, to: int | None = None, reason: str = "") -> str:
        """Put an earlier version back, and hold it there. This and the other moves return a sentence."""
        with self._open() as ctx:
            return steps.release.operate.rollback(ctx, to, reason)

    def adopt(
        self,
        uri: str | int | None = None,
        *,
        trained_through: Day | None = None,
        output: Sequence[str] = (),
        classes: Sequence[str] = (),
        reason: str = "",
    ) -> str:
        """Take over the registered model, and serve a version that was trained elsewhere."""
        with self._open() as ctx:
            last, named = _day(trained_through), None if uri is None else str(uri)
            return steps.train.adopt.adopt(ctx, reason, named, trained_through=last, output=output, classes=classes)

    def resume(self, reason: str = "") -> str:
        """End a hold, so that the next retrain can go through."""
        with self._open() as ctx:
            return steps.release.operate.resume(ctx, reason)

    def promote(self, version: int, reason: str = "") -> str:
        """Make a version production, whatever the gate said."""
        with self._open() as ctx:
            return steps.release.operate.promote_by_hand(ctx, version, reason)

    def approve(self, reason: str = "") -> str:
        """Make the waiting challenger production."""
        with self._open() as ctx:
            return steps.release.operate.approve(ctx, reason)

    def reject(self, reason: str = "") -> str:
        """Turn the waiting challenger down."""
        with self._open() as ctx:
            return steps.release.operate.reject(ctx, reason)

    def override(
        self,
        series: str | Mapping[str, Any] | None,
        first: Day,
        last: Day | None = None,
        *,
        value: float | None = None,
        factor: float | None = None,
        reason: str,
        by: str = "",
    ) -> dict[str, Any]:
        """Override the forecast of a series, of a group such as `{"store": "north"}`, or with None of all.

        The result is what `override --json` prints, with the override's `id`.
        """
        with self._open() as ctx:
            steps.overrides.source.synchronise(ctx)
            record = steps.overrides.record.record
            return record(ctx, series, first, last, value=value, factor=factor, reason=reason, by=by).as_json()

    def overrides(self) -> pd.DataFrame:
        """Return every override, newest first, after reading the file or table that `overrides` names."""
        with self._open() as ctx:
            steps.overrides.source.synchronise(ctx)
            return pd.DataFrame([one.as_json() for one in steps.overrides.record.history(ctx)])

    def withdraw_override(self, id: int, reason: str = "", by: str = "") -> dict[str, Any]:
        """End an override for the periods that have not ended."""
        with self._open() as ctx:
            return steps.overrides.record.withdraw(ctx, id, reason, by).as_json()

    def _context(self) -> PipelineContext:
        return PipelineContext.open(self.home, load(self.home, self.name))

    @contextmanager
    def _open(self) -> Iterator[PipelineContext]:
        """Yield a fresh context, and on the way out write the outputs and send the waiting messages."""
        with relaying(ctx := self._context()):
            yield ctx


def _day(day: Day | None) -> datetime.date | None:
    try:
        return None if day is None else datetime.date.fromisoformat(str(day)[:10])
    except ValueError:
        raise UsageError(f"{day!r} is not a date such as 2012-07-01.") from None
