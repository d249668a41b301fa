"""Splits one period's forecast into a level, the calendar and the features.

The features get their Shapley values against each series' usual values. The forecast with usual features is then made
for the periods around, and split by classical decomposition.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd

from lastgood_core.arrays import Mask
from lastgood_core.calendar import Calendar
from lastgood_core.settings import TIME, Settings, UnusableRowsError
from lastgood_training.dataset import has_target, is_text, series_codes
from lastgood_training.explain.rows import spelled
from lastgood_training.grid import DAY_MINUTES, periods_of, wall_minutes
from lastgood_training.model import TrainedModel
from lastgood_training.problems.forecast import ForecastProblem
from lastgood_training.recipes.origins import SERIES, empty_rows

MEDIAN = "median less mean"
# A feature's usual value is taken over this many weeks or, for coarser data, years.
_USUAL_SEASONS = 8
# A flag is usually off unless it is on in this share of the rows, as a shop's `open` is.
_USUALLY_ON = 2 / 3
# Up to this many features take every order, which is 8 forecasts. More take one order and its reverse, which is
# exact where features interact in pairs.
_MOST_FOR_ALL_ORDERS = 3
_DAYS_AROUND_A_HOLIDAY = 2


@dataclass(frozen=True)
class Parts:
    """A forecast value split into a base and the contributions that add up to the rest."""

    base: float
    contributions: dict[str, float]
    details: dict[str, str] = field(default_factory=dict)
    """For some of the contributions, a text with the value behind it, such as the feature's own."""


@dataclass(frozen=True)
class ForecastCase:
    """One forecast value to explain, with the model and rows behind it.
    It is the sum over `series` for the period `day`, or for the time `at` alone."""

    model: TrainedModel
    rows: pd.DataFrame
    origin: date
    day: date
    series: list[str]
    at: pd.Timestamp | None = None
    has_cold_starts: bool = False
    """Whether any series is a cold start. Its level rests on the whole horizon's features, so all are needed."""

    @property
    def settings(self) -> Settings:
        return self.model.metadata.settings

    @property
    def lead(self) -> int:
        return self.settings.calendar.number(self.day) - self.settings.calendar.number(self.origin) + 1

    def is_own(self, rows: pd.DataFrame) -> Mask:
        codes, names = series_codes(rows, self.settings)
        return np.asarray(pd.Index(names).isin(self.series)[codes])

    def alone(self) -> "ForecastCase":
        """A copy with only the explained series' rows. It is faster, and the same unless the model reads others."""
        return replace(self, rows=self.rows[self.is_own(self.rows)])

    def forecast(self, horizon: int = 0, *, only_due: bool = False) -> pd.DataFrame:
        """Forecast the explained series from the origin through the explained period, or `horizon` periods if more.
        With user code or cold starts, it covers at least the pipeline's whole horizon, as production does."""
        settings, problem = self.settings, ForecastProblem(self.settings)
        horizon = max(horizon, self.lead, settings.horizon if settings.code or self.has_cold_starts else 0)
        series = None if settings.code else self.series
        frame = problem.forecast(self.model, self.rows, [self.origin], horizon, series, only_due=only_due)
        return frame[frame[SERIES].isin(self.series)]

    def chosen(self, forecast: pd.DataFrame) -> pd.DataFrame:
        return forecast[(forecast["day"] == self.day) & (self.at is None or forecast[TIME] == self.at)]

    def value(self, output: str) -> float:
        return float(self.chosen(self.forecast())[output].sum())

    @property
    def is_ahead(self) -> Mask:
        """Mark the rows after the last period that has a target."""
        periods = periods_of(self.rows, self.settings)
        return np.asarray(periods > periods[has_target(self.rows, self.settings)].max(initial=-(10**6)))

    def with_features_of(self, other: "ForecastCase") -> "ForecastCase":
        """A copy whose rows after the last known target take their feature values from `other`, by time and series."""
        keys = [TIME, *filter(None, [self.settings.series])]
        theirs = self.rows[keys].merge(other.rows, how="left", on=keys).set_axis(self.rows.index)
        names = [*self.settings.features, *filter(None, [self.settings.available])]
        return self.with_cells(theirs[names], self.is_ahead)

    def with_cells(self, cells: pd.DataFrame, where: Mask) -> "ForecastCase":
        return replace(
            self, rows=self.rows.assign(**{name: self.rows[name].mask(where, cells[name]) for name in cells})
        )

    def with_due_rows(self, horizon: int = 0) -> "ForecastCase":
        """A copy with an empty row for each time and series to forecast that has none, so that features can be set."""
        settings, forecast = self.settings, self.forecast(horizon, only_due=True)
        codes, names = series_codes(self.rows, settings)
        have = pd.MultiIndex.from_arrays([self.rows[TIME], np.array(names, dtype=object)[codes]])
        lacking = forecast[~pd.MultiIndex.from_frame(forecast[[TIME, SERIES]]).isin(have)]
        added = empty_rows(self.rows, pd.DatetimeIndex(lacking[TIME]), lacking[SERIES].tolist(), settings)
        rows = pd.concat([self.rows, added[list(self.rows)]]) if len(added) else self.rows
        return replace(self, rows=rows.sort_values(TIME, kind="stable", ignore_index=True))


