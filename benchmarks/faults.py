"""The faults that the alarm is tried on. Each takes the rows and gives them back broken for a week."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

import pandas as pd

from lastgood_training.settings import TIME

FAULT_DAYS = 7


@dataclass(frozen=True)
class Fault:
    name: str
    cause: str
    column: str
    broken: Callable[[pd.Series, pd.Series, int], pd.Series]
    """From the column, the rows' times and the position of the fault's first row, the column as the fault leaves it."""

    def applied(self, rows: pd.DataFrame, start: date, station: str | None = None) -> pd.DataFrame:
        if station:
            own = self.applied(rows[rows["station"] == station].reset_index(drop=True), start)
            values = rows[self.column].to_numpy(dtype=float, copy=True)
            values[rows["station"] == station] = own[self.column]
            return rows.assign(**{self.column: values})
        days = rows[TIME].dt.tz_localize(None).dt.normalize()
        inside = days.between(pd.Timestamp(start), pd.Timestamp(start + timedelta(days=FAULT_DAYS - 1)))
        column = rows[self.column].astype(float)
        return rows.assign(**{self.column: column.mask(inside, self.broken(column, rows[TIME], inside.argmax()))})


def faults(target: str, feature: str, other_unit: Callable[[pd.Series], pd.Series]) -> list[Fault]:
    return [
        Fault("Targets halved", "level_shift", target, lambda values, *_: values / 2),
        Fault("Targets doubled", "level_shift", target, lambda values, *_: values * 2),
        Fault("Shifted 5 hours", "time_shift", target, lambda values, times, _: _later(values, times, 5)),
        Fault("Shifted 1 hour", "time_shift", target, lambda values, times, _: _later(values, times, 1)),
        Fault(
            "Zero after 16:00", "partial_outage", target, lambda values, times, _: values.mask(times.dt.hour >= 16, 0)
        ),
        Fault("Temperature frozen", "feature_frozen", feature, lambda values, _, first: values * 0 + values[first - 1]),
        Fault("Temperature in another unit", "feature_drift", feature, lambda values, *_: other_unit(values)),
    ]


def _later(values: pd.Series, times: pd.Series, hours: int) -> pd.Series:
    """An hour that the file leaves out had no rides."""
    earlier = values.set_axis(times).reindex(times - timedelta(hours=hours), fill_value=0)
    return earlier.set_axis(values.index)
