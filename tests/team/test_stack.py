"""One start of the team's stack, with two Celery workers, shared by tests that may run in any order.

Each test makes the versions and runs that it needs, and starts again whatever service an earlier one left stopped.
"""

import io
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import timedelta
from itertools import count
from pathlib import Path

import boto3
import pandas as pd
import psutil
import psycopg
import pytest
import yaml
from botocore.exceptions import ClientError

from lastgood.errors import UnavailableError
from lastgood.stack.client import direct_session
from tests.support.homes import QUICK_MODEL, rides
from tests.support.receivers import running_webhook
from tests.team.engine import docker
from tests.team.engine.checkout import require
from tests.team.engine.project import USER
from tests.team.stack import TODAY, ZONE, running_stack, wait_for

STATIONS = ["harbour", "market", "park", "station", "university", "zoo"]
FAULTS = ["postgres", "mlflow", "s3", "worker"]
SEEDS = count(1)


def ago(days):
    return TODAY - timedelta(days=days)


def fault_day(fault):
    return ago(7 - FAULTS.index(fault))


TRAINING_DAY, RERUN_DAY = ago(14), ago(3)
TRIPLED_DAYS = [*map(fault_day, FAULTS), RERUN_DAY]


def delivery(first, last):
    frame = rides(ago(70), ago(-1), STATIONS)
    day = frame["time"].dt.date
    frame["cnt"] = frame["cnt"].where(~day.isin(TRIPLED_DAYS), frame["cnt"] * 3).where(day < TODAY)
    return frame[day.between(first, last)].to_csv(index=False)


@pytest.fixture(scope="module")
def hook():
    with running_webhook() as server:
        yield server


@pytest.fixture(scope="module")
def started(hook):
    celery = {"COMPOSE_PROFILES": "celery", "AIRFLOW_EXECUTOR": "CeleryExecutor", "TASKS_PER_WORKER": 1}
    with running_stack(f"HOOK={hook.url}\n", "aiosmtpd", **celery, TASKS_AT_ONCE=2) as stack:
        stack.lastgood("upload s3://data/bike/history.csv", delivery(ago(70), ago(16)))
        edit_pipeline(stack)
        yield stack
        assert_no_secret_reached_a_log(stack, hook)


@pytest.fixture(scope="module")
def unattended(started):
    """What the first scheduled runs made of the history, noted before the recent days are delivered."""
    outcomes = []
    for dag_id in ("bike_train", "bike_score"):
        started.airflow.wait_for_dag(dag_id)
        [run] = wait_for(lambda dag_id=dag_id: started.airflow.runs(dag_id), "the scheduled run")
        outcomes += started.finish(run)
    [(rows,)] = started.sql("SELECT count(*) FROM data_bike")
    noted = {"runs": outcomes, "aliases": started.aliases(), "rows": rows, "stored": len(stored_runs(started))}
    s3_as(started, "pipelines").put_object(Bucket="data", Key="bike/recent.csv", Body=delivery(ago(15), ago(-1)))
    return noted


@pytest.fixture
def without_airflow(started, unattended):
    """For tests that use only the command line. Airflow is stopped, so that no task runs beside them."""
    docker.stop(started.project, [name for name in started.project.services if name.startswith("airflow")], kill=True)
    return started


@pytest.fixture
def running(started):
    """With Airflow and what it needs running."""
    if not all(container.main for container in started.containers("airflow-api", "airflow-scheduler", "redis")):
        docker.up(started.project)
    return started


@pytest.fixture
def stack(running, unattended):
    return running


def edit_pipeline(stack):
    """Write the file with a new seed, so that the next retrain makes a version, which takes over."""
    params = {**QUICK_MODEL["params"], "random_state": next(SEEDS)}
    pipeline = {
        "source": {"path": "s3://data/bike/", "time": "time", "series": "station", "timezone": ZONE},
        "model": {**QUICK_MODEL, "params": params, "shards": 2},
        "gate": False,
        "alerts": {"notify": [{"url": "${HOOK}", "warnings": True}]},
    }
    (stack.checkout.folder / "team/pipelines/bike.yaml").write_text(yaml.safe_dump(pipeline))


def newest_version(stack):
    return max(int(entry["version"]) for entry in stack.model()["latest_versions"])


def promoted_in_a_row(stack, count):
    """The last versions to serve, oldest first. It retrains only if earlier tests have not left enough of them."""
    while True:
        moves = stack.sql("SELECT kind, to_version FROM ledger ORDER BY id DESC LIMIT %s", count)
        if [kind for kind, _ in moves] == ["retrain"] * count:
            return [version for _, version in reversed(moves)]
        edit_pipeline(stack)
        stack.lastgood(f"train bike --date {TRAINING_DAY}")


