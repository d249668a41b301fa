"""The `source` section: where the rows come from and how to read them."""

import codecs
import datetime
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from lastgood.pipeline.sections import DurationText, Names, Schedule, Section, refuse_url
from lastgood_core.calendar import Duration, Period
from lastgood_core.settings import TIME, fold
from lastgood_core.spelling import nearest

MINUTES_IN = {"min": 1, "h": 60, "d": 1440}
PERIODS: dict[str, Period] = {"1w": "week", "7d": "week", "1mo": "month", "3mo": "quarter", "1q": "quarter"}
LABEL_KEYS = ("label_due", "default_label", "changed_features")
"""The keys that only timed rows take."""
SERIES = "series"
SOURCE_SERIES = "source_series"
"""The published name of a source's own column `series`, where several columns are joined into that name."""
HOUR_ENDING = r"^(hour|hr)[_-]?end(ing)?(?![a-z])|^he$"
SETTLEMENT_PERIOD = r"^(settlement|trading)_?period$"
_WORDS = {"hourly": "1h", "daily": "1d", "weekly": "1w", "monthly": "1mo", "quarterly": "1q"}


def check_path(path: str) -> str:
    refuse_url(
        path,
        "this is a URL, and a file, a folder, a glob or s3://bucket/prefix is expected. For a database, put its "
        'address in the environment, and set `source.url: "${NAME}"` and `source.table` in the pipeline file',
    )
    return path


FilePath = Annotated[str, AfterValidator(check_path)]


