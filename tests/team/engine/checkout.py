"""A copy of the repository, in which a team's commands are typed with the stand-in for Docker on the PATH."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.homes import Outcome
from tests.team.engine.project import Project

REPOSITORY = Path(__file__).parents[3]


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"not installed: {', '.join(missing)} (docs/team.md names Debian's packages)")


@dataclass(frozen=True)
class Checkout:
    folder: Path

    @classmethod
    def make(cls, state):
        folder = state / "checkout"
        folder.mkdir(parents=True)
        listed = re.findall(r"(?m)^!(.+)$", (REPOSITORY / ".dockerignore").read_text())
        for name in (*listed, ".dockerignore", "docker-compose.yaml"):
            if (REPOSITORY / name).is_dir():
                shutil.copytree(REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(REPOSITORY / name, folder)
        docker = state / "bin" / "docker"
        docker.parent.mkdir()
        run = f"PYTHONPATH='{REPOSITORY}' exec '{sys.executable}' -P -m tests.team.engine.docker"
        docker.write_text(f'#!/bin/sh\numask 022\n{run} "$@"\n')
        docker.chmod(0o755)
        return cls(folder)

    @property
    def project(self):
        return Project(self.folder)

    def attempt(self, line, given=""):
        environment = {**os.environ, "PATH": f"{self.folder.parent / 'bin'}:{os.environ['PATH']}"}
        done = subprocess.run(
            line, shell=True, cwd=self.folder, env=environment, input=given, capture_output=True, text=True, check=False
        )
        return Outcome(done.returncode, done.stdout, done.stderr)

    def type(self, line, given=""):
        outcome = self.attempt(line, given)
        assert outcome.code == 0, outcome.text
        return outcome

    def edit(self, **settings):
        text = (self.folder / ".env").read_text()
        for name, value in settings.items():
            text, count = re.subn(rf"(?m)^{name}=.*$", f"{name}={value}", text)
            assert count == 1, name
        (self.folder / ".env").write_text(text)
