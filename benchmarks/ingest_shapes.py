"""`lastgood ingest` on simulated sales in each shape and format. At scale 1 there are 50 series for 400 days.

python -m benchmarks.ingest_shapes [--scales 1 20] [--keep FOLDER]
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import chain
from benchmarks.measure import write_pipeline
from benchmarks.timer import Timer, run_cases

SERIES, DAYS = 50, 400
SALES = {"path": "data", "time": "date", "series": ["store", "item"]}
MODEL = {"target": "units", "features": ["price", "promotion"]}


def shapes(folder: Path, scale: int) -> None:
    """The first ingest of each, and for a growing file the next day's."""
    days = list(chain.simulate(SERIES * scale, DAYS, seed=scale))
    rows = pd.concat(days, ignore_index=True)

    def home(name: str, source: dict, model: dict = MODEL) -> Timer:
        write_pipeline(folder / name, {"source": SALES | source, "model": model})
        (folder / name / "data").mkdir()
        return Timer(folder / name)

    def daily_files(label: str, ending: str, write: Callable[[pd.DataFrame, Path], object]) -> None:
        timer = home(label, {})
        for number, day in enumerate(days):
            write(day, timer.home / f"data/{number:03}.{ending}")
        timer.command("ingest NAME", f"`ingest`, {DAYS} files: {label}")

    daily_files("CSV", "csv", lambda day, file: day.to_csv(file, index=False))
    daily_files("decimal commas", "csv", lambda day, file: day.to_csv(file, index=False, sep=";", decimal=","))
    daily_files("NA cells", "csv", lambda day, file: day.replace({"units": {3: None}}).to_csv(file, na_rep="NA"))
    daily_files("Parquet", "parquet", lambda day, file: day.to_parquet(file))
    for ending, write in {
        "csv": lambda some, file: some.to_csv(file, index=False),
        "parquet": lambda some, file: some.to_parquet(file, row_group_size=100_000),
        "jsonl": lambda some, file: some.to_json(file, orient="records", lines=True, date_format="iso"),
    }.items():
        timer = home(f"one {ending}", {"path": f"data/sales.{ending}"})
        for label, some in (("first", rows[: -len(days[-1])]), ("a day more", rows)):
            write(some, timer.home / f"data/sales.{ending}")
            timer.command("ingest NAME", f"`ingest`, one .{ending} file, {label}")
    timer.command("ingest NAME --undo")

    timer = home("wide", {"layout": "wide", "series": "series"}, {"target": "units"})
    wide = rows.pivot(index=["store", "item"], columns="date", values="units").rename(columns=lambda day: day.date())
    wide.set_axis(wide.index.map("-".join)).rename_axis("series").to_csv(timer.home / "data/wide.csv")
    timer.command("init data/wide.csv --name other --target units", "`init`, a column for each date")
    timer.command("ingest NAME", "`ingest`, a column for each date")

    timer = home("events", {"frequency": "1d", "aggregate": {"orders": "count"}}, {"target": "orders"})
    events = rows.loc[rows.index.repeat(rows["units"].astype(int)), ["date", "store", "item", "price"]]
    events["date"] += pd.to_timedelta(np.random.default_rng(0).integers(86_400, size=len(events)), unit="s")
    events.sort_values("date").to_csv(timer.home / "data/log.csv", index=False)
    timer.command("ingest NAME", "`ingest`, a log of events")


if __name__ == "__main__":
    run_cases(__doc__, [shapes])
