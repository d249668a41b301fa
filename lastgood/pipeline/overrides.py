"""The `overrides` section: the file or table in which planners keep their changes to the forecast."""

from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from lastgood.pipeline.sections import Section
from lastgood.pipeline.source import FilePath, Source


class OverridesSection(Section):
    """The file, table or query that holds planners' overrides. Each key means what it does under `source`."""

    path: FilePath = ""
    url: str | None = Field(default=None, repr=False)
    table: str | None = None
    query: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None

    @property
    def source(self) -> Source:
        return Source(**dict(self))

    @property
    def label(self) -> str:
        """The file or table's name for messages, free of secrets."""
        return self.path or (f"the table {self.table}" if self.table else "`overrides.query`")

    @model_validator(mode="after")
    def _is_a_source(self) -> Self:
        try:
            self.source  # noqa: B018
        except ValidationError as error:
            message = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ValueError(message.replace("`source.", "`overrides.")) from None
        return self
