"""Times that have no row: which of them were delivered, and so can be 0, and whether a table has many."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import has_target, is_text, series_codes
from lastgood_training.grid import days_of, infer_grid, period_numbers, slots_of, wall_minutes, weekday

FILES_OF_A_FEED = 3
"""A series' feed is judged by its newest files, so that it can change, and by several, as one may be a late event."""
SPARSE_GAPS = 0.15
"""The share of a series' rows that a gap follows. Holidays and outages come to a few percent."""
FEWEST_GAPS = 3
SPARSE_SERIES = 0.05
"""The share of sparse series that makes a table sparse. One broken meter in a hundred does not."""
OPEN_SHARE = 0.25
"""A series is closed at a time of the week that has fewer rows than this share of its fullest."""


@dataclass(frozen=True)
class SeriesFeed:
    """Series that come in the same files. Where one of them was delivered, the others' silence means 0."""

    members: Ints
    followers: Ints
    """The members that this feed speaks for."""
    delivered: Mask
    """For each period."""


def feeds(files: Ints, series: Ints, periods: Ints, *, late_rows: bool) -> Iterator[SeriesFeed]:
    """The feeds that show in rows with these files, series and periods, each numbered from 0 and in order.

    A file delivers its series from its first period to its last. With `late_rows`, a row for a period that an earlier
    file has delivered is a late one, and says nothing of the periods after it.
    """
    covered = np.zeros((series.max() + 1, periods.max() + 1), bool)
    members: dict[int, Ints] = {}
    for file, rows in sorted(pd.Series(files).groupby(files).indices.items()):
        members[file], own = np.unique(series[rows]), np.unique(periods[rows])
        if late_rows:
            own = own[~covered[np.ix_(members[file], own)].any(axis=0)]
        if len(own):
            covered[members[file], own[0] : own[-1] + 1] = True
    covered[series, periods] = True
    ends = pd.Series(periods).groupby([series, files]).max().sort_values(kind="stable")
    newest = ends.groupby(level=0).tail(FILES_OF_A_FEED).index
    followers: dict[bytes, list[int]] = defaultdict(list)
    spelled = {file: own.astype(np.int64).tobytes() for file, own in members.items()}
    for one, file in newest:
        followers[spelled[file]].append(one)
    bits = np.packbits(covered, axis=1)
    for spelling, some in followers.items():
        together = np.frombuffer(spelling, np.int64)
        delivered = np.unpackbits(np.bitwise_or.reduce(bits[together]), count=covered.shape[1])
        yield SeriesFeed(together, np.unique(some), delivered.astype(bool))


def is_sparse(rows: pd.DataFrame, settings: Settings) -> bool:
    """Whether the target is never 0, and rows are often absent at times when their series is open."""
    if settings.target not in rows or is_text(rows[settings.target]) or (rows[settings.target] == 0).any():
        return False
    rows = rows.loc[has_target(rows, settings), [TIME, *filter(None, [settings.series])]].sort_values(TIME)
    if rows.empty:
        return False
    grid, (codes, names) = infer_grid(rows, settings), series_codes(rows, settings)
    days: Ints = days_of(rows, settings).astype(np.int64)
    weeks: Ints
    if settings.period == "day" and grid.step_minutes <= 1440:
        slots = slots_of(wall_minutes(rows[TIME], settings.timezone), grid)
        weeks, places = (days + 3) // 7, weekday(days) * grid.slots + slots
    elif settings.period == "day":
        weeks, places = days * 1440 // grid.step_minutes, np.zeros_like(days)
    else:
        weeks, places = period_numbers(days, settings.calendar), np.zeros_like(days)
    by_series = pd.Series(codes).groupby(codes).indices.values()
    return sum(_has_many_gaps(weeks[own], places[own]) for own in by_series) >= SPARSE_SERIES * len(names)


def _has_many_gaps(weeks: Ints, places: Ints) -> bool:
    """`places` are the rows' times within their weeks. A gap counts once, however long it is."""
    counts = np.bincount(places)
    is_open = counts >= OPEN_SHARE * counts.max()
    steps = (weeks * is_open.sum() + np.cumsum(is_open)[places])[is_open[places]]
    gaps = int((np.diff(steps) > 1).sum())
    return gaps >= max(FEWEST_GAPS, SPARSE_GAPS * len(steps))
