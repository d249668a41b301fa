"""A service's container as a local process, with a folder and a loopback address of its own."""

import hashlib
import re
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from tests.team.engine.images import image_of
from tests.team.engine.project import LOG_SERVERS, OWN_ADDRESS, USER, Project, rooted, seconds

START_SECONDS = 600
# The files of an image that name paths and addresses.
SCRIPTS = ("**/*.sh", "**/*.sql", "opt/secrets/*.py")


@dataclass(frozen=True)
class Container:
    project: Project
    service: str
    replica: int = 0

    @property
    def definition(self):
        return self.project.services[self.service]

    @property
    def address(self):
        return self.project.address(self.service, self.replica)

    @property
    def root(self):
        return self.project.state / "containers" / f"{self.service}-{self.replica}"

    @property
    def log(self):
        return self.project.state / f"{self.service}-{self.replica}.log"

    @cached_property
    def image(self):
        return image_of(self.project, self.service)

    @property
    def environment(self):
        settings = {"HOME": self.image.workdir, **self.image.environment, **self.definition.get("environment", {})}
        return {
            "LANG": "C.UTF-8",
            "AWS_EC2_METADATA_DISABLED": "true",
            # All containers share a few cores, on which these libraries' idle threads would spin.
            "OMP_NUM_THREADS": "1",
            "HOSTNAME": self.address,
            "LNAME": self.address,
            **{name: rooted(self.project.with_addresses(value), self.root) for name, value in settings.items()},
        }

    def localized(self, text):
        text = self.project.with_addresses(OWN_ADDRESS.sub(self.address, text))
        # Airflow's log servers cannot be told to keep to loopback.
        return LOG_SERVERS.sub(r"\g<0> --skip-serve-logs", rooted(text, self.root))

    def popen(self, words, settings=(), **options):
        self._create()
        command = [self.localized(word) for word in words]
        if LOG_SERVERS.fullmatch(" ".join(words[-2:])):
            command.append("--skip-serve-logs")
        if limit := self.definition.get("ulimits", {}).get("nofile"):
            command = ["prlimit", f"--nofile={limit['soft']}:{limit['hard']}", *command]
        workdir = rooted(self.definition.get("working_dir", self.image.workdir), self.root)
        identity = {"user": USER, "group": "nogroup", "extra_groups": []} if USER else {}
        return subprocess.Popen(command, env=self.environment | dict(settings), cwd=workdir, **identity, **options)

    def command(self, arguments=()):
        # Airflow's /entrypoint ends by running its arguments.
        entrypoint = self.definition.get("entrypoint") or self.image.entrypoint
        words = [*entrypoint, *(arguments or self.definition.get("command") or ())]
        return [word for word in words if word != "/entrypoint"]

    def start(self):
        """Gives a function that waits until the service is healthy, or has run to its end."""
        with self.log.open("ab") as log:
            offset = log.tell()
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            process = self.popen(self.command(), **options)
        (self.root / "pid").write_text(f"{process.pid} {psutil.Process(process.pid).create_time()}")

        def wait():
            if not (self._becomes_healthy(offset) if "healthcheck" in self.definition else process.wait() == 0):
                raise RuntimeError(f"{self.service} failed:\n{self.log.read_text()[-5000:]}")

        return wait

    @property
    def main(self):
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, created = (self.root / "pid").read_text().split()
            process = psutil.Process(int(pid))
            if process.create_time() == float(created) and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    @property
    def processes(self):
        return [main, *main.children(recursive=True)] if (main := self.main) else []

    @property
    def is_outdated(self):
        return self.root.exists() and (self.root / "made-from").read_text() != self._digest

    def stop(self, *, kill=False):
        """As Docker does: a signal to the first process and, once it or the grace period has ended, the end of all."""
        processes = self.processes
        if processes and not kill:
            processes[0].send_signal(self.image.stop_signal)
            deadline = time.monotonic() + min(seconds(self.definition.get("stop_grace_period", "10s")), START_SECONDS)
            while self.main and time.monotonic() < deadline:
                time.sleep(0.1)
        for process in [*processes, *self.processes]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def remove(self):
        self.stop()
        shutil.rmtree(self.root)

    @property
    def _digest(self):
        return hashlib.sha256(f"{self.definition} {self.image.digest}".encode()).hexdigest()

    def _becomes_healthy(self, offset):
        check, deadline = ["sh", "-c", self.definition["healthcheck"]["test"][1]], time.monotonic() + START_SECONDS
        while self.main and time.monotonic() < deadline:
            time.sleep(0.5)
            # The worker's check starts Python, and would take the CPU from what it waits for.
            if self.service == "airflow-worker" and not re.search(rb"celery@\S+ ready", self.log.read_bytes()[offset:]):
                continue
            if self.popen(check, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0:
                return True
        return False

    def _create(self):
        if self.root.exists():
            return
        if (self.image.folder / "root").exists():
            shutil.copytree(self.image.folder / "root", self.root, ignore=shutil.ignore_patterns("source"))
        Path(rooted(self.image.workdir, self.root)).mkdir(parents=True, exist_ok=True)
        for script in (script for pattern in SCRIPTS for script in self.root.glob(pattern)):
            script.write_text(self.localized(script.read_text()))
        for path in (self.root, *self.root.rglob("*")):
            _hand_over(path)
        for volume in self.definition.get("volumes", ()):
            self._mount(volume)
        (self.root / "made-from").write_text(self._digest)

    def _mount(self, volume):
        """A mount stays its owner's, but an empty volume becomes the user's if the image has that folder."""
        source = Path(volume["source"])
        if volume["type"] == "volume":
            source = self.project.volume(volume["source"])
            source.mkdir(parents=True, exist_ok=True)
            if self.image.has_folder(volume["target"]) and not any(source.iterdir()):
                _hand_over(source)
        link = Path(rooted(volume["target"], self.root))
        if link.is_dir():
            link.rmdir()
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)


def _hand_over(path):
    if USER:
        shutil.chown(path, USER, "nogroup")
