"""Checks that `serve` and the console say what `status` and `export` say."""

import re
from functools import cache

import pandas as pd
from fastapi.testclient import TestClient

from lastgood.console.app import create_app
from lastgood.console.visit import visitor
from tests.simulation.home import NAME, environment
from tests.simulation.tables import comparable, days_of, expect_same
from tests.simulation.world import expect
from tests.support.console import Page, Person


def check(operator):
    if "error" not in operator.home.status():
        _check_console(operator.home)
        _check_serve(operator)


@cache
def _console():
    app = create_app()
    app.dependency_overrides[visitor] = lambda: Person()
    return TestClient(app)


def _check_console(home):
    status = home.status()
    with environment(LASTGOOD_HOME=str(home.root)):
        answer = _console().get(f"/{NAME}")
        page = Page(answer.status_code, answer.text)
        expect(page.status == 200, "The console opens", page.text())
        # One other view each time, since a page costs as much as a daily run's predictions.
        tabs = re.findall(r'href="([^"]+)"', re.search("<nav>.*?</nav>", page.html, re.DOTALL)[0])[1:]
        answer = _console().get(tab := tabs[(home.commands + home.now.day) % len(tabs)])
        expect(answer.status_code == 200, "The console opens", f"{tab}: {Page(0, answer.text).text()}")
    shown = re.search(r"What serves\s*(?:version |v)?(\d*)", page.text("serves"), re.IGNORECASE)[1]
    expect(shown == str(status["production"] or ""), "The console names production", page.text("serves"))
    is_green = 'class="tag good"' in page.part("state")
    expect(not (is_green and status["needs_a_person"]), "The console is not green while status needs a person", status)


def _check_serve(operator):
    releases, world = operator.releases, operator.world
    with operator.home.serving() as server:
        health = server.get("/health").json()["pipelines"][NAME]
        is_sound = releases.production and releases.production not in releases.damaged
        seen = f"{health}, with production {releases.production}"
        expect(not is_sound or health["version"] == releases.production, "serve follows production", seen)
        expect(health["version"] not in releases.rolled_back, "serve drops a version that was rolled back", seen)
        if health["version"] and world.is_forecast:
            _check_forecast(server.get(f"/{NAME}/forecast"), world)
        if health["version"] and (rows := world.request()):
            operator.home.has_unsent_records |= not world.is_forecast
            answer = server.post(f"/{NAME}/predict", json={"rows": rows})
            is_right = answer.status_code == 422 or answer.json().get("version") == health["version"]
            expect(is_right, "serve predicts with its version, or says what is wrong with a row", answer.text)
    releases.after_command("serve", None, 0)


def _check_forecast(answer, world):
    expect(answer.status_code == 200, "serve answers", answer.text)
    served, current = pd.DataFrame(answer.json()["rows"]), world.home.export("forecasts")
    if current is None or current.empty or served.empty:
        expect(served.empty == (current is None or current.empty), "serve has the current forecasts", served)
        return
    keys = [key for key in world.keys if key in current and key in served]
    rows, ahead = comparable(served, keys), current[days_of(current) >= str(world.today)]
    expect_same(rows, comparable(current, keys), "serve has the current forecasts", is_part=True)
    expect_same(comparable(ahead, keys), rows, "serve has the current forecasts", is_part=True)
