"""The rows that a retrain learns from. A large forecast's are read in groups of whole series, which bounds its memory.

A group lies within one shard. A global recipe learns from the first group of each shard, which is a random sample of
its series, and takes only each series' own statistics from the others. Any other recipe gets each shard as one group.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import pandas as pd

from lastgood_core.calendar import DAY, as_date, day_number
from lastgood_core.settings import Settings
from lastgood_training.dataset import Dataset, digest, known, select, shard_of
from lastgood_training.grid import days_of
from lastgood_training.recipes import recipe_of
from lastgood_training.recipes.base import GlobalRecipe
from lastgood_training.spill import Spill

FINAL_DAY = "final day"
"""With `source.label_due`, a further column of the training rows: the number of the day when each label is final."""
ROWS_IN_MEMORY = 6_000_000
_FEWEST_SERIES_A_GROUP = 40
_PERIODS_TO_COUNT_SERIES = 3
_MOST_GROUPS = 2**16


@dataclass(frozen=True)
class _Groups:
    """A training table held on disk in groups of series, with its source, so that it can be regrouped."""

    data: Dataset
    columns: Sequence[str]
    settings: Settings
    spill: Spill
    order: list[int]
    """The groups that have a target. A group's number, modulo the number of shards, is its shard."""


@dataclass(frozen=True)
class TrainingTable:
    """The rows that a retrain learns from: all in memory or, if too many, in groups of series on disk."""

    rows: pd.DataFrame
    """The whole table, or else its first group."""
    groups: _Groups | None = None
    last: date | None = None
    """The last day of the other groups."""

    @staticmethod
    def of(rows: "pd.DataFrame | TrainingTable") -> "TrainingTable":
        return rows if isinstance(rows, TrainingTable) else TrainingTable(rows)

    @staticmethod
    def read(data: Dataset, settings: Settings, last: date | None, columns: Sequence[str]) -> "TrainingTable":
        """Read the rows up to the day `last`: into memory or, if they are many series' and too many, in groups."""
        if settings.series and last and sum(data.counts(last=last).values()) > ROWS_IN_MEMORY:
            groups = _spill(data, settings, min(last, data.last_target_day() or last), columns)
            if groups and groups.order:
                days = groups.spill.target_days[groups.order[0]]
                return TrainingTable(groups.spill.read(groups.order[:1], min(days)), groups, as_date(max(days)))
        return TrainingTable(data.read(last=last, columns=columns))

    def for_settings(self, settings: Settings) -> "TrainingTable":
        """The same training table, read again if it is on disk in groups of series made for other settings."""
        if self.groups is None or settings == self.groups.settings:
            return self
        return TrainingTable.read(self.groups.data, settings, self.last, self.groups.columns)

    def until(self, last: date, settings: Settings) -> "TrainingTable":
        rows = select(self.rows, days_of(self.rows, settings) <= day_number(last))
        return replace(self, rows=rows, last=min(last, self.last or last))

    def others(self, settings: Settings) -> Iterator[pd.DataFrame]:
        """Yield the training rows of each group of series on disk, other than the first, which is in memory."""
        for group in self.groups.order[1:] if self.groups else ():
            if len(rows := known(self._read([group]), settings)):
                yield rows

    def recent(self, first: date) -> tuple[pd.DataFrame, Iterator[pd.DataFrame]]:
        """Return the rows from `first` on of as many groups of series as fit in memory, and an iterator over those of
        each remaining group. A table that is all in memory is returned whole, with its earlier rows."""
        if self.groups is None:
            return self.rows, iter(())
        order, spill = self.groups.order, self.groups.spill
        sizes = np.cumsum([spill.count(group, day_number(first)) for group in order])
        fitting = max(int(np.searchsorted(sizes, ROWS_IN_MEMORY * 1.1)), 1)
        return self._read(order[:fitting], first), (self._read([group], first) for group in order[fitting:])

    def count(self, settings: Settings) -> int:
        """How many rows have a target."""
        return self.groups.spill.targets if self.groups else len(known(self.rows, settings))

    def digest(self, settings: Settings) -> str:
        return self.groups.spill.digest if self.groups else digest(self.rows, settings)

    def _read(self, groups: Sequence[int], first: date = date.min) -> pd.DataFrame:
        assert self.groups and self.last
        rows = self.groups.spill.read(groups, day_number(first))
        days = days_of(rows, self.groups.settings)
        return select(rows, (days >= day_number(first)) & (days <= day_number(self.last)))


def _spill(data: Dataset, settings: Settings, last: date, columns: Sequence[str]) -> _Groups | None:
    """Write the table to a temporary file in groups of series. None if it makes only one group after all."""
    recipe, first, parts = recipe_of(settings), min(data.counts()), 1
    if isinstance(recipe, GlobalRecipe):
        if history := recipe.history_days(settings):
            # It moves twice a year, so that most retrains extend the rows of the one before.
            start = last - timedelta(history + settings.holdout_days)
            first = max(first, date(start.year, 1 if start.month < 7 else 7, 1))
        parts = _parts(data, settings, first, last)
    if parts * settings.shards == 1:
        return None

    def group_of(series: str) -> int:
        # Independent of the shard. When `parts` doubles, the new first group is half of the old one.
        draw = int.from_bytes(hashlib.blake2b(series.encode(), digest_size=4).digest())
        return draw % parts * settings.shards + shard_of(series, settings.shards)

    spill = Spill(_batches(data, first, last, columns), settings, group_of)
    days = {group: own for group, own in sorted(spill.target_days.items()) if own}
    # The first group decides the holdout, so it must have the newest day and a long history.
    lead = sorted(days, key=lambda group: (-max(days[group]), -len(days[group])))[:1]
    return _Groups(data, columns, settings, spill, list(dict.fromkeys([*lead, *days])))


def _parts(data: Dataset, settings: Settings, first: date, last: date) -> int:
    """Into how many groups of series to split each shard so that a group fits in memory: a power of two."""
    assert settings.series
    newest = data.read(settings.calendar.shift(last, 1 - _PERIODS_TO_COUNT_SERIES), last, [settings.series])
    most = min(newest[settings.series].nunique() // _FEWEST_SERIES_A_GROUP, _MOST_GROUPS) // settings.shards
    wanted, parts = 2 * sum(data.counts(first, last).values()) / ROWS_IN_MEMORY / settings.shards, 1
    while parts < wanted and 2 * parts <= most:
        parts *= 2
    return parts


def _batches(data: Dataset, first: date, last: date, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
    """Read the table in runs of days, each with about a quarter of the rows that fit in memory."""
    start, size = first, 0
    for day, rows in data.counts(first, last).items():
        size += rows
        if size >= ROWS_IN_MEMORY // 4:
            yield data.read(start, day, columns)
            start, size = day + DAY, 0
    if size:
        yield data.read(start, last, columns)
