"""Forecasts a cold series as its likely level times its peers' forecasts, each divided by that peer's own level.

The model forecasts each peer as if it had the cold series' features, so a closed day or a promotion has its usual
effect. The interval joins three doubts by Monte Carlo: the level, which peer it will follow, and that peer's own error.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask, nan_mean
from lastgood_core.settings import TIME
from lastgood_training.cold_start.history import History, borrows
from lastgood_training.cold_start.peers import Level, Peers, attributes_of
from lastgood_training.dataset import is_text, select, shard_of, withhold
from lastgood_training.grid import period_numbers
from lastgood_training.intervals import COVERAGE, quantile_name, whole_quantiles
from lastgood_training.metadata import ModelMetadata
from lastgood_training.recipes.base import Query

Forecaster = Callable[[pd.DataFrame, Query], pd.DataFrame]

_DRAWS = 400
_TAIL = (1 - COVERAGE) / 2
# Standard deviations of a log level: its change over a pause, and one period's departure from the peers' course.
_SPREAD_AFTER_A_PAUSE, _SPREAD_OF_A_PERIOD = 0.2, 0.2
_LEAST_EFFECT = 0.1  # of flags, as a factor on the target, since a linear fit may reach 0
_BORROWED = ["prediction", "lower", "upper", "mean"]
_FLAT = [1.0, 0.0, 2.0, 1.0, 1.0]  # With no peer, nothing is known of a series' course. The last is `with_features`.


@dataclass(frozen=True)
class _ColdSeries:
    """A series with next to no history: its entries in the query, its likely level and the peers it borrows from."""

    series: int
    entries: Ints
    level: Level
    peers: Ints


def with_cold_starts(
    metadata: ModelMetadata,
    rows: pd.DataFrame,
    query: Query,
    usual: Callable[[pd.DataFrame, Ints], pd.DataFrame],
    forecast: Forecaster,
) -> pd.DataFrame:
    """Forecast the query, using similar series (peers) for those with next to no history, flagged in `cold_start`.
    `usual` forecasts the query's other entries, and `forecast` the peers."""
    settings = metadata.settings
    origins = period_numbers(query.known_before, settings.calendar)
    history = History.of(metadata, rows, query.names, origins)
    cold, silent, pieces = np.zeros(len(query), dtype=bool), np.zeros(len(query), dtype=bool), []
    for origin in np.unique(origins).tolist():
        own = origins == origin
        cold[own], silent[own] = (find(origin)[query.series[own]] for find in (history.is_cold, history.is_silent))
        if (own & cold).any() and borrows(metadata):
            pieces += _borrow(history, origin, query, own & cold, forecast)
    rest = np.delete(np.arange(len(query)), np.concatenate([origins[:0], *(piece.index for piece in pieces)]))
    paused, closed = history.in_long_closure(), np.append(history.closed, False)[query.rows]
    if len(rest):
        pieces.insert(0, usual(withhold(rows, settings, paused) if paused.any() else rows, rest).set_axis(rest))
    outputs = pd.concat(pieces).sort_index().reset_index(drop=True)
    # These were forecast without their own zeros, so the rule that training found stands in.
    if not settings.recipe_spec.features_only:
        outputs.loc[closed & (cold | np.isin(query.series, history.series[paused])), outputs.dtypes != "bool"] = 0.0
    # It may be back on any day, which is too unlikely to move the median, and too likely to leave out of the interval.
    silent &= ~closed
    for name in ["upper", *(quantile_name(level) for level in settings.quantiles if level >= 1 - _TAIL - 1e-9)]:
        if name in outputs:
            outputs[name] = np.fmax(outputs[name], np.where(silent, history.paused("high")[query.series], np.nan))
    return outputs.assign(cold_start=cold)


