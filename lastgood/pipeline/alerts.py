"""The `alerts` section: when a day is out of line, and who hears of it."""

from pydantic import Field

from lastgood.pipeline.section import Names, Section


class Alerts(Section):
    factor: float = Field(default=1.25, gt=0)
    notify: Names = ()
    heartbeat: str | None = None
