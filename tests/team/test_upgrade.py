"""A deployment made with the released compose file keeps its data and its logins."""

import re
import subprocess
from datetime import timedelta

import psycopg
import pytest
import yaml

from tests.support.homes import QUICK_MODEL, rides
from tests.team.engine.checkout import REPOSITORY, fresh_clone, require
from tests.team.stack import PROGRAMS, TODAY, ZONE, Stack

RELEASE = "bb8b244"
# As CHANGELOG.md gives it.
UPGRADE = "docker compose stop && docker compose up --build --detach --wait"
KEPT = (
    "SELECT kind, to_version FROM ledger ORDER BY id",
    "SELECT time, cnt FROM data_bike ORDER BY time",
    "SELECT issue, time, prediction FROM forecasts ORDER BY issue, time",
)


@pytest.fixture
def released():
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this clone's history does not reach {RELEASE}")
    with fresh_clone() as checkout:
        checkout.type("find . -mindepth 1 -delete")
        subprocess.run(["tar", "--extract"], cwd=checkout.folder, input=archive.stdout, check=True)
        checkout.type("docker/secrets.sh")
        yield checkout


def secrets_in_env(checkout):
    return dict(re.findall(r"(?m)^(\w+_(?:PASSWORD|SECRET|FERNET_KEY))=(.*)$", (checkout.folder / ".env").read_text()))


def pull(checkout):
    checkout.type("rm -r dags docker lastgood mlflow pipelines scoring training")
    checkout.pull()


def test_each_service_keeps_its_secrets_volumes_and_ports_and_postgres_its_rows(released):
    require("psql")
    secrets, before = secrets_in_env(released), released.project
    url = f"postgresql://lastgood:{secrets['STORE_DB_PASSWORD']}@{before.address('postgres')}/lastgood"
    assert before.services
    released.type("docker compose up --detach --wait postgres")
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7")

    pull(released)
    released.type(f"{UPGRADE} postgres")
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT * FROM kept").fetchall() == [(7,)]
    after = released.project
    assert before.model["volumes"].items() < after.model["volumes"].items()
    for name, service in before.services.items():
        had = {secret for secret, value in secrets.items() if value in str(service.get("environment"))}
        has = {secret for secret, value in secrets.items() if value in str(released.readable_by(name))}
        assert has == had - ({"MLFLOW_PIPELINES_PASSWORD", "PIPELINES_S3_SECRET"} if "w-migrate" in name else set())
        assert after.services[name].get("ports") == service.get("ports")
        assert all(one in after.services[name]["volumes"] for one in service.get("volumes", ()) if "volume" in one)

    released.type("rm .env && docker compose up secrets")
    now = released.secrets()
    assert len(now.pop("SERVE_SECRET")) == 32 and now == secrets
    assert released.project.volume("postgres") == before.volume("postgres")


@pytest.mark.upgrade
def test_a_whole_running_stack_is_upgraded(released):
    require(*PROGRAMS)
    old, yesterday = Stack(released), TODAY - timedelta(1)
    old.secrets = secrets_in_env(released)
    released.type("docker/up.sh")
    frame = rides(TODAY - timedelta(70), TODAY + timedelta(1))
    frame["cnt"] = frame["cnt"].where(frame["time"].dt.date < TODAY)
    old.lastgood("upload s3://data/rides.csv", frame.to_csv(index=False))
    pipeline = {"source": {"path": "s3://data/rides.csv", "time": "time", "timezone": ZONE}, "model": QUICK_MODEL}
    (released.folder / "team/pipelines/bike.yaml").write_text(yaml.safe_dump(pipeline))
    training, scoring = (old.airflow.first_run(dag_id) for dag_id in ("bike_train", "bike_score"))
    assert old.finish(training) == ["success"]
    old.finish(scoring)  # It may have come before there was a model.
    old.lastgood(f"forecast bike --date {TODAY}")
    old.airflow.post("variables", key="encrypted", value="kept")
    kept = [old.sql(query) for query in KEPT]

    pull(released)
    released.type(UPGRADE)
    new = Stack(released)
    new.secrets = old.secrets
    assert new.aliases() == {"production": 1}
    assert all(kept) and [new.sql(query) for query in KEPT] == kept
    assert new.airflow.get("variables/encrypted")["value"] == "kept"
    assert new.airflow_as("viewer").log(training, "promote")
    assert new.mlflow("GET", "mlflow/registered-models/get", "viewer", params={"name": "bike"}).ok
    run = new.airflow.trigger("bike_score", date=str(yesterday))
    assert new.finish(run) == ["success"] and new.airflow.result(run, "forecast")["version"] == 1
