"""What the store knows of each model version, so that daily work asks MLflow for nothing but the aliases.

A version is identified by the MLflow run that trained it. Its number is only a label: numbers start again when the
registered model is deleted or renamed, and a copy of a version gets a new one.
"""

from dataclasses import asdict, dataclass, replace
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata

# As `lastgood_training.metrics` has them, which would bring pandas into every command that opens the store.
METRIC_LABELS = {
    "log_loss": "log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "f1": "weighted F1",
    "accuracy": "accuracy",
}

# In place of a verdict, for a version that was trained elsewhere.
ADOPTED = "adopted"

table = sa.Table(
    "versions",
    metadata,
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("requested_at", Instant, nullable=False),
    sa.Column("last_day", sa.Date),
    sa.Column("fit_through", sa.Date),
    sa.Column("holdout_mae", sa.Double),
    sa.Column("holdout_f1", sa.Double),
    sa.Column("verdict", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("predicts", sa.Text),
    sa.Column("lead_mae", sa.JSON),
    sa.Column("candidate", sa.Text),
    sa.Column("metric", sa.Text),
    sa.Column("holdout", sa.Double),
    sa.Column("state", sa.Text),
    sa.Column("checks", sa.JSON),
    sa.Column("trained_at", Instant),
    sa.Column("error_per_width", sa.Double),
    sa.Column("requested_by", sa.Text),
    sa.Column("sum_factors", sa.JSON),
    sa.PrimaryKeyConstraint("pipeline", "run_id", "version"),
)


@dataclass(frozen=True)
class VersionRef:
    """A version's identity: its number in the registered model, and the MLflow run that holds its files."""

    version: int
    run_id: str


@dataclass(frozen=True)
class VersionRecord:
    version: int
    run_id: str
    requested_at: datetime
    """When a retrain last produced this version, by training it or by finding it trained."""
    last_day: date | None
    fit_through: date | None
    holdout_mae: float | None
    holdout_f1: float | None
    verdict: str = "unjudged"
    """After the gate: `passed`, `refused` or `needs_approval`."""
    reason: str = ""
    predicts: str | None = None
    """The quantity that it predicts, in words. None if store revision 1 recorded it, until `fill_predicts` has run."""
    lead_mae: list[float] | None = None
    candidate: str | None = None
    """Its name in `model.candidates`."""
    metric: str = "mae"
    holdout: float | None = None
    """The value of `metric` on the holdout."""
    state: str | None = None
    """What has become of it, as MLflow shows it, such as `serving` or `rolled back`."""
    checks: list[dict[str, Any]] | None = None
    """The gate's results, each as `CheckResult.as_json` gives it. None if they were not recorded."""
    trained_at: datetime | None = None
    """When it was trained, which a rerun does not change. None if that was not recorded."""
    error_per_width: float | None = None
    """The ratio of MAE to mean interval width that most holdout periods stay within, if a forecaster has one."""
    requested_by: str | None = None
    """The first person who asked for a retrain that produced it. None if only schedules did."""
    sum_factors: dict[str, dict[str, Any]] | None = None
    """A copy of its description's `sum_factors`, so that windows are read without the registry."""

    @property
    def ref(self) -> VersionRef:
        return VersionRef(self.version, self.run_id)

    @property
    def recency(self) -> tuple[date, datetime, int]:
        """A key that sorts versions from oldest to newest: by last day of data, then by time of retrain."""
        return self.last_day or date.min, self.requested_at, self.version

    @property
    def holdout_text(self) -> str:
        kind = "baseline" if self.verdict == ADOPTED else "holdout"
        return f"{kind} {METRIC_LABELS.get(self.metric, self.metric.upper())} {self.holdout:.5g}"

    def mae_at(self, lead: int) -> float | None:
        """The holdout MAE at that lead."""
        return self.lead_mae[min(lead, len(self.lead_mae)) - 1] if self.lead_mae else self.holdout_mae

    def saw(self, day: date) -> bool:
        """Whether the version was fitted on that day's targets."""
        return self.fit_through is not None and day <= self.fit_through


_SELECT = sa.select(*table.c[1:]).where(table.c.pipeline == sa.bindparam("pipeline"))
_OF_RUN = _SELECT.where(table.c.run_id == sa.bindparam("run")).order_by(table.c.version)
_NEWEST_FIRST = _SELECT.order_by(table.c.version.desc())
_PREDICTING_OTHERWISE = _SELECT.with_only_columns(table.c.run_id).where(table.c.predicts != sa.bindparam("quantity"))


def original(store: Store, pipeline: str, run_id: str) -> VersionRecord | None:
    """The record of the version that this MLflow run trained, under its lowest version number, or None."""
    with store.read() as connection:
        row = connection.execute(_OF_RUN, {"pipeline": pipeline, "run": run_id}).first()
    return VersionRecord(*row) if row else None


def get(store: Store, pipeline: str, ref: VersionRef) -> VersionRecord | None:
    """The record of the version that `ref`'s run trained, with `ref`'s number, so a copy shares its original's."""
    record = original(store, pipeline, ref.run_id)
    return record and replace(record, version=ref.version)


def by_run(store: Store, pipeline: str) -> dict[str, VersionRecord]:
    with store.read() as connection:
        rows = connection.execute(_NEWEST_FIRST, {"pipeline": pipeline})
        return {row.run_id: VersionRecord(*row) for row in rows}


def is_judged(store: Store, run_id: str) -> bool:
    """Whether this store's gate has given the run a verdict, under any pipeline's name."""
    query = sa.select(table.c.run_id).where(table.c.run_id == run_id, table.c.verdict != "unjudged")
    with store.read() as connection:
        return connection.scalar(query) is not None


def runs_predicting(pipeline: str | sa.BindParameter[str], predicts: str | sa.BindParameter[str]) -> sa.Select[Any]:
    """A subquery for the run ids of the pipeline's versions that predict `predicts`, or do not record that."""
    same = sa.func.coalesce(table.c.predicts, predicts) == predicts
    return sa.select(table.c.run_id).where(table.c.pipeline == pipeline, same)


def runs_predicting_otherwise(store: Store, pipeline: str, predicts: str) -> set[str]:
    with store.read() as connection:
        return set(connection.scalars(_PREDICTING_OTHERWISE, {"pipeline": pipeline, "quantity": predicts}))


def add(store: Store, pipeline: str, record: VersionRecord) -> None:
    with store.write() as connection:
        connection.execute(table.insert(), {"pipeline": pipeline, **asdict(record)})


def update(store: Store, pipeline: str, run_id: str, **changes: Any) -> None:
    with store.write() as connection:
        connection.execute(table.update().where(table.c.pipeline == pipeline, table.c.run_id == run_id), changes)


def fill_predicts(store: Store, pipeline: str, predicts: str) -> None:
    """Set `predicts`, the predicted quantity, in the pipeline's old version records that lack it."""
    unknown = table.c.pipeline == pipeline, table.c.predicts.is_(None)
    with store.write() as connection:
        connection.execute(table.update().where(*unknown).values(predicts=predicts))
