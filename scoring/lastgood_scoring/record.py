"""The measures of a pipeline's scored days, which are the baseline that the alarm compares a new day with."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_core.calendar import Calendar, day_number
from lastgood_core.settings import Settings
from lastgood_scoring.findings import Finding
from lastgood_scoring.measures import MEASURES, Measures
from lastgood_scoring.window import DAILY, excluded

BASELINE_DAYS = 91  # periods


@dataclass(frozen=True)
class MeasureHistory:
    """A forecast's daily error statistics, each as a day × series array. Column 0 is all series together."""

    days: Ints
    names: list[str]
    values: Floats
    calendar: Calendar = DAILY

    @classmethod
    def of(cls, measures: Measures, settings: Settings) -> "MeasureHistory":
        days, day_places = np.unique(measures.days, return_inverse=True)
        names = sorted({name for name in measures.series if name is not None})
        columns = {None: 0} | {name: place for place, name in enumerate(names, start=1)}
        values = np.full((len(MEASURES), len(days), len(columns)), np.nan)
        values[:, day_places, [columns[name] for name in measures.series]] = measures.values.T
        outages = excluded(settings, days, names or [""])
        values[:, outages.any(axis=1), 0] = np.nan
        values[:, :, 1:][:, outages[:, : len(names)]] = np.nan
        return cls(days, ["", *names], values, settings.calendar)

    def __getitem__(self, measure: str) -> Floats:
        values: Floats = self.values[MEASURES.index(measure)]
        return values

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names) if column}

    def columns_of(self, finding: Finding) -> list[int]:
        return [self._columns[name] for name in finding.subjects if name in self._columns] if finding.subjects else [0]

    def marked(self, findings: Iterable[Finding]) -> Mask:
        """A mask, as day × series, of what these findings are about. A finding about the total marks every series."""
        marked = np.zeros((len(self.days), len(self.names)), dtype=bool)
        for finding in findings:
            for row in np.flatnonzero(self.days == day_number(finding.day)):
                marked[row, self.columns_of(finding) if finding.subjects else slice(None)] = True
        return marked

    def up_to(self, day: int) -> "MeasureHistory":
        """The history cut to the day number `day` and, as its baseline, at most 91 measured periods before it."""
        end = int(np.searchsorted(self.days, day, side="right"))
        recent = slice(max(end - BASELINE_DAYS - 1, 0), end)
        return MeasureHistory(self.days[recent], self.names, self.values[:, recent], self.calendar)
