"""What to learn and how. Every version stores its own copy, so editing the pipeline file never changes a version."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

TIME = "time"


@dataclass(frozen=True)
class Exclusion:
    """A known outage: the days from `first` to `last`, for some series or, with none named, for all."""

    first: date
    last: date
    series: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings:
    target: str
    features: tuple[str, ...] = ()
    recipe: Literal["forecast", "plain"] = "forecast"
    task: Literal["regression", "classification"] = "regression"
    timed: bool = True
    timezone: str = "UTC"
    series: str | None = None
    key: tuple[str, ...] = ()
    step_minutes: int | None = None
    holdout_days: int = 91
    exclude: tuple[Exclusion, ...] = ()
    estimator: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    shards: int = 1

    @property
    def columns(self) -> list[str]:
        """The published columns that a model with these settings reads."""
        names = [TIME if self.timed else None, self.series, *self.key, *self.features, self.target]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def by_day(self) -> bool:
        """Whether the model forecasts a grid of times, rather than answering row by row."""
        return self.timed and self.task == "regression"

    @property
    def uses_history(self) -> bool:
        return self.by_day and self.recipe == "forecast"
