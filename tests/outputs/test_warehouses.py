"""SQL outputs on four real databases, with few rights, and compiled for three that cannot be run here."""

import secrets
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from lastgood.outputs import statements
from tests.outputs.test_outputs import TABLE, Warehouse, declare, forecast
from tests.support.databases import mariadb  # noqa: F401
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import train

LONG = "a complaint about the delivery, which came far too late for "
CLASSES = ["Lost", "lost", f"{LONG}Christmas", f"{LONG}Easter", '100% "süß" жалоба']


@pytest.fixture
def warehouse(request, tmp_path, monkeypatch):
    url = f"{request.param}:///{tmp_path}/plans.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    elif request.param == "mariadb":
        server, name = request.getfixturevalue("mariadb"), f"test_{secrets.token_hex(6)}"
        Warehouse(server).run(f"CREATE DATABASE {name} CHARACTER SET latin1")
        url = f"{server}/{name}"
    monkeypatch.setenv("WAREHOUSE_URL", url)
    return Warehouse(url)


def on(*kinds):
    return lambda test: pytest.mark.slow(pytest.mark.parametrize("warehouse", kinds, indirect=True)(test))


def assert_holds_the_forecasts(bike, warehouse, count):
    rows, stored = warehouse.read().sort_values("time"), bike.export("forecasts")
    assert "output" not in " ".join(bike.json("status", "bike")["needs_a_person"])
    assert len(rows) == count and rows["prediction"].tolist() == pytest.approx(stored["prediction"].tolist())
    assert pd.to_datetime(rows["time"], utc=True).tolist() == pd.to_datetime(stored["time"], utc=True).tolist()


@on("duckdb", "mariadb")
def test_a_reissue_replaces_its_rows_and_a_new_quantile_gets_a_column(bike, warehouse):
    source = {**RIDES_SOURCE, "timezone": "Asia/Seoul"}
    bike.pipeline(source=source, model=QUICK_MODEL, outputs=[TABLE])
    train(bike, 1)
    forecast(bike)
    forecast(bike, "2024-03-21")
    bike.pipeline(source=source, model={**QUICK_MODEL, "quantiles": [0.9]}, outputs=[TABLE])
    train(bike, 2)
    forecast(bike, "2024-03-22")
    assert_holds_the_forecasts(bike, warehouse, 72)
    assert warehouse.read()["q90"].notna().tolist() == [False] * 48 + [True] * 24
    with bike.ctx().store.write() as connection:  # As after a crash before the cursor moved.
        connection.exec_driver_sql("DELETE FROM output_cursors")
    forecast(bike, "2024-03-23")
    assert_holds_the_forecasts(bike, warehouse, 96)


@on("postgresql", "mariadb")
def test_a_login_that_may_only_change_rows_fills_the_columns_that_the_owner_made(bike, warehouse, monkeypatch):
    login = f"writer_{secrets.token_hex(4)}"
    whom = login if warehouse.engine.name == "postgresql" else f"{login}@localhost"
    warehouse.run(f"CREATE USER {whom}")
    warehouse.run("CREATE TABLE demand (time timestamp, prediction real)")
    warehouse.run(f"GRANT SELECT, INSERT, DELETE ON demand TO {whom}")
    monkeypatch.setenv("WAREHOUSE_URL", str(warehouse.engine.url.set(username=login)))
    declare(bike, TABLE)
    train(bike, 1)
    forecast(bike)
    assert "refused to add the columns series, version" in " ".join(bike.json("status", "bike")["needs_a_person"])
    warehouse.run("ALTER TABLE demand ADD COLUMN version int, ADD COLUMN series text")
    for day in ("2024-03-20", "2024-03-21", "2024-03-21"):
        forecast(bike, day)
    assert_holds_the_forecasts(bike, warehouse, 48)
    assert list(warehouse.read()) == ["time", "prediction", "version", "series"]
    assert not sa.inspect(warehouse.engine).get_indexes("demand")


