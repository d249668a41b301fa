"""Computes `final`: the forecast's mean with overrides applied. It is derived on reading, and never stored."""

from collections.abc import Collection, Sequence
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.store.predictions import overrides
from lastgood.store.predictions.overrides import Adjustment, Override
from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_core.calendar import DAY, day_number
from lastgood_core.settings import ALL, TIME
from lastgood_training.totals import newest_groups

Selection = tuple[tuple[str, str], ...]


def final_of(ctx: PipelineContext, forecast: pd.DataFrame, as_of: datetime | pd.Series | None = None) -> pd.Series:
    """Return each row's `final`, its mean with overrides applied. Without any for its days, that costs one query.

    `forecast` has `day`, `time`, `series` and `mean`, as `read_forecast` gives them, and `issue` if a period has
    several. It must hold all rows of each issue, since a value is shared out among them: filter afterwards.

    An override counts if it stood at the end of the row's period, or at `as_of` if that is earlier. `as_of` is one
    moment, or one for each row, where NaT means no limit.
    """
    means = forecast["mean"].rename("final")
    if forecast.empty:
        return means
    days = forecast["day"].unique()
    found = overrides.read(ctx.store, ctx.name, min(days), ctx.calendar.end(max(days)))
    return pd.Series(apply(ctx, forecast, found, as_of), forecast.index, name="final") if found else means


def shares_among_series(ctx: PipelineContext, first: date, last: date) -> bool:
    """Whether an override on these days gives several series one value, so that `final_of` needs the rows of all."""
    found = overrides.read(ctx.store, ctx.name, first, ctx.calendar.end(last))
    return any(one.adjustment.value is not None and "series" not in one.adjustment.series for one in found)


def apply(
    ctx: PipelineContext, forecast: pd.DataFrame, found: Sequence[Override], as_of: datetime | pd.Series | None = None
) -> Floats:
    """Return the forecast's means with the overrides applied: those from a file or table first, then those by hand.

    Where two name the same series and time, only the one applied later counts.
    """
    rows = ForecastRows(ctx, forecast, as_of)
    replaced: dict[Selection, Mask] = {}
    steps = []
    for one in sorted(found, key=_rank, reverse=True):
        selection = tuple(sorted(one.adjustment.series.items()))
        places = rows.of(selection)
        covered = rows.covered(one, places)
        taken = replaced.setdefault(selection, np.zeros(len(places), dtype=bool))
        if (covered & ~taken).any():
            steps.append((one.adjustment, places[covered], ~taken[covered]))
            taken |= covered
    final: Floats = forecast["mean"].to_numpy(dtype=float, copy=True)
    for adjustment, places, counts in reversed(steps):
        if adjustment.factor is not None:
            changed = final[places] * adjustment.factor
        else:
            assert adjustment.value is not None
            times = rows.times if adjustment.first_time else rows.first_days
            changed = adjustment.value * _shares(
                [final[places], rows.means[places]], rows.issues[places], times[places]
            )
        final[places[counts]] = changed[counts]
    return final


def _rank(one: Override) -> tuple[object, ...]:
    """A sort key for applying overrides: those from a file or table, broadest first, then the others, oldest first.

    A file row's key comes from its series and times, so the order in which rows were written or edited has no effect.
    """
    if not one.is_from_source:
        return 1, one.id
    own = one.adjustment
    start = _micro(own.first_time) if own.first_time else 0
    return 0, narrowness(own), own.first_day, start, sorted(own.series.items()), one.id


def narrowness(own: Adjustment) -> tuple[bool, int, timedelta]:
    """A sort key that puts broad overrides first: by how closely they name a series, then by shorter span."""
    length = own.last_time - own.first_time if own.first_time and own.last_time else own.last_day - own.first_day + DAY
    return "series" in own.series, len(own.series), -length


def _shares(weights: Sequence[Floats], issues: Ints, times: Ints) -> Floats:
    """Each row's fraction of the total over the rows with its issue and time, for sharing out an override's value.

    It uses the sizes in the first of `weights` that is not all 0 in that group, or else equal shares.
    """
    steps = np.unique(times, return_inverse=True)[1]
    groups = np.unique(issues * len(times) + steps, return_inverse=True)[1]
    shares: Floats = 1 / np.bincount(groups)[groups]
    for sizes in (np.nan_to_num(np.abs(one)) for one in reversed(weights)):
        sums = np.bincount(groups, sizes)[groups]
        np.divide(sizes, sums, out=shares, where=sums > 0)
    return shares


