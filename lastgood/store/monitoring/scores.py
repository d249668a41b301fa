"""Scores, append-only and long: a row in `scorings` each time a day is scored, and one in `metrics` for each figure.

A day's last scoring is the one that counts, and the view `scores` shows it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date, datetime
from typing import Any, Literal

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata, upsert
from lastgood.store.versions.version_records import METRIC_LABELS, runs_predicting, runs_predicting_otherwise
from lastgood_training.decision import figures_in_words
from lastgood_training.metrics import METRICS

scorings = sa.Table(
    "scorings",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("day", sa.Date, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("issue", sa.Integer),
    sa.Column("version", sa.Integer),
    sa.Column("run_id", sa.Text),
    sa.Column("expected_rows", sa.Integer, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("revision", sa.BigInteger),
    sa.Column("scored_at", Instant),
    sa.Column("metric", sa.Text, nullable=False),
    sa.Index(None, "pipeline", "day", "id"),
)
metrics = sa.Table(
    "metrics",
    metadata,
    sa.Column("scoring", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("issue", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("lead", sa.Integer, nullable=False),
    sa.Column("value", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)
# How far the scorings have been copied to MLflow.
logged = sa.Table(
    "logged_scorings",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("through", sa.Integer, nullable=False),
)
challenger_scores = sa.Table(
    "challenger_scores",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("scored_rows", sa.Integer, key="rows", nullable=False),
    sa.Column("challenger", sa.Double, nullable=False),
    sa.Column("production", sa.Double, nullable=False),
)

DayStatus = Literal["all_clear", "warning", "incident", "awaiting_actuals", "not_scored", "no_rows", "before_model"]
# A figure that marks a day whose rows were predicted from a feature with a data fault.
FAULTY_FEATURES = "faulty_features"


@dataclass(frozen=True)
class DayOutline:
    """A day's score without its figures, for reading years of days."""

    day: date
    status: DayStatus
    version: int | None = None
    issue: int | None = field(default=None, kw_only=True)
    """The forecast that was scored, or the largest batch of the day's predictions."""

    @property
    def is_scored(self) -> bool:
        return self.issue is not None and self.status in ("all_clear", "warning", "incident")


