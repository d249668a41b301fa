"""The time that each view of the console takes, with many simulated series and years of forecasts and scores.

python -m benchmarks.console [--runs 3] [--series 1000] [--days 1826] [--cases sqlite postgres hourly]

The last days are forecast and scored. The earlier ones get copies of one day's forecast and scores, since running the
loop over years would take far longer than what is measured. The hourly case, on SQLite, has scores for all days, but
rows and forecasts only for the last weeks, so its figures for longer ranges understate them.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import sqlalchemy as sa
from fastapi.testclient import TestClient

from benchmarks.measure import NAME, lastgood, parser_for, print_header, print_row, write_pipeline
from lastgood.console import report
from lastgood.console.app import create_app
from lastgood.console.visit import visitor
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.pipeline.load import load
from lastgood.store.monitoring import incidents, scores, series_measures
from lastgood.store.predictions import prediction_log, prediction_values
from tests.support.databases import running_postgres

LAST, TRAINED_ON, DAY = date(2024, 12, 31), 45, timedelta(days=1)
MODEL = {"target": "units", "features": ["size"], "recipe": "plain", "holdout_days": 14, "totals": ["all"]}
CASES = {"sqlite": "Daily, SQLite", "postgres": "Daily, Postgres", "hourly": "Hourly, SQLite"}
DAILY_SCORED, HOURLY_SCORED = 7, 21


def lived_in(home: Path, series: int, days: int, *, hourly: bool) -> PipelineContext:
    scored = HOURLY_SCORED if hourly else DAILY_SCORED
    first = LAST - (TRAINED_ON + (scored if hourly else days) - 1) * DAY
    times = pd.date_range(first, LAST + DAY, freq="h" if hourly else "D", inclusive="left")
    random = np.random.default_rng(0)
    size = np.tile(random.uniform(20, 200, series).round(), len(times))
    names = pd.Categorical.from_codes(np.tile(range(series), len(times)), [f"shop {n}" for n in range(series)])
    rows = pd.DataFrame({"time": times.repeat(series), "shop": names, "size": size, "units": random.poisson(size)})
    rows.loc[(rows["time"].dt.normalize() == pd.Timestamp(LAST - DAY)) & (rows["shop"] == "shop 1"), "units"] *= 20
    source = {"path": "rows.parquet", "time": "time", "series": "shop"}
    write_pipeline(
        home, {"source": source, "model": {**MODEL, "estimator": "sklearn.linear_model.Ridge"}, "gate": False}
    )
    rows.astype({"shop": str}).to_parquet(home / "rows.parquet")
    for after in (TRAINED_ON - 1, TRAINED_ON):
        lastgood(home, f"train {NAME} --date {first + after * DAY}")
    original = LAST - (scored - 1) * DAY
    lastgood(home, f"score {NAME} --date {original} --to {LAST}")
    ctx = PipelineContext.open(Home(home), load(Home(home), NAME))
    earlier = pd.date_range(end=original - DAY, periods=days - scored, tz="UTC")
    copy_day(ctx, original, earlier, with_forecast=not hourly)
    return ctx


def copy_day(ctx: PipelineContext, original: date, times: pd.DatetimeIndex, *, with_forecast: bool) -> None:
    issues, rows, values = prediction_log.issues, prediction_values.rows, prediction_values.values
    issue = prediction_log.last_issues(ctx.store, ctx.pipeline, original, original)[original].id
    [score] = scores.read(ctx.store, NAME, original, original)

    def copied(table: sa.Table, where: sa.ColumnElement[bool], **changes: date | datetime | int) -> sa.Insert:
        columns = [column for column in table.c if column.name != "id"]
        chosen = [sa.literal(changes[one.name], one.type) if one.name in changes else one for one in columns]
        return table.insert().from_select(columns, sa.select(*chosen).where(where))

    with ctx.store.write() as connection:
        for number, moment in enumerate(times.to_pydatetime()):
            day = moment.date()
            new = connection.scalar(copied(issues, issues.c.id == issue, day=day, origin=day).returning(issues.c.id))
            if with_forecast:
                connection.execute(copied(rows, rows.c.issue == issue, issue=new, time=moment))
                connection.execute(copied(values, values.c.issue == issue, issue=new))
            for table in (series_measures.series_scores, series_measures.packed_measures):
                its_measures = (table.c.pipeline == NAME) & (table.c.day == original)
                connection.execute(copied(table, its_measures, day=day))
            scores.append(connection, NAME, [replace(score, day=day, issue=new)])
            # As autovacuum would, over the years.
            if connection.dialect.name == "postgresql" and number in (10, len(times) - 1):
                connection.exec_driver_sql("ANALYZE")


def views(ctx: PipelineContext, days: int) -> dict[str, str]:
    first, year = LAST - (days - 1) * DAY, LAST - 364 * DAY
    return {
        "Overview": "",
        "Summary": NAME,
        "Forecast, one series by search": f"{NAME}/forecast?q=shop 7",
        "Forecast, one series, a year": f"{NAME}/forecast?series=shop 7&from={year}",
        "Forecast, one series, all days": f"{NAME}/forecast?series=shop 7&from={first}",
        "Forecast, the total, a year": f"{NAME}/forecast?from={year}",
        "Forecast, the total, all days": f"{NAME}/forecast?from={first}",
        "Incident": f"{NAME}/incidents/{incidents.read(ctx.store, NAME)[-1].id}",
        "Versions": f"{NAME}/versions",
        "Two versions side by side": f"{NAME}/versions/2",
        "Data": f"{NAME}/data",
    }


def timed(work: Callable[[], object], runs: int) -> str:
    """The CPU seconds are this process's. A first call warms it."""
    samples = []
    for _ in range(1 + runs):
        started = time.perf_counter(), time.process_time()
        work()
        samples.append((time.perf_counter() - started[0], time.process_time() - started[1]))
    return medians(samples[1:])


