"""Sums over time for each series and total: over a forecast's first periods, and over calendar weeks or months."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from typing import cast, get_args

import numpy as np
import pandas as pd

from lastgood_core.calendar import Duration, Period
from lastgood_core.settings import TIME, Settings, UnusableRowsError
from lastgood_training import sums
from lastgood_training.dataset import has_target, is_available, select, series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import periods_of
from lastgood_training.intervals import quantile_name
from lastgood_training.metadata import SumFactors
from lastgood_training.totals import newest_groups

SERIES = "series"
"""The `level` of a single series."""
# A series with no row in so many periods before a window is new in it, and lacks nothing.
_HISTORY = 14
# The day on which the clocks go forward is whole with this share of the usual rows.
_WHOLE_DAY = 23 / 24
_ADDED = [*sums.TERMS, "so_far", "gaps"]


def columns(settings: Settings) -> list[str]:
    finals = final_names(settings)
    return ["level", "series", "window", "start", "end", "complete", "so_far", *finals, *finals.values()]


def final_names(settings: Settings) -> dict[str, str]:
    """Map each forecast column (`mean`, bounds, quantiles) to the name of the column that holds it after overrides."""
    bounds = ["lower", "upper", *map(quantile_name, settings.quantiles)]
    return {"mean": "final"} | {name: f"final_{name}" for name in bounds}


def require_whole_periods(settings: Settings) -> None:
    """Refuse a calendar window that would cut through the data's periods, as a month does through weeks."""
    for name in (name for name in settings.windows if name in get_args(Period)):
        if settings.period not in ("day", name) and (settings.period, name) != ("month", "quarter"):
            raise UnusableRowsError(
                f"`model.windows` has `{name}`, but a calendar {name} is not made of the data's whole "
                f"{settings.period}s. Remove it, or give a duration such as 13w or 6mo."
            )


def spans(settings: Settings, origin: date, last: date) -> Iterator[tuple[str, range]]:
    """Yield the name and period numbers of each span in `model.windows` to sum a forecast from `origin` to `last` over.
    A calendar window, such as `month`, gives one span for each month that the forecast touches."""
    require_whole_periods(settings)
    calendar, start = settings.calendar, settings.calendar.number(origin)
    for name in settings.windows:
        if name in get_args(Period):
            unit = replace(calendar, period=cast(Period, name))
            for first in unit.periods(origin, last):
                yield name, range(calendar.number(first), calendar.number(unit.shift(first, 1)))
        else:
            yield name, range(start, start + Duration.parse(name).in_periods(calendar.period))


def first_day(settings: Settings, origin: date) -> date:
    """The first day of history that is needed to sum a forecast from `origin` over the spans of `model.windows`."""
    calendar = settings.calendar
    start = min(span.start for _, span in spans(settings, origin, origin))
    return calendar.first_day(min(start, calendar.number(origin) - calendar.gap - calendar.most_late) - _HISTORY)


def first_unknown(settings: Settings, origin: date, rows: pd.DataFrame) -> date:
    """The first period before `origin` for which a series may need a forecast, since its actuals have not come."""
    calendar = settings.calendar
    newest = _actuals(settings, origin, rows).groupby("series")["period"].max().to_numpy()
    start = min(span.start for _, span in spans(settings, origin, origin))
    return calendar.first_day(max(start, newest.min(initial=calendar.number(calendar.known_before(origin)))))


def calibrate(holdout: pd.DataFrame, settings: Settings) -> SumFactors:
    """Calibrate on the holdout the factors on the interval of a forecast summed over 1, 2 and more periods."""
    periods = periods_of(holdout, settings)
    keys = [holdout["series"], periods - holdout["lead"].to_numpy(), holdout["lead"]]
    by_period = holdout.groupby(keys, observed=True)[["actual", *sums.TERMS]].sum()
    # Sums that overlap err together, and so in part do the series.
    evidence = len(np.unique(periods)) * holdout["series"].nunique() ** 0.5
    running = by_period.groupby(level=[0, 1], observed=True).cumsum().groupby(level=2)
    dispersion = sums.dispersion_of(holdout)
    factors = {length: sums.calibrate(some, sums.OVER_TIME, evidence / length, dispersion) for length, some in running}
    if not factors:  # A level of totals whose column is empty.
        return SumFactors()
    by_length = np.interp(np.arange(max(factors)) + 1, list(factors), list(factors.values()))
    return SumFactors(by_length=by_length.tolist(), dispersion=dispersion)


def add_up(
    settings: Settings, factors: Mapping[str, SumFactors], origin: date, forecast: pd.DataFrame, rows: pd.DataFrame
) -> pd.DataFrame:
    """Sum the forecast from `origin` over each span of `model.windows`, such as a month, for each series and total.

    `rows` must begin on the date that `first_day()` gives, and `forecast` on that of `first_unknown()`.

    A calendar window counts the actuals that were known for that origin, and earlier forecasts from there up to it. A
    window is `complete` if neither leaves a gap. Where the forecast stops short of a window's end, `end` says so, and
    a later window that it does not cover is left out.
    """
    terms = sums.terms(forecast, forecast["cold_start"]).join(forecast[["series", TIME, "day"]])
    own = final = _add_terms(settings, factors, origin, terms, rows)
    if forecast["final"].ne(forecast["mean"]).any():
        final = _add_terms(settings, factors, origin, sums.overridden(terms, forecast["final"]), rows)
    return own.assign(**{name: final[figure] for figure, name in final_names(settings).items()})[columns(settings)]


