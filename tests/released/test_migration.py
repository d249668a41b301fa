"""Analysts' SQL gives the same rows after a released store is migrated as it gave before."""

import json
import os
import secrets

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

DOCUMENTED = ("scores", "forecasts", "forecast_issues", "predictions", "versions", "ledger", "series_scores")


def engine_of(url):
    return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)


def rows_of(engine, query):
    """As the driver gives them. SQLite keeps JSON as text, whose spacing means nothing."""
    with engine.connect() as connection:
        rows = connection.execute(sa.text(query)).mappings().all()
    parsed = [{name: _parsed(name, value) for name, value in row.items()} for row in rows]
    return sorted(parsed, key=repr)


def _parsed(name, value):
    return json.loads(value) if name in ("inputs", "outputs") and isinstance(value, str) else value


def copy_to_postgres(sqlite, postgres):
    """Build the same revision there and copy the rows in, as if the release had written them."""
    [revision] = rows_of(sqlite, "SELECT version_num FROM lastgood_revision")
    config, source, target = Config(), sa.MetaData(), sa.MetaData()
    config.set_main_option("script_location", "lastgood.store:migrations")
    with sqlite.connect() as old, postgres.begin() as new:
        new.exec_driver_sql("SET TIME ZONE 'UTC'")
        config.attributes["connection"] = new
        command.upgrade(config, revision["version_num"])
        target.reflect(new)
        for name in target.tables.keys() - {"lastgood_revision"}:
            if rows := old.execute(sa.Table(name, source, autoload_with=old).select()).mappings().all():
                new.execute(target.tables[name].insert(), rows)
            if "id" in target.tables[name].c:
                new.exec_driver_sql(f"SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}")


@pytest.fixture
def store(released, either_store):
    """The released store, not yet migrated."""
    sqlite = engine_of(f"sqlite:///{released.home.state / 'store.db'}")
    if either_store == "sqlite":
        return sqlite
    postgres = engine_of(os.environ["LASTGOOD_DATABASE_URL"])
    copy_to_postgres(sqlite, postgres)
    return postgres


def test_the_old_columns_hold_the_same_rows(released, store):
    columns = {name: [f'"{column["name"]}"' for column in sa.inspect(store).get_columns(name)] for name in DOCUMENTED}
    queries = {name: f"SELECT {', '.join(columns[name])} FROM {name}" for name in DOCUMENTED}
    before = {name: rows_of(store, query) for name, query in queries.items()}
    released.json("history", "bike")
    assert sa.inspect(store).has_table("scorings")
    for name, query in queries.items():
        assert rows_of(store, query) == before[name] != [], name


def test_new_issues_get_fresh_ids(released, store):
    query = "SELECT id, day, version FROM forecast_issues"
    before = rows_of(store, query)
    released.json("forecast", "bike", "--date", "2024-03-09")
    [new] = [row for row in rows_of(store, query) if row not in before]
    assert new["id"] > max(row["id"] for row in before)
    assert len(rows_of(store, f"SELECT time FROM forecasts WHERE issue = {new['id']}")) == 48


@pytest.mark.parametrize("either_store", ["postgres"], indirect=True)
def test_an_analysts_view_and_grant_survive_and_show_new_scores(released, store):
    analyst = f"analyst_{secrets.token_hex(4)}"
    with store.begin() as connection:
        connection.exec_driver_sql("CREATE VIEW errors AS SELECT day, version, mae, scored_rows FROM scores")
        connection.exec_driver_sql(f"CREATE ROLE {analyst} LOGIN; GRANT SELECT ON scores, errors TO {analyst}")
    theirs = sa.create_engine(store.url.set(username=analyst), poolclass=sa.NullPool)
    before = rows_of(theirs, "SELECT * FROM errors")
    released.json("history", "bike")
    assert rows_of(theirs, "SELECT * FROM errors") == before != []

    mae = released.json("score", "bike", "--date", "2024-03-08")["mae"]
    for name in ("errors", "scores"):
        assert rows_of(theirs, f"SELECT mae FROM {name} WHERE day = '2024-03-08'") == [{"mae": mae}]
