import sqlite3
from contextlib import closing

import psycopg
import pytest

from lastgood.errors import UnavailableError, UsageError
from tests.support.deliveries import counts, declare, published, take


def test_a_postgres_query_is_read_again_only_since_its_last_week(project, postgres, monkeypatch):
    monkeypatch.setenv("SHOP", url := postgres.new_database())
    query = "SELECT at AS time, temp, cnt FROM rides WHERE at >= :since AND cnt::text LIKE '%'"
    declare(project, None, url="${SHOP}", query=query)
    with psycopg.connect(url, autocommit=True) as shop:
        shop.execute("CREATE TABLE rides (at timestamptz, temp numeric, cnt int)")
        assert take(project).halts == []
        shop.execute("INSERT INTO rides VALUES ('2024-01-01Z', 1.125, 1), ('2024-01-20Z', NULL, 2)")
        assert take(project).changed == 2
        shop.execute("UPDATE rides SET cnt = 9")
    take(project)
    assert counts(project) == {1: 1, 20: 9}
    assert published(project)["temp"][0] == 1.125


def test_a_sqlite_table_is_a_source_and_is_never_written(project):
    with closing(sqlite3.connect(project.root / "data/shop.db")) as shop:
        shop.executescript("CREATE TABLE rides (time, temp, cnt); INSERT INTO rides VALUES ('2024-01-01', 1, 5)")
    declare(project, None, url="sqlite:///data/shop.db", query="DELETE FROM rides RETURNING *")
    with pytest.raises(UsageError, match="readonly"):
        take(project)
    declare(project, None, url="sqlite:///data/shop.db", table="rides")
    assert (take(project).changed, take(project).changed, counts(project)) == (1, 0, {1: 5})


def test_a_refused_login_names_no_part_of_the_address(project, postgres, monkeypatch):
    monkeypatch.setenv("SHOP", postgres.url().replace("postgres@", "secretuser:secretword@"))
    declare(project, None, url="${SHOP}", table="rides")
    with pytest.raises(UnavailableError) as raised:
        take(project)
    assert "secret" not in str(raised.value)
    assert raised.value.__suppress_context__