def assert_no_secret_reached_a_log(stack, hook):
    secrets = stack.secrets.values()
    s3 = s3_as(stack, "pipelines")
    logs = {file.name: file.read_text() for file in stack.project.state.glob("*.log")}
    for item in s3.list_objects_v2(Bucket="logs")["Contents"]:
        logs[item["Key"]] = s3.get_object(Bucket="logs", Key=item["Key"])["Body"].read().decode()
    assert len(secrets) > 10 and all(any(f"task_id={task}/" in name for name in logs) for task in ("train", "score"))
    assert [name for name, text in logs.items() if any(secret in text for secret in (*secrets, hook.url))] == []


def s3_as(stack, account):
    secret = stack.secrets[f"{account.upper()}_S3_SECRET"]
    return boto3.Session(account, secret, region_name="us-east-1").client("s3", endpoint_url=stack.url("s3"))


def stored_runs(stack):
    listed = s3_as(stack, "mlflow").list_objects_v2(Bucket="artifacts").get("Contents", [])
    return {item["Key"].split("/")[1] for item in listed}


def export(stack, table):
    return pd.read_csv(io.StringIO(stack.lastgood(f"export bike {table}").out))


def test_smoke_passes_and_leaves_nothing_behind(running):
    stack = running  # Not the fixture `stack`: the first scheduled runs go on beside this test.
    said = stack.lastgood("smoke").out
    assert "Rolled back, and tomorrow's forecast is version 1's." in said
    assert "The stack works." in said
    assert stack.sql("SELECT nspname FROM pg_namespace WHERE nspname LIKE '%smoke%'") == []
    assert stack.sql("SELECT * FROM ledger WHERE pipeline != 'bike'") == []
    assert stack.mlflow("GET", "mlflow/registered-models/get", params={"name": "lastgood-smoke"}).status_code == 404
    assert s3_as(stack, "pipelines").list_objects_v2(Bucket="data", Prefix="lastgood-smoke")["KeyCount"] == 0


def test_a_new_pipeline_file_takes_data_from_s3_to_production_unattended(unattended):
    rows = 55 * 24 * len(STATIONS)
    assert unattended == {"runs": ["success", "success"], "aliases": {"production": 1}, "rows": rows, "stored": 1}


def test_shards_fit_on_both_workers_and_make_one_version_only_when_all_succeed(stack):
    serving, newest = stack.aliases(), newest_version(stack)
    stack.restart_what_ended("airflow-worker")
    edit_pipeline(stack)
    with stack.table_locked("shard_work"):
        with stack.store.lock("ingest bike"):
            run = stack.airflow.trigger("bike_train", date=str(TRAINING_DAY))
            stack.sql("UPDATE task_instance SET max_tries = 0 WHERE run_id = %s", run.run_id, role="airflow")
        stack.wait_for_writers("shard_work", 2)
        hosts = {task["hostname"] for task in stack.tasks(run) if task["task_id"] == "fit_shard"}
        assert hosts == {worker.address for worker in stack.containers("airflow-worker")}
        # One shard loses its connection, with no retry left.
        stack.sql("SELECT pg_terminate_backend(min(pid)) FROM pg_locks WHERE NOT granted")
        wait_for(lambda: "failed" in {task["state"] for task in stack.tasks(run)}, "a shard to fail")
    assert stack.finish(run) == ["failed"]
    assert sorted(task["state"] for task in stack.tasks(run) if task["task_id"] == "fit_shard") == ["failed", "success"]
    assert (stack.aliases(), newest_version(stack)) == (serving, newest)

    stack.airflow.post(f"{run.path}/clear", dry_run=False, only_failed=True)
    assert stack.finish(run) == ["success"]
    assert stack.aliases() == {"production": newest + 1}


