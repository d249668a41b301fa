"""The `model` section: what to predict, from what, and how."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from lastgood.pipeline.sections import DurationText, Names, Schedule, Section, as_list
from lastgood_training.calendar import Duration
from lastgood_training.settings import Exclusion

MOST_DAYS_AHEAD = 3660


class Outage(Section):
    """`2012-10-29`, `2012-10-29/2012-10-30`, or either as `days` beside the `series` that it concerns."""

    days: str
    series: Names = ()

    @model_validator(mode="before")
    @classmethod
    def _days_alone(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"days": value}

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


class ModelSection(Section):
    target: str
    features: Names = ()
    recipe: Literal["forecast", "plain"] | None = None
    task: Literal["regression", "classification"] = "regression"
    estimator: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    horizon: DurationText | None = None
    lead: DurationText = "0d"
    quantiles: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], BeforeValidator(as_list)] = ()
    holidays: str | None = None
    totals: Names = ()
    holdout_days: int = Field(default=91, ge=1, le=3660)
    exclude: Annotated[tuple[Outage, ...], BeforeValidator(as_list)] = ()
    shards: int = Field(default=1, ge=1, le=1024)
    schedule: Literal["ingest"] | Schedule | None = None

    @field_validator("estimator")
    @classmethod
    def _from_scikit_learn(cls, path: str | None) -> str | None:
        if path is not None and not path.startswith("sklearn."):
            raise ValueError(f"{path!r} is not a scikit-learn class such as sklearn.linear_model.Ridge")
        return path

    @field_validator("horizon", "lead")
    @classmethod
    def _within_limits(cls, text: str | None, info: ValidationInfo) -> str | None:
        days = Duration.parse(text).in_periods("day") if text else 1
        if days > MOST_DAYS_AHEAD or (not days and info.field_name == "horizon"):
            raise ValueError("it must be longer than nothing, and at most 10 years")
        return text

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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.target in self.features:
            raise ValueError(f"`features` lists the `target`, {self.target!r}, which gives the answer away. Remove it")
        if repeated := sorted({name for name in self.features if self.features.count(name) > 1}):
            raise ValueError(f"`features` lists {', '.join(repeated)} more than once")
        if self.recipe == "forecast" and self.estimator:
            raise ValueError("`estimator` belongs to `recipe: plain`, not to `recipe: forecast`. Remove one")
        if self.recipe == "forecast" and self.task == "classification":
            raise ValueError("`task: classification` needs `recipe: plain`, not `recipe: forecast`")
        return self
