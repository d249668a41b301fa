"""What a planner looks for in the console is there, and can be read: on a simulated chain with seven-digit sales."""

import io
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest

from lastgood.console import forecast_tab, report
from lastgood.steps.overrides.record import record
from tests.support.console import CUT_OFF, ROOT, Console, Page
from tests.support.homes import RIDES_SOURCE
from tests.support.scored import MODEL, march, on_days, score, trained

pytestmark = pytest.mark.slow
ITEMS = ["coffee", "olive_oil", *(f"tea {number}" for number in range(1, 7))]
MARCH = {"from": "2024-03-01", "to": "2024-03-06"}


def sales():
    """Dallas sells a hundredth of what the others do, and tenfold on 6 March, the last day that has sales."""
    index = [pd.date_range("2023-12-01", "2024-03-09"), ["austin", "dallas", "tulsa"], ITEMS]
    frame = pd.MultiIndex.from_product(index, names=["time", "store", "item"]).to_frame(index=False)
    is_dallas = frame["store"] == "dallas"
    size = np.where(is_dallas, 20_000, 2_000_000) * np.where(on_days(frame, 6) & is_dallas, 10, 1)
    frame["cnt"] = (size * np.random.default_rng(0).normal(1, 0.1, len(frame))).round()
    return frame.assign(cnt=frame["cnt"].mask(on_days(frame, 7, 9)), region=np.where(is_dallas, "north", "south"))


def chain(project):
    model = {"target": "cnt", "features": ["region"], "horizon": "3d", "totals": ["store", "all"], "windows": ["3d"]}
    trained(project, sales(), source={**RIDES_SOURCE, "series": ["store", "item"]}, model=model)


def names(page):
    return re.findall('class="name"><a[^>]*>([^<]+)', page.part("series"))


def follow(console, page, text):
    address = unescape(re.search(rf'href="{ROOT}/([^"#]*)[^"]*">{text}</a>', page.html)[1])
    return console.get(address)


def test_a_planner_finds_a_series_its_sums_its_errors_and_what_an_incident_shares(bike, either_store, monkeypatch):
    chain(bike)
    console, frame = Console(bike, monkeypatch), sales()
    unscored = console.get("bike/forecast")
    assert all("No day in this range has been scored" in unscored.text(part) for part in ("leads", "series"))
    issued = []
    for day in range(1, 8):
        bike.json("forecast", "bike", "--date", march(day))
        issued.append(bike.export("forecasts").query(f"time >= '{march(day)}' and series == 'austin/coffee'"))
    score(bike, 1, 6)

    for text in ("austin coffee", "Coffee, Austin", "aus coff"):
        assert console.get("bike/forecast", q=text).text("forecast").startswith("austin/coffee")
    assert "3 series match" in console.get("bike/forecast", q="olive oil").text("matches")

    page = console.get("bike/forecast", series="austin/coffee", **MARCH)
    actual = frame.query("store == 'austin' and item == 'coffee'").set_index("time")["cnt"]
    rows = pd.concat(issued).assign(actual=lambda rows: pd.to_datetime(rows["time"].str[:10]).map(actual))
    by_lead = (rows["actual"] - rows["prediction"]).abs().groupby(rows["lead"]).mean()
    assert page.chart("leads")["MAE"] == pytest.approx(by_lead.tolist(), rel=1e-6)
    assert "for 2024-03-01 to 2024-03-06 austin/coffee" in page.text("leads")
    known = rows.query("lead == 1").dropna(subset="actual")
    assert f"{known['actual'].sum():,.0f}{known['mean'].sum():,.0f}" in page.text("sums")
    ahead = follow(console, page, "Ahead")
    assert f"2024-03-07 to 2024-03-09–{issued[-1]['mean'].sum():,.0f}" in ahead.text("sums")
    assert re.findall(r"2024-03-\d\d", ahead.text("table")) == ["2024-03-07", "2024-03-08", "2024-03-09"]
    assert "2023-12-01 to 2024-03-09" in follow(console, page, "All").text("forecast")

    ctx = bike.ctx()
    record(replace(ctx, now=lambda: ctx.calendar.run_time(march(7))), "austin/coffee", march(8), value=5, reason="none")
    means = issued[-1]["mean"].tolist()
    overridden = follow(console, page, "Ahead")
    assert overridden.chart()["Final"] == [None, 5, None]
    assert overridden.text("sums").endswith(f"{means[0] + 5 + means[2]:,.0f}")
    assert 'value="coffee"' in follow(console, overridden, "Override").html
    for store, added in (("austin", 5 - means[1]), ("tulsa", 0)):
        text = console.get("bike/forecast.csv", series=store, level="store", **{"from": "2024-03-07"}).html
        total = pd.read_csv(io.StringIO(text))
        assert (total["final"] - total["mean"]).tolist() == pytest.approx([0, added, 0])

    monkeypatch.setattr(forecast_tab, "RANKED_SERIES", 16)
    first = console.get("bike/forecast", series="austin/coffee", **MARCH)
    second = follow(console, first, "Smaller errors")
    assert [{name.split("/")[0] for name in names(one)} for one in (first, second)] == [{"austin", "tulsa"}, {"dallas"}]
    assert set(names(follow(console, first, "MAE ÷ actual"))[:8]) == set(names(second))
    assert set(names(console.get("bike/forecast", series="dallas", level="store"))) == set(names(second))
    early = console.get("bike/forecast", **{"from": "2024-03-02", "to": "2024-03-03"})
    assert "means of 2024-03-02 to 2024-03-03" in early.text("series")

    def file_name(**subject):
        return console.client.get(f"{ROOT}/bike/forecast.csv", params=subject | MARCH).headers["content-disposition"]

    assert file_name(series="austin/coffee").endswith("''bike-austin-coffee-2024-03-01-2024-03-06.csv")
    assert "Total-of-store-dallas" in file_name(series="dallas", level="store")
    backwards = console.get("bike/forecast", 400, series="austin/coffee", **{"from": "2024-03-06", "to": "2024-03-01"})
    assert "before the first" in backwards.text()
    assert backwards.text("forecast").startswith("austin/coffee")

    incident, passed_on = console.get("bike/incidents/1"), Page(200, report.render(bike.ctx()))
    for shown in (incident, passed_on):
        listed = re.findall(">(\\w+/[^<]+)<", re.search('class="names".*?</p>', shown.html)[0])
        assert sorted(listed) == [f"dallas/{item}" for item in ITEMS]
        assert "They are all 8 series whose store is dallas." in shown.text()
    assert ("whose region is north" in incident.text(), "north" in passed_on.text()) == (True, False)
    assert "On <time>2024-03-06</time> for dallas/" in incident.html
    assert incident.text("next").removeprefix("The next step ") in passed_on.text()


