"""Exports and analysts' SQL give the same rows after a released store is migrated as they gave before."""

import json
import os
import secrets
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

# What migrations rewrite, by the released store's revision. Every other table and view keeps its rows.
# In revision 1, SQLite's published times had no offset, and a delivery's `rules` and `blocks` had another form.
# Its packed rows had no positions. The exports show that they are whole.
# In revision 6, rows were predicted into other tables, whose ids the scores and cursors held. The views and exports
# show that their contents are whole.
THE_LOG = {"prediction_issues", "prediction_rows", "prediction_values", "row_predictions"}
REWRITTEN = {
    "1": {"data_bike", "deliveries", "published_days", "replaced_days"},
    "6": {*THE_LOG, "scorings", "metrics", "output_cursors"},
}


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
        for name in sa.inspect(old).get_table_names():
            if name.startswith("data_"):
                _copy_published_table(name, old, new)


def _copy_published_table(name, old, new):
    """An ingest makes these, with types that are Postgres's own."""
    columns = old.exec_driver_sql("SELECT name, type FROM pragma_table_info(?)", (name,)).all()
    definitions = ", ".join(f'"{column}" {kind}' for column, kind in columns)
    new.exec_driver_sql(f'CREATE TABLE "{name}" ({definitions})')
    rows = list(map(tuple, old.exec_driver_sql(f'SELECT * FROM "{name}"')))
    new.exec_driver_sql(f'INSERT INTO "{name}" VALUES ({", ".join(["%s"] * len(columns))})', rows)


@pytest.fixture
def store(released, either_store):
    """The released store, not yet migrated."""
    sqlite = engine_of(f"sqlite:///{released.home.state / 'store.db'}")
    if either_store == "sqlite":
        return sqlite
    postgres = engine_of(os.environ["LASTGOOD_DATABASE_URL"])
    copy_to_postgres(sqlite, postgres)
    return postgres


def test_every_table_and_view_holds_the_same_rows_in_its_old_columns(released, store, subtests):
    [revision] = rows_of(store, "SELECT version_num FROM lastgood_revision")
    rewritten = {"lastgood_revision", *REWRITTEN.get(revision["version_num"], ())}
    schema, queries = sa.inspect(store), {}
    for name in sorted({*schema.get_table_names(), *schema.get_view_names()} - rewritten):
        columns = ", ".join(f'"{column["name"]}"' for column in schema.get_columns(name))
        queries[name] = f'SELECT {columns} FROM "{name}"'
    before = {name: rows_of(store, query) for name, query in queries.items()}
    assert all(before[name] for name in ("scores", "forecasts", "predictions", "versions", "ledger", "series_scores"))
    released.json("history", "bike")
    assert sa.inspect(store).has_table("scorings")
    for name, query in queries.items():
        with subtests.test(table=name):
            assert rows_of(store, query) == before[name]


def test_every_export_status_and_history_is_whole(released, store, subtests):
    for file in sorted(released.root.glob("expected/*.csv")):
        name, table = file.stem.split("-")
        with subtests.test(name=name, table=table):
            before = released.expected(name, table)
            pd.testing.assert_frame_equal(released.export(table, name)[before.columns], before, check_exact=True)
    for name, record in released.pipelines.items():
        with subtests.test(name=name):
            assert record["status"].items() <= released.json("status", name).items()
            history = released.json("history", name)
            for kind, entries in record["history"].items():
                assert all(old.items() <= new.items() for old, new in zip(entries, history[kind], strict=True))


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
        connection.exec_driver_sql("CREATE VIEW errors AS SELECT pipeline, day, version, mae, scored_rows FROM scores")
        connection.exec_driver_sql(f"CREATE ROLE {analyst} LOGIN; GRANT SELECT ON scores, errors TO {analyst}")
    theirs = sa.create_engine(store.url.set(username=analyst), poolclass=sa.NullPool)
    before = rows_of(theirs, "SELECT * FROM errors")
    released.json("history", "bike")
    assert rows_of(theirs, "SELECT * FROM errors") == before != []

    mae = released.json("score", "bike", "--date", "2024-03-08")["mae"]
    for name in ("errors", "scores"):
        query = f"SELECT mae FROM {name} WHERE pipeline = 'bike' AND day = '2024-03-08'"
        assert rows_of(theirs, query) == [{"mae": mae}]


@pytest.mark.parametrize("unpacked", [Path(__file__).with_name("0.2.0.tar.xz")], ids=["0.2.0"], indirect=True)
def test_timed_rows_can_be_read_with_sql_and_scores_and_cursors_follow_their_new_ids(released, store):
    scored = "SELECT s.pipeline, s.day, s.status, i.issued_at, i.version FROM scorings s JOIN {} i ON i.id = s.issue"
    scored += " AND i.pipeline = s.pipeline AND i.day = s.day WHERE s.pipeline = 'churn'"
    behind = (
        "SELECT c.pipeline, output, (SELECT count(*) FROM {} i WHERE i.pipeline = c.pipeline AND id > position) AS n"
    )
    behind += " FROM output_cursors c WHERE (c.pipeline = 'churn') = {}"
    queries = [(scored, "row_predictions", ""), (behind, "row_predictions", True), (behind, "prediction_issues", False)]
    before = [rows_of(store, query.format(table, is_churn)) for query, table, is_churn in queries]
    released.json("history", "bike")
    issues = "(SELECT * FROM prediction_issues WHERE cause <> 'shadow')"
    assert [rows_of(store, query.format(issues, is_churn)) for query, _, is_churn in queries] == before
    assert before[0] and (before[1] or before[2])

    in_sql = rows_of(store, "SELECT inputs, outputs FROM row_predictions WHERE pipeline = 'churn' AND latest")
    found = pd.DataFrame([row["inputs"] | row["outputs"] for row in in_sql]).set_index("id").sort_index()
    expected = released.expected("churn", "forecasts", dtype={"id": str}).set_index("id").sort_index()
    probabilities = [name for name in expected if name.startswith("probability_")]
    pd.testing.assert_frame_equal(found[probabilities], expected[probabilities])
