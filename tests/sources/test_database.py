import sqlite3
from contextlib import closing

import psycopg
import pytest

from lastgood.errors import UnavailableError, UsageError
from lastgood.steps.ingest import ingest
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
    assert (take(project, read_all=True).replaced, counts(project)) == (1, {1: 9, 20: 9})


@pytest.mark.parametrize("zone", ["Asia/Seoul", "America/Denver"])
def test_daily_sums_are_whole_in_any_zone_of_the_database(project, postgres, monkeypatch, zone):
    monkeypatch.setenv("SHOP", url := postgres.new_database())
    query = f"SELECT date(at AT TIME ZONE '{zone}') AS time, count(*) AS cnt FROM rides WHERE at >= :since GROUP BY 1"
    declare(project, None, url="${SHOP}", query=query, timezone=zone, features=[])
    with psycopg.connect(url, autocommit=True) as shop:
        hours = f"generate_series(timestamptz '2024-01-01 00:00 {zone}', '2024-01-20 23:00 {zone}', '1 hour')"
        shop.execute(f"CREATE TABLE rides AS SELECT {hours} AS at")
    assert [take(project).changed for _ in range(2)] == [20, 0]
    assert counts(project) == dict.fromkeys(range(1, 21), 24)


def test_postgres_is_read_only_under_a_named_driver(project, postgres, monkeypatch):
    monkeypatch.setenv("SHOP", (url := postgres.new_database()).replace("postgresql:", "postgresql+psycopg:"))
    with psycopg.connect(url, autocommit=True) as shop:
        shop.execute("CREATE SEQUENCE tickets")
    declare(project, None, url="${SHOP}", query="SELECT nextval('tickets')")
    with pytest.raises(UsageError, match="read-only"):
        take(project)


def test_a_mistyped_year_halts_its_row_and_stops_nothing_else(project):
    declare(project, None, url="sqlite:///data/shop.db", query="SELECT * FROM s WHERE time >= :since", features=[])
    ctx = project.ctx(now="2024-01-10T00:00")
    with closing(sqlite3.connect(project.root / "data/shop.db")) as shop:
        shop.executescript("CREATE TABLE s (time, cnt); INSERT INTO s VALUES ('2024-01-01', 1), ('2025-01-02', 2)")
        assert "2025-01-02, which has not come" in ingest(ctx).halts[0]
        shop.executescript("UPDATE s SET time = '2024-01-02' WHERE cnt = 2; INSERT INTO s VALUES ('2024-01-03', 3)")
    assert (ingest(ctx).halts, counts(project)) == ([], {1: 1, 2: 2, 3: 3})


def test_a_table_whose_name_ends_like_an_archives_is_read(project):
    with closing(sqlite3.connect(project.root / "data/shop.db")) as shop:
        shop.executescript("CREATE TABLE zip (time, cnt); INSERT INTO zip VALUES ('2024-01-01', 1)")
    declare(project, None, url="sqlite:///data/shop.db", table="main.zip", features=[])
    assert (take(project).halts, counts(project)) == ([], {1: 1})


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
    assert "secret" not in str(raised.value) and 'role "***" does not exist' in str(raised.value)
    assert raised.value.__suppress_context__


# The driver gives the server's last message only if it reads that before it finds the connection closed.
ENDED = "terminating connection|server closed the connection"


@pytest.mark.parametrize(
    ("database", "query", "error", "reason"),
    [
        ("postgres", "SELECT locked_at FROM pg_class", UsageError, 'column "locked_at" does not exist'),
        ("postgres", "SELEC 1", UsageError, "syntax error"),
        ("postgress", "SELECT 1", UsageError, 'database "postgress" does not exist'),
        ("postgres?options=-cstatement_timeout%3D300", "SELECT pg_sleep(9)", UnavailableError, "statement timeout"),
        ("postgres", "SELECT pg_terminate_backend(pg_backend_pid())", UnavailableError, ENDED),
    ],
)
def test_postgres_gives_its_reason_and_a_typo_is_no_outage(project, postgres, database, query, error, reason):
    declare(project, None, url=postgres.url(database), query=query)
    with pytest.raises(error, match=reason):
        take(project)


def test_a_typo_is_no_outage_in_sqlite_whatever_its_words(project):
    sqlite3.connect(project.root / "data/shop.db").close()
    declare(project, None, url="sqlite:///data/shop.db", table="blocked_orders")
    with pytest.raises(UsageError, match="no such table: blocked_orders"):
        take(project)


@pytest.mark.parametrize("session", ["Pacific/Auckland", "America/Los_Angeles"])
@pytest.mark.parametrize("kind", ["timestamptz", "timestamp"])
def test_since_loses_no_row_in_a_session_outside_utc(project, postgres, session, kind):
    url = postgres.new_database()
    query = "SELECT at AS time, cnt FROM rides WHERE at >= :since::date"
    declare(project, None, url=url, query=query, timezone="Europe/Berlin", features=[])
    with psycopg.connect(url, autocommit=True) as shop:
        shop.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET timezone = '{session}'")
        hours = f"generate_series({kind} '2024-01-01 00:00+01', '2024-01-20 23:00+01', '1 hour')"
        shop.execute(f"CREATE TABLE rides AS SELECT {hours} AS at, 1 AS cnt")
        assert [take(project).changed for _ in range(2)] == [480, 0]
        shop.execute("UPDATE rides SET cnt = 2")
    take(project)
    days = published(project).groupby(published(project)["time"].dt.day)["cnt"].sum()
    assert days.to_dict() == dict.fromkeys(range(1, 13), 24) | dict.fromkeys(range(13, 21), 48)
