"""Scoring fifty small simulated pipelines with `score --all`, beside a command for each.

python -m benchmarks.fleet [--pipelines 50] [--runs 5]

`--runs` single commands are timed, and their median stands for each of the fifty.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import lastgood, parser_for, print_header, print_row, typical

DAYS = pd.date_range("2023-01-01", "2024-03-31")
SHARED = "source: {time: date}\nmodel: {target: units}\noutputs: [{path: 'out/{name}.csv'}]\n"


def main() -> None:
    parser = parser_for(__doc__, runs=5)
    parser.add_argument("--pipelines", type=int, default=50)
    options, random = parser.parse_args(), np.random.default_rng(0)
    names, day = [f"shop{number}" for number in range(options.pipelines)], DAYS[-1].date()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "together")
        (home / "pipelines").mkdir(parents=True)
        (home / "pipelines/_shop.yaml").write_text(SHARED)
        means = 40 + 9 * DAYS.day_of_week
        sales = {name: pd.DataFrame({"date": DAYS, "units": random.poisson(means)}) for name in names}
        for name, rows in sales.items():
            rows[:-1].to_csv(home / f"{name}.csv", index=False)
            (home / f"pipelines/{name}.yaml").write_text(f"extends: _shop.yaml\nsource: {{path: {name}.csv}}\n")
        lastgood(home, f"train --all --date {day}")
        for name, rows in sales.items():
            rows.to_csv(home / f"{name}.csv", index=False)
        apart = shutil.copytree(home, Path(folder, "apart"))
        one = typical([lastgood(apart, f"score {name} --date {day}") for name in names[: options.runs]])
        together = lastgood(home, f"score --all --date {day}")
    print_header("Ingest, score, forecast and write an output", "Seconds", "CPU s", "Ratio of CPU", "Peak MB")
    each = [f"{len(names) * figure:.3g}" for figure in (one.seconds, one.cpu_seconds)]
    print_row(f"{len(names)} commands, from the median of {options.runs}", *each, "1.00", f"{one.megabytes:,.0f}")
    ratio = together.cpu_seconds / one.cpu_seconds / len(names)
    figures = f"{together.seconds:.3g}", f"{together.cpu_seconds:.3g}", f"{ratio:.2f}", f"{together.megabytes:,.0f}"
    print_row("`score --all`", *figures)


if __name__ == "__main__":
    main()
