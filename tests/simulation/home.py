"""Drives one home through its public interfaces, on a simulated clock."""

import importlib.util
import io
import multiprocessing
import os
import shutil
import signal
from contextlib import contextmanager
from datetime import timedelta

import pandas as pd
import pytest
import sqlalchemy as sa
import time_machine
import yaml
from fastapi.testclient import TestClient

import lastgood
from lastgood.serve.follower import Followers
from lastgood.serve.recorder import Recorder
from lastgood.serve.server import new_app
from tests.simulation.failures import close_connections, die_at, unreachable
from tests.simulation.world import expect
from tests.support.databases import copy_database
from tests.support.homes import Project

NAME = "sim"
IS_0_2 = importlib.util.find_spec("lastgood.steps.sequences") is None
"""Whether the installed Lastgood is the release 0.2.0, for which worlds draw only the settings that it has."""


@contextmanager
def environment(**variables):
    """Sets variables for a while. None unsets one."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value) if value else patch.delenv(name, raising=False)
        yield


class Clock:
    """The time that the whole process sees. It stands still between moves."""

    def __init__(self, traveller):
        self.traveller, self.now = traveller, None

    def move_to(self, moment):
        self.now = moment
        self.traveller.move_to(moment.timestamp())

    def tick(self, seconds=1):
        self.move_to(self.now + timedelta(seconds=seconds))


class SimulatedHome:
    """Paths are relative to the home. The pipeline is called `NAME`."""

    def __init__(self, root, clock):
        self.root, self.clock, self.project = root, clock, Project(root)
        self.last_call = self.last = None
        """The arguments and the `Outcome` of the last call of `run`."""
        self.commands, self.has_unsent_records = 0, False
        self._seen = {}

    @property
    def now(self):
        return self.clock.now

    @property
    def client(self):
        return lastgood.open_pipeline(NAME, self.root)

    def write(self, path, content):
        """Text, bytes, or a frame as CSV. The file bears the simulated time."""
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        self.clock.tick()
        os.utime(file, (self.now.timestamp(),) * 2)

    def remove(self, path):
        (self.root / path).unlink(missing_ok=True)

    def rename(self, path, to):
        (self.root / to).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).replace(self.root / to)

    def write_pipeline(self, sections):
        self.update(f"pipelines/{NAME}.yaml", yaml.safe_dump(sections, sort_keys=False))

    def update(self, path, text):
        """Writes a file of settings or code, unless it has that text already."""
        if not (self.root / path).exists() or (self.root / path).read_text() != text:
            self.write(path, text)
            self.forget()

    def run(self, command, *arguments):
        """`lastgood --json COMMAND NAME ARGUMENTS`, for a command that may change something."""
        self.clock.tick()
        self.commands += 1
        self.forget()
        self.last_call = (command, *map(str, arguments))
        self.last = self._run("--json", command, NAME, *arguments)
        return self.last

    def run_until_killed(self, write, *command):
        """Runs a command in a child that is killed at its nth write, if it gets that far."""
        close_connections()
        # The Delta library cannot be used after a fork, and a new process spends seconds on imports.
        context = multiprocessing.get_context("spawn" if any(self.root.glob("data/*/_delta_log")) else "fork")
        child = context.Process(target=_run_until_killed, args=(self.root, self.now, unreachable, write, command))
        child.start()
        child.join()
        code = child.exitcode
        expect(code in (0, -signal.SIGKILL), "A command raises nothing but a refusal", f"exit status {code}")

    def forget(self):
        """Drops what `status`, `export` and `table` have read. Each reads once between two changes."""
        self._seen.clear()

    def status(self):
        """What `status --json` prints, which is {"error": ...} if it refuses."""
        return self._once("status", lambda: self._run("--json", "status", NAME).json)

    def export(self, table):
        """A table of `export`, with every cell as text and empty ones as "". None if the command refuses."""

        def read():
            done = self._run("export", NAME, table)
            if done.code:
                return None
            is_empty = not done.out.strip()
            return pd.DataFrame() if is_empty else pd.read_csv(io.StringIO(done.out), dtype=str, keep_default_na=False)

        return self._once(("export", table), read)

    def table(self, name):
        """`PipelineClient.table`: a table of `export` with its types, or one of the store's."""
        return self._once(("table", name), lambda: self.client.table(name))

    @contextmanager
    def serving(self):
        """A client of a new server, which stops cleanly. Like any run, it first deals with moves in MLflow."""
        followers = Followers(self.project.home)
        followers.start()
        followers.stop()
        self.forget()
        with Recorder() as recorder, TestClient(new_app(followers, recorder, ""), "http://127.0.0.1") as server:
            yield server
        self.forget()

    def post(self, rows):
        """The status and the JSON of serve's answer. Its predictions are recorded."""
        self.clock.tick()
        self.has_unsent_records = True
        with self.serving() as server:
            answer = server.post(f"/{NAME}/predict", json={"rows": rows})
        return answer.status_code, answer.json()

    def history(self):
        return self._run("--json", "history", NAME).json

    def query(self, sql, **values):
        """Rows of the store's documented tables."""
        url = self.project.home.database_url.replace("postgresql:", "postgresql+psycopg:")
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            return connection.execute(sa.text(sql), values).all()

    @contextmanager
    def twin(self):
        """A copy of this home, with its own store and registry, that is thrown away afterwards."""
        close_connections()
        url = os.environ.get("LASTGOOD_DATABASE_URL")
        if url:
            copy_database(url, url := f"{url}_twin")
        with self._copy("twin") as twin, environment(LASTGOOD_DATABASE_URL=url):
            yield twin

    @contextmanager
    def clone(self):
        """What a colleague checks out: the files, with an empty store and no channels."""
        with self._copy("clone", ".lastgood", "out") as clone, environment(LASTGOOD_DATABASE_URL=None):
            sections = yaml.safe_load((self.root / "pipelines" / f"{NAME}.yaml").read_text())
            clone.write_pipeline(sections | {"alerts": {}, "outputs": []})
            clone.project.add_empty_store()
            yield clone

    @contextmanager
    def _copy(self, name, *left_out):
        root = shutil.copytree(self.root, self.root.with_name(name), ignore=shutil.ignore_patterns(*left_out))
        try:
            yield SimulatedHome(root, self.clock)
        finally:
            close_connections()
            shutil.rmtree(root)

    def _once(self, key, read):
        if key not in self._seen:
            self._seen[key] = read()
        return self._seen[key]

    def _run(self, *arguments):
        done = self.project.run(*arguments)
        expect(done.code in (0, 1, 2), "A command exits with 0, 1 or 2", f"{arguments}: {done.code}")
        expect(not done.code or done.text.strip(), "A refusal says why", arguments)
        return done


def _run_until_killed(root, now, databases_down, write, command):
    unreachable.update(databases_down)
    with time_machine.travel(now.timestamp(), tick=False) as traveller:
        home = SimulatedHome(root, Clock(traveller))
        home.clock.move_to(now)
        die_at(write)
        home.run(*command)
