"""The console in a real browser, inside a real Airflow that is served under a path prefix, on Postgres."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from lastgood.home import Links
from lastgood.stack import settings
from lastgood.stack.client import Airflow, answers, wait_until
from lastgood.stack.local import airflow_alone
from tests.support.console import SAME_ORIGIN, Page
from tests.support.homes import Project, rides
from tests.support.scored import march, scaled, score, trained

PASSWORD = "a viewer's password"


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, empty_registry, browser, postgres):
    project = Project(tmp_path_factory.mktemp("console") / "home")
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    usual = settings.airflow_environment

    def with_a_viewer(home, login, port, **options):
        environment = usual(home, login, port, **options)
        passwords = {login.username: login.password, "vera": PASSWORD}
        (home.state / "airflow" / "passwords.json").write_text(json.dumps(passwords))
        return environment | {
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{login.username}:admin,vera:viewer",
            "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}/tools/airflow",
            # No run needs to start.
            "AIRFLOW__CORE__MAX_ACTIVE_TASKS_PER_DAG": "0",
        }

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LASTGOOD_DATABASE_URL", postgres.new_database())
        trained(project, scaled(rides(), 3, 9, 10)).json("train", "bike", "--date", march(2))
        score(project, 2, 10)
        patch.setattr(settings, "airflow_environment", with_a_viewer)
        with airflow_alone(project.home) as stack:
            url = f"{stack.links.airflow}/tools/airflow"
            wait_until(lambda: answers(f"{url}/api/v2/version"), "Airflow", 300)
            api = Airflow(url, stack.credentials.airflow)
            api.wait_for_dag("bike_train")
            yield project, api, url


@pytest.fixture
def page(browser, airflow, webhook):
    """The webhook's receiver stands in for MLflow's address and for another site. Nothing else may be asked for."""
    context = browser.new_context(locale="en-US", color_scheme="light", viewport={"width": 1400, "height": 900})
    context.set_default_timeout(180_000)
    expect.set_options(timeout=180_000)
    ours, outside = (airflow[1].url, f"http://{webhook.address}/"), []
    context.route(
        lambda url: not url.startswith(ours), lambda route: (outside.append(route.request.url), route.abort())
    )
    Links(airflow[1].url, f"http://{webhook.address}").remember(airflow[0].home)
    yield context.new_page()
    context.close()
    assert outside == []


def sign_in(page, username, password):
    page.locator("input[name=username]").fill(username)
    page.locator("input[name=password]").fill(password)
    page.get_by_role("button", name="Sign in").click()


def test_a_viewer_follows_a_link_signs_in_and_may_only_look(airflow, page):
    project, _, url = airflow
    assert page.goto(f"{url}/lastgood/bike/incidents/1").status == 401
    page.get_by_role("link", name="Sign in").click()
    sign_in(page, "vera", PASSWORD)
    expect(page.get_by_role("heading", name="Level shift, 2024-03-09")).to_be_visible()
    assert page.locator("a[href*='/actions/']").count() == 0
    refused = page.request.post(f"{url}/lastgood/bike/actions/rollback", headers=SAME_ORIGIN, form={"reason": "no"})
    assert (refused.status, "needs the right to edit" in refused.text()) == (403, True)
    assert project.json("status", "bike")["production"] == 2


def test_an_admin_reads_a_chart_rolls_back_retrains_and_returns_by_the_menu(airflow, page, webhook):
    project, api, url = airflow
    login = settings.Credentials.of(project.home).airflow
    page.goto(f"{url}/plugin/lastgood")
    sign_in(page, login.username, login.password)
    menu, console = page.get_by_role("link", name="Lastgood", exact=True), page.frame_locator("iframe")
    menu.click()
    console.get_by_role("link", name="bike", exact=True).click()
    console.locator("#forecast .u-over").hover()
    expect(console.locator("#forecast .u-legend")).to_contain_text(re.compile(r"2024-03-\d\d \d\d:00.*Actual\d"))
    page.evaluate("document.documentElement.classList.replace('light', 'dark')")
    expect(console.locator("html")).to_have_attribute("data-theme", "dark")

    # Another port of the same host is the same site to the browser, so it sends the login's cookie along.
    other, action = page.context.new_page(), f"{url}/lastgood/bike/actions/rollback"
    digest = Page(200, page.request.get(action).text()).digest
    other.goto(f"http://{webhook.address}/")
    fields = f'<input name="reason" value="forged"><input name="digest" value="{digest}">'
    other.set_content(f'<form method="post" action="{action}">{fields}<button>Send</button></form>')
    other.get_by_role("button").click()
    expect(other.get_by_text("did not come from the console's own form")).to_be_visible()
    other.close()

    for action, button in (("Roll back", "Roll back to version 1"), ("Retrain now", "Retrain now")):
        console.get_by_role("link", name=action).click()
        console.get_by_label("Reason").fill("after the storm")
        console.get_by_role("button", name=button).click()
        console.get_by_role("link", name="Back to bike").click()
    move = project.json("history", "bike")["moves"][-1]
    assert (move["to"], move["by"], move["reason"]) == (1, login.username, "after the storm")
    [run] = api.get("dags/bike_train/dagRuns")["dag_runs"]
    assert (run["triggering_user_name"], run["note"]) == (login.username, "after the storm")

    api._request("PATCH", "api/v2/dags/bike_score", json={"is_paused": True})
    console.get_by_role("link", name="Versions", exact=True).click()
    page.wait_for_url("**/bike/versions")
    console.get_by_role("link", name="Version 2").first.click()
    with page.context.expect_page() as opened:
        console.get_by_role("link", name="Version in MLflow").click()
    opened.value.wait_for_url(f"http://{webhook.address}/#/models/bike/versions/2")
    opened.value.close()
    menu.click()
    expect(console.locator(".pipeline")).to_contain_text("Daily run paused")
    console.get_by_role("link", name="bike", exact=True).click()
    console.get_by_role("link", name="Daily run").click()
    page.wait_for_url(f"{url}/dags/bike_score")
