"""Applies `model.decision` to a pipeline's predictions.

A list is a day's current predictions or, without a time, those of the rows that had no target in the last run.
`selected` and `rank` are derived from the whole list when it is read, so they hold however its rows came.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.store.predictions import decisions, prediction_log
from lastgood.store.predictions.decisions import DecisionRecord
from lastgood.store.predictions.prediction_columns import HASH
from lastgood.store.predictions.prediction_log import log
from lastgood.store.versions import ledger
from lastgood_core.settings import TIME, UnusableRowsError
from lastgood_training.dataset import has_target, row_keys
from lastgood_training.decision import COLUMNS, DecisionRule, positive_class


def rule_asked(ctx: PipelineContext, holdout: pd.DataFrame | None = None) -> DecisionRule | None:
    """Build the rule that the file's `model.decision` asks for. Its class comes from `holdout`, or production's.

    None if the file has no rule, or there is no holdout. Raises UnusableRowsError if the class to act on is unclear.
    """
    if (section := ctx.pipeline.decision) is None:
        return None
    if holdout is None:
        if (production := ledger.read(ctx.store, ctx.name).current) is None:
            return None
        holdout = ctx.registry.holdout(production.run_id)
    before = [record.rule.positive for record in decisions.read(ctx.store, ctx.name)[-1:]]
    costs = section.costs.model_dump() if section.costs else {}
    return DecisionRule(positive_class(holdout, section.positive, *before), section.top, section.threshold, **costs)


def usable_rule(ctx: PipelineContext) -> DecisionRule | None:
    """The file's decision rule or, if that cannot be used, the last recorded one, so that predicting goes on."""
    with suppress(LastgoodError, UnusableRowsError):
        return rule_asked(ctx)
    return next((record.rule for record in reversed(decisions.read(ctx.store, ctx.name))), None)


def require_usable_rule(ctx: PipelineContext) -> None:
    """Raise LastgoodError if `model.decision` cannot be applied, unless MLflow is down. Call it after predicting."""
    try:
        with suppress(UnavailableError):
            rule_asked(ctx)
    except UnusableRowsError as error:
        raise LastgoodError(
            f"{ctx.name}: the rows were predicted, but not selected as the file asks. {error}"
        ) from None


def adopt_rule(ctx: PipelineContext, among: list[str] | None = None) -> None:
    """Record the file's `model.decision` rule if it has changed, in force from the first day that no run has predicted.

    If there is no such day, it applies from the newest predicted one. For a table without a time, `among` holds the
    hashes of the rows to select from.
    """
    rule = usable_rule(ctx)
    if rule is None or [(one.rule, one.among) for one in decisions.read(ctx.store, ctx.name)[-1:]] == [(rule, among)]:
        return None
    if not ctx.pipeline.timed:
        return decisions.save(ctx.store, ctx.name, DecisionRecord(ctx.today, rule, among), date.min)
    runs = prediction_log.select(
        ctx.store, prediction_log.of_pipeline(ctx.pipeline), log.c.latest, log.c.cause != "request"
    )
    reached = runs[-1].day if runs else date.min
    since = min(min((day for day in ctx.rows.counts(reached) if day > reached), default=reached), ctx.today)
    return decisions.save(ctx.store, ctx.name, DecisionRecord(since, rule), since)


@dataclass(frozen=True)
class DecisionHistory:
    """The `model.decision` rules that a pipeline has had, which select and rank its predictions. Empty without one."""

    records: Sequence[DecisionRecord] = ()
    key: Sequence[str] = ()
    delisted: Mapping[date, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, ctx: PipelineContext) -> "DecisionHistory":
        """Read the recorded decision rules. Until a run records one, the pipeline file's stands in."""
        records = decisions.read(ctx.store, ctx.name) if ctx.pipeline.decision else []
        if not records and (rule := usable_rule(ctx)):
            records = [DecisionRecord(date.min, rule)]
        return cls(records, ctx.settings.key, decisions.read_delisted(ctx.store, ctx.name) if records else {})

    def listed(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """One day's predictions, without those whose rows have since left the data and so cannot be selected."""
        gone = self.delisted.get(predictions[TIME].iloc[0].date()) if len(predictions) else None
        return predictions[~row_keys(predictions, self.key).isin(gone)] if gone else predictions

    def rule_on(self, day: date) -> DecisionRule:
        """The decision rule in force on that day. The first rule also covers the days before it."""
        return next((one for one in reversed(self.records) if one.since <= day), self.records[0]).rule

    def apply(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Add the `selected` and `rank` of `model.decision` to predictions, if the pipeline has such a rule.

        Pass all current predictions of each day, or of a table without a time, since rows are ranked against each
        other.
        """
        if not self.records:
            return predictions
        newest = self.records[-1]
        if predictions.empty:
            return newest.rule.apply(predictions)
        if HASH in predictions:
            listed = predictions if newest.among is None else predictions[predictions[HASH].isin(newest.among)]
            decided = newest.rule.apply(listed)
        else:
            days = predictions.groupby(predictions[TIME].dt.date)
            decided = pd.concat(self.rule_on(day).apply(self.listed(rows))[COLUMNS] for day, rows in days)
        selected = decided["selected"].reindex(predictions.index, fill_value=False)
        return predictions.assign(selected=selected, rank=decided["rank"])

    def sentence(self, day: date, decided: pd.DataFrame) -> str:
        """A sentence that says how many of these rows are selected, and states the rule in force on `day`."""
        if "selected" not in decided:
            return ""
        return f" {decided['selected'].sum():,} are selected: {self.rule_on(day).in_words}."


def decide_given(rule: DecisionRule | None, predictions: pd.DataFrame) -> pd.DataFrame:
    """Add `selected` and `rank` to one request's predictions, ranked among themselves. Without a rule, add nothing.

    `selected` is None if the rule takes the top N and the request has no more than N rows.
    """
    if rule is None:
        return predictions
    decided = rule.apply(predictions)
    return decided.assign(selected=None) if rule.top and len(decided) <= rule.top else decided


def list_sizes(ctx: PipelineContext) -> dict[date | None, int]:
    """How many rows `model.decision.top` chooses among, by day. A table without a time has one count, under None."""
    if ctx.pipeline.timed:
        return {day: rows for day, rows in ctx.rows.counts().items() if rows}
    return {None: int((~has_target(ctx.rows.read(columns=[ctx.settings.target]), ctx.settings)).sum())}