def test_after_a_rollback_the_forecast_is_the_old_versions(stack, request):
    old, new = promoted_in_a_row(stack, 2)
    request.addfinalizer(lambda: stack.lastgood("resume bike"))
    run = stack.airflow.trigger("bike_score", date=str(ago(1)))
    assert stack.finish(run) == ["success"]
    assert stack.airflow.result(run, "score")["mae"] > 0
    assert stack.airflow.result(run, "forecast") == {"day": str(TODAY), "version": new, "rows": 24 * len(STATIONS)}

    assert list(stack.project.volume("copies").glob(f"bike/{new}-*"))

    stack.lastgood("rollback bike --reason drill")
    stack.lastgood("export bike forecasts --out forecasts.csv")
    stack.checkout.type("docker compose cp airflow-api:/opt/lastgood/out/forecasts.csv .")
    forecasts = pd.read_csv(stack.checkout.folder / "forecasts.csv")
    assert forecasts.loc[forecasts["time"].str.startswith(str(TODAY)), "version"].tolist() == [old] * 24 * len(STATIONS)
    assert stack.aliases() == {"production": old}
    rollbacks = "SELECT moved_by, reason FROM ledger WHERE kind = 'rollback' AND from_version = %s"
    assert stack.sql(rollbacks, new) == [("ada", "drill")]


def test_a_viewer_reads_task_logs_and_the_report_in_a_browser(stack):
    require("chromium")
    from playwright.sync_api import expect, sync_playwright

    run, airflow = stack.airflow.runs("bike_train")[0], stack.url("airflow-api")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(180_000)
        page.goto(f"{airflow}/auth/login/")
        page.fill("#username", "viewer")
        page.fill("#password", stack.secrets["AIRFLOW_VIEWER_PASSWORD"])
        with page.expect_navigation():
            page.press("#password", "Enter")
        page.goto(f"{airflow}/dags/bike_train/runs/{run.run_id}/tasks/promote")
        expect(page.get_by_text("Version 1 is production now")).to_be_visible(timeout=180_000)
        assert page.goto(f"{airflow}/lastgood/bike").ok
        assert "The gate is off" in page.content()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_login_cookie_is_secure_behind_a_tls_proxy(stack, scheme):
    session, login = direct_session(), f"{stack.url('airflow-api')}/auth/login/"
    session.headers["X-Forwarded-Proto"] = scheme
    session.headers["Referer"] = login.replace("http", scheme)
    [token] = re.findall(r'name="csrf_token"[^>]* value="([^"]+)"', session.get(login).text)
    form = {"csrf_token": token, "username": "viewer", "password": stack.secrets["AIRFLOW_VIEWER_PASSWORD"]}
    session.post(login, data=form, allow_redirects=False)
    session.get(f"{stack.url('airflow-api')}/auth/", allow_redirects=False)
    assert [cookie.secure for cookie in session.cookies if cookie.name == "_token"] == [scheme == "https"]


def test_the_teams_own_libraries_are_in_the_image(stack):
    stack.checkout.type("docker compose exec airflow-worker python -c 'import aiosmtpd'")


def test_an_anonymous_caller_gets_nothing(stack):
    refused = {
        "airflow-api": ["api/v2/dags", "api/v2/dags/~/dagRuns", "lastgood/", "lastgood/bike"],
        "mlflow": ["", "api/2.0/mlflow/registered-models/search", "api/2.0/mlflow-artifacts/artifacts"],
        "s3": ["artifacts", "logs", "data/bike/history.csv"],
    }
    for service, paths in refused.items():
        for path in paths:
            assert direct_session().get(f"{stack.url(service)}/{path}").status_code in (401, 403), (service, path)


def test_the_pipelines_account_moves_aliases_and_a_viewer_does_not(stack):
    def move(user):
        body = {"name": "bike", "alias": "production", "version": str(stack.aliases()["production"])}
        return stack.mlflow("POST", "mlflow/registered-models/alias", user, json=body).status_code

    assert (move("pipelines"), move("viewer")) == (200, 403)
    assert stack.mlflow("GET", "mlflow/registered-models/get", "viewer", params={"name": "bike"}).ok
    with pytest.raises(UnavailableError, match="403"):
        stack.airflow_as("viewer").trigger("bike_train")


def test_each_account_reaches_only_its_own_database_and_buckets(stack):
    for role, database in [("lastgood", "airflow"), ("airflow", "mlflow"), ("mlflow", "lastgood")]:
        with pytest.raises(psycopg.OperationalError, match="permission denied"):
            psycopg.connect(stack.database_url(role, database))
    for account, bucket in [("pipelines", "artifacts"), ("mlflow", "data")]:
        with pytest.raises(ClientError, match="AccessDenied"):
            s3_as(stack, account).list_objects_v2(Bucket=bucket)


