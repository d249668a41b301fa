"""Daily work in a home with five years of days and 1,000 versions, beside one with four months and one version.

python -m benchmarks.aged [--runs 7] [--stations 20] [--versions 1000] [--horizon 1] [--postgres] [--only-warm]

Each day is a file of its own, and every ten days one simulated station goes dead for an afternoon and evening. The old
home has scored all its days. Its earlier versions are entries in MLflow and the ledger that share one fit's files. With
`--horizon`, every day has that many issues, all but one of them copies. Warm figures are CPU seconds, Postgres's
included, and the commands' are wall time.
"""

import os
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import sqlalchemy as sa

from benchmarks import city
from benchmarks.measure import NAME, Cost, lastgood, parser_for, print_header, print_row, typical, write_pipeline
from lastgood.console.report import render
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.pipeline.load import load
from lastgood.steps.daily import health
from lastgood.steps.daily.runs import run_of
from lastgood.steps.daily.score import score
from lastgood.steps.ingest import ingest
from lastgood.steps.release.aliases import resolve_production
from lastgood.store.monitoring import incidents
from lastgood.store.predictions import prediction_log
from lastgood.store.versions import evidence, ledger, version_records
from lastgood_core.calendar import DAY
from tests.support.databases import running_postgres

TRAINED_ON, YOUNG, OLD = 60, 120, 60 + 1826


