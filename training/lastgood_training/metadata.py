"""What a version records about itself in `description.json`, whatever its recipe. Later releases must read it."""

from datetime import date
from typing import Literal

import pandas as pd
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from lastgood_core.calendar import day_number
from lastgood_core.privacy import RARE
from lastgood_core.settings import Settings

FORMAT = 3
# With a larger share of rare values in training, as in free text and ids, a value that the model lacks is no news.
_MOST_RARE_IN_A_CLOSED_SET = 0.01
# Static: constant within each series. Known ahead: it may come before the target. Past only: it comes with the target.
ColumnRole = Literal["static", "known_ahead", "past_only"]
ColumnKind = Literal["number", "text", "boolean", "date"]
Imputation = Literal["typical", "last", "recent", "seasonal"]


class Stored(BaseModel):
    """The base of the frozen Pydantic models that a version stores as JSON."""

    model_config = ConfigDict(frozen=True)


class Feature(Stored):
    """One column's role and kind, how it is encoded as numbers, and how it is imputed when it has not come."""

    name: str
    categories: list[str] | None = None  # for text: a value's code is its place in this list
    kind: ColumnKind = Field(default_factory=lambda given: "text" if given.get("categories") else "number")
    role: ColumnRole = "known_ahead"
    rare_share: float = 0.0  # of the training rows; if above 0, the category RARE stands for rare and unseen values
    typical: float = Field(validation_alias=AliasChoices("typical", "usual"))  # the commonest code, or the median
    optional: bool = False  # often empty, so an empty cell is a value of its own
    varies: bool = True
    flag: bool = False  # nearly always one value, so that another may mark a kind of day, such as a holiday
    within_day: bool = False  # it changes in the course of a day, as weather does
    imputation: Imputation = "typical"

    @property
    def static(self) -> bool:
        return self.role == "static"

    @property
    def continuous(self) -> bool:
        return not (self.flag or self.static)

    def joined(self, other: "Feature") -> "Feature":
        """This feature merged with what further rows show of the same column. Categories keep their codes."""
        categories = self.categories and list(dict.fromkeys([*self.categories, *(other.categories or ())]))
        differ = self.typical != other.typical or categories != self.categories
        varies, rare_share = self.varies or other.varies or differ, max(self.rare_share, other.rare_share)
        role = other.role if self.static else self.role
        return self.model_copy(
            update={"categories": categories, "role": role, "varies": varies, "rare_share": rare_share}
        )