def test_servers_answer_to_the_names_that_they_have_in_docker(stack):
    def status(host):
        return stack.mlflow("GET", "mlflow/registered-models/search", headers={"Host": host}).status_code

    assert [status(host) for host in ("mlflow:5000", "localhost:5001", "elsewhere.test")] == [200, 200, 403]
    s3 = s3_as(stack, "pipelines")
    s3.meta.events.register("before-sign.s3", lambda request, **_: request.headers.add_header("Host", "s3:9000"))
    assert s3.list_objects_v2(Bucket="data", Prefix="bike/")["KeyCount"] == 2


def test_services_keep_to_loopback_and_are_not_root(stack):
    listening = set()
    for process in (process for container in stack.containers() for process in container.processes):
        with suppress(psutil.NoSuchProcess):
            assert USER is None or process.username() == USER
            listening.update(socket.laddr.ip for socket in process.net_connections() if socket.status == "LISTEN")
    servers = ("airflow-api", "lastgood-serve", "mlflow", "postgres", "redis", "s3")
    assert listening == {stack.project.address(name) for name in servers}


def test_task_logs_expire(stack):
    [rule] = s3_as(stack, "pipelines").get_bucket_lifecycle_configuration(Bucket="logs")["Rules"]
    assert (rule["Status"], rule["Expiration"]) == ("Enabled", {"Days": 90})


def test_cephs_daemons_have_their_limit_on_open_files(stack):
    daemons = [one for one in stack.containers("s3")[0].processes if one.name().startswith(("ceph", "rados"))]
    limits = [Path(f"/proc/{daemon.pid}/limits").read_text() for daemon in daemons]
    assert [re.search(r"open files +(\d+) +(\d+)", text).groups() for text in limits] == [("16384", "16384")] * 3


def test_doctor_finds_nothing_to_mend_until_the_account_is_a_viewers(stack):
    checks = stack.lastgood("doctor --json").json["checks"]
    assert {"Airflow", "bike: DAGs", "bike: aliases", "bike: artifacts", "bike: source"} < {c["check"] for c in checks}

    password = stack.secrets["MLFLOW_VIEWER_PASSWORD"]
    viewer = f"--env MLFLOW_TRACKING_USERNAME=viewer --env MLFLOW_TRACKING_PASSWORD={password}"
    outcome = stack.checkout.attempt(f"docker compose run --rm {viewer} lastgood doctor --json")
    failed = {check["check"]: check["sentence"] for check in outcome.json["checks"] if not check["passed"]}
    assert (outcome.code, set(failed)) == (1, {"bike: aliases", "bike: artifacts"})
    assert "needs MANAGE on the registered model bike" in failed["bike: aliases"]


def strike(stack, fault, scoring):
    """Returns the services to bring back once a task has failed for want of them."""
    if fault == "worker":
        [host] = [task["hostname"] for task in stack.tasks(scoring) if task["task_id"] == "score"]
        next(worker for worker in stack.containers("airflow-worker") if worker.address == host).stop(kill=True)
        # Airflow waits five minutes for a heartbeat.
        silent = "UPDATE task_instance SET last_heartbeat_at = now() - interval '1 hour' WHERE hostname = %s"
        stack.sql(silent, host, role="airflow")
        return []
    docker.stop(stack.project, [fault])
    if fault == "postgres":
        stack.restart_what_ended("postgres")
        return []
    return [fault]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_mid_run_loses_and_doubles_nothing(stack, hook, fault):
    day, version = fault_day(fault), newest_version(stack) + 1
    edit_pipeline(stack)
    with suppress(UnavailableError), ExitStack() as held:
        held.enter_context(stack.store.lock("train:bike"))
        held.enter_context(stack.table_locked("scorings"))
        training = stack.airflow.trigger("bike_train", date=str(TRAINING_DAY))
        wait_for(lambda: stack.task_states(training)["train"] == "running", "the retrain")
        scoring = stack.airflow.trigger("bike_score", date=str(day))
        stack.wait_for_writers("scorings")
        down = strike(stack, fault, scoring)
    if down:
        wait_for(lambda: stack.task_states(training)["train"] == "up_for_retry", "the retrain to fail")
        stack.restart_what_ended(*down)

    assert stack.finish(training, scoring) == ["success", "success"]
    assert any(task["try_number"] > 1 for run in (training, scoring) for task in stack.tasks(run))
    assert stack.sql("SELECT scored_rows FROM scores WHERE day = %s AND mae > mae_limit", day) == [(24 * 6,)]
    assert stack.sql("SELECT count(*) FROM forecast_issues WHERE day = %s AND latest", day) == [(1,)]
    assert stack.aliases() == {"production": version}
    assert stack.sql("SELECT pending FROM ledger WHERE to_version = %s", version) == [(False,)]
    sent = [message["message"] for message in hook.messages]
    assert any(str(tripled) in message for tripled in TRIPLED_DAYS for message in sent)
    assert len(sent) == len(set(sent))


