"""What can be told of the deployment without starting it."""

import re
import stat
from importlib import metadata

import pytest
from cryptography.fernet import Fernet

from tests.team.engine.checkout import Checkout, require
from tests.team.engine.images import instructions
from tests.team.engine.project import read_compose


@pytest.fixture
def checkout(tmp_path):
    require("docker-compose")
    checkout = Checkout.make(tmp_path)
    checkout.type("docker/secrets.sh")
    return checkout


def test_secrets_are_new_private_and_never_replaced(checkout):
    file = checkout.folder / ".env"
    first = file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    Fernet(checkout.project.setting("AIRFLOW_FERNET_KEY"))
    checkout.type("docker/secrets.sh")
    assert file.read_text() == first

    checkout.type("rm .env && docker/secrets.sh")
    secrets = re.findall(r"(?m)^\w+_(?:PASSWORD|SECRET|FERNET_KEY)=(.*)$", first + file.read_text())
    assert len(set(secrets)) == len(secrets) > 20 and min(map(len, secrets)) >= 32


def test_without_secrets_the_file_is_refused(checkout):
    (checkout.folder / ".env").unlink()
    with pytest.raises(RuntimeError, match="Missing mandatory value"):
        read_compose(checkout.folder)


def test_only_the_two_uis_and_serving_are_published_and_on_loopback(checkout):
    published = {name: service["ports"] for name, service in checkout.project.services.items() if "ports" in service}
    assert published == {
        "airflow-api": ["127.0.0.1:8080:8080/tcp"],
        "mlflow": ["127.0.0.1:5000:5000/tcp"],
        "lastgood-serve": ["127.0.0.1:8100:8100/tcp"],
    }


def test_an_env_from_before_serving_gains_a_token_and_keeps_the_rest(checkout):
    file = checkout.folder / ".env"
    old = re.sub(r"(?m)^SERVE_.*\n", "", file.read_text()).rstrip()
    file.write_text(old)
    with pytest.raises(RuntimeError, match="SERVE_"):
        read_compose(checkout.folder)
    checkout.type("docker/secrets.sh")
    assert file.read_text().startswith(old + "\n")
    assert len(checkout.project.services["lastgood-serve"]["environment"]["LASTGOOD_SERVE_TOKEN"]) == 32


def test_every_service_is_pinned_unprivileged_and_watched(checkout):
    for name, service in checkout.project.services.items():
        steps = dict(instructions(checkout.folder / service["build"]["dockerfile"])) if "build" in service else {}
        assert re.search(r":(slim-)?\d+\.\d+", service.get("image") or steps["FROM"]), name
        assert (service.get("user") or steps["USER"]) != "root" and service["cap_drop"] == ["ALL"], name
        assert all(volume.endswith(":ro") for volume in service.get("volumes", ()) if volume.startswith("/")), name
        is_one_shot = name.endswith(("-migrate", "-accounts")) or name == "lastgood"
        assert is_one_shot or (service["restart"] == "unless-stopped" and service["healthcheck"]["test"]), name
        if name.startswith("airflow"):
            assert steps["FROM"] == f"apache/airflow:slim-{metadata.version('apache-airflow')}-python3.11"
            assert any(volume.endswith(":/opt/lastgood/pipelines:ro") for volume in service["volumes"])


def test_managed_services_take_only_settings(checkout):
    checkout.edit(
        **{f"{part}_REPLICAS": 0 for part in ("POSTGRES", "S3", "MLFLOW", "REDIS")},
        **{f"{part}_DB_URL": f"postgresql://me:pw@db.test/{part}" for part in ("AIRFLOW", "STORE")},
        MLFLOW_SERVER_URL="https://mlflow.test",
        BROKER_URL="rediss://redis.test",
        S3_ENDPOINT="",
        PIPELINES_S3_KEY="",
        PIPELINES_S3_SECRET="",
    )
    project = checkout.project
    running = {name: service for name, service in project.services.items() if project.replicas(name)}
    assert all(name.startswith(("airflow", "lastgood")) for name in running)
    assert not re.search(r"[/@](postgres|s3|mlflow|redis):\d", str(running))
