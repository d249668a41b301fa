"""How often the gate refuses sound retrains, and how often it catches faults.

python -m benchmarks.gate [--parts slices errors noise holidays tasks] [--trials 20]

`slices`, `errors` and `noise` use simulated data. `holidays` and `tasks` use real data.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from benchmarks.horizon_tasks import TASKS
from benchmarks.measure import print_header, print_row
from lastgood_training.calendar import Duration, infer_period
from lastgood_training.candidate import train
from lastgood_training.fitting import ShardFit, fit, fit_key
from lastgood_training.gate import judge
from lastgood_training.gate.base import CheckResult, GateInput
from lastgood_training.gate.slices import judge_slices
from lastgood_training.model import TrainedModel
from lastgood_training.settings import Settings
from lastgood_training.table import TrainingTable

SERIES, STORES = 200, 10
SHOPS = Settings("sales", ("price",), series="item")
SLICED_BY = ("series", "store", "weekday")
FREQUENCIES = {"day": "D", "week": "W-MON", "month": "MS", "quarter": "QS"}
FAULTS = {
    "Times 10": lambda target: target * 10,
    "Zeroed": lambda target: target * 0,
    "A tenth": lambda target: target / 10,
    "Shifted by 5 hours": lambda target: target.shift(5),
}
_fits: dict[str, ShardFit] = {}


def cached_fit(rows: pd.DataFrame, settings: Settings) -> ShardFit:
    if (key := fit_key(rows, settings)) not in _fits:
        _fits[key] = fit(rows, settings)
    return _fits[key]


def retrain(
    rows: pd.DataFrame, settings: Settings, production: TrainedModel | None
) -> tuple[TrainedModel, list[CheckResult]]:
    """The new version, and the checks that it failed."""
    candidate = train(rows, settings, cached_fit)
    return candidate.model, [check for check in judge(candidate, production, rows, cached_fit) if not check.passed]


def refusals(rows: pd.DataFrame, settings: Settings, days: list[pd.Timestamp], title: str) -> Iterator[bool]:
    """Retrains on each day, promoting what passes. Says whether each was refused, and prints why."""
    production = None
    for day in days:
        model, failed = retrain(rows[rows["time"] < day], settings, production)
        for check in failed:
            print(f"<!-- {title}, {day:%Y-%m-%d}, {check.name}: {check.sentence} -->")
        production = production if failed else model
        yield bool(failed)


def shops(seed: int) -> pd.DataFrame:
    """Daily sales of 200 items of unlike size in ten stores. A store's items have good and bad days together."""
    random, days = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=196, tz="UTC")
    store = np.arange(SERIES) % STORES
    week = np.exp(random.normal(0, 0.3, (7, STORES)))[days.day_of_week][:, store]
    luck = np.exp(0.08 * random.standard_t(5, (len(days), STORES)))[:, store]
    drift = np.exp(random.normal(0, 0.015, (len(days), SERIES)).cumsum(axis=0))
    price = np.where(random.random((len(days), SERIES)) < 0.1, 0.8, 1.0)
    sales = random.poisson(random.lognormal(2.5, 1, SERIES) * week * luck * drift / price**2)
    columns = {"item": [f"I{number:03}" for number in range(SERIES)], "store": [f"S{number}" for number in store]}
    tiled = {name: values * len(days) for name, values in columns.items()}
    return pd.DataFrame({"time": days.repeat(SERIES), **tiled, "price": price.ravel(), "sales": sales.ravel() * 1.0})


def slices(trials: int) -> None:
    """To spoil a slice, the candidate's errors on it are doubled."""
    results: dict[str, list[list[float]]] = defaultdict(list)
    for seed in range(trials):
        rows, random = shops(seed), np.random.default_rng(seed)
        production = train(rows[: -7 * SERIES], SHOPS, cached_fit).model
        revised = rows.assign(sales=rows["sales"] + (random.random(len(rows)) < 0.05))
        changed = replace(SHOPS, params={"learning_rate": 0.06, "random_state": 1})
        for name, (now, settings) in {"New settings": (rows, changed), "Revised data": (revised, SHOPS)}.items():
            given = GateInput(train(now, settings, cached_fit), production, TrainingTable(now), cached_fit, SLICED_BY)
            ours, theirs = given.comparison.ours, given.comparison.theirs
            results[name].append(_shares_refused(ours, theirs, given.rows.iloc[ours["row"]], random, 10))
        _fits.clear()
    _print_shares(results)


def errors(trials: int) -> None:
    """As `slices`, with ten times the trials and no fits: each model is the other's equal, off by 5% on each series."""
    results: dict[str, list[list[float]]] = defaultdict(list)
    for seed in range(10 * trials):
        rows, random = shops(seed), np.random.default_rng(seed)
        usual = rows.groupby(["item", rows["time"].dt.day_of_week])["sales"].transform("mean")
        base = rows[["time"]].assign(series=rows["item"], actual=rows["sales"])
        biases = (np.resize(random.normal(1, 0.05, SERIES), len(rows)) for _ in range(2))
        ours, theirs = (base.assign(prediction=usual * bias * random.normal(1, 0.05, len(rows))) for bias in biases)
        for days in (7, 91):
            newest = (frame.tail(days * SERIES) for frame in (ours, theirs, rows))
            results[f"Simulated errors, {days} days"].append(_shares_refused(*newest, random, 1))
    _print_shares(results)


