"""The base class of a pipeline file's sections, and the `checks` and `alerts` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, model_validator

from lastgood_training.calendar import Duration


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


def as_list(value: Any) -> Any:
    """One item may be written without brackets."""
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
    """An Apprise URL, alone or as `url` beside `warnings: true`."""

    url: str = Field(min_length=1, repr=False)
    warnings: bool = False

    @model_validator(mode="before")
    @classmethod
    def _url_alone(cls, value: Any) -> Any:
        if isinstance(value, dict) and "url" not in value:
            raise ValueError('`url:` is missing. Write the URL alone, or as in {url: "${SLACK_URL}", warnings: true}')
        return {"url": value} if isinstance(value, str) else value


class Gate(Section):
    """`true` and `false` stand for the gate with its defaults, and for no checks of quality."""

    enabled: bool = True
    slices: Names = ()
    approval: bool = False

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
