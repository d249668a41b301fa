"""What every section of a pipeline file has in common."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict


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


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Schedule = Annotated[str, AfterValidator(_schedule)]
