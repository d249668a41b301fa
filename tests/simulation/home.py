"""Drives one home through its public interfaces, on a simulated clock."""

import importlib.util
import io
import os
import shutil
from contextlib import contextmanager
from datetime import timedelta

import pandas as pd
import yaml

import lastgood
from tests.simulation.world import expect
from tests.support.homes import Project

NAME = "sim"
IS_0_2 = importlib.util.find_spec("lastgood.steps.sequences") is None
"""Whether the installed Lastgood is the release 0.2.0, for which worlds draw only the settings that it has."""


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
        self.last = None
        """The `Outcome` of the last call of `run`."""
        self.commands = 0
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
        file, text = self.root / "pipelines" / f"{NAME}.yaml", yaml.safe_dump(sections, sort_keys=False)
        if not file.exists() or file.read_text() != text:
            self.write(file, text)
            self.forget()

    def run(self, command, *arguments):
        """`lastgood --json COMMAND NAME ARGUMENTS`, for a command that may change something."""
        self.clock.tick()
        self.commands += 1
        self.forget()
        self.last = self._run("--json", command, NAME, *arguments)
        return self.last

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
    def twin(self):
        """A copy of this home, with its own store and registry, that is thrown away afterwards."""
        root = self.root.with_name("twin")
        shutil.copytree(self.root, root)
        try:
            yield SimulatedHome(root, self.clock)
        finally:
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
