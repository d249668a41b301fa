"""The console's views in a real browser on a phone, on both stores, without the cost of starting Airflow."""

import re
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect

from lastgood.console.visit import visitor
from tests.support.console import CUT_OFF, ROOT, Console, Person
from tests.support.homes import rides
from tests.support.scored import march, scaled, score, trained

VIEWS = [
    "",
    "bike",
    "bike/forecast",
    "bike/incidents",
    "bike/incidents/1",
    "bike/versions",
    "bike/versions/2",
    "bike/data",
]


@pytest.fixture
def served(bike, either_store, monkeypatch):
    trained(bike, scaled(rides(), 3, 9, 10)).json("train", "bike", "--date", march(2))
    score(bike, 2, 10)
    console = Console(bike, monkeypatch)
    server = uvicorn.Server(uvicorn.Config(console.client.app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield console, f"{origin}{ROOT}"
        server.should_exit = True
        thread.join()


def test_a_viewer_reads_every_view_and_an_admin_zooms_and_acknowledges(browser, served, bike):
    (console, url), complaints = served, []
    page = browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True, color_scheme="dark")
    page.set_default_timeout(120_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("request", lambda request: request.url.startswith(url) or complaints.append(request.url))

    console.app.dependency_overrides[visitor] = lambda: Person("vera", edits="")
    for view in VIEWS:
        assert page.goto(f"{url}/{view}").ok
        assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(CUT_OFF)) == (390, 0), view
        assert page.locator("canvas").count() == page.locator("figure").count()
        assert page.locator("a[href*='/actions/']").count() == 0

    console.app.dependency_overrides[visitor] = lambda: Person("ada")
    page.goto(f"{url}/bike")
    bars = page.locator("#errors .u-over")
    bars.click(position={"x": bars.bounding_box()["width"] - 8, "y": 40})
    page.wait_for_url("**/forecast?from=2024-03-07&to=2024-03-10")
    page.get_by_role("link", name="Earlier").click()
    page.wait_for_url("**from=2024-03-05&to=2024-03-08")
    for kind, x in (("pointerdown", 100), ("pointermove", 200), ("pointerup", 200)):
        page.locator("#forecast .u-over").dispatch_event(kind, {"pointerType": "touch", "clientX": x})
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()

    page.goto(f"{url}/bike/incidents/1")
    page.get_by_role("link", name="Acknowledge").click()
    page.get_by_label("Reason").fill("a festival")
    page.get_by_role("button", name="Acknowledge").click()
    page.locator("#outcome").wait_for()
    assert bike.export("incidents")["acknowledged_by"].tolist() == ["ada"]
    assert complaints == []
    page.close()


@pytest.mark.parametrize("either_store", ["sqlite"], indirect=True)
def test_the_overview_reloads_on_return_and_outlasts_a_restart_of_airflow(browser, served):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.clock.install()
    page.goto(f"{served[1]}/")
    assert re.match(r"As of \d{4}-\d\d-\d\d \d\d:\d\d", page.inner_text("#as-of"))

    def come_back_after_a_minute():
        page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 61)
        page.mouse.move(50, 50)
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    with page.expect_event("load"):
        come_back_after_a_minute()
    page.route("**/*", lambda route: route.abort("connectionrefused"))
    come_back_after_a_minute()
    page.locator("#offline").wait_for()
    assert page.locator(".pipeline").count() == 1
    with page.expect_event("load"):
        page.unroute("**/*")
    assert page.locator("#offline").is_hidden()
    page.close()
