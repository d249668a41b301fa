"""Day-ahead error and time: `lastgood replay`, the whole loop, against mlforecast's cross-validation of a model alone.

python -m benchmarks.accuracy [--cases washington seoul flights] [--runs 1] [--no-peer]

Both refit every Sunday. For both, each day's observed weather stands in for its forecast.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import peers
from benchmarks.cases import flights, seoul, washington
from benchmarks.measure import NAME, lastgood, parser_for, print_header, print_row, print_side_by_side, write_pipeline

# With the loss that suits mlforecast best on each.
CASES = {"washington": (washington, "poisson"), "seoul": (seoul, "l1"), "flights": (flights, "l1")}


def compare(name: str, home: Path, runs: int, with_peer: bool) -> None:
    make, loss = CASES[name]
    case, published, costs = make(home), home / "published.parquet", defaultdict(list)
    write_pipeline(home, case.document)
    lastgood(home, f"ingest {NAME}")
    lastgood(home, f"export {NAME} data --out {published.name}")
    for _ in range(runs):
        if with_peer:
            costs["mlforecast"].append(
                peers.mlforecast("replay", published, case.document, case.first, case.last, loss)
            )
        costs["Lastgood"].append(lastgood(home, f"replay {NAME} --from {case.first} --to {case.last}"))
    print_side_by_side(case.title, costs)
    print_header("Forecaster", "Rows", "MAE", "Inside the interval", "Promoted")
    for who, (cost, *_) in costs.items():
        result = cost.json
        promoted = [retrain["promoted"] for retrain in result.get("retrains", [])]
        loop = (f"{result['coverage']:.1%}", f"{sum(promoted)} of {len(promoted)}") if promoted else ("", "")
        print_row(who, f"{result['rows']:,}", f"{result['mae']:.4g}", *loop)


def main() -> None:
    parser = parser_for(__doc__, runs=1)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["washington", "seoul"])
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options.runs, not options.no_peer)


if __name__ == "__main__":
    main()