def with_outages(rows: pd.DataFrame) -> pd.DataFrame:
    days, codes = (rows["time"] - rows["time"].iloc[0]).dt.days, rows["station"].cat.codes
    dead = (days % 10 == 0) & (codes == days // 10 % (codes.max() + 1)) & (rows["time"].dt.hour >= 12)
    return rows.assign(rides=rows["rides"].mask(dead, 0))


def deliver(home: Path, rows: pd.DataFrame, number: int) -> None:
    city.deliver(rows, range(number, number + 1), home / "data" / f"{city.day(number)}.csv")


def open_context(home: Path) -> PipelineContext:
    return PipelineContext.open(Home(home), load(Home(home), NAME))


def lived_in(home: Path, rows: pd.DataFrame, days: int, version_count: int, horizon: int) -> None:
    document = city.document("data")
    write_pipeline(home, {**document, "model": {**document["model"], "horizon": f"{horizon}d"}})
    for number in range(OLD - days, OLD):
        deliver(home, rows, number)
    first = city.day(OLD - days + TRAINED_ON)
    lastgood(home, f"train {NAME} --date {first}")
    add_versions(open_context(home), version_count - 1)
    lastgood(home, f"score {NAME} --date {first} --to {city.day(OLD - 1)}")
    if horizon > 1:
        run_of(ctx := open_context(home)).issue(resolve_production(ctx), city.day(OLD))
        add_issues(ctx, horizon - 1)


def add_issues(ctx: PipelineContext, count: int) -> None:
    """Copy each day's issue as if from that many earlier origins, with its values and its errors."""
    issues = prediction_log.issues
    with ctx.store.write() as connection:
        originals = connection.execute(sa.select(issues).order_by(issues.c.id)).mappings().all()
        copies = [
            {
                **one,
                "origin": one["origin"] - back * DAY,
                "as_of": one["origin"] - back * DAY,
                "lead": one["lead"] + back,
                "rows_of": one["rows_of"] or one["id"],
            }
            for one in originals
            for back in range(count, 0, -1)
        ]
        connection.execute(issues.insert(), [{name: one[name] for name in one if name != "id"} for one in copies])
        of_copies = f"i.id > {originals[-1]['id']} ORDER BY 1, 2, 3"
        connection.exec_driver_sql(
            "INSERT INTO prediction_values SELECT i.id, name, position, value, text FROM prediction_issues i"
            f" JOIN prediction_values v ON v.issue = i.rows_of WHERE {of_copies}"
        )
        connection.exec_driver_sql(
            "INSERT INTO metrics SELECT scoring, i.id, name, i.version, i.lead, value FROM metrics m"
            f" JOIN prediction_issues i ON m.issue = i.rows_of WHERE {of_copies}"
        )
    if not ctx.store.is_sqlite:  # As autovacuum would have, over the years.
        with ctx.store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
            connection.exec_driver_sql("CHECKPOINT")


def add_versions(ctx: PipelineContext, count: int) -> None:
    [record], [move] = version_records.by_run(ctx.store, NAME).values(), ledger.read(ctx.store, NAME).entries
    with ctx.registry.write() as client:
        model, run = client.get_model_version(NAME, "1"), client.get_run(record.run_id)
        for version in range(2, count + 2):
            tags = model.tags | {"fingerprint": f"{version:016}"}
            run_id = client.create_run(run.info.experiment_id, tags=run.data.tags | tags).info.run_id
            client.set_terminated(run_id)
            client.create_model_version(NAME, model.source, run_id, tags, await_creation_for=0)
            client.set_registered_model_alias(NAME, "production", str(version))
            version_records.add(ctx.store, NAME, replace(record, version=version, run_id=run_id))
            move = replace(move, before=move.after, after=version_records.VersionRef(version, run_id))
            ledger.append(ctx.store, NAME, move)
        # Where a retrain would have left them, for the first score to compare with.
        if count:
            evidence.put(ctx.store, run_id, "holdout", ctx.registry.holdout(record.run_id).to_parquet())


def daily_tasks(home: Path, number: int) -> None:
    """What the daily DAG's tasks do, on a worker that has the libraries loaded."""
    day = city.day(number)
    ingest(open_context(home))
    run_of(open_context(home)).validate(day)
    score(ctx := open_context(home), resolve_production(ctx), [day])
    health.watch(ctx)
    run_of(ctx := open_context(home)).issue(resolve_production(ctx), city.day(number + 1))


def cpu_seconds(postgres: psutil.Process | None) -> float:
    server = [postgres, *postgres.children()] if postgres else []
    return time.process_time() + sum(sum(one.cpu_times()[:4]) for one in server if one.is_running())


def main() -> None:
    parser = parser_for(__doc__, runs=7)
    parser.add_argument("--stations", type=int, default=20)
    parser.add_argument("--versions", type=int, default=1000)
    parser.add_argument("--horizon", type=int, default=1)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--only-warm", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(running_postgres()) if options.postgres else None
        process = server and psutil.Process(int((server.folder / "data" / "postmaster.pid").read_text().split()[0]))
        young, old = folder / "young", folder / "old"
        stores = {home: server.new_database() if server else "" for home in (young, old)}

        def timed(work, *arguments) -> Cost:
            started = cpu_seconds(process)
            work(*arguments)
            return Cost(cpu_seconds(process) - started, 0)

        rows = with_outages(city.simulate(options.stations, OLD + 2 * options.runs))
        for home, days, version_count in ((young, YOUNG, 1), (old, OLD, options.versions)):
            os.environ["LASTGOOD_DATABASE_URL"] = stores[home]
            lived_in(home, rows, days, version_count, options.horizon)
        costs = defaultdict(lambda: defaultdict(list))
        for number in range(OLD, OLD + 2 * options.runs, 2):
            for home in (young, old):
                os.environ["LASTGOOD_DATABASE_URL"] = stores[home]
                deliver(home, rows, number)
                if options.only_warm:
                    daily_tasks(home, number)
                else:
                    costs["score, of a new day"][home].append(lastgood(home, f"score {NAME} --date {city.day(number)}"))
                deliver(home, rows, number + 1)
                costs["The same in a warm worker"][home].append(timed(daily_tasks, home, number + 1))
                if not options.only_warm:
                    costs["The report in a warm process"][home].append(timed(render, open_context(home)))
                    for command in ("status", "report"):
                        costs[command][home].append(lastgood(home, f"{command} {NAME}"))
        known = len(incidents.read(open_context(old).store, NAME))
    print_header("Median s", "Young", f"Old, with {options.versions:,} versions and {known} incidents", "Ratio")
    for label, by_home in costs.items():
        before, after = (typical(each).seconds for each in by_home.values())
        print_row(label, f"{before:.2f}", f"{after:.2f}", f"{after / before:.2f}")


if __name__ == "__main__":
    main()
