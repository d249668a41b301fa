"""Two years of simulated stations: `lastgood train` against mlforecast's fit, and then the days of the week after.

python -m benchmarks.stations [--stations 1000] [--runs 3] [--no-peer]

Lastgood's time to train is the whole command: reading the store, two fits, the holdout, the registry and the gate.
mlforecast's is its `fit` alone. Each day is then added to one growing file, and `score` ingests it, scores it and
forecasts the next, beside a home that has only the last three months.
"""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

import pandas as pd

from benchmarks import city, peers
from benchmarks.measure import NAME, Cost, lastgood, parser_for, print_side_by_side, write_pipeline

LONG, SHORT = 730, 91
NEXT_WEEK = range(LONG, LONG + 7)
DOCUMENT = city.document("rides.csv")
TRAIN = f"train {NAME} --date {city.day(LONG)}"


def with_history(home: Path, rows: pd.DataFrame, days: int) -> Path:
    write_pipeline(home, DOCUMENT)
    city.deliver(rows, range(LONG - days, LONG), home / "rides.csv")
    lastgood(home, f"ingest {NAME}")
    return home


def train_afresh(home: Path) -> Cost:
    """A rerun would find its version, so each run starts from a copy of the state that has none."""
    state, untrained = home / ".lastgood", home / "untrained"
    if untrained.exists():
        shutil.rmtree(state)
        shutil.copytree(untrained, state)
    else:
        shutil.copytree(state, untrained)
    return lastgood(home, TRAIN)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--stations", type=int, default=1000)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), city.simulate(options.stations, NEXT_WEEK.stop)
        rows.to_parquet(folder / "rides.parquet", index=False)
        homes = {days: with_history(folder / str(days), rows, days) for days in (SHORT, LONG)}
        training, week = defaultdict(list), (city.day(NEXT_WEEK[0]), city.day(NEXT_WEEK[-1]))
        for _ in range(options.runs):
            training["Lastgood"].append(train_afresh(homes[LONG]))
            if not options.no_peer:
                training["mlforecast"].append(
                    peers.mlforecast("fit", folder / "rides.parquet", DOCUMENT, *week, "poisson")
                )
        print_side_by_side(f"Training on {options.stations * LONG * 24:,} rows", training)

        # Before `score` issues a forecast that lacks the next day's features, which mlforecast is given.
        saved = shutil.copytree(homes[LONG], folder / "with features")
        city.deliver(rows, NEXT_WEEK, saved / "rides.csv")
        days = lastgood(saved, f"score {NAME} --date {week[0]} --to {week[1]}").json["days"]
        errors = {"Lastgood": mean(day["mae"] for day in days)}
        errors |= {} if options.no_peer else {"mlforecast": training["mlforecast"][0].json["mae"]}
        print("\nNext week's MAE:", ", ".join(f"{who} {mae:.3f}" for who, mae in errors.items()))

        lastgood(homes[SHORT], TRAIN)
        daily = defaultdict(list)
        for number in NEXT_WEEK:
            for days, home in homes.items():
                city.deliver(rows, range(number, number + 1), home / "rides.csv")
                daily[f"After {days} days"].append(lastgood(home, f"score {NAME} --date {city.day(number)}"))
        print_side_by_side("One more day: ingest, score, forecast", daily)


if __name__ == "__main__":
    main()
