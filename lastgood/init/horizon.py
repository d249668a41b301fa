"""Proposes a forecast's horizon, and the country whose holidays it may want."""

from pathlib import Path
from zoneinfo import TZPATH

from holidays import list_supported_countries

from lastgood.init.axes import Clock

# For each period: the usual number of them to plan for, the unit, and what that span is called.
USUAL = {"week": (13, "w", "a quarter"), "month": (12, "mo", "a year"), "quarter": (4, "q", "a year")}
HISTORY_PER_HORIZON = 5
STEPS_OF_SEVERAL_DAYS = 6


def horizon_for(clock: Clock) -> tuple[str | None, str]:
    """Propose a forecast horizon, such as `13w`, and the reason. None, for the default, if data is daily or finer."""
    if clock.period == "day":
        steps = min(STEPS_OF_SEVERAL_DAYS, max(len(clock.distinct) // HISTORY_PER_HORIZON, 1))
        days = clock.step_days
        return (f"{steps * days}d", f"{steps} rows, which are {days} days apart") if days > 1 else (None, "")
    usual, unit, span = USUAL[clock.period]
    periods = min(usual, max(len(clock.distinct) // HISTORY_PER_HORIZON, 1))
    if periods < usual:
        return f"{periods}{unit}", f"{len(clock.distinct)} {clock.period}s of history are too few to test a longer one"
    return f"{periods}{unit}", f"{span}, as is usual for {clock.period}ly data; set it to how far you plan"


def country_of(timezone: str) -> str | None:
    """The code of the time zone's country, from `zone.tab`, if `model.holidays` knows that country. Else None."""
    tables = [table for folder in TZPATH if (table := Path(folder, "zone.tab")).is_file()]
    rows = (line.split("\t") for table in tables[:1] for line in table.read_text("utf-8").splitlines())
    country = next((row[0] for row in rows if row[2:3] == [timezone]), None)
    return country if country and country in list_supported_countries() else None
