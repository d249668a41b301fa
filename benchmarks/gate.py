"""How often the gate refuses sound retrains, and how often it catches faults.

python -m benchmarks.gate [--parts slices errors noise] [--trials 20]

All of it is on simulated data. `benchmarks.refusals` does the like on real data.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.measure import print_header, print_row
from benchmarks.refusals import held_up
from benchmarks.retrains import Retrains, before
from lastgood_core.settings import Settings
from lastgood_training.candidate import train
from lastgood_training.fitting import ShardFit, fit, fit_key
from lastgood_training.gate.base import GateInput
from lastgood_training.gate.forecasts import GATE
from lastgood_training.gate.slices import judge_slices
from lastgood_training.table import TrainingTable

SERIES, STORES = 200, 10
SHOPS = Settings("sales", ("price",), series="item")
SLICED_BY = ("series", "store", "weekday")
FREQUENCIES = {"day": "D", "week": "W-MON", "month": "MS", "quarter": "QS"}
_fits: dict[str, ShardFit] = {}


def cached_fit(rows: pd.DataFrame, settings: Settings) -> ShardFit:
    if (key := fit_key(rows, settings)) not in _fits:
        _fits[key] = fit(rows, settings)
    return _fits[key]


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
            candidate = train(now, settings, cached_fit)
            given = GateInput(candidate, production, TrainingTable(now), cached_fit, SLICED_BY, GATE.compare)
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
        days = times[:: -7 if period == "day" else -1][2::-1]
        for kind, make in kinds.items():
            refused = []
            for seed in range(trials):
                rows = pd.DataFrame({"time": times[:-1], "target": make(np.random.default_rng(seed), count) * 1.0})
                case = Retrains(f"{kind} by {period}, seed {seed}", settings, before(rows, days))
                refused.append(list(held_up(case, cached_fit)))
            first, *later = np.sum(refused, axis=0)
            print_row(period, str(horizon), kind, f"{first} of {trials}", f"{sum(later)} of {2 * trials}")


def main() -> None:
    parts = {part.__name__: part for part in (slices, errors, noise)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.trials)


if __name__ == "__main__":
    main()
