"""A join with `windows` on simulated orders, against DuckDB's bare range join of the same two files.

python -m benchmarks.windows [--events 10000000] [--rows 1000000] [--runs 3]

Two years of orders by one customer for every 100 of them, and the sums and counts of 30 and 90 days for each row.
Each figure is a whole process. The log is ingested once, and its windows are worked out on each read.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import duckdb

from benchmarks.measure import NAME, lastgood, parser_for, print_side_by_side, run, write_pipeline

SIMULATE = """COPY (
    SELECT i AS id, timestamp '2023-01-01' + to_seconds(i * 730 * 86400 // {count}) AS "time",
        'c' || hash(i, {count}) % {customers} AS customer, (100 + hash(i, 2) % 9000) / 100 AS amount
    FROM range({count}) AS numbers(i)
) TO '{file}'"""
BARE = """
import duckdb
print(duckdb.sql('''
    SELECT r.id, sum(o.amount) FILTER (o.time >= r.time - INTERVAL 30 DAY) AS amount_30d, sum(o.amount) AS amount_90d,
        count(o.time) FILTER (o.time >= r.time - INTERVAL 30 DAY) AS n_30d, count(o.time) AS n_90d
    FROM 'rows.parquet' r JOIN 'orders.parquet' o
        ON o.customer = r.customer AND o.time < r.time AND o.time >= r.time - INTERVAL 90 DAY
    GROUP BY r.id
''').df()[['amount_30d', 'amount_90d', 'n_30d', 'n_90d']].sum().round().astype(int).tolist())
"""
READ = f"""
from pathlib import Path
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.pipeline.load import load
home = Home.find(Path.cwd())
ctx = PipelineContext.open(home, load(home, {NAME!r}))
print(ctx.rows.read(columns=ctx.pipeline.model.features).sum().round().astype(int).tolist())
"""
FEATURES = ["orders_amount_30d", "orders_amount_90d", "orders_n_30d", "orders_n_90d"]
ORDERS = {"path": "orders.parquet", "time": "time", "on": "customer", "windows": ["30d", "90d"]}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options, costs = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for name, count in (("orders", options.events), ("rows", options.rows)):
            duckdb.execute(SIMULATE.format(count=count, customers=options.events // 100, file=home / f"{name}.parquet"))
        join = {"orders": ORDERS | {"aggregate": {"amount": "sum", "n": "count"}}}
        source = {"path": "rows.parquet", "time": "time", "key": "id", "join": join}
        write_pipeline(
            home, {"source": source, "model": {"target": "amount", "recipe": "tabular", "features": FEATURES}}
        )
        ingest = lastgood(home, f"ingest {NAME}")
        for _ in range(options.runs):
            costs["DuckDB"].append(run(sys.executable, "-c", BARE, folder=home))
            costs["Lastgood, the rows with their windows"].append(run(sys.executable, "-c", READ, folder=home))
    if len(totals := {runs[0].output.strip().splitlines()[-1] for runs in costs.values()}) > 1:
        sys.exit(f"The columns' totals differ: {totals}")
    costs["Lastgood, the first ingest of both files"].append(ingest)
    print_side_by_side(f"Events: {options.events:,}. Rows: {options.rows:,}", costs)


if __name__ == "__main__":
    main()
