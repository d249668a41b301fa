"""The daily run of a simulated retail chain in its steady state, and what reads its forecasts.

python -m benchmarks.retail_daily [--series 30000] [--days 150] [--home FOLDER] [--only-daily]

A run ingests a day of sales and a planned day, scores the 28 issues of the day that ended, runs the alarm against 91
days, and issues 28 days with their totals. The earlier issues and days are copies, which cost the same to read as real
ones. `--home` keeps the trained home there, to start from the next time.
"""

import argparse
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import pandas as pd

from benchmarks import chain
from benchmarks.aged import open_context
from benchmarks.measure import NAME, lastgood, print_header, print_row, write_pipeline
from lastgood.context import PipelineContext
from lastgood.ingest.given.rows import RowReader
from lastgood.outputs.relay import write_output
from lastgood.pipeline.sections import output_names
from lastgood.serve.bodies import RequestRows
from lastgood.serve.follower import Deployment
from lastgood.serve.forecasts import StoredForecasts, read_future, what_if
from lastgood.steps import predict
from lastgood.steps.daily import health
from lastgood.steps.daily.runs import run_of
from lastgood.steps.daily.score import score
from lastgood.steps.ingest import ingest
from lastgood.steps.release.aliases import resolve_production
from lastgood.store.monitoring import series_measures
from lastgood.store.predictions import prediction_values
from lastgood_core.calendar import DAY, day_number
from lastgood_scoring.measures import Matched, measure
from lastgood_scoring.record import BASELINE_DAYS
from lastgood_training import totals
from lastgood_training.dataset import text_codes

RUNS = 3
OUTPUTS = {
    "Parquet": {"path": "out/{date}.parquet"},
    "a SQLite table": {"url": "sqlite:///out/plans.db", "table": "plans"},
}


def train(home: Path, days: list[pd.DataFrame], known: int) -> None:
    write_pipeline(home, chain.DOCUMENT)
    chain.deliver(days[:known], home / "sales" / "history.parquet")
    chain.deliver(days[known : known + chain.HORIZON], home / "sales" / "plan.parquet", planned=True)
    lastgood(home, f"train {NAME} --date {chain.day(known)}")


def reach_steady_state(ctx: PipelineContext, days: list[pd.DataFrame], known: int) -> None:
    """Give the next days their issues from every earlier origin, and the alarm a full baseline."""
    origin, loaded = chain.day(known), resolve_production(ctx).loaded
    frame = predict.predict_due(ctx, loaded, [origin])
    sums = totals.add_up(loaded.model.metadata, frame)
    frame = frame.drop(columns=list(map(totals.column_of, loaded.model.metadata.totals)))
    near = frame[frame["lead"] <= RUNS]
    for back in range(chain.HORIZON - 1, -1, -1):
        some = near[near["lead"] + back <= chain.HORIZON] if back else frame
        some = some.assign(origin=origin - back * DAY, lead=some["lead"] + back)
        prediction_values.save_forecast(ctx.store, predict.issuer(ctx, loaded, "daily"), ctx.calendar, some, sums)
    first = frame[frame["lead"] == 1]
    codes, names = text_codes(first["series"])
    outputs = [first[name].to_numpy() for name in ("prediction", "lower", "upper")]
    for number in range(max(known - BASELINE_DAYS, 0), known):
        day, actual = chain.day(number), days[number]["units"].to_numpy(dtype=float)
        matched = Matched(names, codes * 0 + day_number(day), codes, codes * 0, actual[codes], *outputs)
        measured = measure(matched, loaded.model.metadata.grid, by_series=True)
        with ctx.store.write() as connection:
            series_measures.replace_measures(
                connection, NAME, ctx.settings.predicts, loaded.ref.run_id, [day], measured
            )


def deliver(home: Path, days: list[pd.DataFrame], number: int) -> None:
    chain.deliver([days[number]], home / "sales" / f"{chain.day(number)}.parquet")
    chain.deliver([days[number + chain.HORIZON]], home / "sales" / f"plan-{chain.day(number)}.parquet", planned=True)


