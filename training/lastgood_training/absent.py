"""Times that have no row: which of them were delivered, and so can be 0, and whether a table has many."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import has_target, is_text, series_codes
from lastgood_training.grid import days_of, infer_grid, period_numbers, slots_of, wall_minutes, weekday

FILES_OF_A_FEED = 3
"""A series' feed is judged by its newest files, so that it can change, and by several, as one may be a late event."""
USUAL_PERIODS = 56
"""So many periods with a row, before a gap, show how often a series has gaps."""
BUSY_GAPS = 0.05
"""A series is busy if a gap follows a smaller share of those. This allows for holidays."""
UNLIKELY_SILENCE = 0.001
"""Any other series has stopped once the chance of so many empty periods in a row is lower."""
MANY_EVENTS = 7
"""Where so many are expected, a Poisson count is 0 with about that chance."""
SPARSE_GAPS = 0.15
"""The share of a series' rows that a gap follows. Holidays and outages come to a few percent."""
FEWEST_GAPS = 3
SPARSE_SERIES = 0.05
"""The share of sparse series that makes a table sparse. One broken meter in a hundred does not."""
OPEN_SHARE = 0.25
"""A series is closed at a time of the week that has fewer rows than this share of its fullest."""


@dataclass(frozen=True)
class SeriesFeed:
    """A group of series that come in the same files. Where one was delivered, the others' lack of a row means 0."""

    members: Ints
    followers: Ints
    """The members whose missing rows are judged by this feed's deliveries."""
    delivered: Mask
    """Whether the feed delivered each period."""
    newest: Ints
    """The followers whose newest file is of this feed."""


def feeds(files: Ints, series: Ints, periods: Ints, *, late_rows: bool) -> Iterator[SeriesFeed]:
    """Yield each group of series that come in the same source files, with the periods that those files delivered.

    The arrays give each row's file, series and period, numbered from 0 and in order. A file delivers its series from
    its first period to its last, unless it corrects single periods: it then has none that is new, or skips one in which
    an earlier file has rows. With `late_rows`, only its new periods count. A file with no new period, such as an
    archive of several shops' files, does not make one feed of its series.
    """
    covered, has_row = np.zeros((2, series.max() + 1, periods.max() + 1), bool)
    members: dict[int, Ints] = {}
    with_news: list[int] = []
    for file, rows in sorted(pd.Series(files).groupby(files).indices.items()):
        members[file], own = np.unique(series[rows]), np.unique(periods[rows])
        new = own[~covered[np.ix_(members[file], own)].any(axis=0)]
        own = new if late_rows else own
        with_news += [file] * bool(len(new))
        if (
            len(new)
            and not has_row[np.ix_(members[file], np.setdiff1d(np.arange(own[0], own[-1]), periods[rows]))].any()
        ):
            covered[members[file], own[0] : own[-1] + 1] = True
        covered[np.ix_(members[file], new)] = True
        has_row[series[rows], periods[rows]] = True
    covered[series, periods] = True
    ends = pd.Series(periods).groupby([series, files]).max().sort_values(kind="stable")
    has_news = pd.Series(ends.index.isin(with_news, level=1), ends.index)
    ends = ends[has_news | ~has_news.groupby(level=0).transform("any")]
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


class Doubts(NamedTuple):
    """Masks, as series × period, of the periods in which a missing row may not mean 0."""

    stopped: Mask
    """The series has fallen silent, and is not back."""
    skipped: Mask
    """A busy series is back after files that lacked it."""
    lacking: Mask
    """A busy series has no file, between two others."""


def doubts(events: Ints, found: Sequence[SeriesFeed], parts: Sequence[Ints], cycle: int) -> Doubts:
    """Mark the gaps in `events`, counts of rows or events by series × period, that may be missing data and not 0.

    `parts` number the series by each of their columns, since a shop's silence shows where a slow item's does not.
    `cycle` is 7 if the periods are days, and otherwise 1.
    """
    delivered = events > 0
    last = _last(delivered)
    for feed in found:
        delivered[feed.newest, : len(feed.delivered)] |= feed.delivered
    masks = _silences(events, delivered, cycle)
    for groups in (np.zeros(len(events), np.int64), *parts):
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(groups.max() + 1))
        is_newest = last == np.maximum.reduceat(last[order], starts)[groups]
        own = np.logical_or.reduceat((delivered & is_newest[:, None])[order], starts)
        of_groups = _silences(np.add.reduceat(events[order], starts, dtype=np.int32), own, cycle)
        for mask, more in zip(masks, of_groups, strict=True):
            mask |= more[groups]
    # A day on which nothing at all happened is a holiday, and no series' own gap.
    return masks._replace(skipped=masks.skipped & events.any(axis=0))


