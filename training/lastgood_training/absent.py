"""Times that have no row: which of them were delivered, and so can be 0, and whether a table has many."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import has_target, is_text, series_codes
from lastgood_training.grid import days_of, infer_grid, period_numbers, slots_of, wall_minutes, weekday

FILES_OF_A_FEED = 3
"""A series' feed is judged by its newest files, so that it can change, and by several, as one may be a late event."""
USUAL_PERIODS, FEWEST_USUAL_ROWS = 56, 7
"""The periods up to a series' last row that show how often it is empty, and how many of them need a row for that."""
BUSY_EMPTY_SHARE = 0.05
"""A series that is empty less often is busy, and even one empty period is in doubt. This allows for holidays."""
UNLIKELY_SILENCE = 0.001
"""Any other series has stopped once the chance of so many empty periods in a row is lower."""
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
    newest: Ints
    """The followers whose newest file is of this feed."""


def feeds(files: Ints, series: Ints, periods: Ints, *, late_rows: bool) -> Iterator[SeriesFeed]:
    """The feeds that show in rows with these files, series and periods, each numbered from 0 and in order.

    A file delivers its series from its first period to its last, unless it corrects single periods: it then has none
    that is new, or skips one in which an earlier file has rows. With `late_rows`, only its new periods count.
    """
    covered, has_row = np.zeros((2, series.max() + 1, periods.max() + 1), bool)
    members: dict[int, Ints] = {}
    for file, rows in sorted(pd.Series(files).groupby(files).indices.items()):
        members[file], own = np.unique(series[rows]), np.unique(periods[rows])
        new = own[~covered[np.ix_(members[file], own)].any(axis=0)]
        own = new if late_rows else own
        if (
            len(new)
            and not has_row[np.ix_(members[file], np.setdiff1d(np.arange(own[0], own[-1]), periods[rows]))].any()
        ):
            covered[members[file], own[0] : own[-1] + 1] = True
        covered[np.ix_(members[file], new)] = True
        has_row[series[rows], periods[rows]] = True
    covered[series, periods] = True
    ends = pd.Series(periods).groupby([series, files]).max().sort_values(kind="stable")
    newest = ends.groupby(level=0).tail(FILES_OF_A_FEED).index
    followers: dict[bytes, list[int]] = defaultdict(list)
    spelled = {file: own.astype(np.int64).tobytes() for file, own in members.items()}
    for one, file in newest:
        followers[spelled[file]].append(one)
    last_file = dict(iter(newest))
    bits = np.packbits(covered, axis=1)
    for spelling, some in followers.items():
        together = np.frombuffer(spelling, np.int64)
        delivered = np.unpackbits(np.bitwise_or.reduce(bits[together]), count=covered.shape[1])
        own = np.array([one for one in set(some) if spelled[last_file[one]] == spelling], np.int64)
        yield SeriesFeed(together, np.unique(some), delivered.astype(bool), own)


def doubts(has_row: Mask, found: Sequence[SeriesFeed], parts: Sequence[Ints], cycle: int) -> tuple[Mask, Mask]:
    """Series × period, twice: where a series has stopped, and where a busy one lacks a file between two others.

    `parts` number the series by each of their columns, since a shop's silence shows where a slow item's does not.
    `cycle` is 7 if the periods are days, and otherwise 1.
    """
    delivered = has_row.copy()
    for feed in found:
        delivered[feed.newest, : len(feed.delivered)] |= feed.delivered
    last = _last(has_row)
    stopped, lacking = _silences(has_row, delivered, cycle)
    for groups in (np.zeros(len(has_row), np.int64), *parts):
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(groups.max() + 1))
        is_newest = last == np.maximum.reduceat(last[order], starts)[groups]
        own = (np.logical_or.reduceat(one[order], starts) for one in (has_row, delivered & is_newest[:, None]))
        group_stopped, group_lacking = _silences(next(own), next(own), cycle)
        stopped |= group_stopped[groups]
        lacking |= group_lacking[groups]
    return stopped, lacking


def _last(has_row: Mask) -> Ints:
    return np.asarray(has_row.shape[1] - 1 - has_row[:, ::-1].argmax(axis=1))


def _silences(has_row: Mask, delivered: Mask, cycle: int) -> tuple[Mask, Mask]:
    each, periods = np.arange(len(has_row))[:, None], np.arange(has_row.shape[1])
    first, last = has_row.argmax(axis=1)[:, None], _last(has_row)[:, None]
    recent = last - np.arange(USUAL_PERIODS)
    rows, known = (one[each, recent.clip(0)] & (recent >= first) for one in (has_row, delivered | has_row))
    counts = np.stack([(rows & (recent % cycle == place)).sum(axis=1) for place in range(cycle)], axis=1)
    is_open = (counts >= OPEN_SHARE * counts.max(axis=1, keepdims=True)) & (rows.sum(axis=1) >= FEWEST_USUAL_ROWS)[
        :, None
    ]
    known &= is_open[each, recent % cycle]
    empty = ((known & ~rows).sum(axis=1) / known.sum(axis=1).clip(1))[:, None]
    is_busy, is_due = empty < BUSY_EMPTY_SHARE, is_open[:, periods % cycle] & ~has_row & (periods > first)
    longest = np.where(is_busy, 0, np.log(UNLIKELY_SILENCE) / np.log(empty.clip(BUSY_EMPTY_SHARE)))
    stopped = (is_due & (periods > last)).cumsum(axis=1, dtype=np.int32) > longest
    return stopped, is_busy & is_due & ~delivered & (periods < last)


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