def medians(samples: list[tuple[float, float]]) -> str:
    """Of the seconds and, in brackets, of the CPU seconds."""
    return "{:.2f} ({:.2f})".format(*map(statistics.median, zip(*samples, strict=True)))


def time_views(ctx: PipelineContext, days: int, runs: int) -> dict[str, str]:
    os.environ["LASTGOOD_HOME"] = str(ctx.home.root)
    app, admin = create_app(), SimpleNamespace(name="admin", may_read=bool, may_edit=bool, paused_dags=set)
    app.dependency_overrides[visitor] = lambda: admin
    with TestClient(app) as client:

        def visit(path: str) -> None:
            client.get(f"/{path}").raise_for_status()

        found = {label: timed(partial(visit, path), runs) for label, path in views(ctx, days).items()}
    found["The report file"] = timed(partial(report.render, ctx), runs)
    whole = [lastgood(ctx.home.root, f"report {NAME} --out report.html") for _ in range(runs)]
    return found | {"`lastgood report`, in a new process": medians([(one.seconds, one.cpu_seconds) for one in whole])}


@contextmanager
def on_postgres() -> Iterator[None]:
    with running_postgres() as server:
        os.environ["LASTGOOD_DATABASE_URL"] = server.new_database()
        yield
        del os.environ["LASTGOOD_DATABASE_URL"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--days", type=int, default=1826)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options, columns = parser.parse_args(), []
    for case in options.cases:
        with on_postgres() if case == "postgres" else nullcontext(), tempfile.TemporaryDirectory() as folder:
            ctx = lived_in(Path(folder), options.series, options.days, hourly=case == "hourly")
            columns.append(time_views(ctx, options.days, options.runs))
    print_header("Seconds (CPU seconds)", *(CASES[case] for case in options.cases))
    for label in columns[0]:
        print_row(label, *(column[label] for column in columns))


if __name__ == "__main__":
    main()
