"""The base class of a pipeline file's sections, and the `checks`, `gate`, `alerts` and `outputs` sections."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from lastgood_core.calendar import Duration

OUTPUT_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".json", ".jsonl")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


def as_list(value: Any) -> Any:
    """Wrap a single value in a list, so that one item may be written without brackets."""
    return value if isinstance(value, list | tuple) else [value]


def _schedule(text: str) -> str:
    from croniter import croniter

    if not croniter.is_valid(text):
        raise ValueError(f"{text!r} is not a cron schedule such as '0 6 * * 0' or '@hourly'")
    return text


def _duration(text: str) -> str:
    Duration.parse(text)
    return text


DurationText = Annotated[str, AfterValidator(_duration)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Schedule = Annotated[str, AfterValidator(_schedule)]


class Check(Section):
    column: Names = ()
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    allowed: Names = ()
    not_null: bool = False
    unique: bool = False
    min_rows: int | None = Field(default=None, ge=0)
    max_rows: int | None = Field(default=None, ge=0)
    sql: str | None = None
    where: str | None = None
    on_failure: Literal["halt", "warn"] = "halt"

    @property
    def has_range(self) -> bool:
        return self.min is not None or self.max is not None

    @property
    def counts_rows(self) -> bool:
        return self.min_rows is not None or self.max_rows is not None

    @property
    def rule(self) -> str:
        """The data check's non-default settings as JSON, which identify it whatever its position in `checks`."""
        return self.model_dump_json(exclude_defaults=True)

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        about_columns = self.has_range or bool(self.allowed) or self.not_null or self.unique
        if about_columns != bool(self.column):
            raise ValueError("`column` goes with `min`, `max`, `allowed`, `not_null` or `unique`, and they with it")
        if not (about_columns or self.counts_rows or self.sql):
            raise ValueError("a check needs `column`, `min_rows`, `max_rows` or `sql`")
        for low, high, suffix in ((self.min, self.max, ""), (self.min_rows, self.max_rows, "_rows")):
            if low is not None and high is not None and low > high:
                raise ValueError(f"`min{suffix}` is above `max{suffix}`")
        return self


class ChannelSection(Section):
    """An entry of `alerts.notify`: an Apprise URL, alone or as `url` beside `warnings: true`."""

    url: str = Field(min_length=1, repr=False)
    warnings: bool = False

    @model_validator(mode="before")
    @classmethod
    def _url_alone(cls, value: Any) -> Any:
        if isinstance(value, dict) and "url" not in value:
            raise ValueError('`url:` is missing. Write the URL alone, or as in {url: "${SLACK_URL}", warnings: true}')
        return {"url": value} if isinstance(value, str) else value


class Approval(Section):
    prevent_self_review: bool = False


def _approval(value: Any) -> Any:
    """Read `gate.approval`, where `true` stands for the section with its defaults, and `false` for none."""
    if isinstance(value, dict | Approval):
        return value
    try:
        return Approval() if TypeAdapter(bool).validate_python(value) else None
    except ValidationError:
        raise ValueError("it must be true, false or {prevent_self_review: true}") from None


class Gate(Section):
    """The `gate` section: what a version must pass to serve. `true` means the defaults, `false` no quality checks."""

    enabled: bool = True
    slices: Names = ()
    approval: Annotated[Approval | None, BeforeValidator(_approval)] = None

    @model_validator(mode="before")
    @classmethod
    def _switch_alone(cls, value: Any) -> Any:
        if not isinstance(value, bool | dict | cls):
            raise ValueError("it must be true, false or a section of `key: value` lines")
        return {"enabled": value} if isinstance(value, bool) else value


class Alerts(Section):
    factor: float = Field(default=1.25, gt=0, allow_inf_nan=False)
    tolerance: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    notify: Annotated[tuple[ChannelSection, ...], BeforeValidator(as_list)] = ()
    on_incident: Annotated[tuple[Literal["retrain", "rollback"], ...], BeforeValidator(as_list)] = ()
    heartbeat: str | None = Field(default=None, repr=False)


class OutputSection(Section):
    """A destination for predictions: `path` for a file or an object in S3, or `url` and `table`."""

    path: str = ""
    url: str = Field(default="", repr=False)
    table: str = ""
    what: Literal["forecasts", "totals", "windows"] = "forecasts"

    @property
    def kind(self) -> Literal["file", "table"]:
        return "file" if self.path else "table"

    @property
    def label(self) -> str:
        """The file or table's name for messages, free of secrets."""
        return self.path or f"the table {self.table}"

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if (bool(self.url), bool(self.table)) != (not self.path,) * 2:
            raise ValueError("an output takes `path`, or both `url` and `table`")
        if self.path:
            _check_output_path(self.path)
        elif not re.fullmatch(r"(\w[\w -]{0,62}\.)?\w[\w -]{0,62}", self.table):
            raise ValueError("`table` must be a name such as forecasts or plans.forecasts, of up to 63 characters")
        return self


def refuse_url(path: str, remedy: str) -> None:
    """Raise ValueError for a URL where files are expected. No message quotes it, since it may hold a password."""
    if re.match(r"s3://[^/]*(@|:.*@)", path):
        raise ValueError("an s3:// address takes no login. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead")
    if re.match(r"\s*(?!s3://)[\w+:-]+://", path):
        raise ValueError(remedy)


def _check_output_path(path: str) -> None:
    refuse_url(path, "`path` takes a file or s3://bucket/key. For a database, set `url` and `table`")
    if re.search(r"[{}]", re.sub(r"\$\{\w+\}|\{name\}|\{date\}", "", path)):
        raise ValueError("`path` may hold {name}, {date} and ${VARIABLE}, and no other braces")
    if PurePosixPath(path).suffix.lower() not in OUTPUT_FORMATS:
        raise ValueError(f"`path` must end in a format that can be written: {', '.join(OUTPUT_FORMATS)}")


def output_names(outputs: Sequence[OutputSection]) -> dict[str, OutputSection]:
    """Each output under the name of its table or format, such as `parquet`. A second of that name is `parquet_2`."""
    named: dict[str, OutputSection] = {}
    for output in outputs:
        base = re.sub(r"\W", "_", output.table or PurePosixPath(output.path).suffix[1:].lower())
        names = (f"{base}_{number}" if number > 1 else base for number in count(1))
        named[next(name for name in names if name not in named)] = output
    return named
