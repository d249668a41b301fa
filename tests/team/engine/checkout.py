"""A copy of the repository, in which a team's commands are typed with the stand-in for Docker on the PATH."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.homes import Outcome
from tests.team.engine import docker
from tests.team.engine.images import context_of, copy
from tests.team.engine.project import COMPOSE, Project

REPOSITORY = Path(__file__).parents[3]
FOR_COMPOSE = (".dockerignore", ".env.example", "docker-compose.yaml", "team/data/.gitkeep", "team/pipelines/.gitkeep")


def require(*programs):
    if missing := [str(program) for program in programs if not shutil.which(program)]:
        pytest.skip(f"not installed: {', '.join(missing)} (.ci/run installs them)")


@contextmanager
def fresh_clone():
    require(COMPOSE)
    # Not under pytest's folder, which the services' user could not enter.
    with tempfile.TemporaryDirectory(prefix="lastgood-") as folder:
        state = Path(folder)
        state.chmod(0o755)
        program = state / "bin" / "docker"
        program.parent.mkdir()
        run = f"PYTHONPATH='{REPOSITORY}' exec '{sys.executable}' -P -m tests.team.engine.docker"
        program.write_text(f'#!/bin/sh\numask 022\n{run} "$@"\n')
        program.chmod(0o755)
        checkout = Checkout(state / "checkout")
        checkout.pull()
        project = checkout.project
        assert project.services  # Read now, since a test may leave the files unreadable to Compose.
        try:
            yield checkout
        finally:
            docker.stop(project, kill=True)


@dataclass(frozen=True)
class Checkout:
    folder: Path

    @property
    def project(self):
        return Project(self.folder)

    def pull(self):
        for name in (*context_of(REPOSITORY), *FOR_COMPOSE):
            copy(REPOSITORY / name, self.folder / name)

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
        """In .env, the last line that names a setting counts."""
        with (self.folder / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in settings.items())

    def secrets(self):
        return self.type("docker compose run --rm -T logins --json").json

    def readable_by(self, service):
        """The values of a service's variables, and the texts of its mounted secrets."""
        project = self.project
        definition = project.services[service]
        mounted = [volume["source"] for volume in definition.get("volumes", ())]
        files = [file for name in mounted if name.startswith("secrets") for file in project.volume(name).iterdir()]
        return [*definition.get("environment", {}).values(), *(file.read_text() for file in files)]
