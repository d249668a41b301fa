"""The `model` section: what to predict, from what, and how."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator, model_validator

from lastgood.pipeline.sections import DurationText, Names, Schedule, Section, as_list
from lastgood_core.calendar import Duration, Period
from lastgood_core.catalog import FALLBACKS, is_reference, spec_of, unknown_recipe
from lastgood_core.settings import Exclusion, fold

MOST_DAYS_AHEAD = 3660
MOST_CANDIDATES = 32
MOST_REASONS = 10
NumberMetric = Literal["mae", "rmse", "wape", "mase"]
MetricName = Literal[NumberMetric, "log_loss", "roc_auc", "average_precision", "f1", "accuracy"]
# A candidate may change how the target is learned, and not what is predicted or how that is measured.
CANDIDATE_KEYS = ("features", "past_features", "recipe", "estimator", "params", "prepare", "holidays")
USER_CODE = re.compile(r"[\w./-]+\.py:[A-Za-z_]\w*")


class Outage(Section):
    """An entry of `model.exclude`: `2012-10-29`, `2012-10-29/2012-10-30`, or either as `days` beside its `series`."""

    days: str
    series: Names = ()

    @model_validator(mode="before")
    @classmethod
    def _days_alone(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {"days": value}

    @field_validator("days")
    @classmethod
    def _readable(cls, text: str) -> str:
        _span(text)
        return text

    @property
    def exclusion(self) -> Exclusion:
        return Exclusion(*_span(self.days), series=self.series)


def _span(text: str) -> tuple[date, date]:
    start, _, end = text.partition("/")
    try:
        first, last = date.fromisoformat(start.strip()), date.fromisoformat((end or start).strip())
    except ValueError:
        raise ValueError(f"{text!r} is not a day or a span such as 2012-10-29/2012-10-30") from None
    if last < first:
        raise ValueError(f"{text!r} ends before it starts")
    return first, last


class Costs(Section):
    false_positive: float = Field(gt=0, allow_inf_nan=False)
    false_negative: float = Field(gt=0, allow_inf_nan=False)


class DecisionSection(Section):
    """`model.decision`: which rows to act on. It is no part of a version's settings, so an edit needs no retrain."""

    top: int | None = Field(default=None, ge=1)
    threshold: float | None = Field(default=None, gt=0, lt=1)
    costs: Costs | None = None
    positive: Annotated[str | None, BeforeValidator(lambda name: str(name) if isinstance(name, bool) else name)] = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if sum(rule is not None for rule in (self.top, self.threshold, self.costs)) != 1:
            raise ValueError("it takes exactly one of `top`, `threshold` and `costs`")
        return self


