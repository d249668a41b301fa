"""What can be told of the deployment without starting its servers."""

import ipaddress
import re
import stat
import subprocess
from importlib import metadata

import pytest
from cryptography.fernet import Fernet

from tests.team.engine.checkout import REPOSITORY, fresh_clone
from tests.team.engine.images import dockerfile_of, image_of, instructions
from tests.team.engine.project import seconds

PROVIDE = "docker compose up secrets"
SETUP = {"check-env", "check-env-airflow", "secrets"}
FOR_TASKS = {"STORE_DB_PASSWORD", "MLFLOW_PIPELINES_PASSWORD", "PIPELINES_S3_SECRET"}
FOR_AIRFLOW = {f"AIRFLOW_{name}" for name in ("DB_PASSWORD", "FERNET_KEY", "JWT_SECRET", "SESSION_SECRET")}
FOR_AIRFLOW |= {"REDIS_PASSWORD"}


@pytest.fixture
def checkout():
    with fresh_clone() as checkout:
        yield checkout


@pytest.fixture(scope="module")
def provided():
    """For tests that change nothing."""
    with fresh_clone() as checkout:
        checkout.type(PROVIDE)
        yield checkout


def test_secrets_are_new_private_and_never_replaced(checkout, provided):
    checkout.type(PROVIDE)
    first = checkout.secrets()
    assert stat.S_IMODE((checkout.project.volume("secrets") / "secrets.json").stat().st_mode) == 0o600
    Fernet(first["AIRFLOW_FERNET_KEY"])
    checkout.type(PROVIDE)
    assert checkout.secrets() == first

    secrets = [*first.values(), *provided.secrets().values()]
    assert len(set(secrets)) == len(secrets) > 20 and min(map(len, secrets)) >= 32


def test_a_secret_in_env_replaces_the_stored_one_and_stays(checkout):
    checkout.type(PROVIDE)
    first = checkout.secrets()
    checkout.edit(STORE_DB_PASSWORD="'pa$word/9'")
    checkout.type(f"{PROVIDE} && rm .env && {PROVIDE}")
    assert checkout.secrets() == first | {"STORE_DB_PASSWORD": "pa$word/9"}
    assert any(text.startswith("postgresql://lastgood:pa%24word%2F9@") for text in checkout.readable_by("lastgood"))


def test_secrets_are_not_restored_over_others(checkout, provided):
    checkout.type(PROVIDE)
    own, theirs = checkout.secrets(), provided.type("docker compose run --rm -T logins --json").out
    assert "Nothing was restored" in checkout.attempt("docker compose run --rm -T secrets --restore", theirs).err
    assert checkout.secrets() == own


def test_each_service_sees_only_the_secrets_that_it_needs(provided):
    secrets, seen = provided.secrets(), {}
    for service in provided.project.services.keys() - SETUP - {"logins"}:
        texts = "\n".join(provided.readable_by(service))
        seen[service] = {name for name, value in secrets.items() if value in texts}
    airflow = ("api", "scheduler", "dag-processor", "triggerer", "worker")
    assert seen == {
        **{f"airflow-{name}": FOR_AIRFLOW | FOR_TASKS for name in airflow},
        "airflow-migrate": FOR_AIRFLOW | {"AIRFLOW_ADMIN_PASSWORD", "AIRFLOW_VIEWER_PASSWORD", "STORE_DB_PASSWORD"},
        "lastgood": FOR_TASKS | {"AIRFLOW_ADMIN_PASSWORD"},
        "lastgood-serve": FOR_TASKS | {"SERVE_SECRET"},
        "mlflow": {"MLFLOW_DB_PASSWORD", "MLFLOW_ADMIN_PASSWORD", "MLFLOW_SESSION_SECRET", "MLFLOW_S3_SECRET"},
        "mlflow-accounts": {"MLFLOW_ADMIN_PASSWORD", "MLFLOW_PIPELINES_PASSWORD", "MLFLOW_VIEWER_PASSWORD"},
        "mlflow-migrate": {"MLFLOW_DB_PASSWORD"},
        "postgres": {"POSTGRES_ADMIN_PASSWORD", "AIRFLOW_DB_PASSWORD", "MLFLOW_DB_PASSWORD", "STORE_DB_PASSWORD"},
        "redis": {"REDIS_PASSWORD"},
        "s3": {"MLFLOW_S3_SECRET", "PIPELINES_S3_SECRET"},
    }


def test_one_command_shows_the_logins_and_docker_does_not_log_it(provided):
    shown, secrets = provided.type("docker compose run --rm logins").out, provided.secrets()
    for server in ("Airflow", "MLflow"):
        assert re.search(rf"{server} +http\S+ +admin +{secrets[f'{server.upper()}_ADMIN_PASSWORD']}\n", shown)
    assert provided.project.services["logins"]["logging"] == {"driver": "none"}


