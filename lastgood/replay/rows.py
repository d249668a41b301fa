"""The published table in memory, so that a replay reads it from the store once."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from training.settings import TIME


class MemoryRows:
    def __init__(self, frame: pd.DataFrame, target: str) -> None:
        self.frame = frame
        self._days = frame[TIME].dt.tz_localize(None).to_numpy().astype("datetime64[D]")
        self._target = target
        self._distinct_days: list[date] = np.unique(self._days).tolist()

    def read(
        self, first: date | None = None, last: date | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        start = np.searchsorted(self._days, np.datetime64(first or date.min))
        stop = np.searchsorted(self._days, np.datetime64(last or date.max), side="right")
        rows = self.frame.iloc[start:stop]
        if columns is not None:
            rows = rows[[name for name in columns if name in rows]]
        return rows.reset_index(drop=True)

    def last_target_day(self) -> date | None:
        days = self._days[self.frame[self._target].notna()]
        return days[-1].item() if len(days) else None

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        return {day: 1 for day in self._distinct_days if (first or date.min) <= day <= (last or date.max)}