def _add_terms(
    settings: Settings, factors: Mapping[str, SumFactors], origin: date, forecast: pd.DataFrame, rows: pd.DataFrame
) -> pd.DataFrame:
    calendar, start, last_day = settings.calendar, settings.calendar.number(origin), max(forecast["day"])
    last, listed = calendar.number(last_day), list(spans(settings, origin, last_day))
    values = _values(settings, origin, forecast, rows)
    gaps = _gaps(values, start, last, max(span.stop for _, span in listed), 7 if calendar.period == "day" else 1)
    uncovered = gaps["period"][gaps["period"] > last].to_numpy().min(initial=np.iinfo(np.int32).max)
    values = pd.concat([values[values["period"] >= min(span.start for _, span in listed)], gaps], ignore_index=True)
    frames = []
    for level in dict.fromkeys([SERIES, *settings.totals]):
        own = factors.get(level, SumFactors())
        terms = values if level == SERIES else _totals(values, newest_groups(rows, settings, level), own.across_series)
        for name, span in listed:
            is_covered = span.stop <= uncovered
            if is_covered or span.start <= start:
                found = _window(terms[terms["period"].between(span.start, span[-1])], own, settings)
                end = calendar.end(calendar.first_day(span[-1] if is_covered else last))
                facts = {"level": level, "window": name, "start": calendar.first_day(span.start), "end": end}
                frames.append(found.assign(**facts, complete=(found["gaps"] == 0) & is_covered))
    return pd.concat(frames, ignore_index=True)


def _actuals(settings: Settings, origin: date, rows: pd.DataFrame) -> pd.DataFrame:
    """The `series`, `period`, `time` and, as `so_far`, the target of each row that is known for that origin."""
    calendar, periods = settings.calendar, periods_of(rows, settings)
    # Where nothing was available, nothing was sold.
    is_known = has_target(rows, settings) | ~is_available(rows, settings)
    is_known = is_known & (periods < calendar.number(calendar.known_before(origin)))
    known = select(rows, is_known)
    codes, names = series_codes(known, settings)
    places = {"series": pd.array(names, dtype="str").take(codes), "period": periods[is_known], TIME: known[TIME].array}
    return pd.DataFrame(places).assign(so_far=np.nan_to_num(numbers(known[settings.target])))


def _values(settings: Settings, origin: date, forecast: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows to sum over time: each series' known actuals and, after its last one, its forecasts. The added column
    `moment` is a row's period or, with several rows a period, its time."""
    ahead, actuals = forecast.drop(columns="day"), _actuals(settings, origin, rows)
    ahead["period"] = ahead["ahead"] = periods_of(forecast, settings)
    # A series that has ended or been renamed is not late: it sold nothing where the others' actuals have come.
    is_alive = ahead["series"].isin(ahead["series"][forecast["day"] >= origin].unique())
    ahead = ahead[is_alive | ~(ahead["period"] <= actuals["period"].max())]
    values = pd.concat([actuals, ahead], ignore_index=True)
    # With one row a period its stamp may move, so the period identifies it.
    is_finer = ahead.duplicated(["series", "period"]).any()
    values["moment"] = pd.DatetimeIndex(values[TIME]).as_unit("s").asi8 if is_finer else values["period"]
    newest = values["moment"].where(values["ahead"].isna()).groupby(values["series"]).transform("max")
    return values[values["ahead"].isna() | ~(values["moment"] <= newest)].drop(columns=TIME)


def _gaps(values: pd.DataFrame, start: int, last: int, stop: int, week: int) -> pd.DataFrame:
    """Find each `series` and `period`, before `stop`, that has fewer actuals or forecasts than usual for its weekday.

    The forecast, from `start` to `last`, says how many are usual. For a weekday that it lacks, the history does. `week`
    is 7 for days, and otherwise 1. A series that is not forecast has ended, and lacks nothing.
    """
    periods = np.arange(values["period"].min(), max(stop, last + 1))
    codes, names = pd.factorize(values["series"])
    counts = np.zeros((len(names), len(periods)), dtype=np.int32)
    np.add.at(counts, (codes, values["period"].to_numpy() - periods[0]), 1)
    is_forecast, usual = (periods >= start) & (periods <= last), np.zeros_like(counts)
    for day in np.unique(periods % week):
        same = periods % week == day
        ahead = counts[:, same & is_forecast]
        usual[:, same] = (ahead.min(axis=1) if ahead.size else counts[:, same].max(axis=1))[:, None]
    is_alive = (counts.cumsum(axis=1) > 0) & counts[:, is_forecast].any(axis=1, keepdims=True)
    series, places = np.nonzero(is_alive & (counts < _WHOLE_DAY * usual))
    return pd.DataFrame({"series": names[series], "period": periods[places], "moment": 0, "gaps": 1})


def _totals(values: pd.DataFrame, groups: Mapping[str, str], factor: float) -> pd.DataFrame:
    grouped = values.groupby([values["series"].map(groups), "period", "moment"])
    return sums.as_terms(grouped[_ADDED].sum().join(grouped["ahead"].max()).reset_index(), factor)


def _window(terms: pd.DataFrame, factors: SumFactors, settings: Settings) -> pd.DataFrame:
    by_series = terms.groupby("series")
    found = by_series[_ADDED].sum()
    lengths = (by_series["ahead"].max() - by_series["ahead"].min()).fillna(0).to_numpy(dtype=int)
    factor = np.take(factors.by_length, lengths, mode="clip")
    figures = sums.bounds(found, sums.OVER_TIME, factor, settings.quantiles, factors.dispersion)
    figures["mean"] = found["mean"]
    return found.assign(**{name: values + found["so_far"] for name, values in figures.items()}).reset_index()
