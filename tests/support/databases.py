"""A real Postgres and MariaDB on loopback for the session, and a fixture that runs a test on both kinds of store."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, folder, programs):
        self.folder, self.programs, self.port = folder, programs, free_port()

    def run(self, program, *arguments):
        # Postgres refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        subprocess.run([self.programs / program, *arguments], user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def control(self, action):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c fsync=off"
        self.run("pg_ctl", action, "-D", self.folder / "data", "-l", self.folder / "log", "-o", options, "-m", "fast")

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


def database_named(name, beside):
    return f"{beside.rpartition('/')[0]}/{name}"


def is_empty(url):
    with psycopg.connect(url) as connection:
        return not connection.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").fetchone()


def disconnect_all(url):
    with psycopg.connect(database_named("postgres", beside=url), autocommit=True) as connection:
        sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
        connection.execute(sessions, [url.rpartition("/")[2]])


def copy_database(source_url, target_url):
    """Replaces the target. Postgres copies only a database that nobody is connected to."""
    disconnect_all(source_url)
    source, target = (url.rpartition("/")[2] for url in (source_url, target_url))
    with psycopg.connect(database_named("postgres", beside=source_url), autocommit=True) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {target} WITH (FORCE)")
        connection.execute(f"CREATE DATABASE {target} TEMPLATE {source}")


@contextmanager
def running_postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("Postgres is not installed")
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
        server = Postgres(Path(folder), Path(initdb).parent)
        server.run("initdb", "-D", server.folder / "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request):
    """Runs the test twice: on the home's SQLite, and with LASTGOOD_DATABASE_URL naming an empty Postgres database."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "postgres":
            url = request.getfixturevalue("postgres").new_database()
            patch.setenv("LASTGOOD_DATABASE_URL", url)
        yield request.param
        if request.param == "postgres":
            # Engines that await the garbage collector would use up the server's connections.
            disconnect_all(url)


@pytest.fixture(scope="session")
def mariadb():
    """The address of a server on loopback, for its root, who has no password."""
    program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("MariaDB is not installed")
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=4M"]
        options += ["--user=root"] * (os.geteuid() == 0)
        installing = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(installing, check=True, capture_output=True)
        options += ["--bind-address=127.0.0.1", f"--port={(port := free_port())}", f"--socket={folder}/socket"]
        with subprocess.Popen([program, *options], stderr=subprocess.PIPE, text=True) as server:
            try:
                assert any("ready for connections" in line for line in server.stderr)
                threading.Thread(target=server.stderr.read, daemon=True).start()
                yield f"mysql+pymysql://root@127.0.0.1:{port}"
            finally:
                server.terminate()
                server.wait()
