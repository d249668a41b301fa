import shutil

import numpy as np
import pandas as pd
import pytest

from tests.support.homes import RIDES_SOURCE, rides
from tests.support.scored import MODEL, march, on_days, scaled, score, trained

MARKUP = "<img src=x onerror=alert(1)></svg><script>alert(2)</script>{day}"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened(browser, tmp_path):
    """Writes a project's report and opens it. The page may ask for nothing, log nothing and never scroll sideways."""
    page, complaints, file = browser.new_page(), [], tmp_path / "report.html"
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or complaints.append(request.url))

    def open_report(project):
        project.json("report", "bike", "--out", file)
        page.goto(file.as_uri())
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert complaints == []
        assert file.stat().st_size < 300_000
        return page

    yield open_report
    page.close()


def test_the_top_answers_health_what_serves_and_what_comes(bike, opened):
    trained(bike, scaled(rides(), 3, 9, 10)).json("train", "bike", "--date", march(2))
    score(bike, 2, 10)
    bike.json("rollback", "bike", "--reason", "to be safe")
    page = opened(bike)
    assert "An incident is open" in page.inner_text("#health")
    assert "Version 1, held" in page.inner_text("#serves")
    assert "Monday 2024-03-11" in page.inner_text("#comes")
    assert page.locator("#errors .chart rect.incident").count() == 2
    assert page.locator("#errors .chart .rollback").count() == 1
    assert page.locator("#forecast .chart .interval").bounding_box()["width"] > 500
    assert "to be safe" in page.inner_text("#ledger")


def test_with_no_data_yet_it_says_what_to_run(project, opened):
    project.pipeline(source=RIDES_SOURCE, model=MODEL)
    page = opened(project)
    assert "lastgood train bike" in page.inner_text("#serves")
    assert "lastgood ingest bike" in page.inner_text("#forecast")


def test_pipelines_without_days_or_without_a_model_have_a_page(bike, opened):
    bike.pipeline(source=RIDES_SOURCE)
    assert "No model" in opened(bike).inner_text("#serves")
    bike.pipeline(source={"path": RIDES_SOURCE["path"]}, model=MODEL)
    bike.json("train", "bike")
    assert "Version 1" in opened(bike).inner_text("#serves")


def test_markup_in_names_stays_text(bike, opened):
    frame = rides(stations=[MARKUP, "b", "c"])
    frame.loc[on_days(frame, 3) & (frame["station"] == MARKUP), "cnt"] *= 20
    frame.loc[on_days(frame, 4), "temp"] = 15.0
    target, feature = f"cnt{MARKUP}", f"temp{MARKUP}"
    frame = frame.rename(columns={"cnt": target, "temp": feature})
    model = {"target": target, "features": [feature], "holdout_days": 14}
    trained(bike, frame, source={**RIDES_SOURCE, "series": "station"}, model=model)
    score(bike, 1, 4)
    bike.json("ack", "bike", "--reason", MARKUP)
    page = opened(bike)
    assert page.locator("img, script").count() == 0
    for section in ("#series", "#features", "#incidents", "#forecast h2"):
        assert MARKUP in page.inner_text(section)


def test_a_thousand_series_make_a_small_page_with_the_worst_first(bike, opened):
    days, random = pd.date_range("2024-01-15", "2024-03-03"), np.random.default_rng(0)
    frame = pd.DataFrame({"time": days.repeat(1000), "station": np.tile(np.arange(1000), len(days))})
    frame["cnt"] = random.poisson(np.tile(random.uniform(20, 200, 1000), len(days)))
    frame.loc[on_days(frame, 3) & (frame["station"] == 731), "cnt"] *= 20
    trained(bike, frame, source={**RIDES_SOURCE, "series": "station"}, model={"target": "cnt", "holdout_days": 14})
    score(bike, 1, 3)
    page = opened(bike)
    assert "1,000 series" in page.inner_text("#forecast h2")
    assert page.locator("#series td.name").all_inner_texts()[0] == "731"
    assert "for 731" in page.inner_text("#incidents")