def test_the_example_lists_every_setting_at_its_default(checkout):
    defaults, example = checkout.project.model, (checkout.folder / ".env.example").read_text()
    used = set(re.findall(r"\$\{(\w+)", (checkout.folder / "docker-compose.yaml").read_text()))
    assert set(re.findall(r"(?m)^#(\w+)=", example)) == used - {"USER"} | {"COMPOSE_PROFILES"}
    (checkout.folder / ".env").write_text(re.sub(r"(?m)^#(?=\w+=)", "", example))
    model = checkout.project.model
    assert model["services"]["check-env"].pop("environment")["WORKERS"] == "2" and model == defaults


def test_own_settings_arrive_whole_and_replace_the_defaults(checkout):
    text = "\ufeffPASSWORD=pa$word9\r\n\r\n# Ours\r\nURL=a://b#c${d}'\r\nAIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES=3"
    (checkout.folder / ".env.airflow").write_text(text)
    checkout.type(PROVIDE)
    expected = {"PASSWORD": "pa$word9", "URL": "a://b#c${d}'", "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "3"}
    services = checkout.project.services
    for name in ("airflow-scheduler", "airflow-worker", "airflow-api", "lastgood", "lastgood-serve"):
        assert expected.items() <= services[name]["environment"].items()


def test_own_settings_that_would_be_ignored_or_misread_are_refused_by_name(checkout, provided):
    readers = [name for name in provided.project.services if name.startswith(("airflow", "lastgood"))]
    names = {name for service in readers for name in provided.project.services[service]["environment"]}
    mounted = {volume["source"] for name in readers for volume in provided.project.services[name]["volumes"]}
    for volume in (name for name in mounted if name.startswith("secrets")):
        names |= {file.name for file in provided.project.volume(volume).glob("[A-Z]*")}
    names |= {name.removesuffix("_CMD") for name in names}
    lines = [f"{name}=s3cr3t" for name in names] + ['QUOTED="s3cr3t"', "COMMENTED=s3cr3t  # ours"]
    (checkout.folder / ".env.airflow").write_text("\n".join(lines))

    outcome, services = checkout.attempt("docker compose run --rm check-env-airflow"), checkout.project.services
    ignored = {
        name
        for service in readers
        for name, value in services[service]["environment"].items()
        if name in names and value != "s3cr3t"
    }
    refused = set(re.findall(r"(?m)^\.env\.airflow (?:sets|has .*? in) (\w+)", outcome.err))
    replaceable = set(re.findall(r"(?m)^(\w+)=", (checkout.folder / "docker/airflow/defaults.env").read_text()))
    assert ignored < refused == names - replaceable | {"QUOTED", "COMMENTED"}
    assert outcome.code == 1 and "set TASKS_AT_ONCE in .env" in outcome.err and "s3cr3t" not in outcome.text


def test_a_password_that_compose_would_cut_stops_the_start_before_anything_is_stored(checkout):
    whole = {"SERVE_SECRET": "'pa$word9'", "REDIS_PASSWORD": "pa$$word9", "BROKER_URL": "redis://:${REDIS_PASSWORD}@r"}
    cut = {"AIRFLOW_ADMIN_PASSWORD": "s3cr3t$HOME", "STORE_DB_PASSWORD": '"s3cr3t$$$HOME"'}
    ignored = {"AIRFLOW__CORE__PARALLELISM": 9, "AIRFLOW__SMTP__SMTP_HOST": "mail.test"}
    checkout.edit(**whole, **cut, **ignored)
    outcome = checkout.attempt(PROVIDE)
    assert set(re.findall(r"(?m)^\.env (?:sets|has a \$ in) (\w+)", outcome.err)) == {*cut, *ignored}
    assert outcome.code == 1 and "Set TASKS_AT_ONCE" in outcome.err and "s3cr3t" not in outcome.text
    assert not checkout.project.volume("secrets").exists()


def test_only_the_two_uis_and_serving_are_published_and_on_loopback(provided):
    published = {
        name: [f"{port['host_ip']}:{port['published']}:{port['target']}" for port in service["ports"]]
        for name, service in provided.project.services.items()
        if "ports" in service
    }
    assert published == {
        "airflow-api": ["127.0.0.1:8080:8080"],
        "mlflow": ["127.0.0.1:5001:5000"],
        "lastgood-serve": ["127.0.0.1:8100:8100"],
    }


def test_every_service_is_pinned_unprivileged_and_watched(provided):
    project = provided.project
    for name, service in project.services.items():
        steps = dict(instructions(dockerfile)) if (dockerfile := dockerfile_of(project, name)) else {}
        assert re.search(r":(slim-)?\d+\.\d+", steps.get("FROM") or service["image"]), name
        assert (service.get("user") or steps["USER"]) != "root" and service["cap_drop"] == ["ALL"], name
        for volume in service["volumes"] if name not in SETUP else ():
            assert volume.get("read_only") or volume["source"] in (name, "copies", "out", "weights"), name
        is_one_shot = name.endswith(("-migrate", "-accounts")) or name in (*SETUP, "lastgood", "logins")
        assert is_one_shot or (service["restart"] == "unless-stopped" and service["healthcheck"]["test"]), name
        assert "tools" in service.get("profiles", ()) or name in SETUP or project.needs(name)["secrets"]["restart"]
        if name.startswith("airflow"):
            assert steps["FROM"] == f"apache/airflow:slim-{metadata.version('apache-airflow')}-python3.11"
            assert "/opt/lastgood/pipelines" in [volume["target"] for volume in service["volumes"]]


def test_pretrained_weights_are_kept_in_a_volume_wherever_models_load(provided):
    project = provided.project
    for name in ("airflow-scheduler", "airflow-worker", "lastgood", "lastgood-serve"):
        [volume] = [volume for volume in project.services[name]["volumes"] if volume["source"] == "weights"]
        assert volume["target"] == image_of(project, name).environment["HF_HOME"]


def test_a_stop_waits_for_the_longest_fit_and_keeps_its_servers_meanwhile(provided):
    project = provided.project
    [hours] = re.findall(r"FIT_TIMEOUT = timedelta\(hours=(\d+)\)", (REPOSITORY / "dags/train.py").read_text())
    for name in ("airflow-scheduler", "airflow-worker"):
        assert seconds(project.services[name]["stop_grace_period"]) >= int(hours) * 3600
        assert all(project.needs(name)[server]["restart"] for server in ("airflow-api", "mlflow", "postgres", "s3"))
        assert "lastgood-serve" in project.needs(name)


def test_every_s3_client_sends_checksums_only_where_required(provided):
    settings = {name: service.get("environment", {}) for name, service in provided.project.services.items()}
    clients = {name: own for name, own in settings.items() if "AWS_ACCESS_KEY_ID" in own}
    assert {"mlflow", "airflow-worker", "lastgood"} < clients.keys()
    for own in clients.values():
        assert own["AWS_REQUEST_CHECKSUM_CALCULATION"] == own["AWS_RESPONSE_CHECKSUM_VALIDATION"] == "when_required"


def test_a_proxy_on_the_host_is_believed_and_https_secures_the_session_cookie(provided):
    allowed = provided.project.services["airflow-api"]["environment"]["FORWARDED_ALLOW_IPS"].split(",")
    believed = [
        any(ipaddress.ip_address(address) in ipaddress.ip_network(network) for network in allowed)
        for address in ("172.18.0.1", "192.168.65.1", "203.0.113.7")
    ]
    assert believed == [True, True, False]
    script = provided.project.state / "with-secrets.sh"
    script.write_text((REPOSITORY / "docker/airflow/with-secrets.sh").read_text().replace("/run/", f"{script}/"))
    for url, secure in [("https://airflow.test", b"true\n"), ("http://127.0.0.1:8080", b"")]:
        command = ["bash", script, "printenv", "AIRFLOW__FAB__COOKIE_SECURE"]
        assert subprocess.run(command, env={"AIRFLOW__API__BASE_URL": url}, capture_output=True).stdout == secure


def test_a_change_to_the_source_installs_no_package_again():
    steps = instructions(REPOSITORY / "docker/airflow/Dockerfile")
    last = max(index for index, (_, rest) in enumerate(steps) if "pip install" in rest and "--no-deps" not in rest)
    copied = {source for verb, rest in steps[:last] if verb == "COPY" for source in rest.split()[1:-1]}
    assert copied == {"pyproject.toml", "constraints.txt", "docker/airflow/requirements.py", "team/requirements.txt"}


def test_managed_services_take_only_settings(checkout):
    checkout.edit(
        **{f"{part}_REPLICAS": 0 for part in ("POSTGRES", "S3", "MLFLOW", "REDIS")},
        **{f"{part}_DB_URL": f"postgresql://me:pw@db.test/{part}" for part in ("AIRFLOW", "STORE")},
        MLFLOW_SERVER_URL="https://mlflow.test",
        BROKER_URL="rediss://redis.test",
        S3_ENDPOINT="",
        PIPELINES_S3_KEY="",
    )
    checkout.type(PROVIDE)
    project = checkout.project
    running = [name for name in project.services if project.replicas(name) and name not in (*SETUP, "logins")]
    assert all(name.startswith(("airflow", "lastgood")) for name in running)
    texts = [text for name in running for text in checkout.readable_by(name)]
    assert {"postgresql://me:pw@db.test/AIRFLOW", "postgresql://me:pw@db.test/STORE", "rediss://redis.test"} < {*texts}
    assert not re.search(r"[/@](postgres|s3|mlflow|redis|[\d.]+):(5432|9000|5000|6379)", str(texts))
    assert project.services["airflow-worker"]["environment"]["AWS_ACCESS_KEY_ID"] == ""