def _borrow(history: History, origin: int, query: Query, cold: Mask, forecast: Forecaster) -> list[pd.DataFrame]:
    """Forecast the query's `cold` entries, whose series have next to no history at `origin`, from similar series.
    With none, a paused series gets its former level, and others are left out. Frames are indexed by query position."""
    settings, former = history.metadata.settings, history.paused("level")
    levels = nan_mean(history.before(origin, history.spans.level), 1)
    established = (levels > 0) & ~history.is_cold(origin)
    near = (history.periods >= origin - history.spans.pause) & (history.periods < origin + _reach(history))
    attributes = attributes_of(select(history.rows, near), history.series[near], history.names, settings)
    # A shard's task has only its own series, and must give the same forecast.
    shards = np.array([shard_of(name, settings.shards) for name in history.names])
    # Peers have the series' own sign or, until it has one, the commoner one. If none has, they are mirrored.
    signs = history.signs(origin)
    is_negative = np.where(signs == 0, np.bincount(shards, signs * established)[shards], signs) < 0
    groups = 2 * shards + is_negative
    groups = np.where(np.isin(groups, groups[established]), groups, groups ^ 1)
    pools = {group: np.flatnonzero(established & (groups == group)) for group in np.unique(groups[query.series[cold]])}
    peers = {group: Peers.of(attributes, members, levels[members]) for group, members in pools.items() if len(members)}
    planned, pieces = [], []
    for series, places in pd.Series(query.series[cold]).groupby(query.series[cold]).indices.items():
        entries, pool = np.flatnonzero(cold)[places], peers.get(groups[series])
        level = Level(np.log(former[series]), _SPREAD_AFTER_A_PAUSE) if former[series] > 0 else None
        if pool:
            level = level or pool.level_of(series)
            chosen = pool.like(series, history.names[series], level)
            course = _course(history, origin, series, chosen, levels)
            planned.append(_ColdSeries(series, entries, _updated(level, history, origin, series, course), chosen))
        elif level and np.isnan(history.before(origin)[series]).all():
            pieces.append(_combined(history.metadata, np.tile(_FLAT, (1, len(entries), 1)), level).set_axis(entries))
    shapes = _forecast_peers(history, origin, query, planned, attributes, forecast)
    for one in planned:
        own = np.stack([shapes[one.series, peer] for peer in one.peers])
        own[:, :, : len(_BORROWED)] /= levels[one.peers, None, None]
        if is_negative[one.series] != is_negative[one.peers[0]]:
            own = own[:, :, [0, 2, 1, 3, 4]] * [-1, -1, -1, -1, 1]  # `lower` and `upper` change places.
        pieces.append(_combined(history.metadata, own, one.level).set_axis(one.entries))
    return pieces


def _reach(history: History) -> int:
    calendar = history.metadata.settings.calendar
    return calendar.horizon + calendar.gap + calendar.most_late


def _course(history: History, origin: int, series: int, peers: Ints, levels: Floats) -> Floats:
    """The expected target of a new series in each recent period, relative to its level, judged from its `peers`.

    It is adjusted to the series' own binary features, by a ridge regression on the peers.
    Otherwise a promotion at its launch would pass for its level.
    """
    relative = history.before(origin)[peers] / levels[peers, None]
    seen, stop = ~np.isnan(relative), origin - history.first
    flags = [one[[*peers, series], stop - relative.shape[1] : stop] for one in history.flags]
    design = np.stack([np.ones((len(peers) + 1, relative.shape[1])), *flags], axis=2)
    theirs = design[:-1][seen]
    slopes = np.linalg.solve(theirs.T @ theirs + np.eye(len(flags) + 1), theirs.T @ (relative[seen] - 1))
    effects = (1 + design @ slopes).clip(_LEAST_EFFECT)
    return np.asarray(nan_mean(relative / effects[:-1], 0) * effects[-1])


def _updated(level: Level, history: History, origin: int, series: int, course: Floats) -> Level:
    """Update the prior of a new series' `level` with its few observed periods, by Bayes' rule.
    `course` is each period's expected target at a level of 1."""
    own, metadata = history.before(origin)[series], history.metadata
    both = ~np.isnan(own) & (course > 0)
    total, expected = float(own[both].sum()), float(course[both].sum())
    # Small counts say little, and a count of 0 still says something.
    one = 1 / metadata.grid.slots if metadata.interval and metadata.interval.whole else 0.0
    if not (expected and total + one):
        return level
    variance = _SPREAD_OF_A_PERIOD**2 / both.sum() + one / (total + one)
    return level.given(np.log((total + one / 2) / expected), variance)