def decompose(case: ForecastCase, output: str) -> Parts:
    """Split one forecast value, in the column `output`, into a base, calendar effects and features' Shapley values.
    These add up to the mean forecast. If `output` differs from it, a part "median less mean" holds the difference."""
    calendar = case.settings.calendar
    # Past the period, a day needs the same weekday in later weeks, and coarser data half a year.
    reach = case.lead + 3 * calendar.season if calendar.period == "day" else case.lead + calendar.season // 2
    try:
        return _decompose(case, output, max(reach, calendar.season + 2))
    except UnusableRowsError:  # The user's model may know no lead past its horizon.
        return _decompose(case, output, 0)


def _decompose(case: ForecastCase, output: str, reach: int) -> Parts:
    """Split one forecast value into a base, calendar effects and the features' Shapley values.
    The calendar effects come from a forecast of `reach` periods, and are left out if that is 0."""
    settings, calendar = case.settings, case.settings.calendar
    # Before rows are added, since a new series' level rests on all that it has.
    actual = case.chosen(case.forecast())
    case = case.with_due_rows(reach)
    usual, ahead, own = usual_values(case), case.is_ahead, case.is_own(case.rows)
    past = [name for name in usual if name in settings.past_features]
    cells = {name: own & (~ahead if name in past else ahead) for name in usual}
    until = periods_of(case.rows, settings) <= calendar.number(case.day)
    fixed = {one.name for one in case.model.metadata.parts[0].features if one.static}
    differ = (case.rows[list(usual)] != usual) & (case.rows[list(usual)].notna() | usual.notna())
    differ[list(fixed)] &= case.rows[list(fixed)].notna()
    unusual = [name for name in usual if (differ[name] & cells[name] & until).any()]

    def with_usual(names: Collection[str]) -> ForecastCase:
        changed = {name: case.rows[name].mask(cells[name], usual[name]) for name in names}
        return replace(case, rows=case.rows.assign(**changed))

    around = with_usual(usual).forecast(reach)
    mean, ordinary = float(actual["mean"].sum()), float(case.chosen(around)["mean"].sum())

    @cache
    def value(given: frozenset[str]) -> float:
        if len(given) == len(unusual):
            return mean
        return with_usual([name for name in unusual if name not in given]).value("mean") if given else ordinary

    parts = _calendar_parts(case, around) if reach else Parts(ordinary, {})
    features = dict.fromkeys(usual, 0.0) | _shapley_values(unusual, value)
    contributions = parts.contributions | {
        name: size + parts.contributions.get(name, 0) for name, size in features.items()
    }
    if median := float(actual[output].sum()) - mean:
        contributions[MEDIAN] = median
    # With no unusual feature up to the period, later ones may still have moved the user's own model.
    base = parts.base + value(frozenset()) - ordinary
    return Parts(base, contributions, parts.details | _feature_details(case, usual[[*{*unusual} - {*past}]]))


def _shapley_values(names: Sequence[str], value: Callable[[frozenset[str]], float]) -> dict[str, float]:
    orders = list(permutations(names)) if len(names) <= _MOST_FOR_ALL_ORDERS else [(*names,), (*names[::-1],)]
    found = dict.fromkeys(names, 0.0)
    for order in orders:
        for place, name in enumerate(order):
            found[name] += (value(frozenset(order[: place + 1])) - value(frozenset(order[:place]))) / len(orders)
    return found


def usual_values(case: ForecastCase) -> pd.DataFrame:
    """For each row, each feature's recent median or commonest text, in its series and at its time of day.

    A series with no history has no usual values, and keeps its own.
    """
    rows, settings, calendar = case.rows, case.settings, case.settings.calendar
    names = list(dict.fromkeys([*settings.features, *settings.past_features, *filter(None, [settings.available])]))
    periods, ahead = periods_of(rows, settings), case.is_ahead
    recent = ~ahead & (periods > periods[~ahead].max(initial=0) - _USUAL_SEASONS * calendar.season)
    groups = series_codes(rows, settings)[0].astype(np.int64) * DAY_MINUTES
    if case.model.metadata.grid.slots > 1:
        groups += wall_minutes(rows[TIME], settings.timezone) % DAY_MINUTES
    usual = {}
    for name in (name for name in names if name in rows):
        cells = rows[name][recent]
        if is_text(cells):
            counts = cells.groupby(groups[recent]).value_counts(dropna=False).rename_axis(["group", "cell"])
            by_group = counts.reset_index().drop_duplicates("group").set_index("group")["cell"]
        elif cells.isin([0, 1]).all():
            by_group = (cells.groupby(groups[recent]).mean() >= _USUALLY_ON).astype(cells.dtype)
        else:
            by_group = cells.groupby(groups[recent]).quantile(0.5, interpolation="lower")
            by_group = by_group.where(cells.notna().groupby(groups[recent]).mean() >= 0.5)
        usual[name] = by_group.reindex(groups).set_axis(rows.index).where(np.isin(groups, by_group.index), rows[name])
    return pd.DataFrame(usual, index=rows.index)


