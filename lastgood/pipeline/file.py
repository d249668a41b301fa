"""A pipeline as its file describes it, and the expansion of `${NAME}`, which keeps secrets in the environment."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, model_validator

from lastgood.errors import UsageError
from lastgood.home import qualified
from lastgood.pipeline.model import CANDIDATE_KEYS, DecisionSection, ModelSection
from lastgood.pipeline.overrides import OverridesSection
from lastgood.pipeline.sections import Alerts, Check, Gate, OutputSection, Section, as_list
from lastgood.pipeline.source import LABEL_KEYS, Source
from lastgood.redaction import remember
from lastgood_core.calendar import Calendar, Duration, Period
from lastgood_core.catalog import DEFAULT_RECIPES, spec_of
from lastgood_core.settings import TIME, MemberSettings, ProblemName, Settings, fold, problem_for

FORECAST_KEYS = ("horizon", "lead", "holidays", "totals", "windows", "available", "past_features")
PLACEHOLDER = re.compile(r"\$\{(\w+)(?::-((?:[^{}]|\{\w*\})*))?\}")


class Document(Section):
    """The validated sections of a pipeline file."""

    source: Source
    checks: tuple[Check, ...] = ()
    model: ModelSection | None = None
    gate: Gate = Gate()
    alerts: Alerts = Alerts()
    outputs: Annotated[tuple[OutputSection, ...], BeforeValidator(as_list)] = ()
    overrides: OverridesSection | None = None

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        model, source = self.model, self.source
        if self.overrides and not (model and _problem(source, model) == "forecast"):
            raise ValueError("`overrides` change forecasts, and this pipeline makes none")
        if model is None:
            return self._without_model()
        if not source.time and (model.exclude or source.series):
            raise ValueError("`model.exclude` and `source.series` need `source.time`")
        if _problem(source, model) == "timed_rows":
            _check_timed_rows(source, model)
        elif given := [key for key in LABEL_KEYS if getattr(source, key) is not None]:
            raise ValueError(f"`source.{given[0]}` needs `source.time`, and a classifier or `model.recipe: tabular`")
        if source.aggregate:
            _check_aggregated(source, model)
        if model.ensemble:
            _check_members(source, model)
        else:
            _check_recipe(source, model)
        for_forecasts = {*FORECAST_KEYS} & model.model_fields_set
        if for_forecasts and not source.time:
            raise ValueError(f"`model.{min(for_forecasts)}` is for forecasts, so it needs `source.time`")
        if model.quantiles and model.task == "classification":
            raise ValueError("`model.quantiles` is for numbers, and `model.task` is classification. Remove one")
        _check_decision(source, model)
        _check_reasons(source, model)
        _check_sums(source, model, self.outputs)
        if model.shards > 1 and not source.series:
            raise ValueError("`model.shards` splits the series, so it needs `source.series`")
        if model.schedule == "ingest" and not source.schedule:
            raise ValueError("`model.schedule: ingest` needs `source.schedule`, which says when to ingest")
        return self

    def _without_model(self) -> Self:
        if self.outputs:
            raise ValueError("`outputs` are for predictions, so they need a `model` section")
        return self


@dataclass(frozen=True)
class Pipeline:
    name: str
    file: str
    """The file's path as messages spell it, relative to the home."""
    source: Source
    checks: tuple[Check, ...]
    model: ModelSection | None
    gate: Gate
    alerts: Alerts
    outputs: tuple[OutputSection, ...] = ()
    overrides: OverridesSection | None = None
    split_by: tuple[str, ...] = field(default=(), kw_only=True)
    used_columns: frozenset[str] | None = field(default=None, kw_only=True)
    """For a model's join, the folded names of the columns that the pipeline file names."""
    environment: str | None = field(default=None, kw_only=True)
    """The environment's name, such as staging. None in production."""

    @property
    def qualified_name(self) -> str:
        """The pipeline's name in MLflow and Airflow. Outside production it includes the environment's name."""
        return qualified(self.name, self.environment)

    def dag_id(self, kind: str) -> str:
        return f"{self.qualified_name}_{kind}"

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.source.timezone)

    def with_model(self, model: ModelSection | None) -> "Pipeline":
        """The pipeline with a candidate's or trial's `model` section, keeping this one's metric and holdout split."""
        if self.model is None or model is None:
            return replace(self, model=model)
        ours, theirs = self.settings, replace(self, model=model).settings
        if theirs.metric_name != ours.metric_name:
            model = model.model_copy(update={"metric": ours.metric_name})
        by_features = not (self.timed or self.source.key) and set(theirs.features) != set(ours.features)
        return replace(self, model=model, split_by=ours.features if by_features else ())

    def joined(self, name: str) -> "Pipeline":
        """The entry `name` of `source.join` as a pipeline of its own, called PIPELINE.NAME, which only ingests."""
        source = self.source.join[name].as_table(self.source.timezone)
        return replace(self, name=f"{self.name}.{name}", source=source, model=None)

    @property
    def tables(self) -> dict[str, "Pipeline"]:
        """The pipelines that publish this one's tables, by name: one for each `source.join`, and then this pipeline."""
        return {one.name: one for one in (*map(self.joined, self.source.join), self)}

    def calendar_for(self, period: Period, anchor: int) -> Calendar:
        source, model = self.source, self.model
        if self.predicts_timed_rows:  # They come at any times, and are predicted and scored by the day.
            period, anchor = "day", 0
        horizon = Duration.parse(model.horizon).in_periods(period) if model and model.horizon else 1
        lead, delay = Duration.parse(model.lead if model else "0d"), Duration.parse(source.delay)
        return Calendar(source.timezone, source.ready_time, period, anchor, horizon, lead, delay)

    @property
    def timed(self) -> bool:
        return bool(self.source.time)

    @property
    def time_columns(self) -> tuple[str, ...]:
        """The published column that holds each row's time, if there is one."""
        return (TIME,) if self.timed else ()

    @property
    def makes_forecasts(self) -> bool:
        return self.model is not None and _problem(self.source, self.model) == "forecast"

    @property
    def predicts_timed_rows(self) -> bool:
        return self.model is not None and _problem(self.source, self.model) == "timed_rows"

    @property
    def decision(self) -> DecisionSection | None:
        return self.model.decision if self.model else None

    @property
    def has_ingest_dag(self) -> bool:
        """Whether it has a NAME_ingest DAG: with `source.schedule`, or with no model and so no other DAG."""
        return bool(self.source.schedule) or self.model is None

    @cached_property
    def settings(self) -> Settings:
        """The `Settings` that the file alone gives. `PipelineContext.settings` adds the frequency of the data."""
        return self.settings_for(self.calendar_for(self.source.period or "day", 0))

    def settings_for(self, calendar: Calendar) -> Settings:
        if self.model is None:
            raise UsageError(f"{self.file} has no `model` section, so {self.name} can only ingest.")
        settings = Settings(
            target=self.model.target,
            features=self.model.features,
            past_features=self.model.past_features,
            available=self.model.available,
            recipe=_recipe(self.source, self.model),
            task=self.model.task,
            timed=self.timed,
            timezone=self.source.timezone,
            series=self.source.series,
            key=self.source.row_key,
            split_by=self.split_by,
            step_minutes=self.source.step_minutes,
            holdout_days=self.model.holdout_days,
            exclude=tuple(outage.exclusion for outage in self.model.exclude),
            estimator=self.model.estimator,
            params=self.model.params,
            shards=self.model.shards,
            period=calendar.period,
            anchor=calendar.anchor,
            horizon=calendar.horizon,
            lead=calendar.lead,
            delay=calendar.delay,
            quantiles=tuple(sorted(set(self.model.quantiles))),
            holidays=self.model.holidays,
            series_columns=self.source.series_parts,
            metric=self.model.metric,
            prepare=self.model.prepare,
            totals=tuple(dict.fromkeys(self.model.totals)),
            windows=tuple(dict.fromkeys(self.model.windows)),
        )
        return _as_ensemble(settings, self.source, self.model) if self.model.ensemble else settings