def _last(has_row: Mask) -> Ints:
    return np.asarray(has_row.shape[1] - 1 - has_row[:, ::-1].argmax(axis=1))


def _is_open(has_row: Mask, cycle: int) -> Mask:
    """Mark, by series × period, the weekdays on which a series has lately been open, judged by how often it has rows.
    It takes two weeks to call one closed. `cycle` is 7 for days, and otherwise 1."""
    recent = _last(has_row)[:, None] - np.arange(USUAL_PERIODS)
    lived = recent >= has_row.argmax(axis=1)[:, None]
    rows = np.take_along_axis(has_row, recent.clip(0), axis=1) & lived
    counts, seen = (
        np.stack([(one & (recent % cycle == place)).sum(axis=1) for place in range(cycle)], axis=1)
        for one in (rows, lived)
    )
    is_open = (counts >= OPEN_SHARE * counts.max(axis=1, keepdims=True)) | (seen < 2)
    return np.asarray(is_open[:, np.arange(has_row.shape[1]) % cycle])


def _silences(events: Ints, delivered: Mask, cycle: int) -> Doubts:
    has_row, width = events > 0, events.shape[1]
    is_due = _is_open(has_row, cycle) & ~has_row
    # The rows in order, each with the stretch of the flattened table up to the next one or the end of its series.
    rows, counts = np.flatnonzero(has_row).astype(np.int32), has_row.sum(axis=1, dtype=np.int32)
    series, oldest = rows // width, counts.cumsum(dtype=np.int32) - counts
    stops = np.minimum(np.append(rows[1:], np.int32(has_row.size)), (series + 1) * width)
    empty = (is_due & delivered).cumsum(dtype=np.int32)
    gaps, own = empty[stops - 1] - empty[rows], np.flatnonzero(stops > rows + 1).astype(np.int32)
    first = np.maximum(own - USUAL_PERIODS + 1, oldest[series[own]])

    def before(values: Ints | Mask, stop: Ints) -> Ints:
        sums = np.append(np.int32(0), values.cumsum(dtype=np.int32))  # An overflow cancels in the difference.
        return np.asarray(sums[stop] - sums[first])

    def spread(chosen: Mask) -> Mask:
        edges = np.zeros(has_row.size + 1, np.int8)
        edges[rows[own[chosen]] + 1], edges[stops[own[chosen]]] = 1, -1
        return np.asarray(is_due & (edges[:-1].cumsum(dtype=np.int8).reshape(has_row.shape) > 0))

    count, total = own - first + 1, before(events[has_row], own + 1)
    is_busy = (total >= MANY_EVENTS) & (before(gaps > 0, own) < BUSY_GAPS * count)
    is_back = stops[own] % width > 0
    is_judged = ~is_back & (is_busy | (count >= MANY_EVENTS))
    empties, longest = before(gaps, own)[is_judged].clip(1), np.full(len(events), np.inf)
    unlikely = np.log(UNLIKELY_SILENCE) / np.log(empties / (empties + count[is_judged]))
    longest[series[own[is_judged]]] = np.where(is_busy[is_judged], 0, unlikely)
    return Doubts(
        spread(is_judged).cumsum(axis=1, dtype=np.int32) > longest[:, None],
        spread(is_busy & is_back & (gaps[own] * (total / count) >= MANY_EVENTS)),
        spread(is_busy & is_back) & ~delivered,
    )


def between_sparse_files(has_row: Mask, found: Sequence[SeriesFeed], cycle: int) -> Mask:
    """Mark, by series × period, the periods between a series' source files, if its files often skip periods.

    Such files are likely to be written only when something has happened.
    """
    delivered = has_row.copy()
    for feed in found:
        delivered[feed.followers, : len(feed.delivered)] |= feed.delivered
    between = np.zeros_like(has_row)
    patterns = pd.Series([one.tobytes() for one in np.packbits(delivered, axis=1)])
    for alike in patterns.groupby(patterns).indices.values():
        own = np.flatnonzero(delivered[alike[0]])
        if len(own) and _has_many_gaps(own // cycle, own % cycle):
            between[alike, own[0] : own[-1]] = ~delivered[alike[0], own[0] : own[-1]]
    return np.asarray(between & np.logical_or.accumulate(has_row, axis=1))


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
    """Whether a series often skips times at which it is open. `places` are the rows' times within their weeks."""
    counts = np.bincount(places)
    is_open = counts >= OPEN_SHARE * counts.max()
    steps = (weeks * is_open.sum() + np.cumsum(is_open)[places])[is_open[places]]
    gaps = int((np.diff(steps) > 1).sum())
    return gaps >= max(FEWEST_GAPS, SPARSE_GAPS * len(steps))