@dataclass(frozen=True)
class DayScore(DayOutline):
    """One period's score: the pipeline's metric, its limit and the other figures."""

    value: float | None = None
    """The metric's value. None until the day is scored, and where the day's rows do not define it."""
    limit: float | None = None
    rows: int = 0
    """How many rows were scored."""
    covered: int = 0
    """How many of the scored rows were inside the 90% interval."""
    expected_rows: int = 0
    """How many targets were due. For timed rows it is 0 while the day waits."""
    note: str = ""
    revision: int | None = None
    """The revision of the day's published rows that was scored. When theirs changes, the day is scored again."""
    scored_at: datetime | None = None
    run_id: str | None = None
    lead: int | None = None
    metric: str = "mae"
    figures: Mapping[str, float] = field(default_factory=dict)
    """Other metrics, and estimates such as `estimated_accuracy`."""

    @property
    def all_figures(self) -> dict[str, float]:
        own = {self.metric: self.value, "limit": self.limit, "rows": self.rows, "covered": self.covered}
        return {**self.figures, **{name: value for name, value in own.items() if value is not None}}

    def with_figures(self, figures: Mapping[str, float]) -> "DayScore":
        return replace(self, **_as_fields(self.metric, self.all_figures | dict(figures)))

    @property
    def mae(self) -> float | None:
        return self.all_figures.get("mae")

    @property
    def has_faulty_features(self) -> bool:
        return FAULTY_FEATURES in self.figures

    @property
    def estimate(self) -> float | None:
        """The metric as estimated without labels, or None."""
        return self._estimated("")

    @property
    def band(self) -> tuple[float | None, float | None]:
        """The low and high end of the 90% band around the metric as estimated without labels, or two Nones."""
        return self._estimated("_low"), self._estimated("_high")

    def _estimated(self, ending: str) -> float | None:
        """The metric as estimated without labels or, with the `ending` "_low" or "_high", an end of its band.

        None on a day whose features have a data fault, where the model's confidence means nothing.
        """
        return None if self.has_faulty_features else self.figures.get(f"estimated_{self.metric}{ending}")

    @property
    def over_limit(self) -> bool:
        if self.value is None or self.limit is None:
            return False
        return self.value < self.limit if METRICS[self.metric].higher_is_better else self.value > self.limit

    def in_words(self, style: str = ".3f") -> str:
        """The day's score as text, such as "MAE 1.200, limit 2.000, version 3". Empty without a value or estimate."""
        shown = {"": self.value, "estimated ": self.estimate, "limit ": self.limit}
        figures = ", ".join(
            f"{word}{value:{',.0f' if 'e+' in format(value, style) else style}}"
            for word, value in shown.items()
            if value is not None
        )
        known = self.value is not None or self.estimate is not None
        lead = f", lead {self.lead}" if (self.lead or 1) > 1 else ""
        return f"{METRICS[self.metric].label} {figures}, version {self.version}{lead}" if known else ""

    @property
    def sentence(self) -> str:
        figures = f" {words[0].upper()}{words[1:]}." if (words := self.in_words()) else ""
        figures += f" {words}." if (words := figures_in_words(self.figures)) else ""
        return f"{self.day}: {self.status}.{figures} {self.note}".rstrip()

    def as_json(self) -> dict[str, Any]:
        usual = ("log_loss", "accuracy", "estimated_accuracy") if self.metric in METRIC_LABELS else ("mae",)
        shown = ("limit", "status", "rows", "covered", "expected_rows", "note", "scored_at", "lead", "metric", "value")
        figures = self.all_figures
        if self.has_faulty_features:
            figures = {name: value for name, value in figures.items() if not name.startswith("estimated_")}
        record = {"day": self.day, "version": self.version, **{name: figures.get(name) for name in usual}}
        record |= {name: getattr(self, name) for name in shown}
        if "predicted" in figures:
            record |= dict(zip(("estimate", "estimate_low", "estimate_high"), (self.estimate, *self.band), strict=True))
        return record | {name: value for name, value in sorted(figures.items()) if name not in record}


@dataclass(frozen=True)
class ChallengerScore:
    """A challenger's metric on one period, and production's on the same rows."""

    run_id: str
    day: date
    version: int
    rows: int
    challenger: float
    production: float


_FACTS = [column.name for column in scorings.c[2:]]


def _as_fields(metric: str, figures: Mapping[str, float]) -> dict[str, Any]:
    """Split a day's figures into keyword arguments for `DayScore`. The figure that `metric` names becomes `value`."""
    others = dict(figures)
    fields: dict[str, Any] = {"rows": int(others.pop("rows", 0)), "covered": int(others.pop("covered", 0))}
    return fields | {"value": others.pop(metric, None), "limit": others.pop("limit", None), "figures": others}


def _last_ids(*conditions: sa.ColumnElement[bool]) -> sa.Select[Any]:
    """A subquery for the id of each day's last row in `scorings`, for the pipeline that is bound as `of`."""
    query = sa.select(sa.func.max(scorings.c.id)).where(scorings.c.pipeline == sa.bindparam("of"), *conditions)
    return query.group_by(scorings.c.day).correlate(None)


def _select(ids: sa.Select[Any], *columns: str) -> sa.Select[Any]:
    """A query for the rows of `scorings` with these ids, oldest day first. Without `columns` it selects all."""
    return sa.select(*scorings.c[columns] if columns else scorings.c).where(scorings.c.id.in_(ids)).order_by(_day)


_day = scorings.c.day
_IN_SPAN = _last_ids(_day.between(sa.bindparam("first"), sa.bindparam("last")))
_OF_SPAN = _select(_IN_SPAN)
_OF_DAYS = _select(_last_ids(_day.in_(sa.bindparam("days"))))
_SINCE = _select(_last_ids(scorings.c.id > sa.bindparam("done")))
_OUTLINES = _select(_IN_SPAN, "day", "status", "version", "issue")
_REVISIONS = _select(_last_ids(), "day", "revision")
_FIGURES = (
    sa.select(*metrics.c["scoring", "lead", "name", "value"])
    .join_from(scorings, metrics, (metrics.c.scoring == scorings.c.id) & (metrics.c.issue == scorings.c.issue))
    .where(scorings.c.id.in_(sa.bindparam("ids")))
)


