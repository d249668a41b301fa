from tests.support.homes import rides
from tests.support.scored import march, on_days, recorded, trained


def with_tomorrow(temp):
    frame = rides(last="2024-03-05")
    tomorrow = on_days(frame, 5)
    return frame.assign(cnt=frame["cnt"].mask(tomorrow), temp=frame["temp"].mask(tomorrow, temp(frame["temp"])))


def test_a_feature_in_another_unit_is_caught_before_any_actuals_and_cleared_when_mended(bike, webhook):
    trained(bike, with_tomorrow(lambda celsius: celsius * 1.8 + 32), notify=[webhook.url])
    for _ in range(2):
        assert "`temp` runs from" in bike.json("forecast", "bike", "--date", march(5))["note"]
    assert [(one.opened, one.cause) for one in recorded(bike)] == [(march(5), "feature_drift")]
    bike.deliver(with_tomorrow(lambda celsius: celsius))
    bike.json("forecast", "bike", "--date", march(5))
    assert [message["type"] for message in webhook.messages] == ["failure", "success"]


def test_a_day_whose_features_have_not_come_is_forecast_and_marked(bike):
    trained(bike, rides(last="2024-03-04"))
    issued = bike.json("forecast", "bike", "--date", march(5))
    assert (issued["version"], issued["rows"], issued["with_features"]) == (1, 24, False)
    assert recorded(bike) == []
