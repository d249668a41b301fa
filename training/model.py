"""What a version stores: a JSON description and stock scikit-learn estimators. Later releases must read all of it."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from training.settings import Settings

Fill = Literal["last_value", "last_days", "same_weekday"]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class Feature(Stored):
    """How one column becomes numbers, and what stands in for it when it has not come."""

    name: str
    categories: list[str] | None = None  # for text: a value's number is its place in this list
    usual: float  # the commonest category or the median
    optional: bool = False  # often empty, so an empty cell is a value of its own
    varies: bool = True
    flag: bool = False  # a day on which it leaves its usual value may be another kind of day, such as a holiday
    within_day: bool = False  # it changes in the course of a day, as weather does
    fill: Fill = "last_days"


class Grid(Stored):
    """The wall-clock times of a day at which the data has rows."""

    step_minutes: int
    offset_minutes: int = 0

    @property
    def slots(self) -> int:
        return -(-1440 // self.step_minutes)


class Recipe(Stored):
    """The constants of the `forecast` recipe. A version keeps its own, so new defaults never change it."""

    window_days: int = 35
    slow_half_life: float = 9.0  # days
    fast_half_life: float = 2.5
    odd_day: float = 1.5  # a day this many times as far from the profile as usual counts half
    feedback: tuple[float, ...] = (0.2, 0.1, 0.08, 0.06, 0.05)  # the share fed back of each last day's level error
    chance_count: float = 20.0  # for a day with this small a total, half of that error is put down to chance


class Habits(Stored):
    """What the `forecast` recipe learns beside its estimators."""

    recipe: Recipe
    signed: bool  # some targets are negative, so ratios mean nothing
    whole: bool  # every target is a whole number
    floor: float  # added to every scale, so that a quiet hour has one
    kinds: list[list[float]]  # a point for each weekday, then a shift for each flag; near points are like days
    week: list[list[float]]  # the mean target by weekday and slot, for a series with no recent history
    levels: dict[str, float]  # each series' mean target
    shares: dict[str, float] = {}  # each estimator's share of the forecast


class Part(Stored):
    """What one fit learned. A model has one part for each shard that has rows."""

    key: str
    shard: int = 0
    features: list[Feature]
    grid: Grid | None = None
    unused_slots: list[int] = []  # times of day that never had a target, such as a shop's nights
    live_series: list[str] = []
    classes: list[str] = []
    habits: Habits | None = None


class Interval(Stored):
    """The 90% interval: `below` and `above` times a width, which is a weighted sum of signs of a hard forecast."""

    weights: list[float]
    below: float
    above: float
    without_features: float = 1.0
    least: float | None = None


class HoldoutDays(Stored):
    """The holdout day by day, so that the gate can set a successor's beside it."""

    days: list[date]
    mae: list[float]
    level: list[float]  # the mean absolute target


class RowSample(Stored):
    """A few training rows, by which the gate tells whether they have been rewritten since."""

    ids: list[int]  # hashes of each row's time and series, or of its key; empty for a table with neither
    columns: dict[str, list[float | None]]  # text is stored as a checksum
    text_columns: list[str]


class Description(Stored):
    format: int = 1
    settings: Settings
    first_day: date | None = None
    last_day: date | None = None  # the last day with a target, which says which of two versions is newer
    fit_through: date | None = None  # the last day whose targets the served fit saw
    holdout_first: date | None = None
    holdout_last: date | None = None
    rows: int = 0
    holdout_rows: int = 0
    digest: str = ""
    step_minutes: int | None = None
    lookback_days: int = 0
    live_days: int = 14  # a series with no target for longer is forecast only on days when it has rows
    text_features: list[str] = []
    metrics: dict[str, float] = {}
    notes: list[str] = []
    parts: list[Part] = []
    interval: Interval | None = None
    holdout_days: HoldoutDays | None = None
    sample: RowSample | None = None

    @property
    def rows_per_day(self) -> int:
        return self.rows // ((self.last_day - self.first_day).days + 1) if self.first_day and self.last_day else 0

    @property
    def classes(self) -> list[str]:
        return self.parts[0].classes


@dataclass(frozen=True)
class Model:
    description: Description
    estimators: dict[str, Any]  # named SHARD/MEMBER

    def estimators_of(self, part: Part) -> dict[str, Any]:
        prefix = f"{part.shard}/"
        return {name.removeprefix(prefix): one for name, one in self.estimators.items() if name.startswith(prefix)}
