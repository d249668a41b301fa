"""A first ingest of two years of simulated stations, against pandas' `read_csv` and `to_sql`.

python -m benchmarks.ingest [--inputs small city chain] [--stations 1000] [--series 1500] [--runs 3]
    [--stores sqlite postgres]

`small` is 20 stations in a file for each day, and `city` is one file. `chain` is five years of the simulated retail
chain in Parquet, with one more day afterwards. It has no peer, and is run once on SQLite.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import chain, city, peers
from benchmarks.measure import NAME, lastgood, parser_for, print_header, print_row, print_side_by_side, write_pipeline
from tests.support.databases import running_postgres

DAYS = 730
FEW_STATIONS = 20
CHAIN_DAYS = 1820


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


def small(home: Path, options: argparse.Namespace) -> None:
    write_pipeline(home, city.document("data"))
    rows = city.simulate(FEW_STATIONS, DAYS)
    for day in range(DAYS):
        city.deliver(rows, range(day, day + 1), home / f"data/{day}.csv")
    for store in options.stores:
        compare(home, store, options.runs)


def large(home: Path, options: argparse.Namespace) -> None:
    write_pipeline(home, city.document("data/rides.csv"))
    city.deliver(city.simulate(options.stations, DAYS), range(DAYS), home / "data/rides.csv")
    for store in options.stores:
        compare(home, store, options.runs)


def retail(folder: Path, options: argparse.Namespace) -> None:
    """As a folder with a file for every four weeks, and as one file that is written anew each day."""
    days = list(chain.simulate(options.series, CHAIN_DAYS + 1))
    print_header(f"{options.series * CHAIN_DAYS:,} rows", "Seconds", "CPU seconds", "Peak MB")
    for title, path, step in (("A folder", "sales/", 28), ("One file", "sales/0.parquet", len(days))):
        home = folder / str(step)
        write_pipeline(home, chain.DOCUMENT | {"source": chain.DOCUMENT["source"] | {"path": path}})
        for label, count in (("first", CHAIN_DAYS), ("one more day", CHAIN_DAYS + 1)):
            for start in range(0, count, step) if label == "first" else [CHAIN_DAYS // step * step]:
                chain.deliver(days[start : min(start + step, count)], home / f"sales/{start}.parquet")
            cost = lastgood(home, f"ingest {NAME}")
            print_row(f"{title}, {label}", f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.1f}", f"{cost.megabytes:,.0f}")


INPUTS = {"small": small, "city": large, "chain": retail}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--stations", type=int, default=1000)
    parser.add_argument("--series", type=int, default=1500)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    options = parser.parse_args()
    for name in options.inputs:
        with tempfile.TemporaryDirectory() as folder:
            INPUTS[name](Path(folder), options)


if __name__ == "__main__":
    main()
