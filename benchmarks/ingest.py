"""A first ingest of two years of simulated stations, against pandas' `read_csv` and `to_sql`.

python -m benchmarks.ingest [--stations 1000] [--runs 3] [--stores sqlite postgres]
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


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--stations", type=int, default=1000)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        write_pipeline(home, city.document("rides.csv"))
        city.deliver(city.simulate(options.stations, DAYS), range(DAYS), home / "rides.csv")
        for store in options.stores:
            (new_database, connections), costs = STORES[store], defaultdict(list)
            for _ in range(options.runs):
                with new_database() as url:
                    costs["Lastgood"].append(lastgood(home, f"ingest {NAME}", LASTGOOD_DATABASE_URL=url))
                for connection in connections:
                    with new_database() as url:
                        costs[f"pandas on {connection}"].append(
                            peers.pandas_to_sql(home / "rides.csv", url, connection)
                        )
            print_side_by_side(f"First ingest of {costs['Lastgood'][0].json['rows']:,} rows, {store}", costs)


if __name__ == "__main__":
    main()
