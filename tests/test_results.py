"""Results of the Python API, as a notebook shows and plots them."""

import matplotlib.dates
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib.figure import Figure

import lastgood
from lastgood.errors import UsageError
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides

pytestmark = pytest.mark.slow


def shown(result, kind="text/plain"):
    return DisplayFormatter().format(result)[0][kind]


def drawn(plot, *arguments):
    """The lines by their labels, once the figure has been rendered."""
    ax = plot(*arguments, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    return {line.get_label(): line for line in ax.lines}


def test_train_and_score_show_a_halted_delivery_as_text(bike):
    bike.pipeline(source={**RIDES_SOURCE, "path": "data/"}, model=QUICK_MODEL)
    (bike.root / "data" / "late.csv").write_text("time,hr,weekday,temp,cnt\n2024-04-01 00:00,0,0,10,<b>many\n")
    client = lastgood.open_pipeline("bike", bike.root)
    ingested, retrain, scores = client.ingest(), client.train("2024-03-03"), client.score("2024-03-05", "2024-03-07")

    [halt] = scores.halts
    assert "late.csv" in halt
    assert all(shown(result).startswith(halt) for result in (ingested, retrain, scores))
    assert "Version 1 is production now" in shown(retrain)
    assert "&lt;b&gt;many" in shown(scores, "text/html")
    assert shown(client.status()).startswith("bike\n")

    for call, wrong in ((client.predict, [{"hr": 1}]), (client.try_settings, "model.holidays=US")):
        with pytest.raises(UsageError, match=r"DataFrame|mapping"):
            call(wrong)

    assert isinstance(scores, list)
    assert list(map(str, scores.to_frame()["day"])) == ["2024-03-05", "2024-03-06", "2024-03-07"]
    assert list(drawn(scores.plot)["MAE"].get_ydata()) == [one.mae for one in scores]

    rows = rides()
    rows.loc[rows["time"].dt.strftime("%F") == "2024-03-06", "cnt"] *= 20
    bike.deliver(rows)
    later = client.score("2024-03-08")
    assert [str(one.day) for one in (*later.earlier_incidents, *later)] == ["2024-03-06", "2024-03-08"]
    assert all("2024-03-06" in shown(later, kind) for kind in ("text/plain", "text/html"))


def test_plots_show_the_series_that_was_asked_for_on_its_own_clock(bike):
    rows = rides(last="2024-02-29", stations=["$a_{$", "north 1", "north 2"]).rename(columns={"temp": "$t_{$"})
    bike.deliver(rows)
    source = {**RIDES_SOURCE, "series": "station", "timezone": "Asia/Tokyo"}
    bike.pipeline(source=source, model={**QUICK_MODEL, "features": ["hr", "$t_{$", "station"]})
    client = lastgood.open_pipeline("bike", bike.root)
    client.train("2024-02-20")
    forecast = client.forecast("2024-02-20").query("series == '$a_{$'")

    lines = drawn(client.plot, "$a_{$", "2024-02-20", "2024-02-20")
    actuals = rows[(rows["station"] == "$a_{$") & (rows["time"].dt.strftime("%F") == "2024-02-20")]
    assert list(lines.pop("Actual").get_ydata()) == list(actuals["cnt"])
    line = next(iter(lines.values()))
    assert list(line.get_ydata()) == pytest.approx(list(forecast["mean"]))
    assert matplotlib.dates.num2date(line.get_xydata()[0, 0]).isoformat() == "2024-02-19T15:00:00+00:00"
    with pytest.raises(UsageError, match="matches 2 series and totals, such as north 1, north 2"):
        client.plot("north")
    with pytest.raises(UsageError, match="`south` is no series"):
        client.plot("south")

    why = client.explain("$a_{$", "2024-02-20")
    bars = why.plot(Figure().subplots())
    bars.figure.draw_without_rendering()
    assert sum(bar.get_width() for bar in bars.patches) == pytest.approx(forecast["mean"].sum() - why.base, rel=1e-4)
    warmer = client.what_if({"$t_{$": "+20%"}, "$a_{$")
    assert sum(drawn(warmer.plot)["with the changes"].get_ydata()) > forecast["mean"].sum()
    assert shown(warmer).startswith("$a_{$: the forecast adds up to")
