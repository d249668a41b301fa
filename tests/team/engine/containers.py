"""A service's container as a local process, with a folder and a loopback address of its own."""

import re
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from tests.team.engine.images import image_of
from tests.team.engine.project import LOG_SERVERS, OWN_ADDRESS, USER, Project, rooted

START_SECONDS = 600
STOP_SECONDS = 30
# What the official image does before it runs its command.
POSTGRES_ENTRYPOINT = """
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    initdb --username postgres --pwfile <(echo "$POSTGRES_PASSWORD") --encoding UTF8 --no-sync \
        --auth-local trust --auth-host scram-sha-256
    echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
    echo "unix_socket_directories = '$PGHOST'" >> "$PGDATA/postgresql.conf"
    pg_ctl start --options "-c listen_addresses=''"
    for file in /docker-entrypoint-initdb.d/*.sql; do psql --set ON_ERROR_STOP=1 --file "$file"; done
    pg_ctl stop
fi
exec "$@"
"""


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
        if self.service == "postgres":
            settings |= {"PGDATA": "/var/lib/postgresql/data", "PGHOST": self.image.workdir, "PGUSER": "postgres"}
        return {
            "LANG": "C.UTF-8",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYTHONPYCACHEPREFIX": str(self.project.state / "bytecode"),
            "HOSTNAME": self.address,
            # Airflow then records the container's address as a task's host, which tells the workers apart.
            "LOGNAME": self.address,
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "getpass.getuser",
            **{name: rooted(self.project.with_addresses(value), self.root) for name, value in settings.items()},
        }

    def localized(self, text):
        text = self.project.with_addresses(OWN_ADDRESS.sub(self.address, text))
        # Airflow's log servers cannot be told to keep to loopback.
        return LOG_SERVERS.sub(r"\g<0> --skip-serve-logs", rooted(text, self.root))

    def popen(self, words, **options):
        self._create()
        command = [self.localized(word) for word in words]
        if LOG_SERVERS.fullmatch(" ".join(words)):
            command = shlex.split(self.localized(" ".join(words)))
        workdir = rooted(self.image.workdir, self.root)
        identity = {"user": USER, "group": "nogroup", "extra_groups": []} if USER else {}
        return subprocess.Popen(command, env=self.environment, cwd=workdir, **identity, **options)

    def command(self, arguments=()):
        return [*self.definition.get("entrypoint", ()), *(arguments or self.definition.get("command", ()))]

    def start(self):
        words = self.command()
        if self.service == "postgres":
            words = ["bash", "-ec", POSTGRES_ENTRYPOINT, "entrypoint", *words]
        with self.log.open("ab") as log:
            process = self.popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        (self.root / "pid").write_text(f"{process.pid} {psutil.Process(process.pid).create_time()}")
        return process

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

    def is_healthy(self):
        check = ["sh", "-c", self.definition["healthcheck"]["test"]]
        return self.popen(check, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0

    def wait_until_healthy(self):
        deadline = time.monotonic() + START_SECONDS
        # The worker's check starts Python, and would take the CPU from what it waits for.
        while not (self._may_be_ready() and self.is_healthy()):
            if not self.main or time.monotonic() > deadline:
                raise RuntimeError(f"{self.service} is not healthy:\n{self.log.read_text()[-5000:]}")
            time.sleep(1)

    def stop(self, *, kill=False):
        """As Docker does: a signal to the first process, and when that has ended, the end of all."""
        processes = self.processes
        if processes and not kill:
            # The Postgres image names SIGINT as its stop signal.
            processes[0].send_signal(2 if self.service == "postgres" else 15)
            deadline = time.monotonic() + STOP_SECONDS
            while self.main and time.monotonic() < deadline:
                time.sleep(0.1)
        for process in [*processes, *self.processes]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _may_be_ready(self):
        return self.service != "airflow-worker" or re.search(r"celery@\S+ ready", self.log.read_text())

    def _create(self):
        if self.root.exists():
            return
        if (self.image.folder / "root").exists():
            shutil.copytree(self.image.folder / "root", self.root, ignore=shutil.ignore_patterns("source"))
        Path(rooted(self.image.workdir, self.root)).mkdir(parents=True, exist_ok=True)
        for script in self.root.rglob("*.sh"):
            script.write_text(self.localized(script.read_text()))
        for path in (self.root, *self.root.rglob("*")):
            _hand_over(path)
        for volume in self.definition.get("volumes", ()):
            self._mount(*volume.split(":")[:2])
        (self.project.state / "bytecode").mkdir(exist_ok=True)
        _hand_over(self.project.state / "bytecode")

    def _mount(self, source, target):
        """A mount of the checkout stays its owner's, so the container's user can only read it."""
        if not source.startswith("/"):
            source = self.project.state / "volumes" / source
            source.mkdir(mode=0o700, parents=True, exist_ok=True)
            _hand_over(source)
        link = Path(rooted(target, self.root))
        if link.is_dir():
            link.rmdir()
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)


def _hand_over(path):
    if USER:
        shutil.chown(path, USER, "nogroup")