def test_a_rerun_sends_no_second_message(stack, hook):
    run = stack.airflow.trigger("bike_score", date=str(RERUN_DAY))
    assert (stack.finish(run), stack.airflow.states(run)["raise_alert"]) == (["success"], "success")
    before = list(hook.messages)
    stack.airflow.post(
        "dags/bike_score/clearTaskInstances",
        dag_run_id=run.run_id,
        task_ids=["score", "raise_alert"],
        only_failed=False,
        dry_run=False,
    )
    assert stack.finish(run) == ["success"]
    assert hook.messages == before != []


def stop_while_held(stack, held, service, said):
    """Stops the service while `held` keeps its task from ending, and then lets go."""
    offsets = {container.log: container.log.stat().st_size for container in stack.containers(service)}
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(docker.stop, stack.project, [service])
        with held:
            wait_for(lambda: any(said in log.read_bytes()[start:] for log, start in offsets.items()), "the signal")
            time.sleep(2)
            assert not stopping.done()
        stopping.result()


def test_a_stop_lets_a_running_task_end_under_both_executors(stack, request):
    version, held = newest_version(stack) + 1, ExitStack()
    request.addfinalizer(held.close)
    edit_pipeline(stack)
    held.enter_context(stack.store.lock("train:bike"))
    run = stack.airflow.trigger("bike_train", date=str(TRAINING_DAY))
    wait_for(lambda: stack.task_states(run)["train"] == "running", "the retrain")
    # So that it gives the stopped workers no further task.
    docker.stop(stack.project, ["airflow-scheduler"])
    stop_while_held(stack, held, "airflow-worker", b"Warm shutdown")
    assert (stack.task_states(run)["train"], newest_version(stack)) == ("success", version)

    # The run goes on at the next start.
    stack.checkout.edit(AIRFLOW_EXECUTOR="LocalExecutor")
    request.addfinalizer(lambda: stack.checkout.edit(AIRFLOW_EXECUTOR="CeleryExecutor"))
    held.enter_context(stack.table_locked("ledger"))
    stack.checkout.type("docker compose up --no-deps airflow-scheduler")
    stack.wait_for_writers("ledger")
    stop_while_held(stack, held, "airflow-scheduler", b"waiting for running tasks to finish")
    assert (stack.task_states(run)["promote"], stack.aliases()) == ("success", {"production": version})
    assert max(task["try_number"] for task in stack.tasks(run)) == 1


def test_prune_frees_s3_and_leaves_a_way_back(without_airflow):
    stack = without_airflow
    oldest, previous, production = promoted_in_a_row(stack, 3)
    before = stored_runs(stack)
    pruned = stack.lastgood("prune bike --keep 1 --rollbacks 1 --yes --json").json
    assert oldest in pruned["removed"] and {previous, production} <= {kept["version"] for kept in pruned["kept"]}
    assert stored_runs(stack) == before - set(pruned["runs"]) != before


def test_a_backup_restores_into_empty_volumes(without_airflow):
    stack, count_runs = without_airflow, "SELECT count(*) FROM dag_run WHERE dag_id = 'bike_score'"
    (previous, _), runs = promoted_in_a_row(stack, 2), stack.sql(count_runs, role="airflow")
    stack.lastgood(f"forecast bike --date {TODAY}")
    docker.stop(stack.project, ["mlflow", "redis", "s3"])
    forecasts = export(stack, "forecasts")
    stack.checkout.type("docker/backup.sh ../backup")
    assert stack.containers("lastgood-serve")[0].main
    assert "in use" in stack.checkout.attempt("docker/restore.sh ../backup").err

    stack.checkout.type("docker compose down --volumes && rm .env .env.airflow")
    stack.checkout.type("docker/restore.sh ../backup")
    assert stack.checkout.secrets() == stack.secrets
    stack.restart_what_ended("s3", "mlflow")
    pd.testing.assert_frame_equal(export(stack, "forecasts"), forecasts)
    assert stack.lastgood("rollback bike --json").json["production"] == previous
    stack.lastgood("resume bike")
    assert stack.sql(count_runs, role="airflow") == runs != [(0,)]
    assert s3_as(stack, "pipelines").list_objects_v2(Bucket="data")["KeyCount"] == 2
