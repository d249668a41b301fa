"""Totals and windows of what a release stored."""

from pathlib import Path

import pandas as pd
import pytest
import yaml

import lastgood
from lastgood import steps
from lastgood_training.totals import add_up

pytestmark = pytest.mark.slow


def test_windows_add_up_a_releases_forecast(released):
    file = released.root / "pipelines" / "bike.yaml"
    document = yaml.safe_load(file.read_text())
    document["model"]["windows"] = ["1d"]
    file.write_text(yaml.safe_dump(document))
    found, daily = released.export("windows"), released.expected("bike", "forecasts")
    assert found["complete"].all() and (found["upper"] > found["mean"]).all()
    day = daily[daily["time"].str.startswith(found["start"][0])]
    assert found["mean"].sum() == pytest.approx(day.get("mean", day["prediction"]).sum())


@pytest.mark.parametrize("unpacked", [Path(__file__).with_name("0.2.0.tar.xz")], indirect=True, ids=["0.2.0"])
def test_a_version_of_format_2_keeps_the_intervals_of_its_totals(released):
    ctx, stored = released.ctx("monthly"), released.export("totals", "monthly").tail(6)
    model = steps.versions.from_anywhere(ctx, steps.versions.lookup(ctx, 1)).model
    forecast = lastgood.open_pipeline("monthly", released.root).predict(date=pd.Timestamp(stored["time"].min()).date())
    ends = ["lower", "upper"]
    assert add_up(model.metadata, forecast)[ends].to_numpy() == pytest.approx(stored[ends].to_numpy())
