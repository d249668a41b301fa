"""How often windows and totals hold the real sums, on the tasks of `benchmarks.horizons`.

python -m benchmarks.sums [--tasks rossmann bakery m5] [--cache DIR]

A model is trained at each of a task's origins. It forecasts from there and from the next periods, as it would serve
until a weekly retrain. Windows are a quarter, a half and all of the horizon, and the calendar month for daily data.
With --cache, fits are kept, so that another method of intervals is measured without them.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.fit_cache import caching_in
from benchmarks.horizon_tasks import HELD_BACK, Task, tasks
from benchmarks.measure import print_header, print_row
from lastgood_core.calendar import Duration
from lastgood_core.settings import ALL, Settings
from lastgood_training import candidate, totals, windows
from lastgood_training.fitting import Fitter
from lastgood_training.problems import problem_of

PERIODS = {"7D": "week", "MS": "month", "QS": "quarter"}
UNITS = {"day": "d", "week": "w", "month": "mo", "quarter": "q"}
FORECASTS_OF_A_MODEL = {"day": 7, "week": 4, "month": 3, "quarter": 3}
# Series are grouped by their forecast mean for a period, from each of these on.
SPEEDS = [0, 0.5, 1.5, 5]


def settings_of(task: Task) -> Settings:
    period = PERIODS.get(task.step, "day")
    horizon = Duration.parse(task.horizon).in_periods(period)
    names = [f"{length}{UNITS[period]}" for length in sorted({max(horizon // part, 1) for part in (4, 2, 1)})]
    return Settings(
        "target",
        tuple(task.features),
        series="series",
        period=period,
        horizon=horizon,
        anchor=pd.Timestamp(task.first_origin).weekday() * (period == "week"),
        quantiles=(0.95,),
        totals=(ALL,) * task.has_totals,
        windows=(*names, *["month"] * (task.step == "D")),
    )


def sums_of(task: Task, cached: Fitter) -> Iterator[pd.DataFrame]:
    """Each forecast's totals and whole windows, beside the `actual`. Sums that lack a target are left out."""
    settings = settings_of(task)
    calendar, last = settings.calendar, task.table["time"].max().date()
    rows = task.table.assign(time=task.table["time"].dt.tz_localize("UTC"))
    rows = rows.sort_values(["time", "series"], ignore_index=True)
    targets = rows.pivot(index="time", columns="series", values="target")
    targets[ALL] = targets.sum(axis=1, skipna=False)

    def fitter(some: pd.DataFrame, own: Settings) -> object:
        return cached(some, replace(own, totals=(), quantiles=(), windows=()))

    for trained in task.origins:
        model = candidate.train(rows[rows["time"] < trained], settings, fitter).model
        for age in range(FORECASTS_OF_A_MODEL[settings.period]):
            origin = calendar.shift(pd.Timestamp(trained).date(), age)
            if age and calendar.shift(origin, settings.horizon - 1) > last:
                break
            forecast = problem_of(settings).forecast(model, rows, [origin])
            if task.has_totals:
                found = totals.add_up(model.metadata, forecast)
                yield found.assign(window="", age=age, actual=found["time"].map(targets[ALL]))
            recent = rows[rows["time"] >= str(windows.first_day(settings, origin))]
            forecast["final"] = forecast["mean"]
            found = windows.add_up(settings, model.metadata.sum_factors, origin, forecast, recent)
            for (start, end), some in found[found["complete"]].groupby(["start", "end"]):
                actual = some["series"].map(targets.loc[str(start) : str(end)].sum(skipna=False))
                daily = forecast[forecast["day"].between(start, end)].groupby("series")["q95"].sum()
                speed = some["series"].map(forecast.groupby(["series", "day"])["mean"].sum().groupby("series").mean())
                yield some.assign(actual=actual, speed=speed, daily=some["so_far"] + some["series"].map(daily))


def inside(sums: pd.DataFrame) -> str:
    return f"{sums['actual'].between(sums['lower'], sums['upper']).mean():.1%}" if len(sums) else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=list(tasks()), default=["rossmann", "bakery", "m5"])
    parser.add_argument("--cache", type=Path, metavar="DIR")
    options, found = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.cache or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.tasks:
            sums = pd.concat(sums_of(tasks()[name], caching_in(folder)), ignore_index=True)
            found[name + " (held back)" * (name in HELD_BACK)] = sums.dropna(subset="actual")

    measures = ["At most the 95% quantile", "In the 90% interval", "Quantile over the sum of daily ones", "Smaller in"]
    print_header("Task", "Window", "Sums", *measures, "The total's in its interval")
    for name, sums in found.items():
        sums = sums[sums["window"] != ""]
        for window, some in [*sums.groupby("window", sort=False), ("all", sums)]:
            own = some[some["level"] == windows.SERIES]
            shares = (own["actual"] <= own["q95"]).mean(), (own["q95"] < own["daily"]).mean()
            cells = f"{shares[0]:.1%}", inside(own), f"{own['q95'].sum() / own['daily'].sum():.2f}", f"{shares[1]:.1%}"
            print_row(name, window, f"{len(own):,}", *cells, inside(some[some["level"] == ALL]))

    print_header("Task", "Mean a period, from", "Sums", "At most the 95% quantile")
    for name, sums in found.items():
        own = sums[(sums["window"] != "") & (sums["level"] == windows.SERIES)]
        for band, some in own.groupby(np.digitize(own["speed"].clip(0), SPEEDS) - 1):
            print_row(name, str(SPEEDS[band]), f"{len(some):,}", f"{(some['actual'] <= some['q95']).mean():.1%}")

    print_header("Task", "Totals", "In the 90% interval", "From the day of training alone")
    for name, sums in found.items():
        if len(own := sums[sums["window"] == ""]):
            print_row(name, f"{len(own):,}", inside(own), inside(own[own["age"] == 0]))


if __name__ == "__main__":
    main()
