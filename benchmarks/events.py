"""A first ingest of simulated sales with `source.aggregate`, against DuckDB's bare query for the same sums.

python -m benchmarks.events [--events 20000000] [--runs 3]

The log is one CSV file: two years of 50 shops, added up by day.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import duckdb

from benchmarks.measure import NAME, lastgood, parser_for, print_side_by_side, run, write_pipeline

SIMULATE = """COPY (
    SELECT timestamp '2023-01-01' + to_seconds(i * 730 * 86400 // {events}) AS sold_at, 'shop' || hash(i) % 50 AS shop,
        1 + hash(i, 1) % 9 AS units, (100 + hash(i, 2) % 900) / 100 AS price
    FROM range({events}) AS numbers(i)
) TO '{file}'"""
BARE = """
import duckdb, sys
query = "SELECT sold_at::DATE, shop, sum(units), avg(price), count(*) FROM read_csv(?) GROUP BY ALL"
duckdb.execute(query, [sys.argv[1]]).fetchall()
"""
SOURCE = {"path": "sales.csv", "time": "sold_at", "series": "shop", "frequency": "1d"}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    options, costs = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        duckdb.execute(SIMULATE.format(events=options.events, file=home / "sales.csv"))
        aggregate = {"units": "sum", "price": "mean", "orders": "count"}
        write_pipeline(home, {"source": SOURCE | {"aggregate": aggregate}, "model": {"target": "units"}})
        for number in range(options.runs):
            costs["DuckDB"].append(run(sys.executable, "-c", BARE, home / "sales.csv"))
            url = f"sqlite:///{home}/store{number}.db"
            costs["Lastgood"].append(lastgood(home, f"ingest {NAME}", LASTGOOD_DATABASE_URL=url))
    print_side_by_side(f"Events: {options.events:,}. Rows: {costs['Lastgood'][0].json['rows']:,}", costs)


if __name__ == "__main__":
    main()