class ForecastRows:
    """A forecast's rows as arrays, indexed by series, so that an override costs only as much as its series' rows."""

    def __init__(self, ctx: PipelineContext, forecast: pd.DataFrame, as_of: datetime | pd.Series | None = None) -> None:
        self.ctx, self.means = ctx, forecast["mean"].to_numpy(dtype=float)
        codes, days = pd.factorize(forecast["day"])
        next_days = [ctx.calendar.shift(day, 1) for day in days]
        self.first_days = np.array([day_number(day) for day in days])[codes]
        self.last_days = np.array([day_number(day) - 1 for day in next_days])[codes]
        self.times = _micros(forecast[TIME])
        self.issues = pd.factorize(forecast["issue"])[0] if "issue" in forecast else np.zeros_like(codes)
        self.moments = _micros([datetime.combine(day, time.min, ctx.calendar.zone) for day in next_days])[codes] - 1
        if as_of is not None:
            limits = pd.to_datetime(pd.Series(as_of, index=forecast.index), utc=True)
            self.moments = np.where(limits.isna(), self.moments, np.minimum(self.moments, _micros(limits)))
        self._series = forecast["series"].reset_index(drop=True)
        self._places: dict[str, dict[str, Ints]] = {}
        self._selected: dict[Selection, Ints] = {(): np.arange(len(forecast))}

    def of(self, selection: Selection) -> Ints:
        """The positions of the forecast rows whose series has every (column, value) pair in `selection`."""
        if selection not in self._selected:
            places, *others = (self._by(column).get(value, np.empty(0, dtype=int)) for column, value in selection)
            for other in others:
                places = np.intersect1d(places, other, assume_unique=True)
            self._selected[selection] = places
        return self._selected[selection]

    def _by(self, column: str) -> dict[str, Ints]:
        if column not in self._places:
            values = self._series.map(series_values(self.ctx, self._series.unique()).get(column, {}))
            self._places[column] = dict(values.groupby(values).indices)
        return self._places[column]

    def covered(self, override: Override, places: Ints) -> Mask:
        """Mark which of the forecast rows at `places` the override applies to.

        A row must lie within its times, and it must have been in force at the row's period's end, or an earlier
        `as_of`.
        """
        moments = self.moments[places]
        covered: Mask = self._within(override.adjustment, places) & (moments >= _micro(override.made_at))
        return covered & (moments < _micro(override.withdrawal.made_at)) if override.withdrawal else covered

    def named_by(self, adjustment: Adjustment) -> Ints:
        """The positions of the rows that have the adjustment's series and times, whenever it was made."""
        places = self.of(tuple(sorted(adjustment.series.items())))
        return places[self._within(adjustment, places)]

    def _within(self, adjustment: Adjustment, places: Ints) -> Mask:
        if adjustment.first_time and adjustment.last_time:
            times = self.times[places]
            return np.asarray((times >= _micro(adjustment.first_time)) & (times <= _micro(adjustment.last_time)))
        first, last = day_number(adjustment.first_day), day_number(adjustment.last_day)
        return np.asarray((self.last_days[places] >= first) & (self.first_days[places] <= last))


def _micros(moments: pd.Series | list[datetime]) -> Ints:
    found: Ints = pd.DatetimeIndex(pd.to_datetime(moments, utc=True)).as_unit("us").asi8
    return found


def _micro(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6)


def series_values(ctx: PipelineContext, names: Collection[str]) -> dict[str, dict[str, str]]:
    """Split series names into their source columns, as `{column: {name: value}}`. `series` maps each name to itself."""
    columns = ctx.settings.series_columns
    parts = {name: name.split("/") for name in names} if columns else {}
    if any(len(values) != len(columns) for values in parts.values()):  # A value holds a "/" itself.
        known = ctx.rows.read(columns=["series", *columns]).drop_duplicates("series").astype(str)
        parts |= {name: values for name, *values in known.itertuples(index=False)}
    whole = {name: values for name, values in parts.items() if len(values) == len(columns)}
    by_column = {column: {name: one[place] for name, one in whole.items()} for place, column in enumerate(columns)}
    return {"series": {name: name for name in names}, **by_column}


def final_of_totals(ctx: PipelineContext, totals: pd.DataFrame, forecast: pd.DataFrame) -> pd.Series:
    """Return each total's `final`: its mean, and what overrides added to its series.

    `totals` is from `read_totals`, and `forecast` from `read_forecast` for the same issues, with its `final`.
    """
    final = totals["mean"].rename("final")
    changed = forecast[(forecast["final"] - forecast["mean"]).abs() > 0]
    if changed.empty or totals.empty:
        return final
    # Rows of one period are summed even if their stamps differ, so the time counts only where a total has several.
    keys = ["issue", *([TIME] if totals.duplicated(["issue", "level", "series"]).any() else [])]
    for level, sums in totals.groupby("level"):
        groups = _groups(ctx, str(level), changed["series"].unique(), min(changed["day"]), max(changed["day"]))
        added = changed.assign(series=changed["series"].map(groups), added=changed["final"] - changed["mean"])
        by_total = added.groupby([*keys, "series"])["added"].sum()
        final.loc[sums.index] += sums.join(by_total, on=[*keys, "series"])["added"].fillna(0)
    return final


def _groups(ctx: PipelineContext, level: str, names: Collection[str], first: date, last: date) -> dict[str, str]:
    """Map each series to the total that it belongs to at that level."""
    if level == ALL:
        return dict.fromkeys(names, ALL)
    if level in (own := series_values(ctx, names)):
        return own[level]
    recent = ctx.calendar.shift(min(first, ctx.rows.last_target_day() or first), -ctx.calendar.season)
    for since in recent, None:
        rows = ctx.rows.read(since, ctx.calendar.end(last), [TIME, *{ctx.settings.series or level, level}])
        groups = newest_groups(rows, ctx.settings, level)
        if groups.keys() >= set(names):
            break
    return groups
