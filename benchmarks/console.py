"""The time that each view of the console takes, with many simulated daily series and years of forecasts and scores.

python -m benchmarks.console [--runs 5] [--series 1000] [--days 1826]

All rows are ingested, and the last week is forecast and scored. The earlier days get copies of one day's forecast and
scores, since running the loop over years would take far longer than what is measured.
"""

import os
import statistics
import tempfile
import time
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import sqlalchemy as sa
from fastapi.testclient import TestClient

from benchmarks.measure import NAME, lastgood, parser_for, write_pipeline
from lastgood.console.app import create_app, visitor
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.pipeline.load import load
from lastgood.store import incidents, prediction_values, predictions, scores

LAST, TRAINED_ON, DAY = date(2024, 12, 31), 60, timedelta(days=1)
MODEL = {"target": "units", "features": ["size"], "recipe": "plain", "holdout_days": 14, "totals": ["all"]}


def lived_in(home: Path, series: int, days: int) -> PipelineContext:
    random, times = np.random.default_rng(0), pd.date_range(end=LAST, periods=TRAINED_ON + days)
    size = np.tile(random.uniform(20, 200, series).round(), len(times))
    names = np.tile([f"shop {number}" for number in range(series)], len(times))
    rows = pd.DataFrame({"time": times.repeat(series), "shop": names, "size": size, "units": random.poisson(size)})
    rows.loc[(rows["time"] == times[-2]) & (rows["shop"] == "shop 1"), "units"] *= 20
    source = {"path": "rows.parquet", "time": "time", "series": "shop"}
    write_pipeline(
        home, {"source": source, "model": {**MODEL, "estimator": "sklearn.linear_model.Ridge"}, "gate": False}
    )
    rows.to_parquet(home / "rows.parquet")
    for day in times[TRAINED_ON - 1 : TRAINED_ON + 1]:
        lastgood(home, f"train {NAME} --date {day.date()}")
    lastgood(home, f"score {NAME} --date {LAST - 6 * DAY} --to {LAST}")
    ctx = PipelineContext.open(Home(home), load(Home(home), NAME))
    copy_day(ctx, LAST - 6 * DAY, times[TRAINED_ON:-7])
    return ctx


def copy_day(ctx: PipelineContext, original: date, times: pd.DatetimeIndex) -> None:
    issues, by_series = predictions.issues, scores.series_scores
    rows, values = prediction_values.rows, prediction_values.values
    issue = predictions.last_issues(ctx.store, ctx.pipeline, original, original)[original].id
    [score] = scores.read(ctx.store, NAME, original, original)

    def copied(table: sa.Table, where: sa.ColumnElement[bool], **changes: date | datetime | int) -> sa.Insert:
        columns = [column for column in table.c if column.name != "id"]
        chosen = [sa.literal(changes[one.name], one.type) if one.name in changes else one for one in columns]
        return table.insert().from_select(columns, sa.select(*chosen).where(where))

    with ctx.store.write() as connection:
        for moment in times.tz_localize("UTC").to_pydatetime():
            day = moment.date()
            new = connection.scalar(copied(issues, issues.c.id == issue, day=day, origin=day).returning(issues.c.id))
            connection.execute(copied(rows, rows.c.issue == issue, issue=new, time=moment))
            connection.execute(copied(values, values.c.issue == issue, issue=new))
            connection.execute(
                copied(by_series, (by_series.c.pipeline == NAME) & (by_series.c.day == original), day=day)
            )
            scores.append(connection, NAME, [replace(score, day=day, issue=new)])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--days", type=int, default=1826)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ctx = lived_in(Path(folder), options.series, options.days)
        os.environ["LASTGOOD_HOME"] = folder
        app, admin = create_app(), SimpleNamespace(name="admin", may_read=bool, may_edit=bool, paused_dags=set)
        app.dependency_overrides[visitor] = lambda: admin
        first, year = LAST - (options.days - 1) * DAY, LAST - 364 * DAY
        views = {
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
        print("| View | Seconds | CPU seconds |\n|---|---|---|")
        with TestClient(app) as client:
            for label, path in views.items():
                samples = []
                for _ in range(1 + options.runs):  # The first warms the process.
                    started = time.perf_counter(), time.process_time()
                    client.get(f"/{path}").raise_for_status()
                    samples.append((time.perf_counter() - started[0], time.process_time() - started[1]))
                wall, cpu = map(statistics.median, zip(*samples[1:], strict=True))
                print(f"| {label} | {wall:.2f} | {cpu:.2f} |", flush=True)


if __name__ == "__main__":
    main()
