"""The `checks` section: what a delivery must satisfy."""

from typing import Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from lastgood.pipeline.section import Names, Section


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
