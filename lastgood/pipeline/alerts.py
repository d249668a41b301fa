"""The `alerts` section: when a day is out of line, and who hears of it."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from lastgood.pipeline.section import Section, as_list


class Channel(Section):
    """An Apprise URL, alone or as `url` beside `warnings: true`."""

    url: str = Field(min_length=1, repr=False)
    warnings: bool = False

    @model_validator(mode="before")
    @classmethod
    def _url_alone(cls, value: Any) -> Any:
        if isinstance(value, dict) and "url" not in value:
            raise ValueError('`url:` is missing. Write the URL alone, or as in {url: "${SLACK_URL}", warnings: true}')
        return {"url": value} if isinstance(value, str) else value


class Alerts(Section):
    factor: float = Field(default=1.25, gt=0, allow_inf_nan=False)
    tolerance: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    notify: Annotated[tuple[Channel, ...], BeforeValidator(as_list)] = ()
    heartbeat: str | None = Field(default=None, repr=False)
