"""Each file and table has one writer, and a table that someone made beforehand holds each time once."""

import shutil

import boto3
import pandas as pd
import pytest

from tests.outputs.test_outputs import TABLE, declare, forecast, warehouse  # noqa: F401
from tests.sources.test_s3 import server, upload  # noqa: F401
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project, rides
from tests.support.registry import sunday, train


def needs(project, name="bike"):
    return " ".join(project.json("status", name)["needs_a_person"])


def forget(project, *tables):
    with project.ctx().store.write() as connection:
        for table in tables:
            connection.exec_driver_sql(f"DELETE FROM {table}")


@pytest.mark.slow
def test_the_second_pipeline_is_refused_a_file_under_any_spelling_until_the_first_lets_go(bike, server):  # noqa: F811
    def declare_copy(*paths):
        model = {**QUICK_MODEL, "target": "temp", "features": ["hr"]}
        bike.pipeline("copy", source=RIDES_SOURCE, model=model, outputs=[{"path": path} for path in paths])

    def newest(file="out/now.csv"):
        return pd.read_csv(bike.root / file)["prediction"].max()

    declare(bike, *({"path": path} for path in ("out/now.csv", "out/{date}.csv", "s3://landing/{date}.csv")))
    train(bike, 1)
    forecast(bike)
    (bike.root / "link").symlink_to("out")
    declare_copy(f"{bike.root}/data/../out/now.csv", "link/{date}.csv", "s3://landing/2024-03-21.csv")
    bike.json("train", "copy", "--date", sunday(1))
    for _ in ("as recorded", "as 0.2.0 left it"):
        bike.json("forecast", "copy", "--date", "2024-03-21")
        assert needs(bike, "copy").count("The pipeline bike writes there") == 3
        assert newest() > 100 and not (bike.root / "out/2024-03-21.csv").exists()
        forget(bike, "output_claims", "output_files")
    forecast(bike, "2024-03-21")
    assert "is behind" not in needs(bike) and newest("out/2024-03-21.csv") > 100

    (bike.home.pipelines / "bike.yaml").write_text("source: [")
    bike.json("forecast", "copy", "--date", "2024-03-22")
    assert newest() > 100
    (bike.home.pipelines / "bike.yaml").unlink()
    bike.json("forecast", "copy", "--date", "2024-03-22")
    assert "is behind" not in needs(bike, "copy") and newest() < 50


def test_no_file_is_written_over_that_a_person_or_another_output_made(bike, server):  # noqa: F811
    theirs = [bike.root / "budget.csv", bike.root / "2023-01-01.csv"]
    for file in theirs:
        file.write_text("theirs")
    upload("budget.csv", "theirs")
    paths = ["budget.csv", "{date}.csv", "s3://landing/budget.csv", "out/{date}.csv", "./out/2024-03-20.csv"]
    declare(bike, *({"path": path} for path in paths))
    train(bike, 1)
    forecast(bike)
    assert needs(bike).count("this home did not write it") == 3
    assert needs(bike).count("The output to out/{date}.csv writes the same file") == 1
    assert [file.read_text() for file in theirs] == ["theirs"] * 2
    assert boto3.client("s3").get_object(Bucket="landing", Key="budget.csv")["Body"].read() == b"theirs"

    # A moved home keeps its files, also under another spelling.
    moved = Project(shutil.move(bike.root, bike.root.with_name("moved")))
    declare(moved, {"path": "./out/{date}.csv"})
    forecast(moved, "2024-03-21")
    assert "is behind" not in needs(moved) and (moved.root / "out/2024-03-21.csv").exists()


@pytest.mark.parametrize("warehouse", ["sqlite"], indirect=True)
def test_a_clone_of_the_home_is_refused_its_table(bike, warehouse):  # noqa: F811
    declare(bike, TABLE)
    train(bike, 1)
    clone = Project(shutil.copytree(bike.root, bike.root.with_name("clone")))
    forecast(bike)
    forecast(clone, "2024-03-21")
    assert "Another home's pipeline" in needs(clone) and len(warehouse.read()) == 24


@pytest.mark.parametrize("warehouse", ["postgresql"], indirect=True)
@pytest.mark.parametrize("daily", [False, True])
def test_a_table_made_beforehand_holds_each_time_once_in_a_session_outside_utc(bike, warehouse, daily):  # noqa: F811
    warehouse.run(f"ALTER DATABASE {warehouse.engine.url.database} SET timezone = 'America/Denver'")
    kinds = ["timestamp", "text", "date"]
    for kind in kinds:
        warehouse.run(f"CREATE TABLE as_{kind} (time {kind}, prediction real)")
    if daily:
        bike.deliver(rides("2023-06-01").query("hr == 0"))
    outputs = [{**TABLE, "table": f"as_{kind}"} for kind in kinds]
    bike.pipeline(source={**RIDES_SOURCE, "timezone": "Asia/Seoul"}, model=QUICK_MODEL, outputs=outputs)
    train(bike, 1)
    forecast(bike, "2024-03-20")
    forecast(bike, "2024-03-21")
    forget(bike, "output_cursors")
    forecast(bike, "2024-03-22")
    times = pd.date_range("2024-03-19 15:00Z", "2024-03-22 14:00Z", freq="D" if daily else "h").tolist()
    for table in ("as_timestamp", "as_text"):
        assert pd.to_datetime(warehouse.read(table)["time"], utc=True).tolist() == times
    days = warehouse.read("as_date")["time"].astype(str).tolist()
    assert days == (["2024-03-20", "2024-03-21", "2024-03-22"] if daily else [])
    assert ("Make it a timestamp" in needs(bike)) != daily


def test_a_file_that_someone_puts_among_the_dated_ones_is_not_overwritten(bike):
    declare(bike, {"path": "out/{date}.csv"})
    train(bike, 1)
    forecast(bike, "2024-03-20")
    (theirs := bike.root / "out/2024-03-21.csv").write_text("my plan")
    forecast(bike, "2024-03-21")
    assert theirs.read_text() == "my plan"
    assert "out/2024-03-21.csv exists, and this home did not write it" in needs(bike)
    theirs.unlink()
    forecast(bike, "2024-03-21")
    assert len(pd.read_csv(theirs)) == 24
