"""Decides whether a row that its delivery no longer holds was taken out as wrong, or only left a rolling window."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.ingest.layout import Layout
from lastgood.ingest.plan import Entry
from lastgood.store.packed import DAY, OWN_TYPES
from lastgood_training.arrays import Ints, Mask
from lastgood_training.settings import TIME

STRAY_DAYS = 7
MOST_GAINED_ROWS = 100_000
"""The rows searched for one whose date or series was corrected."""


@dataclass
class Change:
    """How a delivery's content differs from its last. `note` sees every batch before `withdrawn` is asked."""

    entry: Entry
    layout: Layout
    _stayed: list[pd.DataFrame] = field(default_factory=list)
    _gained: list[pa.Table] = field(default_factory=list)
    _days: set[int] = field(default_factory=set)
    _newest_held: float = -np.inf
    _newest_gained: float = -np.inf

    def note(self, table: pa.Table, held: Ints, stayed: Ints, gained: Ints) -> None:
        """The arguments are row numbers: what the delivery held, what of that it still holds, and its new keys."""
        ages = self._ages(table, stayed).assign(main=table[DAY].to_numpy()[stayed] >= self._main_start())
        self._stayed.append(ages.groupby(["series", "main"], as_index=False).min())
        self._days.update(np.unique(table[DAY].to_numpy()[held]).tolist())
        self._newest_held = max(self._newest_held, self._ages(table, held)["age"].max())
        self._newest_gained = max(self._newest_gained, self._ages(table, gained)["age"].max())
        self._gained.append(table.take(gained[: MOST_GAINED_ROWS - sum(map(len, self._gained))]))

    def withdrawn(self, table: pa.Table, rows: Ints, overruled_another: Mask) -> Mask:
        """Which of the dropped `rows` leave the table. The others stay as history."""
        advanced = self._newest_gained > self._newest_held
        if advanced and not self.layout.time_parts:
            return np.zeros(len(rows), bool)
        dropped, stayed, days = self._ages(table, rows), pd.concat(self._stayed), table[DAY].to_numpy()[rows]
        # A mistyped old date that stays in a moving window must not pass for the window's start.
        starts = (stayed[stayed["main"]] if advanced else stayed).groupby("series")["age"].min()
        start = starts.reindex(dropped["series"]).to_numpy(float)
        inside = dropped["age"].to_numpy() > start
        inside |= np.isnan(start) & (dropped["age"] >= starts.min()).to_numpy() & (not advanced)
        inside |= days > min((first for first, _ in self.entry.skipped), default=np.inf)
        if not self.layout.keyed_by_time:
            return np.asarray(inside)
        found, stray = table.take(rows), np.isin(days, self._stray_days())
        redated = pd.Series(self._came_back(found, [TIME, *self.layout.time_parts])).groupby(days).transform("all")
        mistyped = (redated.to_numpy() & (overruled_another | stray)) | (overruled_another & stray & (not advanced))
        renamed = self._came_back(found, [self.layout.series]) if self.layout.series else False
        return np.asarray(inside | mistyped | renamed)

    def _ages(self, table: pa.Table, rows: Ints) -> pd.DataFrame:
        """Each row's series, and its time or else its place in the order of arrival."""
        age = table[TIME].take(rows).cast(pa.int64()).to_numpy() if self.layout.time_parts else rows
        series = table[self.layout.series].take(rows).to_numpy() if self.layout.series else np.zeros(len(rows))
        return pd.DataFrame({"series": series, "age": age})

    def _came_back(self, rows: pa.Table, but_for: list[str]) -> Mask:
        """Whether the delivery gained the same row, apart from those columns."""
        names = [name for name in rows.column_names if name not in (*OWN_TYPES, *but_for)]
        if not names:
            return np.zeros(len(rows), bool)
        both = pa.concat_tables([rows, *self._gained]).select(names)
        hashes = pd.util.hash_pandas_object(both.to_pandas(), index=False).to_numpy()
        return np.isin(hashes[: len(rows)], hashes[len(rows) :])

    def _wide_gaps(self, days: Ints) -> Ints:
        """The places after which `days` has a gap of over a week, and over twice the delivery's usual one."""
        usual = np.diff(sorted(self.entry.held_days))
        return np.flatnonzero(np.diff(days) > max(STRAY_DAYS, 2 * np.median(usual) if len(usual) > 2 else 0))

    def _main_start(self) -> int:
        days = np.array(sorted(self.entry.held_days))
        return int(max(np.split(days, self._wide_gaps(days) + 1), key=lambda run: (len(run), run[0]))[0])

    def _stray_days(self) -> Ints:
        """Days that lie by themselves, well before the next."""
        days = np.array(sorted(self._days | self.entry.held_days))
        gaps = self._wide_gaps(days)
        return np.asarray(days[gaps[np.diff(gaps, prepend=-1) == 1]])