class Grid(Stored):
    """The wall-clock times of a day at which the data has rows. Each is a slot."""

    step_minutes: int
    offset_minutes: int = 0
    offset_days: int = 0  # of a row's stamp into its week, month or quarter; -1 is the last day

    @property
    def slots(self) -> int:
        return -(-1440 // self.step_minutes)


class PausedSeries(Stored):
    """The size of a series' target before it fell silent."""

    level: float  # the mean
    high: float  # the 95th percentile


class ShardProfile(Stored):
    """The data that one fit saw. A version has one fit for each shard that has rows."""

    key: str  # equal keys mean equal fits
    shard: int = 0
    features: list[Feature]
    grid: Grid | None = None
    unused_slots: list[int] = []  # times of day that never had a target, such as a shop's nights
    unused_by_weekday: dict[int, list[int]] = {}  # the same for single weekdays, such as Saturday afternoons
    closed_weekdays: dict[str, list[int]] = {}  # by series, the weekdays on which it has no rows
    live_series: list[str] = []  # those with a target in the last `live_days`
    closed_when: dict[str, str | float] = {}  # by feature, the value at which the target is always 0
    paused: dict[str, PausedSeries] = {}  # by series, of those whose newest targets are all 0 or unseen, or just were
    negative_series: list[str] | None = None  # those with a target under 0; versions of earlier releases do not say
    irregular_features: list[str] = []  # those that the calendar does not give, so that imputing them costs accuracy

    def unused_on(self, weekday: int) -> list[int]:
        return self.unused_by_weekday.get(weekday, self.unused_slots)

    def joined(self, other: "ShardProfile") -> "ShardProfile":
        """Merge this profile of a fit's training data with the profile of further series that were added to the fit."""
        weekdays = sorted({*self.unused_by_weekday, *other.unused_by_weekday})
        unused = {day: sorted({*self.unused_on(day)} & {*other.unused_on(day)}) for day in weekdays}
        return self.model_copy(
            update={
                "features": [ours.joined(theirs) for ours, theirs in zip(self.features, other.features, strict=True)],
                "unused_slots": sorted({*self.unused_slots} & {*other.unused_slots}),
                "unused_by_weekday": unused,
                "closed_weekdays": self.closed_weekdays | other.closed_weekdays,
                "live_series": self.live_series + other.live_series,
                "paused": self.paused | other.paused,
                "negative_series": [*(self.negative_series or ()), *(other.negative_series or ())],
            }
        )


class Interval(Stored):
    """The 90% interval: `below` and `above` times a width, which is a weighted sum of measures of difficulty."""

    weights: list[float]
    below: float
    above: float
    without_features: float = 1.0  # the factor on the width when the features were imputed
    least: float | None = None
    by_lead: list[float] = [1.0]  # the factor on the width at each lead from 1 on; the last holds for any later one
    whole: bool = False  # Targets and forecasts are whole numbers, so the quantiles inside the interval are too.
    whole_tails: bool = False  # If `whole`, so is every other quantile. Formats 1 and 2 leave those as fractions.
    quantiles: dict[str, float] = {}  # by column, such as q10: the multiple of the width to add to the median


class TotalsLevel(Stored):
    """One level of forecast totals, such as by store: which total each series belongs to."""

    groups: dict[str, str]  # by series
    interval: Interval | None = None  # only in format 2, which has no `sum_factors`


class SumFactors(Stored):
    """The factors, calibrated on the holdout, that scale the intervals of forecasts summed over series or time."""

    across_series: float = 1.0
    by_length: list[float] = [1.0]  # for sums over 1, 2 and more periods; the last holds for any longer one
    dispersion: float = 0.0  # the share of a Poisson count's variance that a sum over time has at least


class HoldoutDays(Stored):
    """The holdout's error day by day, so that the gate can compare a successor's with it."""

    days: list[date]
    mae: list[float]
    level: list[float]  # the mean absolute target


class RowSample(Stored):
    """A few training rows, by which the gate tells whether they have been rewritten since."""

    ids: list[int]  # hashes of each row's time and series, or of its key; empty for a table with neither
    columns: dict[str, list[float | None]]  # text is stored as a checksum
    text_columns: list[str]


class ModelMetadata(Stored):
    format: int = FORMAT
    settings: Settings
    first_day: date | None = None
    last_day: date | None = None  # the last day with a target, which says which of two versions is newer
    fit_through: date | None = None  # the last day whose targets the served fit saw
    holdout_first: date | None = None
    holdout_last: date | None = None
    rows: int = 0
    holdout_rows: int = 0
    holdout_is_sample: bool = False  # Its errors were measured on all series, but it keeps the rows of only some.
    digest: str = ""
    step_minutes: int | None = None
    lookback_days: int = 0  # of history that a prediction reads
    live_days: int = 14  # a series with no target for longer is forecast only on days when it has rows
    text_features: list[str] = []
    outputs: list[str] = ["prediction", "lower", "upper"]
    metrics: dict[str, float] = {}
    notes: list[str] = []
    parts: list[ShardProfile] = []
    interval: Interval | None = None
    lead_mae: list[float] = []  # the holdout MAE at each lead from 1 on, as far as late targets can stretch it
    error_per_width: float | None = None  # a forecast's: the MAE over mean width that most holdout periods stay within
    totals: dict[str, TotalsLevel] = {}
    sum_factors: dict[str, SumFactors] = {}  # by level of `totals`, and under `series` for single ones
    holdout_days: HoldoutDays | None = None
    sample: RowSample | None = None  # kept in the store; only format 2 has it in the file
    importance: dict[str, float] = {}  # for rows, each feature's share of the permutation importance on the holdout

    @property
    def rows_per_day(self) -> int:
        return self.rows // ((self.last_day - self.first_day).days + 1) if self.first_day and self.last_day else 0

    @property
    def grid(self) -> Grid:
        """The times of day at which the training data had rows. Only a forecaster has a grid."""
        assert self.parts[0].grid is not None
        return self.parts[0].grid

    @property
    def live_series(self) -> set[str]:
        return {name for part in self.parts for name in part.live_series}

    @property
    def categories(self) -> dict[str, set[str]]:
        """By feature, the text values that the model knows. Those that were rare in training are not among them."""
        known: dict[str, set[str]] = {}
        for feature in (feature for part in self.parts for feature in part.features):
            known.setdefault(feature.name, set()).update(feature.categories or ())
        return {name: values - {RARE} for name, values in known.items()}

    @property
    def closed_categories(self) -> dict[str, set[str]]:
        """The text values that the model knows, by feature, for features with a fixed set of values: those in which
        hardly any training row had a rare value."""
        features = [feature for part in self.parts for feature in part.features]
        open_ended = {one.name for one in features if one.rare_share > _MOST_RARE_IN_A_CLOSED_SET}
        return {name: values for name, values in self.categories.items() if values and name not in open_ended}

    def holdout_by_day(self) -> pd.DataFrame:
        """A forecaster's holdout `mae` and `level` (mean absolute target) by period, indexed by days since 1970."""
        record = self.holdout_days
        assert record is not None
        return pd.DataFrame({"mae": record.mae, "level": record.level}, index=[day_number(day) for day in record.days])
