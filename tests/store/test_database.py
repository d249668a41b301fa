import importlib
import pkgutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import lastgood.store
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.store.database import KEPT_LOG_BYTES, Store, metadata, run_migrations
from tests.support.databases import free_port


def test_the_migrations_build_exactly_the_declared_tables(project, either_store):
    for module in pkgutil.walk_packages(lastgood.store.__path__, "lastgood.store."):
        if ".migrations" not in module.name:
            importlib.import_module(module.name)
    with Store.open(project.home.database_url).read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "lastgood_revision"})
        assert compare_metadata(context, metadata) == []


def test_a_new_sqlite_store_is_what_the_migrations_build():
    def dump(connection):
        return ["".join(statement.split()) for statement in connection.connection.driver_connection.iterdump()]

    with sa.create_engine("sqlite://").begin() as migrated, Store.open("sqlite://").read() as new:
        run_migrations(migrated)
        assert dump(new) == dump(migrated), "Run `python -m tools.new_store`."


def test_a_store_from_a_newer_release_is_refused_and_left_alone(project, either_store):
    with Store.open(project.home.database_url).write() as connection:
        connection.execute(sa.text("UPDATE lastgood_revision SET version_num = '999'"))
    with pytest.raises(LastgoodError, match="newer Lastgood"):
        Store.open(project.home.database_url)


def test_a_failed_transaction_leaves_nothing(project, either_store):
    store = Store.open(project.home.database_url)
    with pytest.raises(ZeroDivisionError), store.write() as connection:
        connection.execute(sa.text("CREATE TABLE half_done (x INTEGER)"))
        raise ZeroDivisionError
    assert not sa.inspect(store.engine).has_table("half_done")


def test_a_lock_has_one_holder_at_a_time(project, either_store):
    holders, seen = set(), []

    def work(_):
        with Store.open(project.home.database_url).lock("job"):
            holders.add(threading.get_ident())
            time.sleep(0.02)
            seen.append(len(holders))
            holders.clear()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert seen == [1] * 8


def test_a_store_that_is_down_is_named_without_its_password():
    with pytest.raises(UnavailableError, match=r"127\.0\.0\.1") as raised:
        Store.open(f"postgresql://lastgood:hunter2@127.0.0.1:{free_port()}/store")
    assert "hunter2" not in str(raised.value)


def test_a_large_transaction_leaves_no_large_log(project):
    store, log = Store.open(project.home.database_url), project.home.state / "store.db-wal"
    for statement in (f"CREATE TABLE large AS SELECT zeroblob({2 * KEPT_LOG_BYTES})", "CREATE TABLE small (x)"):
        with store.write() as connection:
            connection.exec_driver_sql(statement)
    assert log.stat().st_size <= KEPT_LOG_BYTES
    del store
    assert not log.exists()


def test_a_lock_outlasts_the_timeouts_of_postgres(postgres):
    url = postgres.new_database()
    Store.open(url)
    store = Store.open(f"{url}?options=-cidle_in_transaction_session_timeout%3D300")
    with store.lock("train"):
        time.sleep(0.6)
        with store.read() as connection:
            assert connection.scalar(sa.text("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")) == 1
    with store.read() as connection:
        assert connection.scalar(sa.text("SHOW idle_in_transaction_session_timeout")) == "300ms"