def _shares_refused(
    ours: pd.DataFrame, theirs: pd.DataFrame, table: pd.DataFrame, random: np.random.Generator, each: int
) -> list[float]:
    """As they are, with a store spoiled, and with an item spoiled. The last two are tried `each` times."""

    def refuses(spoiled: np.ndarray) -> bool:
        doubled = ours["prediction"].mask(spoiled, 2 * ours["prediction"] - ours["actual"])
        return not judge_slices(ours.assign(prediction=doubled), theirs, table, SLICED_BY, SHOPS).passed

    caught = [
        np.mean([refuses((column == one).to_numpy()) for one in random.choice(column.unique(), each, replace=False)])
        for column in (table["store"], table["item"])
    ]
    return [refuses(np.zeros(len(table), dtype=bool)), *caught]


def _print_shares(results: dict[str, list[list[float]]]) -> None:
    print_header("Retrain", "Trials", "Sound, refused", "One store of 10, caught", "One series of 200, caught")
    for name, shares in results.items():
        print_row(name, str(len(shares)), *(f"{share:.0%}" for share in np.mean(shares, axis=0)))


def noise(trials: int) -> None:
    """One short series of each kind: a first version, and a retrain after each of two further steps."""
    kinds = {
        "Noise": lambda random, count: random.normal(100, 20, count),
        "Mostly zero": lambda random, count: random.poisson(0.3, count) * random.integers(1, 5, count),
        "Random walk": lambda random, count: 100 * np.exp(random.normal(0, 0.05, count).cumsum()),
    }
    print_header("Period", "Horizon", "Series", "First versions refused", "Retrains refused")
    for period, horizon, count in (("day", 1, 120), ("week", 13, 70), ("month", 6, 30), ("quarter", 2, 14)):
        times = pd.date_range("2015-01-01", periods=count + 1, freq=FREQUENCIES[period], tz="UTC")
        settings = Settings("target", period=period, horizon=horizon)
        days = list(times[:: -7 if period == "day" else -1][2::-1])
        for kind, make in kinds.items():
            refused = []
            for seed in range(trials):
                rows = pd.DataFrame({"time": times[:-1], "target": make(np.random.default_rng(seed), count) * 1.0})
                refused.append(list(refusals(rows, settings, days, f"{kind} by {period}, seed {seed}")))
            first, *later = np.sum(refused, axis=0)
            print_row(period, str(horizon), kind, f"{first} of {trials}", f"{sum(later)} of {2 * trials}")


def _table(name: str) -> pd.DataFrame:
    rows = TASKS[name].table.dropna(subset="target").sort_values(["time", "series"], ignore_index=True)
    return rows.assign(time=rows["time"].dt.tz_localize("UTC"))


def holidays(_: int) -> None:
    """Washington with the weather alone, retrained on eight Sundays from mid-November. Faults last five days."""
    rows = _table("washington")
    print_header("Year", "`holidays`", "Clean, refused", *(f"{name}, refused" for name in FAULTS))
    for first in ("2011-11-13", "2012-11-11"):
        days = list(pd.date_range(first, periods=9, freq="7D", tz="UTC"))
        for region in ("US", None):
            settings = Settings("target", ("weathersit", "temp", "hum", "windspeed"), holidays=region)
            clean = sum(refusals(rows, settings, days, f"holidays {region}"))
            caught = dict.fromkeys(FAULTS, 0)
            for before, day in pairwise(days):
                production, now = (
                    train(rows[rows["time"] < before], settings, cached_fit).model,
                    rows[rows["time"] < day],
                )
                newest = now["time"] > now["time"].max() - pd.Timedelta(days=5)
                for name, spoil in FAULTS.items():
                    spoiled = now.assign(target=now["target"].mask(newest, spoil(now["target"])))
                    caught[name] += bool(retrain(spoiled, settings, production)[1])
            print_row(first[:4], region or "none", *(f"{count} of 8" for count in (clean, *caught.values())))


def tasks(_: int) -> None:
    """The tasks of `benchmarks.horizons`: retrains at the first four origins, or at the only one and before it."""
    print_header("Task", "First version", "Retrains refused")
    for name, task in TASKS.items():
        rows = _table(name)
        period, anchor = infer_period(set(rows["time"].dt.date))
        horizon = Duration.parse(task.horizon).in_periods(period)
        settings = Settings(
            "target", tuple(task.features), series="series", period=period, anchor=anchor, horizon=horizon
        )
        step = pd.DateOffset(months=1) if period == "month" else pd.DateOffset(weeks=1)
        days = [pd.Timestamp(origin, tz="UTC") for origin in task.origins[:4]]
        days = days if len(days) > 1 else [days[0] - step, days[0]]
        first, *later = refusals(rows, settings, days, name)
        print_row(name, "refused" if first else "promoted", f"{sum(later)} of {len(later)}")


def main() -> None:
    parts = {part.__name__: part for part in (slices, errors, noise, holidays, tasks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.trials)


if __name__ == "__main__":
    main()
