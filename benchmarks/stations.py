"""`lastgood train` on two years of simulated stations, against mlforecast's fit, and each one's error the week after.

python -m benchmarks.stations [--stations 1000] [--no-peer]

Lastgood's time is the whole command: reading the store, two fits, the holdout, the registry and the gate.
mlforecast's is its `fit` alone.
"""

import argparse
import multiprocessing
import tempfile
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from benchmarks.accuracy_runs import lastgood, peer, print_row, write_pipeline

FIRST, DAYS = date(2022, 5, 6), 730
NEXT_WEEK = (FIRST + timedelta(DAYS), FIRST + timedelta(DAYS + 6))
DOCUMENT = {
    "source": {"path": "stations.parquet", "time": "time", "series": "station"},
    "model": {"target": "rides", "features": ["temp", "rain", "holiday"]},
}


def simulate(file: Path, stations: int) -> None:
    """Stations differ in size, peaks and taste for good weather, and drift; the whole city has good and bad days."""
    import numpy as np
    import pandas as pd

    random, days = np.random.default_rng(0), DAYS + 7
    time = pd.date_range(FIRST, periods=days * 24, freq="h")
    hour = time.hour.to_numpy()[:, None]
    spells = pd.Series(random.normal(0, 6, days)).ewm(alpha=0.4).mean().to_numpy().repeat(24)
    temp = 13 - 10 * np.cos(time.day_of_year.to_numpy() / 58.1) - 3 * np.cos((hour[:, 0] - 3) / 3.82) + spells
    rain = (random.random(days * 4) < 0.1).repeat(6) * random.exponential(1, len(time))
    holiday = (random.random(days) < 0.03).repeat(24)
    morning, peak = random.uniform(0.1, 0.9, stations), random.normal(8, 0.6, stations)
    commute = morning * np.exp(-((hour - peak) ** 2) / 3) + (1 - morning) * np.exp(-((hour - peak - 9.5) ** 2) / 4)
    leisure = np.exp(-((hour - 14) ** 2) / 30) * random.lognormal(0, 0.5, stations)
    working = ((time.day_of_week < 5) & ~holiday)[:, None]
    rate = 0.05 + np.where(working, 4 * commute + leisure, 1.8 * leisure)
    rate *= ((0.5 + temp.clip(0, 24) / 24) / (1 + rain))[:, None] ** random.uniform(0.6, 1.4, stations)
    drift = random.normal(0, 0.015, (days, stations)).cumsum(axis=0) + random.normal(0, 0.06, (days, 1))
    rate *= np.exp(drift).repeat(24, axis=0) * random.lognormal(1.3, 0.9, stations)
    city = pd.DataFrame({"time": time, "temp": temp.round(1), "rain": rain.round(1), "holiday": holiday.astype(int)})
    names = pd.Categorical.from_codes(np.tile(np.arange(stations), len(time)), [f"S{n:04}" for n in range(stations)])
    rows = city.iloc[np.arange(len(time)).repeat(stations)].assign(station=names, rides=random.poisson(rate).ravel())
    rows.to_parquet(file, index=False)


def ours(home: Path) -> dict[str, Any]:
    write_pipeline(home, DOCUMENT)
    lastgood(home, "ingest")
    trained = lastgood(home, "train", "--date", NEXT_WEEK[0])
    days = lastgood(home, "score", "--date", NEXT_WEEK[0], "--to", NEXT_WEEK[1])["days"]
    return trained | {"mae": sum(day["mae"] for day in days) / len(days)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stations", type=int, default=1000)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "stations.parquet"
        # In a process of its own: a child's peak memory counts from its parent's.
        writer = multiprocessing.Process(target=simulate, args=(file, options.stations))
        writer.start()
        writer.join()
        title = f"Training on {options.stations * DAYS * 24:,} rows"
        print_row(title, "Seconds", "CPU seconds, whole process", "Peak MB", "Next week's MAE")
        print_row(*["---"] * 5)
        _print("Lastgood", ours(file.parent))
        if not options.no_peer:
            _print("mlforecast", peer("fit", file, DOCUMENT, *NEXT_WEEK, loss="poisson"))


def _print(who: str, result: dict[str, Any]) -> None:
    costs = (f"{result[name]:,.0f}" for name in ("seconds", "cpu_seconds", "megabytes"))
    print_row(who, *costs, f"{result['mae']:.3f}")


if __name__ == "__main__":
    main()
