import pandas as pd
import pytest

from tests.support.homes import rides
from tests.support.live import DAY, today


@pytest.mark.slow
def test_a_short_plan_is_told_once_until_it_comes_and_observed_weather_once_in_all(bike, webhook):
    rows = rides(today() - 120 * DAY, today() + 9 * DAY).query("hr == 0")
    rows = rows.assign(promo=rows["cnt"] % 2)

    def score(plan_days):
        bike.deliver(rows.loc[rows["time"] < pd.Timestamp(today() + plan_days * DAY), ["time", "promo"]], "plan.csv")
        bike.json("ingest", "bike", "--rebuild")
        bike.json("score", "bike")
        return " ".join(bike.json("status", "bike")["needs_a_person"])

    bike.deliver(rows.loc[rows["time"] < pd.Timestamp(today()), ["time", "temp", "cnt"]])
    bike.deliver(rows[["time", "promo"]], "plan.csv")
    source = {"path": "data/rides.csv", "time": "time", "join": {"plan": {"path": "plan.csv", "time": "time"}}}
    model = {"target": "cnt", "features": ["promo", "temp"], "horizon": "7d"}
    bike.pipeline(source=source, model=model, gate=False, alerts={"notify": [webhook.url]})
    bike.json("train", "bike")
    assert "made without" not in score(9)
    assert "`model.past_features`" in score(9)
    assert "without `promo` in 5 of its 7 days" in score(2)
    assert bike.run("status", "bike", "--check").code == 1
    assert "without `promo`" in score(0)
    assert "made without" not in score(9)
    assert [one["title"] for one in webhook.messages].count("bike: features are missing") == 1
    [never] = [one for one in webhook.messages if one["title"] == "bike: features never come ahead"]
    assert "`temp` is listed in `model.features`" in never["message"]

    model = model | {"features": ["promo"], "past_features": ["temp"]}
    bike.pipeline(source=source, model=model, gate=False, alerts={"notify": [webhook.url]})
    bike.json("train", "bike")
    assert "`temp`" not in score(9)
