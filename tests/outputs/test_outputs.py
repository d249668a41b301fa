import io
import sqlite3
import threading
from contextlib import closing

import boto3
import pandas as pd
import pytest
import sqlalchemy as sa

from lastgood import export
from lastgood.examples import roses
from lastgood.pipeline.sections import OUTPUT_FORMATS
from lastgood.store.predictions import output_cursors, prediction_log
from lastgood.store.predictions.output_cursors import Cursor
from tests.sources.test_s3 import server  # noqa: F401
from tests.support import live
from tests.support.databases import free_port
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.live import DAY, today
from tests.support.registry import move_alias, sunday, train

TABLE = {"url": "${WAREHOUSE_URL}", "table": "demand"}


class Warehouse:
    def __init__(self, url):
        self.engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)

    def run(self, statement):
        with self.engine.begin() as connection:
            connection.exec_driver_sql(statement)

    def read(self, table="demand"):
        rows = pd.read_sql(f"SELECT * FROM {table}", self.engine)
        return rows.sort_values(list(rows)[:2], ignore_index=True)


@pytest.fixture(params=["sqlite", "postgresql"])
def warehouse(request, tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/plans.db"
    if request.param != "sqlite":
        url = request.getfixturevalue("postgres").new_database().replace("postgresql", request.param)
    monkeypatch.setenv("WAREHOUSE_URL", url)
    return Warehouse(url)


def declare(project, *outputs, **sections):
    project.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, outputs=list(outputs), **sections)


def forecast(project, day="2024-03-20"):
    return project.json("forecast", "bike", "--date", day)


