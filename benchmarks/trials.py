"""`lastgood try` beside `lastgood train`, on simulated stations.

python -m benchmarks.trials [--stations 500] [--days 180] [--runs 1]

The trial leaves out one feature. It is tried on the rows that production was trained on, and then a day later.
"""

import tempfile
from pathlib import Path

from benchmarks import city
from benchmarks.measure import NAME, lastgood, parser_for, print_side_by_side, write_pipeline

DOCUMENT = city.document("rides.csv")


def main() -> None:
    parser = parser_for(__doc__, runs=1)
    parser.add_argument("--stations", type=int, default=500)
    parser.add_argument("--days", type=int, default=180)
    options = parser.parse_args()
    days, trial = options.days, f"--set model.features=[{','.join(DOCUMENT['model']['features'][:-1])}]"
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        write_pipeline(home, DOCUMENT)
        city.deliver(city.simulate(options.stations, days + 1), range(days + 1), home / "rides.csv")
        lastgood(home, f"ingest {NAME}")
        lastgood(home, f"status {NAME}")  # It makes MLflow's database.
        costs = {"`train`": [lastgood(home, f"train {NAME} --date {city.day(days)}")]}
        for label, day in {"`try`, on production's rows": days, "`try`, a day later": days + 1}.items():
            command = f"try {NAME} {trial} --date {city.day(day)}"
            costs[label] = [lastgood(home, command) for _ in range(options.runs)]
    print_side_by_side(f"{options.stations} series, {days} days", costs)


if __name__ == "__main__":
    main()
