"""What to learn and how. Every version stores its own copy, so editing the pipeline file never changes a version."""

import unicodedata
from dataclasses import dataclass, field, replace
from datetime import date
from functools import lru_cache
from typing import Any, Literal

from lastgood_core.calendar import Calendar, Duration, Period
from lastgood_core.catalog import RecipeSpec, ensemble_spec, spec_of

TIME = "time"
ALL = "all"
ProblemName = Literal["forecast", "rows", "timed_rows"]
TaskName = Literal["regression", "classification"]


class UnusableRowsError(ValueError):
    """The rows cannot give the model or the prediction asked for. The message says why and what is needed."""


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Normalise a column's name as the published table spells it: in lower case, with `_` for spaces."""
    words = unicodedata.normalize("NFC", name).lower().split()
    return "_".join("".join(filter(str.isprintable, word)) for word in words)


def problem_for(timed: bool, task: TaskName, recipe: str) -> ProblemName:
    """The kind of problem. Regression with a time is a forecast, if the recipe can forecast."""
    if not timed:
        return "rows"
    return "forecast" if task == "regression" and spec_of(recipe).forecasts else "timed_rows"


@dataclass(frozen=True)
class Exclusion:
    """A known outage: the days from `first` to `last`, for some series or, with none named, for all."""

    first: date
    last: date
    series: tuple[str, ...] = ()


@dataclass(frozen=True)
class MemberSettings:
    """A candidate in an ensemble: its name, and its values of the settings that a candidate may choose."""

    name: str
    recipe: str
    features: tuple[str, ...] = ()
    past_features: tuple[str, ...] = ()
    estimator: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    prepare: str | None = None
    holidays: str | None = None


@dataclass(frozen=True)
class Settings:
    """What a model predicts, from which columns and with which recipe. Each version stores its own."""

    target: str
    features: tuple[str, ...] = ()
    recipe: str = "forecast"
    task: TaskName = "regression"
    timed: bool = True
    timezone: str = "UTC"
    series: str | None = None
    key: tuple[str, ...] = ()
    split_by: tuple[str, ...] = ()
    """For rows with no time and no key: the columns whose hash chooses the holdout, if not the features."""
    step_minutes: int | None = None
    holdout_days: int = 91
    exclude: tuple[Exclusion, ...] = ()
    estimator: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    shards: int = 1
    period: Period = "day"
    anchor: int = 0
    """The weekday or month on which a period starts, as in `Calendar`."""
    horizon: int = 1
    """How many periods a forecast covers."""
    lead: Duration = Duration()  # noqa: RUF009
    delay: Duration = Duration()  # noqa: RUF009
    quantiles: tuple[float, ...] = ()
    holidays: str | None = None
    series_columns: tuple[str, ...] = ()
    """The columns whose values, joined by "/", make `series`, when there are several."""
    totals: tuple[str, ...] = ()
    """The columns to sum by, or `all`."""
    metric: str | None = None
    prepare: str | None = None
    """The user's function that makes features, as `file.py:function`."""
    code: dict[str, str] = field(default_factory=dict)
    """The text of the user's files that these settings name, and of those that they import, by path."""
    past_features: tuple[str, ...] = ()
    """The columns that are known only as late as the target."""
    available: str | None = None
    """The column that is 0 where demand could not be seen."""
    members: tuple[MemberSettings, ...] = ()
    """The candidates of an ensemble, whose `recipe` is `ensemble` and whose features are those of all."""
    windows: tuple[str, ...] = ()
    """The spans to sum over: durations such as `14d`, and calendar periods such as `month`."""

    @property
    def by_member(self) -> dict[str, "Settings"]:
        """The complete settings of each member of an ensemble, by its name. Empty if the model is no ensemble."""
        chosen = (dict(vars(one)) for one in self.members)
        return {own.pop("name"): replace(self, members=(), **own) for own in chosen}

    @property
    def recipe_spec(self) -> RecipeSpec:
        if not self.members:
            return spec_of(self.recipe)
        specs = [spec_of(one.recipe) for one in self.members]
        return ensemble_spec(specs, prepares=any(one.prepare for one in self.members))

    @property
    def problem(self) -> ProblemName:
        return problem_for(self.timed, self.task, self.members[0].recipe if self.members else self.recipe)

    @property
    def metric_name(self) -> str:
        if self.metric or self.task == "regression":
            return self.metric or "mae"
        return "log_loss" if self.timed or self.recipe_spec.calibrated else "f1"

    @property
    def calendar(self) -> Calendar:
        return Calendar(
            self.timezone,
            period=self.period,
            anchor=self.anchor,
            horizon=self.horizon,
            lead=self.lead,
            delay=self.delay,
        )

    @property
    def time_columns(self) -> tuple[str, ...]:
        """The name of the time column as a tuple of one, or an empty tuple if the rows have no time."""
        return (TIME,) if self.timed else ()

    @property
    def columns(self) -> list[str]:
        """The published columns that a model with these settings reads."""
        names = [*self.time_columns, self.series, *self.key, *self.features, *self.split_by, self.target]
        names += [*self.past_features, self.available]
        names += [level for level in self.totals if level != ALL]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def predicts(self) -> str:
        """The quantity that is predicted, in words. Errors are comparable only where it is the same."""
        words = f"{'the class ' if self.task == 'classification' else ''}`{fold(self.target)}`"
        if self.series:
            words += f" for each `{'/'.join(map(fold, self.series_columns or [self.series]))}`"
        return f"{words} in the time zone {self.timezone}" if self.timed else words