def test_seven_digits_and_dates_fit_a_phone_beside_airflows_menu(bike, browser, monkeypatch):
    chain(bike)
    score(bike, 1, 6)
    console, page = Console(bike, monkeypatch), browser.new_page(viewport={"width": 320, "height": 700})

    def answer(route):
        reply = console.client.get(route.request.url)
        route.fulfill(body=reply.content, content_type=reply.headers["content-type"])

    page.route("**/*", answer)
    tabs = re.findall(f'href="{ROOT}/(.*?)"', re.search("<nav>.*</nav>", console.get("bike").html, re.DOTALL)[0])
    for view in (*tabs, "bike/forecast?series=austin/coffee", "bike/incidents/1", "bike/versions/1"):
        page.goto(f"http://127.0.0.1{ROOT}/{view}")
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(CUT_OFF)) == (320, 0), view
        assert page.evaluate("[...document.querySelectorAll('time')].every(one => one.getClientRects().length == 1)")
        assert page.evaluate("[...document.querySelectorAll('nav a')].every(a => a.offsetLeft + a.offsetWidth < 320)")
    page.close()


def test_a_rollback_shows_on_both_versions_and_a_buttons_command_becomes_a_link(bike, monkeypatch):
    trained(bike, model=MODEL).json("train", "bike", "--date", march(2))
    bike.json("rollback", "bike", "--reason", "to be safe")
    operator, viewer = Console(bike, monkeypatch), Console(bike, monkeypatch, edits="")
    assert all("to be safe" in operator.get(f"bike/versions/{number}").text("ledger") for number in (1, 2))
    assert "Horizon1" in operator.get("bike/versions/1").text("comparison")
    for view, part in (("bike", "waiting"), ("bike/versions/1", "now")):
        shown = operator.get(view).part(part)
        assert f'<a href="{ROOT}/bike/actions/resume">Resume</a> or <a href="{ROOT}/bike/versions">Promote' in shown
        assert "lastgood " not in shown
        assert "<code>lastgood resume bike</code>" in viewer.get(view).part(part)