def _as_ensemble(settings: Settings, source: Source, model: ModelSection) -> Settings:
    members = tuple(
        MemberSettings(name, _recipe(source, one), **one.model_dump(include={*CANDIDATE_KEYS} - {"recipe"}))
        for name, one in model.by_candidate().items()
    )
    return replace(
        settings,
        recipe="ensemble",
        members=members,
        features=tuple(dict.fromkeys(name for one in members for name in one.features)),
        past_features=tuple(dict.fromkeys(name for one in members for name in one.past_features)),
        estimator=None,
        params={},
        prepare=None,
    )


def _recipe(source: Source, model: ModelSection) -> str:
    """The name of the model's recipe: `model.recipe`, or the default for its kind of problem.

    For rows without a time, `model.params` with no recipe or estimator selects `plain`.
    """
    if model.params and not (model.recipe or model.estimator or source.time):
        return "plain"
    return model.recipe or DEFAULT_RECIPES[_problem(source, model)]


def _problem(source: Source, model: ModelSection) -> ProblemName:
    return problem_for(bool(source.time), model.task, model.recipe or DEFAULT_RECIPES["forecast"])


def _check_recipe(source: Source, model: ModelSection) -> None:
    recipe = _recipe(source, model)
    if _problem(source, model) not in spec_of(recipe).problems:
        need = "cannot predict rows that have a `source.time`" if source.time else "needs `source.time`"
        raise ValueError(f"`model.recipe: {recipe}` {need}")
    if spec_of(recipe).features_only and not model.features:
        time_hint = "" if source.time else ", or set `source.time` to forecast from the target's own history"
        raise ValueError(f"The `{recipe}` recipe learns from `model.features` alone. List some{time_hint}")