def _read(store: Store, query: sa.Select[Any], **parameters: Any) -> list[DayScore]:
    figures: dict[int, dict[str, float]] = defaultdict(dict)
    leads = {}
    with store.read() as connection:
        rows = connection.execute(query, parameters).all()
        # Scorings are only appended, so those just read still have their figures if newer ones have come since.
        for scoring, lead, name, value in connection.execute(_FIGURES, {"ids": [row.id for row in rows]}).all():
            figures[scoring][name], leads[scoring] = value, lead
    found = {number: dict(zip(_FACTS, facts, strict=True)) for number, _, *facts in rows}
    return [
        DayScore(**facts, lead=leads.get(number), **_as_fields(facts["metric"], figures[number]))
        for number, facts in found.items()
    ]


def read(store: Store, pipeline: str, first: date = date.min, last: date = date.max) -> list[DayScore]:
    """The current score of each of these days, oldest first."""
    return _read(store, _OF_SPAN, of=pipeline, first=first, last=last)


def of_days(store: Store, pipeline: str, days: Collection[date]) -> list[DayScore]:
    return _read(store, _OF_DAYS, of=pipeline, days=list(days))


def outlines(store: Store, pipeline: str, first: date = date.min) -> list[DayOutline]:
    with store.read() as connection:
        rows = connection.execute(_OUTLINES, {"of": pipeline, "first": first, "last": date.max}).all()
    return [DayOutline(day, status, version, issue=issue) for day, status, version, issue in rows]


def newest(store: Store, pipeline: str, count: int, *, every_day: bool = False) -> list[DayScore]:
    """The last `count` days' scores, newest first. Days with the status `no_rows` count only with `every_day`."""
    ids = _last_ids().order_by(scorings.c.day.desc())
    if not every_day:
        ids = ids.having(
            sa.func.max(scorings.c.id) == sa.func.max(scorings.c.id).filter(scorings.c.status != "no_rows")
        )
    return _read(store, _select(ids.limit(count)), of=pipeline)[::-1]


def revisions(store: Store, pipeline: str) -> dict[date, int | None]:
    """For each scored day, the revision of the rows that it was scored on."""
    with store.read() as connection:
        return dict(connection.execute(_REVISIONS, {"of": pipeline}).tuples().all())


def waiting_days(store: Store, pipeline: str, last: date) -> list[date]:
    """The days up to `last` whose timed rows were predicted, and whose labels have not been looked for yet."""
    waits = scorings.c.status == "awaiting_actuals", scorings.c.expected_rows == 0
    query = sa.select(scorings.c.day).where(scorings.c.id.in_(_last_ids(scorings.c.day <= last)), *waits)
    with store.read() as connection:
        return list(connection.scalars(query, {"of": pipeline}))


def of_other_quantities(store: Store, pipeline: str, predicts: str) -> set[date]:
    """The days that were scored with a version that predicts another quantity than `predicts`.

    That happens when the target, the time zone or the series was edited since.
    """
    if not (runs := runs_predicting_otherwise(store, pipeline, predicts)):
        return set()
    with store.read() as connection:
        return set(connection.scalars(_select(_last_ids(), "day").where(scorings.c.run_id.in_(runs)), {"of": pipeline}))


def append(
    connection: sa.Connection, pipeline: str, scores: Sequence[DayScore], earlier: Sequence[DayScore] = ()
) -> None:
    """Store these scores as their days' newest, keeping the older ones.

    `earlier` scores the same days' forecasts at longer leads. Only its figures are stored.
    """
    figures, others = [], defaultdict(list)
    for score in earlier:
        others[score.day].append(score)
    for score in scores:
        facts = {name: getattr(score, name) for name in _FACTS}
        number = connection.scalar(scorings.insert().returning(scorings.c.id), {"pipeline": pipeline, **facts})
        for one in [score, *others[score.day]] if score.issue is not None else ():
            shared = {"scoring": number, "issue": one.issue, "version": one.version, "lead": one.lead}
            figures += [{**shared, "name": name, "value": value} for name, value in one.all_figures.items()]
    if figures:
        connection.execute(metrics.insert(), figures)