def _forecast_peers(
    history: History,
    origin: int,
    query: Query,
    planned: list[_ColdSeries],
    attributes: pd.DataFrame,
    forecast: Forecaster,
) -> dict[tuple[int, int], Floats]:
    """Forecast each new series' peers (similar, established series) as if they had its future features.
    Maps (series, peer) to an array of query entry × (prediction, lower, upper, mean, whether features had come)."""
    settings, rows = history.metadata.settings, history.rows
    calls: dict[int, list[tuple[_ColdSeries, int]]] = {}
    uses: Counter[int] = Counter()
    for one in planned:
        for peer in one.peers.tolist():
            calls.setdefault(uses[peer], []).append((one, peer))
            uses[peer] += 1
    used = np.flatnonzero(np.isin(history.series, [*uses, *(one.series for one in planned)]))
    is_ahead = history.periods[used] >= origin
    places = {key: used[own] for key, own in pd.Series(used).groupby([history.series[used], is_ahead]).indices.items()}
    shapes: dict[tuple[int, int], Floats] = {}
    for pairs in calls.values():
        taken = [places.get(key, used[:0]) for one, peer in pairs for key in ((peer, False), (one.series, True))]
        source, pair = np.concatenate(taken), np.arange(len(taken)).repeat(list(map(len, taken))) // 2
        order = np.argsort(rows[TIME].array.take(source).asi8, kind="stable")
        source, pair, peers = source[order], pair[order], np.array([peer for _, peer in pairs])
        table = _as_peers(history, source, peers[pair], attributes)
        table = withhold(table, settings, history.periods[source] >= origin)
        entries = np.concatenate([one.entries for one, _ in pairs])
        of_pair = np.arange(len(pairs)).repeat([len(one.entries) for one, _ in pairs])
        positions = pd.MultiIndex.from_arrays([pair, source]).get_indexer(
            pd.MultiIndex.from_arrays([of_pair, query.rows[entries]])
        )
        asked = replace(query.take(entries), names=list(history.names[peers]), series=of_pair, rows=positions)
        answers = forecast(table, asked)[[*_BORROWED, "with_features"]].to_numpy(dtype=float)
        shapes |= {(one.series, peer): answers[of_pair == place] for place, (one, peer) in enumerate(pairs)}
    return shapes


def _as_peers(history: History, source: Ints, peers: Ints, attributes: pd.DataFrame) -> pd.DataFrame:
    """Copy the history's rows at positions `source` as if they belonged to the series `peers`, one for each row.
    Each gets that series' name and attributes, and a numeric attribute such as a price is rescaled to its size."""
    table, owners = history.rows.iloc[source].reset_index(drop=True), history.series[source]
    changed = {str(history.metadata.settings.series): pd.Series(history.names[peers], dtype="str")}
    for name in (name for name in attributes if name in table):
        theirs, ours = (attributes[name].iloc[some].reset_index(drop=True) for some in (peers, owners))
        if not is_text(theirs):
            values = table[name].astype(float)
            moved = (values / ours * theirs).where((ours > 0) & (theirs > 0), values - ours + theirs)
            theirs = moved.where(ours.notna(), theirs).where(owners != peers, values)
        changed[name] = theirs
    return table.assign(**changed)


def _combined(metadata: ModelMetadata, shapes: Floats, level: Level) -> pd.DataFrame:
    """Combine similar series' forecasts into one for a new series at `level`, with an interval by Monte Carlo.
    `shapes` is peer × query entry × (prediction, lower, upper, mean, whether features had come), at a level of 1."""
    from scipy.special import stdtrit  # Slow to import, and most forecasts have no new series.

    interval, (point, lower, upper, mean, came) = metadata.interval, np.moveaxis(shapes, 2, 0)
    random, shares = np.random.default_rng(0), (np.arange(_DRAWS) + 0.5) / _DRAWS
    levels = np.exp(level.centre + level.spread * stdtrit(level.freedom, random.permutation(shares)))
    errors = np.array([NormalDist().inv_cdf(share) for share in shares])[:, None] / NormalDist().inv_cdf(1 - _TAIL)
    peer = np.arange(_DRAWS) % len(shapes)
    draws = levels[:, None] * (
        point[peer] + errors * np.where(errors < 0, (point - lower)[peer], (upper - point)[peer])
    )
    median = np.exp(level.centre) * np.median(point, axis=0)
    median = median.round() if interval and interval.whole else median
    least = -np.inf if interval is None or interval.least is None else interval.least
    floor = np.where(median < least, -np.inf, least)
    wanted = {"lower": _TAIL, "upper": 1 - _TAIL} | {quantile_name(one): one for one in metadata.settings.quantiles}
    outputs = {"prediction": median}
    for (name, share), values in zip(wanted.items(), np.quantile(draws, [*wanted.values()], axis=0), strict=True):
        outputs[name] = values.clip(median if share >= 0.5 else floor, median if share <= 0.5 else np.inf)
    if interval and interval.whole and interval.whole_tails:
        outputs |= whole_quantiles(interval, outputs)
    outputs["mean"] = np.exp(level.centre + level.spread**2 / 2) * mean.mean(axis=0)
    return pd.DataFrame(outputs).assign(with_features=came.all(axis=0))