def store_megabytes(home: Path) -> float:
    return sum(file.stat().st_size for file in (home / ".lastgood").glob("store.db*") if file.is_file()) / 1e6


def command(home: Path, words: str, label: str = "") -> None:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = lastgood(home, words)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print_row(label or f"`lastgood {words}`", f"{seconds:.1f}", f"{cost.megabytes:,.0f}")


def warm(home: Path, label: str, work: Callable[[PipelineContext], object]) -> None:
    """With a context of its own and the libraries loaded, as a task has on a worker."""
    started = time.process_time()
    work(open_context(home))
    print_row(label, f"{time.process_time() - started:.2f}", "")


def tasks(home: Path, number: int) -> None:
    day = chain.day(number)
    warm(home, "Task `extract`", ingest)
    warm(home, "Task `validate`", lambda ctx: run_of(ctx).validate(day))
    warm(home, "Task `score`", lambda ctx: (score(ctx, resolve_production(ctx), [day]), health.watch(ctx)))
    warm(home, "Task `forecast`", lambda ctx: run_of(ctx).issue(resolve_production(ctx), day + DAY))


def readers(home: Path, days: list[pd.DataFrame], number: int) -> None:
    for table in ("forecasts", "totals", "leads"):
        command(home, f"export {NAME} {table} --out {table}.parquet")
    command(home, f"export {NAME} forecasts --out forecasts.csv")
    command(home, f"status {NAME}")
    served, ctx = StoredForecasts(), open_context(home)
    loaded = resolve_production(ctx).loaded
    deployment = Deployment(ctx, loaded, RowReader.open(ctx, loaded.model.metadata))
    for label in ("GET forecast of one series, first", "GET forecast of one series, again"):
        warm(home, label, lambda _: served.read(deployment, ["S0/I00000"], None, None))
    warm(home, "GET forecast of all series", lambda _: msgspec.json.encode(served.read(deployment, [], None, None)))
    asked = {"rows": [{"date": str(chain.day(number)), "series": "S0/I00000", "price": 1.0}]}
    body = msgspec.json.encode(asked)
    warm(home, "POST what if, for one row", lambda _: what_if(deployment, read_future(deployment, RequestRows(body))))
    # An output's first write catches up on all issues, so the one that is timed is the next day's.
    write_pipeline(home, {**chain.DOCUMENT, "outputs": list(OUTPUTS.values())})
    deliver(home, days, number)
    ctx = open_context(home)
    names = list(output_names(ctx.pipeline.outputs))
    for name in names:
        write_output(ctx, name)
    ingest(ctx)
    run_of(ctx).issue(resolve_production(ctx), chain.day(number + 1))
    for label, name in zip(OUTPUTS, names, strict=True):
        warm(home, f"A day's output to {label}", partial(write_output, name=name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=int, default=30_000)
    parser.add_argument("--days", type=int, default=150)
    parser.add_argument("--home", type=Path)
    parser.add_argument("--only-daily", action="store_true")
    options = parser.parse_args()
    known = options.days
    days = list(chain.simulate(options.series, known + chain.HORIZON + RUNS))
    with tempfile.TemporaryDirectory() as folder:
        trained = options.home or Path(folder) / "trained"
        if not trained.exists():
            train(trained.resolve(), days, known)
        home = shutil.copytree(trained, Path(folder) / "home")
        lastgood(home, f"status {NAME}")  # Points MLflow at the copy.
        reach_steady_state(open_context(home), days, known)
        print_header(f"{options.series:,} series, {chain.HORIZON} days ahead", "CPU s", "Peak MB")
        deliver(home, days, known)
        size = store_megabytes(home)
        command(home, f"score {NAME} --date {chain.day(known)}", "`lastgood score`")
        growth = store_megabytes(home) - size
        deliver(home, days, known + 1)
        tasks(home, known + 1)
        if not options.only_daily:
            readers(home, days, known + 2)
    print(f"\nThe store grew by {growth:.0f} MB in a day.")


if __name__ == "__main__":
    main()
