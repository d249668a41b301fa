"""One `lastgood up`, seen through its scheduler, its ports and a real browser."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import psutil
import pytest

from lastgood.stack.client import answers, direct_session, wait_until
from lastgood.stack.settings import Credentials
from tests.support.airflow import ZONES

DAY = timedelta(days=1)


def scheduled(live, dag_id):
    """The first scheduled run, once it has ended, and the local day on which it fired."""
    run = live.airflow.first_run(dag_id)
    live.airflow.finish(run, retries=False)
    described = live.airflow.get(run.path)
    assert (described["run_type"], described["state"]) == ("scheduled", "success")
    fired = datetime.fromisoformat(described["run_after"]).astimezone(ZoneInfo(ZONES[dag_id.split("_")[0]]))
    assert fired.hour == 6
    return run, fired.date()


@pytest.fixture(scope="module", autouse=True)
def settled(live):
    """Every test starts after the first scheduled runs, so that none can overtake, hold or kill them."""
    for name in ZONES:
        for kind in ("train", "score"):
            live.airflow.finish(live.airflow.first_run(f"{name}_{kind}"), retries=False)


@pytest.mark.parametrize("name", ZONES)
def test_the_first_scheduled_runs_train_for_sunday_and_score_yesterday(live, name):
    run, fired = scheduled(live, f"{name}_train")
    assert (fired.isoweekday(), live.airflow.result(run, "train")["day"]) == (7, str(fired))
    assert live.airflow.states(run)["promote"] == "success"

    run, fired = scheduled(live, f"{name}_score")
    assert datetime.now(ZoneInfo(ZONES[name])).date() - fired <= DAY
    assert f"{fired - DAY}: " in live.log(run, "score")
    if name == "west":
        assert live.airflow.result(run, "score")["mae"] > 0
        assert live.airflow.result(run, "forecast")["day"] == str(fired)


def test_an_incident_starts_the_train_dag_through_an_asset_once(live):
    def by_asset():
        return [run for run in live.airflow.runs("surge_train") if run.run_id.startswith("asset_triggered")]

    first = live.airflow.first_run("surge_score")
    states = [live.airflow.finish(first, retries=False)]
    scored = live.airflow.result(first, "score")["day"]
    states.append(live.run("surge_score", date=scored)[1])
    assert [(one["roll_back"], one["request_retrain"]) for one in states] == [("skipped", "success"), ("skipped",) * 2]

    wait_until(by_asset, "the retrain that the incident asked for", 300)
    [run] = by_asset()
    assert live.airflow.finish(run, retries=False)["gate"] == "success"
    assert live.airflow.result(run, "train")["day"] == str(date.fromisoformat(scored) + DAY)


def test_manual_runs_take_their_day_from_the_logical_date_or_the_trigger(live):
    day = date.today() - 10 * DAY
    runs = {day: live.start("west_score", logical_date=f"{day}T00:00:00Z")}
    undated = live.start("west_score", logical_date=datetime.now(UTC).isoformat())  # As the trigger form fills it in.
    triggered = datetime.fromisoformat(live.airflow.get(undated.path)["run_after"])
    runs[triggered.astimezone(ZoneInfo(ZONES["west"])).date() - DAY] = undated
    for expected, run in runs.items():
        live.airflow.finish(run, retries=False)
        assert live.airflow.result(run, "score")["day"] == str(expected)


def test_a_broken_pipeline_file_is_an_import_error_and_shows_in_status(live):
    wait_until(lambda: live.airflow.get("importErrors")["import_errors"], "the import error", 300)
    [error] = live.airflow.get("importErrors")["import_errors"]
    for text in (error["stack_trace"], live.project.run("status").text):
        assert "pipelines/broken.yaml" in text
        assert "targett" in text


def test_every_part_that_airflows_home_page_shows_is_healthy(live):
    def unhealthy():
        return {part for part, health in live.airflow.get("monitor/health").items() if health["status"] != "healthy"}

    assert "triggerer" in live.airflow.get("monitor/health")
    wait_until(lambda: not unhealthy(), "a heartbeat from each", 60)


def sockets_of(process):
    try:
        return process.net_connections("inet")
    except psutil.NoSuchProcess:
        return []


def test_nothing_listens_beyond_loopback(live):
    sockets = [each for process in live.servers.processes() for each in sockets_of(process)]
    listening = {f"http://{each.laddr.ip}:{each.laddr.port}" for each in sockets if each.status == "LISTEN"}
    assert listening == {live.servers.addresses["airflow"], live.servers.addresses["mlflow"]}
    assert all(address.startswith("http://127.0.0.1:") for address in listening)


def test_without_a_login_neither_server_nor_the_report_answers(live):
    airflow, mlflow = live.servers.addresses["airflow"], live.servers.addresses["mlflow"]
    private = ["/api/v2/dags", "/lastgood/", "/lastgood/west"]
    urls = [*(airflow + path for path in private), mlflow, f"{mlflow}/api/2.0/mlflow/registered-models/search"]
    assert {direct_session().get(url).status_code for url in urls} == {401}
    assert live.project.home.credentials.stat().st_mode & 0o777 == 0o600


def test_mlflow_shows_the_files_of_versions_from_before_and_after_the_move(live):
    session, mlflow = direct_session(), live.servers.addresses["mlflow"]
    session.auth = tuple(Credentials.of(live.project.home).mlflow.model_dump().values())
    for number in (1, 2):
        version = {"name": "west", "version": number}
        entry = session.get(f"{mlflow}/ajax-api/2.0/mlflow/model-versions/get", params=version).json()["model_version"]
        run = {"run_id": entry["run_id"]}
        listed = session.get(f"{mlflow}/ajax-api/2.0/mlflow/artifacts/list", params=run).json()["files"]
        assert {"holdout.png", "model"} <= {file["path"] for file in listed}
        assert session.get(f"{mlflow}/get-artifact", params={**run, "path": "holdout.png"}).content[1:4] == b"PNG"
        assert "flavors" in session.get(f"{mlflow}/model-versions/get-artifact?path=MLmodel", params=version).text


def test_a_second_up_on_the_same_home_is_refused(live):
    outcome = live.project.run("up", "--airflow-port", "0", "--mlflow-port", "0")
    assert (outcome.code, "is running on" in outcome.err) == (1, True)


@pytest.fixture
def page(live):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium on the PATH")
    ours = (f"{live.servers.addresses['airflow']}/", f"{live.servers.addresses['mlflow']}/")
    login = {**Credentials.of(live.project.home).mlflow.model_dump(), "origin": live.servers.addresses["mlflow"]}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        context = browser.new_context(http_credentials=login, locale="en-US", viewport={"width": 1600, "height": 900})
        context.set_default_timeout(180_000)
        # MLflow's assistant would have the server look for language models on this machine.
        context.route(lambda url: not url.startswith(ours) or "/mlflow/assistant/" in url, lambda route: route.abort())
        yield context.new_page()
        browser.close()


def test_an_operator_logs_in_to_airflow_and_finds_a_run_its_version_and_the_report(live, page):
    run, _ = scheduled(live, "west_train")
    login = Credentials.of(live.project.home).airflow
    page.goto(live.airflow.url)
    page.locator("input[name=username]").fill(login.username)
    page.locator("input[name=password]").fill(login.password)
    page.get_by_role("button", name="Sign in").click()

    page.get_by_role("link", name="Lastgood", exact=True).click()
    report = page.frame_locator("iframe")
    report.get_by_role("link", name="west").click()
    report.get_by_text(re.compile("what serves", re.IGNORECASE)).first.wait_for()

    page.get_by_role("link", name="Dags", exact=True).first.click()
    page.get_by_role("link", name="west_train").first.click()
    page.get_by_role("link", name="Runs", exact=True).click()
    page.locator(f"a[href*='/runs/{run.run_id[:21]}']").first.wait_for()
    page.goto(f"{live.airflow.url}/dags/west_train/runs/{run.run_id}/tasks/train/details")
    link = page.get_by_role("link", name="Version in MLflow").get_attribute("href")
    assert link == f"{live.servers.addresses['mlflow']}/#/models/west/versions/2"


def test_an_operator_compares_two_versions_in_mlflow_and_rolls_back_there(live, page, request):
    request.addfinalizer(lambda: live.project.json("promote", "west", 2))
    run, _ = scheduled(live, "west_train")
    model = f"{live.servers.addresses['mlflow']}/#/models/west"
    page.goto(model)
    for version in (1, 2):
        page.get_by_role("row", name=f"Version {version} ").get_by_role("checkbox").check()
    page.get_by_role("button", name="Compare", exact=True).click()
    _, first, second = page.get_by_role("row", name="holdout_mae").first.inner_text().split()
    assert float(first) > 0
    assert float(second) == pytest.approx(live.airflow.result(run, "train")["holdout_mae"], abs=0.01)

    page.goto(model)
    page.get_by_role("row", name="Version 1 ").get_by_role("button", name="Add").last.click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("combobox").fill("production")
    page.keyboard.press("Enter")
    dialog.get_by_role("button", name="Save aliases").click()
    dialog.wait_for(state="hidden")

    assert live.run("west_train", date=str(date.today() - DAY))[1]["promote"] == "skipped"
    status = live.project.json("status", "west")
    assert (status["production"], status["held"]) == (1, True)
    assert live.project.json("history", "west")["moves"][-1]["by"] == "outside"


def test_a_backfill_of_30_days_makes_every_run_and_the_scheduler_lives(live):
    scheduler = live.servers.server("airflow")
    days = {"from_date": "2020-04-01T00:00:00Z", "to_date": "2020-04-30T23:59:00Z"}
    backfill = live.airflow.post("backfills", dag_id="east_score", max_active_runs=1, **days)
    runs = [run for run in live.airflow.runs("east_score") if run.run_id.startswith("backfill")]
    assert len(runs) == 30
    live.airflow.finish(runs[0], retries=False)
    live.cancel(backfill)
    assert live.servers.server("airflow") == scheduler


def test_requests_that_write_at_once_do_not_deadlock_the_api_server(live):
    def write(number):
        return int(live.airflow.post("variables", key=f"at_once_{number}", value=str(number))["value"])

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(write, range(1, 41))) == list(range(1, 41))


def test_airflow_comes_back_after_a_part_is_killed_and_mlflow_runs_on(live):
    scheduler, mlflow = live.servers.server("airflow"), live.servers.server("mlflow")
    api_server = next(child for child in scheduler.children() if "LISTEN" in {s.status for s in sockets_of(child)})
    api_server.kill()
    wait_until(lambda: not scheduler.is_running(), "Airflow to stop", 60)
    wait_until(lambda: answers(f"{live.airflow.url}/api/v2/version"), "Airflow to start again", 300)

    run, _ = live.run("west_score", date=str(date.today() - 20 * DAY))
    assert live.airflow.state(run) == "success"
    assert live.servers.server("mlflow") == mlflow
    before, after = (live.project.home.state / "airflow.log").read_text().split("Airflow stopped: ")
    assert after.startswith("its API server was killed by SIGKILL")
    assert "Starting Airflow." in before
