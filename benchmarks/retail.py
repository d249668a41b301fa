"""Five years of a simulated retail chain: `lastgood train` against mlforecast's fit, and the next four weeks' error.

python -m benchmarks.retail [--series 30000] [--no-peer] [--no-ingest] [--keep FOLDER]

Lastgood's time is the whole command: reading the store, two fits, the holdout, the registry and the gate. mlforecast's
is its `fit` alone, which takes about 16 GB at the default size. Both are CPU seconds. `--no-ingest` writes the days
straight into the table that retrains read, which saves the time and the disk of `data_NAME` at larger sizes.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from benchmarks import chain, peers
from benchmarks.measure import NAME, lastgood, print_header, print_row, run, write_pipeline
from lastgood.home import Home
from lastgood.store import packed
from lastgood.store.data.published import published_days
from lastgood.store.database import Store

DAYS = 1820


def build(home: Path, series: int, *, ingest: bool) -> None:
    write_pipeline(home, chain.DOCUMENT)
    days = chain.simulate(series, DAYS + chain.HORIZON)
    for month in range(DAYS // 28) if ingest else ():
        chain.deliver(list(itertools.islice(days, 28)), home / "sales" / f"{month:02}.parquet")
    if not ingest:
        chain.deliver([next(days)], home / "sales" / "first.parquet")
    cost = lastgood(home, f"ingest {NAME}")
    if ingest:
        print(f"The first ingest took {cost.cpu_seconds:.0f} CPU seconds and {cost.megabytes:,.0f} MB.")
    else:
        publish(home, itertools.islice(days, DAYS - 1))
    future = list(days)
    chain.deliver(future, home / "planned.parquet", planned=True)
    chain.deliver(future, home / "actual.parquet")


def publish(home: Path, days: Iterator[pd.DataFrame]) -> None:
    """Each day as a copy of the one that was ingested, with its own time and values."""
    with Store.open(Home(home).database_url).write() as connection:
        first = connection.execute(sa.select(published_days)).one()
        table = pa.ipc.open_stream(first.content).read_all()
        for rows in days:
            for name, values in {"time": rows["date"], **rows[["price", "promotion", "units"]]}.items():
                place = table.schema.get_field_index(name)
                table = table.set_column(place, name, pa.array(values).cast(table.schema.types[place]))
            day = {"day": rows["date"][0].date(), "content": packed.pack(table)}
            connection.execute(published_days.insert(), first._asdict() | day)


def errors(forecast: pd.DataFrame, actual: pd.DataFrame) -> tuple[str, str]:
    misses = forecast["prediction"].to_numpy() - actual["units"].to_numpy()
    return f"{abs(misses).mean():.4f}", f"{(misses**2).mean() ** 0.5:.3f}"


def main(home: Path, options: argparse.Namespace) -> None:
    if not (home / "actual.parquet").exists():
        build(home, options.series, ingest=not options.no_ingest)
    actual, day = pd.read_parquet(home / "actual.parquet"), chain.day(DAYS)
    cost = lastgood(home, f"train {NAME} --date {day}")
    print(f"The retrain took {cost.seconds:.0f} seconds on the clock.")
    print_header(f"{options.series * DAYS:,} rows", "CPU seconds", "Peak MB", "MAE", "RMSE")
    if options.no_ingest:
        print_row("Lastgood", f"{cost.cpu_seconds:.0f}", f"{cost.megabytes:,.0f}", "", "")
        return
    (home / "sales" / "planned.parquet").write_bytes((home / "planned.parquet").read_bytes())
    lastgood(home, f"forecast {NAME} --date {day}")
    lastgood(home, f"export {NAME} forecasts --out ours.parquet")
    (home / "sales" / "planned.parquet").unlink()
    ours = pd.read_parquet(home / "ours.parquet").sort_values(["time", "series"])
    print_row("Lastgood", f"{cost.cpu_seconds:.0f}", f"{cost.megabytes:,.0f}", *errors(ours, actual))
    if not options.no_peer:
        files = home / "sales", home / "planned.parquet", home / "theirs.parquet"
        # With one thread, as Lastgood's fits have, no CPU time goes to threads that wait.
        peer = run(peers.python(), peers.HERE / "chain_forecaster.py", *files, OMP_NUM_THREADS="1")
        seconds = f"{peer.json['seconds']:.0f} ({peer.json['seconds'] / cost.cpu_seconds:.1f}×)"
        print_row("mlforecast", seconds, f"{peer.megabytes:,.0f}", *errors(pd.read_parquet(files[2]), actual))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=int, default=30_000)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--no-ingest", action="store_true")
    parser.add_argument("--keep", type=Path, help="build the home here, and keep it")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main((chosen.keep or Path(folder)).absolute(), chosen)
