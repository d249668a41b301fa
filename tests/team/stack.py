"""The compose file's services, running as local processes, and what a team can do to them."""

import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psycopg

from lastgood.stack.client import ENDED, Airflow, direct_session
from lastgood.stack.settings import Login
from lastgood.store.database import Store
from tests.team.engine import docker
from tests.team.engine.checkout import Checkout, require

PATIENCE = 600
PORTS = {"airflow-api": 8080, "mlflow": 5000, "s3": 9000}


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.7)
    return found


@contextmanager
def running_stack(pipelines_settings="", **settings):
    require("docker-compose", "radosgw", "ceph-mon", "ceph-osd", "redis-server", "psql", "curl")
    # Not under pytest's folder, which the services' user could not enter.
    with tempfile.TemporaryDirectory(prefix="lastgood-") as folder:
        Path(folder).chmod(0o755)
        checkout = Checkout.make(Path(folder))
        checkout.type("docker/secrets.sh")
        checkout.edit(**settings)
        (checkout.folder / ".env.airflow").write_text(pipelines_settings)
        try:
            checkout.type("docker/up.sh")
            yield Stack(checkout)
        finally:
            docker.stop(checkout.project, kill=True)


@dataclass
class Stack:
    checkout: Checkout

    @cached_property
    def project(self):
        return self.checkout.project

    def url(self, service):
        return f"http://{self.project.address(service)}:{PORTS[service]}"

    def lastgood(self, arguments, given=""):
        return self.checkout.type(f"docker compose run --rm -T lastgood {arguments}", given)

    def airflow_as(self, user):
        password = self.project.setting(f"AIRFLOW_{user.upper()}_PASSWORD")
        return Airflow(self.url("airflow-api"), Login(username=user, password=password))

    @cached_property
    def airflow(self):
        return self.airflow_as("admin")

    def mlflow(self, method, path, user="admin", **options):
        login = user and (user, self.project.setting(f"MLFLOW_{user.upper()}_PASSWORD"))
        return direct_session().request(method, f"{self.url('mlflow')}/api/2.0/{path}", auth=login, **options)

    def model(self, name="bike"):
        return self.mlflow("GET", "mlflow/registered-models/get", params={"name": name}).json()["registered_model"]

    def aliases(self):
        return {entry["alias"]: int(entry["version"]) for entry in self.model()["aliases"]}

    def database_url(self, role="lastgood", database=None):
        password = self.project.setting(f"{'STORE' if role == 'lastgood' else role.upper()}_DB_PASSWORD")
        return f"postgresql://{role}:{password}@{self.project.address('postgres')}:5432/{database or role}"

    @cached_property
    def store(self):
        return Store.open(self.database_url())

    def sql(self, statement, *values, role="lastgood"):
        with psycopg.connect(self.database_url(role)) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def table_locked(self, table):
        """Tasks that write to it stand still in mid-transaction."""
        connection = psycopg.connect(self.database_url())
        try:
            connection.execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
            yield
        finally:
            connection.close()

    def wait_for_writers(self, table, count=1):
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = %s::regclass"
        wait_for(lambda: self.sql(waiting, table)[0][0] >= count, f"{count} tasks to reach {table}")

    def tasks(self, run):
        return self.airflow.get(f"{run.path}/taskInstances")["task_instances"]

    def containers(self, *services):
        return docker.containers(self.project, services)

    def restart_what_ended(self, *services):
        """What `restart: unless-stopped` does."""
        assert all(self.project.services[name]["restart"] == "unless-stopped" for name in services)
        docker.up(self.project, services, dependencies=False)

    def finish(self, *runs):
        """Wait for the runs to end, moving Airflow's clock over the ten minutes before each retry."""

        def ended():
            self.restart_what_ended("airflow-scheduler", "airflow-dag-processor")
            self.sql(
                "UPDATE task_instance SET end_date = end_date - interval '1 hour' WHERE state = 'up_for_retry'",
                role="airflow",
            )
            return all(self.airflow.state(run) in ENDED for run in runs)

        wait_for(ended, runs)
        return [self.airflow.state(run) for run in runs]