def _check_decision(source: Source, model: ModelSection) -> None:
    exported = map(fold, (*source.row_key, *(() if source.time else model.features)))
    if model.decision and (taken := {"selected", "rank"}.intersection(exported)):
        raise ValueError(f"`model.decision` adds a column `{min(taken)}`. Rename yours in `source.transform`")


def _check_sums(source: Source, model: ModelSection, outputs: tuple[OutputSection, ...]) -> None:
    if model.totals and not source.series:
        raise ValueError("`model.totals` sums series, so it needs `source.series`")
    period = source.period or "day"
    horizon = Duration.parse(model.horizon).in_periods(period) if model.horizon else 1
    for name in model.windows:
        if name not in get_args(Period) and Duration.parse(name).in_periods(period) > horizon:
            raise ValueError(f"`model.windows` has {name}, which the forecast does not cover. Lengthen `model.horizon`")
    for what, sums in ("totals", model.totals), ("windows", model.windows):
        if not sums and any(output.what == what for output in outputs):
            raise ValueError(f"An output has `what: {what}`, so it needs `model.{what}`")


def _check_reasons(source: Source, model: ModelSection) -> None:
    if model.reasons and _problem(source, model) == "forecast":
        raise ValueError("`model.reasons` is for rows. Remove it, and ask `lastgood explain` about a forecast")
    exported = map(fold, (*source.row_key, *model.features))
    if taken := {f"reason_{rank + 1}" for rank in range(model.reasons)}.intersection(exported):
        raise ValueError(f"`model.reasons` adds a column `{min(taken)}`. Rename yours in `source.transform`")


def _check_members(source: Source, model: ModelSection) -> None:
    for name, member in model.by_candidate().items():
        if _problem(source, member) != _problem(source, model):
            raise ValueError(
                f"An ensemble cannot blend forecasts with predictions of single rows, and candidate {name}, with "
                f"`recipe: {_recipe(source, member)}`, differs in that from `model`"
            )
        _check_recipe(source, member)


def _check_aggregated(source: Source, model: ModelSection) -> None:
    made = {fold(name) for name in (*source.aggregate, *source.series_columns, *source.series_parts)}
    needed = [model.target, *(() if source.join else model.inputs)]
    if lacking := [name for name in needed if fold(name) not in made]:
        raise ValueError(
            f"The model uses {lacking[0]}, which `source.aggregate` does not make. Add it there, as in "
            f"`{lacking[0]}: sum`"
        )


def _check_timed_rows(source: Source, model: ModelSection) -> None:
    if source.aggregate:
        raise ValueError("`source.aggregate` makes series to forecast, and this model predicts rows. Remove one")
    cause = "`model.task: classification`" if model.task == "classification" else f"`model.recipe: {model.recipe}`"
    for_forecasts = [f"model.{key}" for key in (*FORECAST_KEYS, "shards") if key in model.model_fields_set]
    for_forecasts += ["source.series"] * bool(source.series) + ["model.metric: mase"] * (model.metric == "mase")
    for_forecasts += ["source.absent"] * bool(source.absent)
    if for_forecasts:
        raise ValueError(
            f"`{for_forecasts[0]}` is for forecasts, and with {cause} each row is predicted from its own features. "
            "Remove it"
        )
    if not source.key:
        raise ValueError(
            f"With `source.time` and {cause}, each prediction is matched with its label by `source.key`. "
            "Set it to the column or columns that identify a row"
        )


def expand(text: str) -> str:
    """Replace `${NAME}` and `${NAME:-default}` from the environment, and have a URL's password masked from now on.

    Raises UsageError if a variable is unset and has no default.
    """
    if missing := [one[1] for one in PLACEHOLDER.finditer(text) if one[2] is None and not os.environ.get(one[1])]:
        raise UsageError(f"The pipeline file uses ${{{missing[0]}}}, which is not set in the environment.")
    expanded = PLACEHOLDER.sub(lambda match: os.environ.get(match[1]) or match[2], text)
    remember(expanded)
    return expanded
