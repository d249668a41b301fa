import io

import numpy as np
import pandas as pd
import pytest

from lastgood.console import forecast
from tests.support.console import Console
from tests.support.homes import RIDES_SOURCE, rides
from tests.support.scored import MODEL, march, score, trained

STATIONS = {**RIDES_SOURCE, "series": "station"}


def by_day(chart, line):
    days = pd.to_datetime(chart["x"], unit="s").date
    return pd.Series(chart[line], days, float).dropna().groupby(level=0).mean()


def test_a_total_is_the_same_over_a_long_range_with_unscored_history_and_the_coming_forecast(bike, monkeypatch):
    frame = rides(last="2024-03-05", stations=list("abc"))
    frame["cnt"] = frame["cnt"].where(frame["time"] < "2024-03-05")
    trained(bike, frame, source=STATIONS, model={**MODEL, "totals": ["all"]})
    score(bike, 2, 4)
    console, year = Console(bike, monkeypatch), {"from": "2023-03-05"}
    short = console.get("bike/forecast").chart()
    long = console.get("bike/forecast", **year).chart()
    hourly = frame.dropna().groupby("time")["cnt"].sum()
    assert (short["axis"], long["axis"]) == ("time", "day")
    assert by_day(long, "Actual").to_dict() == pytest.approx(hourly.groupby(hourly.index.date).mean().to_dict())
    assert by_day(long, "Forecast").to_dict() == pytest.approx(by_day(short, "Forecast").to_dict())
    assert by_day(long, "Forecast").index[-1] == march(5)
    monkeypatch.setattr(forecast, "MOST_ROWS", 2000)
    assert console.get("bike/forecast", **year).chart()["lines"] == long["lines"]


def test_a_slow_item_has_a_median_and_a_mean_and_the_means_add_up_to_the_total(bike, monkeypatch):
    days, items = pd.date_range("2023-10-01", "2024-02-29"), ["a", "b", "c"]
    frame = pd.DataFrame({"time": days.repeat(3), "station": items * len(days)})
    frame["cnt"] = np.random.default_rng(0).poisson(np.tile([0.2, 0.3, 9], len(days)))
    bike.deliver(frame)
    bike.pipeline(source=STATIONS, model={"target": "cnt", "horizon": "3d", "totals": ["all"]}, gate=False)
    bike.json("train", "bike", "--date", march(1))
    bike.json("forecast", "bike", "--date", march(1))
    console = Console(bike, monkeypatch)

    def download(**subject):
        text = console.get("bike/forecast.csv", **subject, **{"from": "2024-03-01"}).html
        return pd.read_csv(io.StringIO(text))

    slow, total = download(series="a"), download(series="all", level="all")
    assert (slow["median"].tolist(), slow["mean"].between(0.05, 0.6).all()) == ([0, 0, 0], True)
    assert sum(download(series=item)["mean"] for item in items).tolist() == pytest.approx(total["mean"].tolist())
    assert total["median"].isna().all()
    page = console.get("bike/forecast", series="a")
    assert by_day(page.chart(), "Mean forecast").tolist() == pytest.approx(slow["mean"].tolist())
    assert by_day(page.chart(), "Median forecast").tolist() == [0, 0, 0]
    assert "Mean forecastMedian forecast" in page.text("table")
    assert f"mean {slow['mean'].iloc[-1]:.3g}median 0" in page.text("comes")