@on("postgresql")
def test_a_table_under_a_publication_takes_further_issues(bike, warehouse):
    warehouse.run("CREATE PUBLICATION everything FOR ALL TABLES")
    declare(bike, TABLE)
    train(bike, 1)
    for day in ("2024-03-20", "2024-03-21"):
        forecast(bike, day)
    assert_holds_the_forecasts(bike, warehouse, 48)


@on("sqlite", "postgresql", "duckdb", "mariadb")
def test_each_class_has_a_column_of_its_own_whatever_its_name(project, warehouse):
    sizes = np.arange(400) % 5
    kinds = np.where(np.arange(400) % 7 > 4, np.random.default_rng(0).integers(5, size=400), sizes)
    rows = pd.DataFrame({"id": range(400), "size": sizes, "kind": np.array(CLASSES)[kinds]})
    source = {"path": "tickets.csv", "key": "id", "spellings": "keep"}
    model = {"target": "kind", "task": "classification", "features": ["size"]}
    project.pipeline(source=source, model=model | {"estimator": "sklearn.tree.DecisionTreeClassifier"}, outputs=[TABLE])
    for count in (405, 410):
        waiting = pd.DataFrame({"id": range(400, count), "size": np.arange(400, count) % 5})
        pd.concat([rows, waiting]).to_csv(project.root / "tickets.csv", index=False)
        if count == 405:
            project.json("train", "bike")
        project.json("score", "bike")
    written = warehouse.read()
    likeliest = written.filter(like="probability_").idxmax(axis=1).groupby(written["prediction"]).unique()
    assert len(written) == 10 and sorted(likeliest.index) == sorted(CLASSES)
    assert likeliest.explode().nunique() == len(likeliest.explode()) == len(written.filter(like="probability_").columns)


@given(st.lists(st.builds(str.__mul__, st.text("aAü", min_size=1, max_size=2), st.sampled_from([1, 40])), unique=True))
def test_names_are_short_distinct_and_stay_with_their_columns(fields):
    names = statements.column_names(fields, ())
    assert len({name.lower() for name in names}) == len(fields)
    assert all(len(name.encode()) <= 63 for name in names)
    assert statements.column_names(fields[::-1], names) == names[::-1]
    assert [statements.column_names([field], names)[0] for field in fields] == names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "columns", "adding", "parameters"),
    [
        ("snowflake", "time TIMESTAMP_TZ, series TEXT, mean DOUBLE", "ADD COLUMN q90 DOUBLE", 10_000),
        ("bigquery", "`time` TIMESTAMP, `series` STRING, `mean` FLOAT64", "ADD COLUMN `q90` FLOAT64", 10_000),
        ("mssql", "time DATETIMEOFFSET NULL, series NVARCHAR(max) NULL, mean DOUBLE PRECISION NULL", "ADD q90", 2_100),
    ],
)
def test_the_statements_compile_for_other_warehouses(name, columns, adding, parameters):
    dialect, days = sa.make_url(f"{name}://").get_dialect()(), [datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2, 3)]

    def sql(statement):
        return " ".join(str(statement.compile(dialect=dialect)).split())

    rows = pa.table({"time": days * 2000, "series": ["a"] * 6000, "mean": [1.0] * 6000})
    fields = [sa.Column(one.name, statements.sql_type(one.type)) for one in rows.schema]
    table = sa.Table("demand", sa.MetaData(), *fields, schema="plans")
    assert f"( {columns} )" in sql(sa.schema.CreateTable(table))
    inserts = [one.compile(dialect=dialect) for one in statements.inserts(table, rows, dialect)]
    assert sum(len(one.params) for one in inserts) == 18_000 and max(len(one.params) for one in inserts) <= parameters
    table.append_column(sa.Column("q90", statements.sql_type(pa.float64())))
    assert adding in sql(statements.AddColumn(table.c.q90))
    [together], [whole] = statements.deletes(table, [days[:2], days[1:]]), statements.deletes(table, None)
    assert list(together.compile(dialect=dialect).params.values()) == [days[0], days[2]] and " WHERE " in sql(whole)
