"""Forecasts that a release stored have a `final` without gaps."""


def test_a_released_forecast_has_its_mean_or_else_its_prediction_as_final(released):
    before, now = released.expected("bike", "forecasts"), released.export("forecasts")
    assert now["final"].tolist() == before.get("mean", before["prediction"]).fillna(before["prediction"]).tolist()
