"""The report file in a real browser. It has the console's own sections, stylesheet and script."""

import numpy as np
import pandas as pd
import pytest

from tests.support.console import CUT_OFF
from tests.support.homes import RIDES_SOURCE, rides
from tests.support.scored import MODEL, march, on_days, scaled, score, trained

MARKUP = "<img src=x onerror=alert(1)>'\"</script><script>alert(2)</script>{{day}}"


@pytest.fixture
def opened(browser, tmp_path):
    """Writes a report and opens it. It may ask for nothing and log nothing, and on a phone nothing is cut off."""
    page, complaints = browser.new_page(viewport={"width": 390, "height": 800}), []
    file = tmp_path / "report.html"
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("request", lambda request: request.url == file.as_uri() or complaints.append(request.url))

    def open_report(project, *command):
        project.json(*(command or ("report", "bike")), "--out", file)
        page.goto(file.as_uri())
        assert complaints == []
        assert page.locator("canvas").count() == page.locator("figure").count()
        assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(CUT_OFF)) == (390, 0)
        assert file.stat().st_size < 300_000
        return page

    yield open_report
    page.close()


def test_it_answers_health_what_serves_and_what_comes_and_a_phone_shows_the_newest_day(bike, opened):
    trained(bike, scaled(rides(), 3, 9, 10)).json("train", "bike", "--date", march(2))
    score(bike, 2, 10)
    bike.json("rollback", "bike", "--reason", "to be safe")
    page = opened(bike)
    assert "An incident is open" in page.inner_text("#health")
    assert "Version 1, held" in page.inner_text("#serves")
    assert "Monday 2024-03-11" in page.inner_text("#comes")
    assert "to be safe" in page.inner_text("#ledger")
    assert page.locator("#replay").count() == 0

    plot = page.locator("#forecast .u-over")
    width = plot.bounding_box()["width"]

    def day_at_the_right_edge(day):
        plot.hover(position={"x": width - 2, "y": 50})
        page.locator("#forecast .u-legend").get_by_text(day).wait_for()

    day_at_the_right_edge("2024-03-11")
    plot.drag_to(plot, source_position={"x": 5, "y": 50}, target_position={"x": width * 5.5 / 14, "y": 50})
    day_at_the_right_edge("2024-03-03")
    page.get_by_role("button", name="Reset zoom").click()
    day_at_the_right_edge("2024-03-11")


def test_a_replays_report_says_that_it_is_one(bike, opened):
    page = opened(bike, "replay", "bike", "--from", march(1), "--to", march(2))
    assert page.title().startswith("Replay of bike")
    assert "2024-03-01 to 2024-03-02, in simulated time" in page.inner_text("#replay")


def test_pipelines_without_data_days_or_a_model_have_a_report(bike, opened):
    assert "lastgood train bike" in opened(bike).inner_text("#serves")
    bike.pipeline(source=RIDES_SOURCE)
    assert "lastgood ingest bike" in opened(bike).inner_text("#deliveries")
    bike.pipeline(source={"path": RIDES_SOURCE["path"]}, model=MODEL)
    bike.json("train", "bike")
    assert "Version 1" in opened(bike).inner_text("#serves")


def test_among_a_thousand_series_the_worst_is_first_and_markup_stays_text(bike, opened):
    days, random = pd.date_range("2024-01-15", "2024-03-03"), np.random.default_rng(0)
    frame = pd.DataFrame({"time": days.repeat(1000), "station": np.tile([*map(str, range(999)), MARKUP], len(days))})
    target, feature, size = f"cnt{MARKUP}", f"size{MARKUP}", np.tile(random.uniform(20, 200, 1000), len(days))
    frame[target], frame[feature] = random.poisson(size), size + random.normal(size=len(size))
    frame.loc[on_days(frame, 3) & (frame["station"] == MARKUP), target] *= 20
    model = {**MODEL, "target": target, "features": [feature], "params": {"max_depth": 6}}
    score(trained(bike, frame, source={**RIDES_SOURCE, "series": "station"}, model=model), 1, 3)
    bike.json("ack", "bike", "--reason", MARKUP)
    page = opened(bike)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.locator("#series td.name").all_inner_texts()[0] == MARKUP
    for section in ("#features", "#incidents", "#forecast h2", ".incident >> nth=0"):
        assert MARKUP in page.inner_text(section)
