"""The faults that the alarm is tried on. Each takes the rows and gives them back broken for a week."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

import pandas as pd

from lastgood_core.settings import TIME

FAULT_DAYS = 7


@dataclass(frozen=True)
class Fault:
    name: str
    cause: str
    column: str
    broken: Callable[[pd.Series, pd.DataFrame, int], pd.Series]
    """From the column, the rows and the position of the fault's first row, the column as the fault leaves it."""

    def applied(self, rows: pd.DataFrame, start: date, station: str | None = None) -> pd.DataFrame:
        """Without a station, the fault strikes every series."""
        days = rows[TIME].dt.tz_localize(None).dt.normalize()
        inside = days.between(pd.Timestamp(start), pd.Timestamp(start + timedelta(days=FAULT_DAYS - 1)))
        if station:
            inside &= rows["station"] == station
        column = rows[self.column].astype(float)
        return rows.assign(**{self.column: column.mask(inside, self.broken(column, rows, inside.argmax()))})


def level_faults(target: str) -> list[Fault]:
    return [
        Fault("Targets halved", "level_shift", target, lambda values, *_: values / 2),
        Fault("Targets doubled", "level_shift", target, lambda values, *_: values * 2),
    ]


def hourly_faults(target: str) -> list[Fault]:
    return [
        *level_faults(target),
        Fault("Shifted 5 hours", "time_shift", target, lambda values, rows, _: _later(values, rows, 5)),
        Fault("Shifted 1 hour", "time_shift", target, lambda values, rows, _: _later(values, rows, 1)),
        Fault(
            "Zero after 16:00",
            "partial_outage",
            target,
            lambda values, rows, _: values.mask(rows[TIME].dt.hour >= 16, 0),
        ),
    ]


def faults(target: str, feature: str, other_unit: Callable[[pd.Series], pd.Series]) -> list[Fault]:
    return [
        *hourly_faults(target),
        Fault("Temperature frozen", "feature_frozen", feature, lambda values, _, first: values * 0 + values[first - 1]),
        Fault("Temperature in another unit", "feature_drift", feature, lambda values, *_: other_unit(values)),
    ]


def _later(values: pd.Series, rows: pd.DataFrame, hours: int) -> pd.Series:
    """An hour that the file leaves out had no rides."""
    keys = rows.filter([TIME, "station", "series"])
    earlier = pd.MultiIndex.from_frame(keys.assign(**{TIME: keys[TIME] - timedelta(hours=hours)}))
    return values.set_axis(pd.MultiIndex.from_frame(keys)).reindex(earlier, fill_value=0).set_axis(values.index)