def _feature_details(case: ForecastCase, usual: pd.DataFrame) -> dict[str, str]:
    """Texts such as "3, usually 5", by feature, for those with one value in the explained rows that is not `usual`."""
    rows, calendar = case.rows, case.settings.calendar
    chosen = case.is_own(rows) & (periods_of(rows, case.settings) == calendar.number(case.day))
    chosen &= True if case.at is None else (rows[TIME] == case.at).to_numpy()
    details = {}
    for name in usual:
        given, usually = (set(spelled(one[name][chosen])) for one in (rows, usual))
        if len(given) == len(usually) == 1 and given != usually:
            value = given.pop() if rows[name][chosen].notna().any() else "not given"
            details[name] = f"{value}, usually {usually.pop()}"
    return details


def _calendar_parts(case: ForecastCase, around: pd.DataFrame) -> Parts:
    """Split the forecast into level, trend, season and holidays, by classical decomposition. `around` is the forecast
    with usual features, from the origin to well past the case's period."""
    calendar, place = case.settings.calendar, case.lead - 1
    periods, is_daily = calendar.periods(case.origin, max(around["day"])), calendar.period == "day"
    curve = around.groupby("day")["mean"].sum().reindex(periods).reset_index(drop=True)
    holidays = _holidays_near(case.settings.holidays, calendar, periods)
    phases = np.arange(len(curve)) % (calendar.season if is_daily else 1)
    # A holiday's ordinary value lies between those of the same weekday, or of the weeks, around it.
    ordinary = curve.mask(holidays != "").groupby(phases).transform(lambda one: one.interpolate(limit_direction="both"))
    ordinary = ordinary.fillna(curve).where(curve.notna())
    if is_daily:
        ordinary = ordinary.groupby(phases).transform(_without_spikes)
    trend = _moving_average(ordinary, calendar.season)
    drift, season = ("trend and time of year", "day of week") if is_daily else ("trend", "time of year")
    parts = {drift: trend[place] - trend[0], season: ordinary[place] - trend[place]}
    parts |= {"holidays": 0.0} if case.settings.holidays else {}
    if special := curve[place] - ordinary[place]:
        # The curve does not tell a payday from any other day that stands out.
        parts["holidays" if holidays[place] else "this day alone"] = special
    details = {"holidays": holidays[place]} if holidays[place] else {}
    details |= {season: f"{case.day:%A}"} if is_daily else {}
    # One time takes an even share of its day's parts, and the rest is its own.
    chosen, of_day = case.chosen(around), around[around["day"] == case.day]
    share = len(chosen) / len(of_day)
    parts = {name: float(size * share) for name, size in parts.items()}
    if share < 1:
        parts["time of day"] = float(chosen["mean"].sum() - curve[place] * share)
    return Parts(float(trend[0] * share), parts, details)


def _without_spikes(values: pd.Series) -> pd.Series:
    """A running median of three, with its straight line continued before the first value."""
    if len(values) < 3:
        return values
    smooth = values.rolling(3, center=True).median().fillna(values)
    smooth.iloc[0] = np.median([2 * smooth.iloc[1] - smooth.iloc[2], values.iloc[0], smooth.iloc[1]])
    return smooth.fillna(values)


def _moving_average(values: pd.Series, length: int) -> pd.Series:
    """The centred moving average, extrapolated in a straight line over the first half window."""
    half = length // 2
    means = values.rolling(length, min_periods=1, center=True).mean()
    slope = np.nan_to_num(means[half : len(means) - half + 1 - length % 2].diff().head(length + 1).mean())
    return means.mask(means.index < half, means.get(half, values.mean()) + slope * (means.index.to_series() - half))


def _holidays_near(region: str | None, calendar: Calendar, periods: list[date]) -> pd.Series:
    """For each period, the name of its public holiday or "". Days within two of one get "before" or "after" it.
    Months and quarters always get "", since their holidays are part of the season."""
    names = pd.Series("", index=range(len(periods)))
    if region and calendar.period in ("day", "week"):
        from lastgood_training.recipes.forecast.features import public_holidays  # It brings in LightGBM.

        reach = _DAYS_AROUND_A_HOLIDAY * (calendar.period == "day")
        found = public_holidays(region, range(periods[0].year - 1, periods[-1].year + 2))
        for offset in sorted(range(-reach, reach + 1), key=abs, reverse=True):
            for day, name in found.items():
                if 0 <= (place := calendar.number(day) + offset - calendar.number(periods[0])) < len(periods):
                    names[place] = f"{'before' if offset < 0 else 'after'} {name}" if offset else name
    return names