class Source(Section):
    path: FilePath = ""
    url: str | None = Field(default=None, repr=False)
    table: str | None = None
    query: str | None = None
    time: Names = ()
    time_format: str | None = None
    time_marks: Literal["start", "end", "period"] | None = None
    utc_offset: str | None = None
    timezone: str = "UTC"
    frequency: str | None = None
    delay: DurationText = "0d"
    series_columns: Names = Field(default=(), alias="series")
    key: Names = ()
    layout: Literal["long", "wide"] = "long"
    aggregate: dict[str, Literal["sum", "mean", "min", "max", "count"]] = Field(default_factory=dict)
    strategy: Literal["append", "replace"] | None = None
    trimmed: Literal["keep", "drop"] | None = None
    absent: Literal["zero", "unknown"] | None = None
    label_due: str | None = None
    default_label: str | bool | int | float | None = None
    changed_features: Literal["apply", "ignore"] | dict[str, Literal["apply", "ignore"]] | None = None
    duplicates: Literal["refuse", "first", "last"] = "refuse"
    ready_by: str = "06:00"
    schedule: Schedule | None = None
    types: dict[str, Literal["number", "text", "boolean", "date", "timestamp"]] = Field(default_factory=dict)
    spellings: Literal["merge", "keep"] | None = None
    decimal: Literal[".", ","] | None = None
    missing: Names | dict[str, Names] = ()
    encoding: str | None = None
    sheet: str | None = None
    max_gap_days: int = Field(default=1826, ge=1)
    join: dict[str, "Join"] = Field(default_factory=dict)
    transform: str | None = None
    lookups: dict[str, FilePath] = Field(default_factory=dict)
    params: dict[str, bool | int | float | str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _name_for_headers(cls, keys: Any) -> Any:
        """Give a wide layout's headers a default column name: `series` if `time` is set, and otherwise `time`."""
        if not isinstance(keys, dict) or keys.get("layout") != "wide" or cls is not Source:
            return keys
        return ({"series": SERIES} if keys.get("time") else {"time": TIME}) | keys

    @model_validator(mode="after")
    def _can_join(self) -> Self:
        for name, join in self.join.items():
            if not re.fullmatch(r"[a-z0-9_-]+", name):
                raise ValueError(f"the name of a join takes small letters, digits, - and _, unlike {name!r}")
            if join.time and not self.time:
                raise ValueError(f"`join.{name}` is matched on time, so it needs `source.time`")
            if self.aggregate and not {*map(fold, join.on)} <= {*map(fold, self.series_columns)}:
                raise ValueError(f"with `aggregate`, `join.{name}.on` can name only columns of `series`")
        return self

    @model_validator(mode="after")
    def _can_aggregate(self) -> Self:
        if self.aggregate and not (self.time and (self.frequency or self.keeps_instants)):
            raise ValueError("`aggregate` needs `time`, and a `frequency` such as 1h or 1d to add the events up by")
        names = [TIME, *map(fold, (*self.series_columns, *self.aggregate))]
        if self.aggregate and (len(set(names)) < len(names) or {*map(fold, self.time)} & {*map(fold, self.aggregate)}):
            raise ValueError("`aggregate` names a column twice, or one of the time or the series")
        if self.strategy and not self.aggregate:
            raise ValueError("`strategy` says how the files of a log add up, so it needs `aggregate`")
        if self.trimmed and not self.aggregate:
            raise ValueError("`trimmed` says whether the events that a log loses still count, so it needs `aggregate`")
        if self.absent and not self.time:
            raise ValueError("`absent` says what a time with no row means, so it needs `time`")
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.path and self.url:
            raise ValueError("`path` names files and `url` a database. Remove one")
        if not self.path and not self.url:
            raise ValueError("`source.path` is missing. It names a file, a folder, a glob or s3://bucket/prefix")
        if bool(self.url) != bool(self.table or self.query) or (self.table and self.query):
            raise ValueError("a database takes `url` and one of `table` and `query`")
        if len(set(map(fold, self.series_columns))) < len(self.series_columns):
            raise ValueError("`series` lists a column more than once")
        if (self.time_marks or self.utc_offset) and not self.time:
            raise ValueError("`time_marks` and `utc_offset` say how to read `time`, and there is none")
        if self.utc_offset and self.marks == "period":
            raise ValueError("periods are counted from midnight in `timezone`, so they take no `utc_offset`")
        if self.time_marks == "period" and len(self.time) < 2:
            raise ValueError("`time_marks: period` needs a date and the period's number, as in `time: [date, period]`")
        if self.time_marks == "period" and self.aggregate and not self._has_settlement_periods:
            raise ValueError("with `aggregate`, `frequency` is the step of the sums, so periods have no known length")
        if self.time_marks == "period" and not self.step_minutes and not self._has_settlement_periods:
            raise ValueError("`time_marks: period` needs the length of a period, such as `frequency: 30min`")
        if (self.lookups or self.params) and not self.transform:
            raise ValueError("`lookups` and `params` are given to a `transform`, and there is none")
        return self

    @field_validator("transform")
    @classmethod
    def _sql_or_python(cls, file: str | None) -> str | None:
        if file is not None and not file.endswith((".sql", ".py")):
            raise ValueError("it must name a .sql or .py file beside the pipeline file")
        return file

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding such as utf-8, cp1251 or shift_jis") from None
        return name and codecs.lookup(name).name

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            zones = available_timezones()
            guess = nearest(name, zones) or min((one for one in zones if one.endswith(f"/{name}")), default=None)
            advice = f". Did you mean {guess}?" if guess else " such as Europe/Berlin"
            raise ValueError(f"{name!r} is not a time zone{advice}") from None
        return name

    @field_validator("utc_offset")
    @classmethod
    def _known_offset(cls, text: str | None) -> str | None:
        found = re.fullmatch(r"([-+]?)(0?\d|1[0-4])(?::([0-5]\d))?", text or "0")
        if not found:
            raise ValueError(f'{text!r} is not an offset such as "+00:00" or "-05:00"')
        return text and f"{found[1] or '+'}{int(found[2]):02}:{found[3] or '00'}"

    @field_validator("ready_by")
    @classmethod
    def _time_of_day(cls, text: Any) -> str:
        if not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d", text):
            raise ValueError(f"{text!r} is not a time of day such as 06:00")
        return str(text).zfill(5)

    @field_validator("frequency")
    @classmethod
    def _known_frequency(cls, text: str | None) -> str | None:
        spelled = text and _WORDS.get(text.lower(), text.lower().replace(" ", ""))
        if spelled is not None and spelled not in PERIODS and 1440 % _minutes(spelled):
            raise ValueError(f"{text!r} does not divide a day. Use 15min, 1h, 1d, 1w, 1mo or 1q, for example")
        return spelled

    @field_validator("missing", mode="wrap")
    @classmethod
    def _codes_for_all_or_by_column(cls, value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError('it lists codes, as in [-999, "."], or codes by column, as in {temp: [-999]}') from None

    @field_validator("series_columns", mode="before")
    @classmethod
    def _none_is_no_series(cls, value: Any) -> Any:
        return () if value is None else value

    @property
    def keeps_instants(self) -> bool:
        """Whether events are published by their own times, and not as sums by the steps of `frequency`."""
        return False

    @property
    def weights(self) -> dict[str, str]:
        """For each mean in a join with `windows`, the name of the column that counts the values behind it."""
        means = [fold(name) for name, how in self.aggregate.items() if how == "mean" and self.keeps_instants]
        return {name: f"{name}_values" for name in means}

    @property
    def row_key(self) -> tuple[str, ...]:
        """The columns that identify a published row: `key`, or none with `aggregate`, where it identifies events."""
        return () if self.aggregate else self.key

    @property
    def marks(self) -> str:
        """Whether the source's times give an interval's `start`, its `end`, or its number within the day (`period`).

        It is `time_marks` if that is set, and is otherwise inferred from the time columns' names.
        """
        if self.time_marks or self.transform:
            return self.time_marks or "start"
        if any(re.search(HOUR_ENDING, fold(name)) for name in self.time):
            return "end"
        return "period" if self._has_settlement_periods else "start"

    @property
    def _has_settlement_periods(self) -> bool:
        return len(self.time) > 1 and bool(re.search(SETTLEMENT_PERIOD, fold(self.time[-1])))

    def missing_in(self, column: str) -> tuple[str, ...]:
        """The codes that stand for an empty number in the column with this folded name."""
        if isinstance(self.missing, dict):
            return next((codes for name, codes in self.missing.items() if fold(name) == column), ())
        return self.missing

    @property
    def series(self) -> str | None:
        """The name of the published column that tells series apart, or None. Several are joined into `series`."""
        return SERIES if len(self.series_columns) > 1 else next(iter(self.series_columns), None)

    @property
    def series_parts(self) -> tuple[str, ...]:
        """The published columns that are joined into `series`. Empty unless there are several."""
        names = self.series_columns if len(self.series_columns) > 1 else ()
        return tuple(SOURCE_SERIES if fold(name) == SERIES else name for name in names)

    @property
    def period(self) -> Period | None:
        """The period that `frequency` declares, or None if it is to be found from the data."""
        return PERIODS.get(self.frequency, "day") if self.frequency else None

    @property
    def ready_time(self) -> datetime.time:
        return datetime.time.fromisoformat(self.ready_by)

    @property
    def step_minutes(self) -> int | None:
        return _minutes(self.frequency) if self.frequency and self.period == "day" else None


class Join(Source):
    """A further source, whose columns are matched to the main source's rows."""

    on: Names = ()
    issued: str | None = None
    windows: Names = ()

    @field_validator("windows")
    @classmethod
    def _spans(cls, spans: tuple[str, ...]) -> tuple[str, ...]:
        for span in spans:
            if Duration.parse(span) == Duration():
                raise ValueError(f"a window is longer than nothing, unlike {span!r}")
        return tuple(dict.fromkeys(span.lower().replace(" ", "") for span in spans))

    @model_validator(mode="after")
    def _is_matched(self) -> Self:
        if not (self.time or self.on):
            raise ValueError("a join needs `time`, `on` or both, by which its rows are matched")
        unused = {"series": self.series_columns, "key": self.row_key, "join": self.join}
        unused_keys = [key for key, value in unused.items() if value]
        if unused_keys := unused_keys + sorted({"delay", "ready_by", "schedule", *LABEL_KEYS} & self.model_fields_set):
            raise ValueError(f"a join takes no `{unused_keys[0]}`. Its rows are known by `time`, `on` and `issued`")
        if self.absent and not self.aggregate:
            raise ValueError("a join has no target to fill, so it takes `absent` only with `aggregate`")
        if self.issued and (self.aggregate or fold(self.issued) in map(fold, (*self.time, *self.on, TIME))):
            raise ValueError("`issued` names a column of its own, and does not go with `aggregate`")
        if self.windows and not self.aggregate:
            raise ValueError("`windows` needs `aggregate`, which says what to add up, as in {amount: sum, n: count}")
        if taken := set(self.weights.values()) & set(map(fold, (*self.aggregate, *self.on))):
            raise ValueError(f"with `windows`, the name {min(taken)} is kept for the count behind a mean")
        return self

    @property
    def keeps_instants(self) -> bool:
        return bool(self.windows)

    def window_columns(self, join: str) -> dict[tuple[str, str | None], str]:
        """The folded names of the columns that `windows` makes, by the aggregated column and the window."""
        pairs = [(fold(name), span) for name in self.aggregate for span in self.windows]
        made: dict[tuple[str, str | None], str] = {(name, span): f"{join}_{name}_{span}" for name, span in pairs}
        return made | {("days_since", None): f"{join}_days_since"} if made else {}

    def as_table(self, timezone: str) -> "Join":
        """The join as a source to ingest: with a key, and in that time zone unless it names its own."""
        issued = [self.issued] if self.issued else []
        changes = {
            "timezone": self.timezone if "timezone" in self.model_fields_set else timezone,
            "series_columns": self.on if self.time else (),
            "key": self.key or ((*self.time, *self.on, *issued) if not self.aggregate else ()),
            "types": self.types | dict.fromkeys(issued, "timestamp"),
        }
        return self.model_copy(update=changes)


Source.model_rebuild()


def _minutes(frequency: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)? ?(min|h|d)", frequency)
    if not match:
        raise ValueError(f"{frequency!r} is not a frequency such as 15min, 1h, 1d, 1w, 1mo or 1q")
    return int(match[1] or 1) * MINUTES_IN[match[2]]
