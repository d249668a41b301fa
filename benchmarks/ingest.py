"""A first ingest of two years of simulated stations, against pandas' `read_csv` and `to_sql`.

python -m benchmarks.ingest [--stations 1000] [--runs 3] [--stores sqlite postgres]

The city is one file. Beside it, 20 stations come as a small file for each day.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import city, peers
from benchmarks.measure import NAME, lastgood, parser_for, print_side_by_side, write_pipeline
from tests.support.databases import running_postgres

DAYS = 730
FEW_STATIONS = 20


@contextmanager
def new_sqlite() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield f"sqlite:///{folder}/store.db"


@contextmanager
def new_postgres() -> Iterator[str]:
    """A server for each run, so that none pays for the checkpoints of the one before."""
    with running_postgres() as server:
        yield server.new_database()


# With the connections that pandas can use.
STORES = {"sqlite": (new_sqlite, ["SQLAlchemy", "sqlite3"]), "postgres": (new_postgres, ["SQLAlchemy"])}


def compare(home: Path, store: str, runs: int) -> None:
    (new_database, connections), costs = STORES[store], defaultdict(list)
    for _ in range(runs):
        with new_database() as url:
            costs["Lastgood"].append(lastgood(home, f"ingest {NAME}", LASTGOOD_DATABASE_URL=url))
        for connection in connections:
            with new_database() as url:
                costs[f"pandas on {connection}"].append(peers.pandas_to_sql(home / "data", url, connection))
    rows, files = costs["Lastgood"][0].json["rows"], len(list((home / "data").iterdir()))
    print_side_by_side(f"First ingest into {store}. Rows: {rows:,}. Files: {files:,}", costs)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--stations", type=int, default=1000)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder) / "large", Path(folder) / "small"
        write_pipeline(large, city.document("data/rides.csv"))
        city.deliver(city.simulate(options.stations, DAYS), range(DAYS), large / "data/rides.csv")
        write_pipeline(small, city.document("data"))
        rows = city.simulate(FEW_STATIONS, DAYS)
        for day in range(DAYS):
            city.deliver(rows, range(day, day + 1), small / f"data/{day}.csv")
        for home in (small, large):
            for store in options.stores:
                compare(home, store, options.runs)


if __name__ == "__main__":
    main()