def test_every_output_follows_each_issue_and_reissue_and_a_rerun_doubles_nothing(bike, warehouse, server):  # noqa: F811
    files = ["out/{name}/{date}.csv", "out/now.parquet", "s3://landing/{name}/{date}.parquet"]
    live.declare(bike, outputs=[TABLE, *({"path": path} for path in files)])
    live.train_two_versions(bike)
    assert not (bike.root / "out").exists()

    def assert_all_hold(version):
        stored = bike.export("forecasts")
        content = boto3.client("s3").get_object(Bucket="landing", Key=f"bike/{today()}.parquet")["Body"].read()
        for rows in (
            warehouse.read(),
            pd.read_csv(bike.root / f"out/bike/{today()}.csv"),
            pd.read_parquet(bike.root / "out/now.parquet"),
            pd.read_parquet(io.BytesIO(content)),
        ):
            assert (len(rows), set(rows["version"]), set(rows["station"])) == (2 * 48, {version}, {"north", "south"})
            assert rows["prediction"].tolist() == pytest.approx(stored["prediction"].tolist())
            assert (pd.to_datetime(rows["time"], utc=True) == pd.to_datetime(stored["time"])).all()
            assert (pd.Timestamp.now("UTC") - pd.to_datetime(rows["issued_at"], utc=True)).max().seconds < 600

    forecast(bike, today())
    assert_all_hold(2)
    written = (bike.root / "out/now.parquet").stat().st_mtime_ns
    forecast(bike, today())
    assert (bike.root / "out/now.parquet").stat().st_mtime_ns == written

    bike.json("rollback", "bike")
    assert_all_hold(1)
    move_alias(bike, 2)
    forecast(bike, today())
    assert_all_hold(2)

    # A crash between the write and the cursor's move.
    with bike.ctx().store.write() as connection:
        connection.exec_driver_sql("DELETE FROM output_cursors")
    forecast(bike, today())
    assert_all_hold(2)

    forecast(bike, today() + DAY)
    assert warehouse.read().groupby(warehouse.read().index // 48)["issued_at"].nunique().tolist() == [1, 1, 1]
    assert len(pd.read_parquet(bike.root / "out/now.parquet")) == 3 * 48
    assert len(pd.read_csv(bike.root / f"out/bike/{today() + DAY}.csv")) == 2 * 48


def test_a_destination_that_is_down_fails_nothing_is_told_once_and_is_caught_up(bike, webhook, monkeypatch, caplog):
    monkeypatch.setenv("WAREHOUSE_URL", f"postgresql://planner:hunter2-x@127.0.0.1:{free_port()}/plans")
    declare(bike, TABLE, {"path": "blocked/{date}.csv"}, {"path": "fine.csv"}, alerts={"notify": [webhook.url]})
    (bike.root / "blocked").write_text("a file where a folder belongs")
    train(bike, 1)
    assert [forecast(bike, day)["rows"] for day in ("2024-03-20", "2024-03-21")] == [24, 24]
    assert len(pd.read_csv(bike.root / "fine.csv")) == 24
    status = bike.run("status", "bike").text
    assert "the table demand is behind" in status and "blocked/{date}.csv is behind" in status
    assert [message["title"] for message in webhook.messages] == ["bike: an output is behind"] * 2
    assert "hunter2" not in status + caplog.text + str(webhook.messages)

    (bike.root / "blocked").unlink()
    monkeypatch.setenv("WAREHOUSE_URL", "sqlite:///plans.db")
    forecast(bike, "2024-03-21")
    assert "is behind" not in bike.run("status", "bike").text
    assert sorted(file.name for file in (bike.root / "blocked").iterdir()) == ["2024-03-20.csv", "2024-03-21.csv"]
    assert len(Warehouse(f"sqlite:///{bike.root}/plans.db").read()) == 48


@pytest.mark.parametrize("warehouse", ["sqlite", "postgresql", "postgresql+psycopg2"], indirect=True)
def test_only_our_own_table_is_changed_and_all_at_once(bike, warehouse):
    warehouse.run("CREATE TABLE demand (time text, prediction real)")
    warehouse.run("INSERT INTO demand VALUES ('theirs', 1)")
    source = {**RIDES_SOURCE, "timezone": "Asia/Seoul"}
    bike.pipeline(source=source, model=QUICK_MODEL, outputs=[TABLE])
    train(bike, 1)
    forecast(bike)
    assert warehouse.read().to_numpy().tolist() == [["theirs", 1]]
    assert "this pipeline did not make it" in bike.run("status", "bike").text

    warehouse.run("DROP TABLE demand")
    forecast(bike, "2024-03-21")
    before = warehouse.read()
    assert before["day"].astype(str).tolist() == ["2024-03-20"] * 24 + ["2024-03-21"] * 24
    assert pd.Timestamp(before["time"][0]) == pd.Timestamp("2024-03-19 15:00Z")

    # The next version's rows are refused after those that they replace have been deleted.
    warehouse.run("CREATE UNIQUE INDEX picky ON demand (version) WHERE version = 2")
    bike.pipeline(source=source, model={**QUICK_MODEL, "quantiles": [0.9]}, outputs=[TABLE])
    train(bike, 2)
    assert forecast(bike, "2024-03-22")["version"] == 2
    pd.testing.assert_frame_equal(warehouse.read(), before)
    warehouse.run("DROP INDEX picky")
    forecast(bike, "2024-03-22")
    assert warehouse.read()["q90"].notna().tolist() == [False] * 48 + [True] * 24

    warehouse.run("DROP TABLE demand")
    forecast(bike, "2024-03-23")
    assert len(warehouse.read()) == 96


def test_no_input_is_written_over(bike, server):  # noqa: F811
    bike.pipeline("other", source={"path": "s3://landing/rides"})
    bike.pipeline("folder", source={"path": "data"})
    places = ["data/rides.csv", "data/new/{date}.csv", "s3://landing/rides/{date}.csv"]
    declare(bike, *({"path": path} for path in places), {"url": "sqlite:///.lastgood/store.db", "table": "plans"})
    before = (bike.root / "data/rides.csv").read_bytes()
    train(bike, 1)
    forecast(bike)
    assert bike.run("status", "bike").out.count("Name a place that Lastgood does not read") == 4
    assert [(file.name, file.read_bytes()) for file in (bike.root / "data").rglob("*.csv")] == [("rides.csv", before)]
    assert boto3.client("s3").list_objects_v2(Bucket="landing")["KeyCount"] == 0


def test_challengers_replays_and_trials_write_nothing(bike):
    declare(bike)
    train(bike, 1)
    declare(bike, gate={"approval": True})
    train(bike, 2)
    forecast(bike)
    ctx = bike.ctx()
    assert prediction_log.history(ctx.store, ctx.pipeline, sunday(0), today(), shadow=True)
    declare(bike, {"path": "out/{date}.csv"}, gate={"approval": True})
    bike.json("replay", "bike", "--from", sunday(3), "--to", sunday(3) + DAY)
    bike.json("try", "bike", "--date", sunday(3), "--set", "model.params.min_samples_leaf=9")
    assert not (bike.root / "out").exists()
    forecast(bike)
    [file] = (bike.root / "out").iterdir()
    assert pd.read_csv(file)["version"].tolist() == [1] * 24


def test_rows_without_a_time_go_out_with_their_key(bike):
    roses.write(bike.home)
    with (bike.home.pipelines / "roses.yaml").open("a") as file:
        file.write('outputs: [{url: "sqlite:///plans.db", table: roses}, {path: "out/{date}.jsonl"}]\n')
    bike.json("train", "roses")
    for _ in range(2):
        bike.json("score", "roses")
    with closing(sqlite3.connect(bike.root / "plans.db")) as database:
        table = database.execute("SELECT rose_id, prediction FROM roses WHERE issued_at IS NOT NULL").fetchall()
    lines = pd.read_json(bike.root / f"out/{today()}.jsonl", lines=True)
    expected = list(bike.export("forecasts", "roses")[["rose_id", "prediction"]].itertuples(index=False, name=None))
    assert table == expected == list(zip(lines["rose_id"], lines["prediction"], strict=True))
    assert len(table) == 30


def test_the_cursor_never_passes_an_issue_that_commits_late(bike, postgres, monkeypatch):
    monkeypatch.setenv("LASTGOOD_DATABASE_URL", postgres.new_database())
    ctx = bike.ctx()
    store = ctx.store
    issue = {"pipeline": "bike", "lead": 1, "late": 0, "version": 1, "run_id": "", "outputs": [], "digest": ""}
    issue |= {"problem": "forecast", "cause": "daily", "day": today()}
    insert, seen = prediction_log.issues.insert().values(**issue, issued_at=sa.func.now()), []
    reader = threading.Thread(target=lambda: seen.append(output_cursors.end(store, ctx.pipeline, Cursor()).position))
    with store.write() as slow:
        slow.execute(insert)
        with store.write() as quick:
            quick.execute(insert)
        reader.start()
        reader.join(0.3)
        assert seen == []
    reader.join()
    assert seen == [2]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"path": "out/"}, "must end in a format"),
        ({"path": "out/{day}.csv"}, "no other braces"),
        ({"path": "postgresql://me:hunter2@db/x.csv"}, "For a database, set `url` and `table`"),
        ({"path": "s3://me:hunter2@plans/x.csv"}, "takes no login"),
        ({"url": "postgresql://me:hunter2@db/x"}, "both `url` and `table`"),
        ({"path": "a.csv", "table": "a"}, "both `url` and `table`"),
        ({"url": "sqlite:///a.db", "table": "a; DROP TABLE b"}, "must be a name"),
    ],
)
def test_a_wrong_output_is_refused_with_the_file(project, output, message):
    declare(project, output)
    outcome = project.run("train", "bike")
    assert outcome.code == 2 and message in outcome.err and "hunter2" not in outcome.text


def test_every_format_of_export_can_be_an_output():
    assert set(OUTPUT_FORMATS) == set(export.WRITERS)