def by_lead(
    store: Store, pipeline: str, predicts: str, first: date = date.min, last: date = date.max
) -> list[dict[str, Any]]:
    """The `mae`, `rows` and `coverage` at each `lead`, over every forecast for the periods that have a score."""
    newest_ids = _last_ids(scorings.c.day.between(first, last))
    counts = scorings.c.id.in_(newest_ids), scorings.c.run_id.in_(runs_predicting(pipeline, predicts))
    ours = sa.select(scorings.c.id).where(scorings.c.pipeline == pipeline).correlate(None)
    ours = ours.where(scorings.c.day.in_(sa.select(scorings.c.day).where(*counts).correlate(None)))
    query = sa.select(metrics.c.lead, metrics.c.issue, metrics.c.name, metrics.c.value)
    newest: dict[int, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    with store.read() as connection:
        for lead, issue, name, value in connection.execute(
            query.where(metrics.c.scoring.in_(ours)).order_by(metrics.c.scoring), {"of": pipeline}
        ):
            newest[lead][issue][name] = value
    leads = []
    for lead, issues in sorted(newest.items()):
        rows, covered = (sum(one[name] for one in issues.values()) for name in ("rows", "covered"))
        error = sum(one["mae"] * one["rows"] for one in issues.values())
        leads.append({"lead": lead, "mae": error / rows, "rows": int(rows), "coverage": covered / rows})
    return leads


def newest_figures(
    store: Store, pipeline: str, predicts: str, names: Sequence[str], first: date, last: date
) -> dict[date, tuple[int, list[float]]]:
    """For each scored period that has the figures `names`, their lead and their newest values, in that order.

    A period must have all of them or none. Only versions that predict the quantity `predicts` count.
    """
    query = sa.select(scorings.c.day, metrics.c.lead, metrics.c.name, metrics.c.value)
    query = query.join_from(scorings, metrics, metrics.c.scoring == scorings.c.id).order_by(scorings.c.id)
    query = query.where(scorings.c.pipeline == pipeline, scorings.c.day.between(first, last), metrics.c.name.in_(names))
    found: dict[date, dict[str, float]] = defaultdict(dict)
    with store.read() as connection:
        for row in connection.execute(query.where(scorings.c.run_id.in_(runs_predicting(pipeline, predicts)))):
            found[row.day] |= {"lead": row.lead, row.name: row.value}
    return {day: (int(figures["lead"]), [figures[name] for name in names]) for day, figures in found.items()}


def save_challenger(store: Store, pipeline: str, scored: Sequence[ChallengerScore]) -> None:
    with store.write() as connection:
        upsert(connection, challenger_scores, [{"pipeline": pipeline, **asdict(one)} for one in scored])


def of_challenger(store: Store, pipeline: str, run_id: str) -> list[ChallengerScore]:
    columns = challenger_scores.c
    query = sa.select(*columns[1:]).where(columns.pipeline == pipeline, columns.run_id == run_id)
    with store.read() as connection:
        return [ChallengerScore(*row) for row in connection.execute(query.order_by(columns.day))]


def not_logged(store: Store, pipeline: str) -> tuple[list[DayScore], int]:
    """The scores that MLflow has not been given, and the id to pass to `mark_logged` once it has them."""
    with store.read() as connection:
        done = connection.scalar(sa.select(logged.c.through).where(logged.c.pipeline == pipeline)) or 0
        last = connection.scalar(sa.select(sa.func.max(scorings.c.id))) or 0
    return _read(store, _SINCE, of=pipeline, done=done), last


def mark_logged(store: Store, pipeline: str, through: int) -> None:
    with store.write() as connection:
        upsert(connection, logged, [{"pipeline": pipeline, "through": through}])