class ModelSection(Section):
    target: str
    features: Names = ()
    past_features: Names = ()
    available: str | None = None
    recipe: str | None = None
    task: Literal["regression", "classification"] = "regression"
    estimator: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    prepare: str | None = None
    metric: MetricName | None = None
    decision: DecisionSection | None = None
    reasons: int = Field(default=0, ge=0, le=MOST_REASONS)
    horizon: DurationText | None = None
    lead: DurationText = "0d"
    quantiles: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], BeforeValidator(as_list)] = ()
    holidays: str | None = None
    totals: Names = ()
    windows: Names = ()
    holdout_days: int = Field(default=91, ge=1, le=3660)
    exclude: Annotated[tuple[Outage, ...], BeforeValidator(as_list)] = ()
    shards: int = Field(default=1, ge=1, le=1024)
    candidates: tuple[dict[str, Any], ...] = ()
    ensemble: bool = False
    schedule: Literal["ingest"] | Schedule | None = None

    @field_validator("recipe")
    @classmethod
    def _known_recipe(cls, name: str | None) -> str | None:
        if name is not None:
            if name in FALLBACKS or (is_reference(name) and not USER_CODE.fullmatch(name)):
                raise unknown_recipe(name)
            spec_of(name)
        return name

    @field_validator("estimator")
    @classmethod
    def _class_or_function(cls, path: str | None) -> str | None:
        if path is not None and not (USER_CODE.fullmatch(path) or re.fullmatch(r"\w+(\.\w+)+", path)):
            raise ValueError(f"{path!r} is neither a class such as sklearn.linear_model.Ridge nor file.py:function")
        return path

    @field_validator("prepare")
    @classmethod
    def _function(cls, path: str | None) -> str | None:
        if path is not None and not USER_CODE.fullmatch(path):
            raise ValueError(f"{path!r} does not name a function, as features.py:prepare does")
        return path

    @field_validator("horizon", "lead")
    @classmethod
    def _within_limits(cls, text: str | None, info: ValidationInfo) -> str | None:
        days = Duration.parse(text).in_periods("day") if text else 1
        if days > MOST_DAYS_AHEAD or (not days and info.field_name == "horizon"):
            raise ValueError("it must be longer than nothing, and at most 10 years")
        return text

    @field_validator("windows")
    @classmethod
    def _durations_or_periods(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in (name for name in names if name not in get_args(Period)):
            with suppress(ValueError):
                if Duration.parse(name) != Duration():
                    continue
            raise ValueError(f"{name!r} is neither a duration such as 14d, nor one of {', '.join(get_args(Period))}")
        return names

    @field_validator("holidays")
    @classmethod
    def _known_country(cls, code: str | None) -> str | None:
        if code is not None:
            from holidays import country_holidays  # It takes a moment, and most files do not need it.

            country, _, region = code.partition("-")
            try:
                country_holidays(country.upper(), subdiv=region.upper() or None)
            except NotImplementedError:
                raise ValueError(f"{code!r} is not a country or region such as DE or US-CA") from None
        return code and code.upper()

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a model reads beside the target."""
        return (*self.features, *self.past_features, *filter(None, [self.available]))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.target in self.features:
            raise ValueError(f"`features` lists the `target`, {self.target!r}, which gives the answer away. Remove it")
        if repeated := sorted({name for name in self.features if self.features.count(name) > 1}):
            raise ValueError(f"`features` lists {', '.join(repeated)} more than once")
        named = [fold(name) for name in (self.target, *self.features, *self.past_features)]
        if twice := [name for name in self.past_features if named.count(fold(name)) > 1]:
            raise ValueError(
                f"`past_features` lists {twice[0]}, which is also the `target`, in `features` or listed twice. Keep one"
            )
        if self.available and fold(self.available) == fold(self.target):
            raise ValueError("`available` names the `target`. It must name a column that says when it could be seen")
        if self.estimator and self.recipe and not spec_of(self.recipe).takes_estimator:
            raise ValueError(f"`estimator` does not go with `recipe: {self.recipe}`. Remove one")
        if self.recipe and self.task == "classification" and {*spec_of(self.recipe).problems} == {"forecast"}:
            raise ValueError(f"`task: classification` needs `recipe: tabular` or `plain`, not `recipe: {self.recipe}`")
        if self.metric and (self.metric in get_args(NumberMetric)) != (self.task == "regression"):
            raise ValueError(f"`metric: {self.metric}` is not a metric for {self.task}")
        if self.decision and self.task != "classification":
            raise ValueError(
                "`decision` selects rows by the probability of a class, so it needs `task: classification`"
            )
        sections = self.by_candidate().values()
        if self.ensemble and len(sections) < 2:
            raise ValueError("`ensemble` blends the `candidates`, so it needs at least two")
        past = {name for one in sections for name in one.past_features} if self.ensemble else set()
        if both := sorted(past.intersection(name for one in sections for name in one.features)):
            raise ValueError(f"{both[0]} is in one candidate's `features` and in another's `past_features`. Choose one")
        return self

    @property
    def has_contest(self) -> bool:
        """Whether a retrain measures its candidates apart, to choose one."""
        return bool(self.candidates) and not self.ensemble

    def with_changes(self, changes: Mapping[str, Any]) -> "ModelSection":
        """A copy with these keys changed. A new recipe or estimator drops `params`; only ensembles keep candidates."""
        dropped = set() if changes.get("ensemble", self.ensemble) else {"candidates"}
        kept = {name: getattr(self, name) for name in self.model_fields_set - dropped}
        if any(changes.get(key, getattr(self, key)) != getattr(self, key) for key in ("recipe", "estimator")):
            kept.pop("params", None)
        with suppress(ValueError):  # Validation says what is wrong with the name.
            if changes.get("recipe") and not spec_of(str(changes["recipe"])).takes_estimator:
                kept.pop("estimator", None)
        return ModelSection.model_validate(kept | dict(changes))

    def by_candidate(self) -> dict[str, "ModelSection"]:
        """By name, each of `model.candidates` as a full `model` section: this one with the candidate's changes."""
        if len(self.candidates) > MOST_CANDIDATES:
            raise ValueError(f"there may be at most {MOST_CANDIDATES} `candidates`")
        sections = {}
        for number, entry in enumerate(self.candidates, start=1):
            name, changes = str(entry.get("name") or ""), {key: one for key, one in entry.items() if key != "name"}
            if not name or name in sections:
                raise ValueError(f"candidate {number} needs a `name` of its own")
            if wrong := sorted(set(changes) - set(CANDIDATE_KEYS)):
                raise ValueError(f"candidate {name} sets `{wrong[0]}`. A candidate may set {', '.join(CANDIDATE_KEYS)}")
            try:
                sections[name] = self.with_changes(changes | {"ensemble": False})
            except ValidationError as error:
                first = error.errors()[0]
                problem = first["msg"].removeprefix("Value error, ")
                raise ValueError(" ".join([f"candidate {name}:", *map(str, first["loc"][:1]), problem])) from None
        return sections
