"""The compose file's services, running as local processes, and what a team can do to them."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import psycopg

from lastgood.stack.client import ENDED, Airflow, direct_session
from lastgood.stack.settings import Login
from lastgood.store.database import Store
from tests.team.engine import docker
from tests.team.engine.checkout import Checkout, fresh_clone, require

PATIENCE = 600
PROGRAMS = ("radosgw", "ceph-mon", "ceph-osd", "redis-server", "psql", "curl", "dumb-init")
PORTS = {"airflow-api": 8080, "mlflow": 5000, "s3": 9000}
# Where it is noon now, so that no day ends and no schedule fires while the tests run.
ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
TODAY = datetime.now(ZoneInfo(ZONE)).date()


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.3)
    return found


@contextmanager
def running_stack(own_settings="", libraries="", **settings):
    require(*PROGRAMS)
    with fresh_clone() as checkout:
        if settings:
            checkout.edit(**settings)
        if own_settings:
            (checkout.folder / ".env.airflow").write_text(own_settings)
        (checkout.folder / "team/requirements.txt").write_text(libraries)
        checkout.type("docker compose up")
        yield (stack := Stack(checkout))
        stack.disconnect()


@dataclass
class Stack:
    checkout: Checkout
    connections: dict = field(default_factory=dict)

    @cached_property
    def project(self):
        return self.checkout.project

    @cached_property
    def secrets(self):
        return self.checkout.secrets()

    def url(self, service):
        return f"http://{self.project.address(service)}:{PORTS[service]}"

    def lastgood(self, arguments, given=""):
        return self.checkout.type(f"docker compose run --rm -T lastgood {arguments}", given)

    def airflow_as(self, user):
        password = self.secrets[f"AIRFLOW_{user.upper()}_PASSWORD"]
        return Airflow(self.url("airflow-api"), Login(username=user, password=password))

    @cached_property
    def airflow(self):
        return self.airflow_as("admin")

    def mlflow(self, method, path, user="admin", **options):
        login = user and (user, self.secrets[f"MLFLOW_{user.upper()}_PASSWORD"])
        return direct_session().request(method, f"{self.url('mlflow')}/api/2.0/{path}", auth=login, **options)

    def model(self, name="bike"):
        return self.mlflow("GET", "mlflow/registered-models/get", params={"name": name}).json()["registered_model"]

    def aliases(self):
        return {entry["alias"]: int(entry["version"]) for entry in self.model()["aliases"]}

    def database_url(self, role="lastgood", database=None):
        password = self.secrets[f"{'STORE' if role == 'lastgood' else role.upper()}_DB_PASSWORD"]
        return f"postgresql://{role}:{password}@{self.project.address('postgres')}:5432/{database or role}"

    @cached_property
    def store(self):
        return Store.open(self.database_url())

    def sql(self, statement, *values, role="lastgood"):
        """Connections are kept, since a login costs more than all the queries of a wait."""
        try:
            cursor = self._connection(role).execute(statement, values or None)
        except psycopg.OperationalError:  # Postgres has been restarted.
            self.disconnect()
            cursor = self._connection(role).execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None

    def _connection(self, role):
        if role not in self.connections:
            self.connections[role] = psycopg.connect(self.database_url(role), autocommit=True)
        return self.connections[role]

    def disconnect(self):
        while self.connections:
            self.connections.popitem()[1].close()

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

    def task_states(self, run):
        """Read from Airflow's database, which costs a small part of what its API does."""
        select = "SELECT task_id, state FROM task_instance WHERE dag_id = %s AND run_id = %s"
        return dict(self.sql(select, run.dag_id, run.run_id, role="airflow"))

    def containers(self, *services):
        return docker.containers(self.project, services)

    def restart_what_ended(self, *services):
        """What `restart: unless-stopped` does."""
        assert all(self.project.services[name]["restart"] == "unless-stopped" for name in services)
        docker.start(self.project, services)

    def finish(self, *runs):
        """Wait for the runs to end, moving Airflow's clock over the ten minutes before each retry."""

        def ended():
            self.restart_what_ended("airflow-scheduler", "airflow-dag-processor")
            self.sql(
                "UPDATE task_instance SET end_date = end_date - interval '1 hour' WHERE state = 'up_for_retry'",
                role="airflow",
            )
            select = "SELECT state FROM dag_run WHERE dag_id = %s AND run_id = %s"
            return all(self.sql(select, run.dag_id, run.run_id, role="airflow")[0][0] in ENDED for run in runs)

        wait_for(ended, runs)
        return [self.airflow.state(run) for run in runs]
