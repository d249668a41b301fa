"""The `model` section: what to predict, from what, and how."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lastgood.pipeline.sections import Names, Schedule, Section, as_list
from lastgood_training.settings import Exclusion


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
