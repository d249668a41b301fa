from datetime import date

import pandas as pd
import pytest

from lastgood.steps.release.aliases import resolve_production
from lastgood.steps.train import shards
from lastgood.steps.train.gate import gate, promote
from lastgood.steps.train.training import train
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.steps import issue


@pytest.mark.parametrize("rows_in_memory", [6_000_000, 2000])
def test_shards_fitted_and_forecast_apart_give_what_one_process_gives(bike, monkeypatch, rows_in_memory):
    monkeypatch.setattr("lastgood_training.table.ROWS_IN_MEMORY", rows_in_memory)
    bike.deliver(rides(stations=list("abcdef")))
    for name in ("bike", "whole"):
        bike.pipeline(
            name, source={**RIDES_SOURCE, "series": "station"}, model={**QUICK_MODEL, "shards": 2}, gate=False
        )
        bike.json("ingest", name)
    day = date(2024, 3, 3)
    bike.json("train", "whole", "--date", day)
    bike.json("forecast", "whole", "--date", day)

    ctx = bike.ctx()
    assert [shards.fit_shard(ctx, day, shard) for shard in (0, 1)] == [1, 1]
    monkeypatch.delattr("lastgood.steps.train.shards.fit")
    version = train(ctx, day, shards.joining_fitter(ctx)).record.ref
    gate(ctx, version)
    promote(ctx, version)
    assert sum(shards.forecast_shard(ctx, resolve_production(ctx).loaded, day, shard) for shard in (0, 1)) == 6 * 24
    monkeypatch.delattr("lastgood.steps.predict.predict_due")
    issue(ctx, day)
    pd.testing.assert_frame_equal(bike.export("forecasts"), bike.export("forecasts", "whole"))
