"""Editing what a pipeline predicts leaves its past alone."""

import pandas as pd
import pytest

from tests.support.homes import RIDES_SOURCE, rides
from tests.support.scored import MODEL, march, recorded, score, trained

EDITS = {
    "target": (RIDES_SOURCE, {**MODEL, "target": "revenue"}),
    "timezone": ({**RIDES_SOURCE, "timezone": "Asia/Seoul"}, MODEL),
    "series": ({**RIDES_SOURCE, "series": "shop"}, MODEL),
}


@pytest.fixture
def scored(bike):
    trained(bike, rides().assign(revenue=lambda frame: frame["cnt"] * 7, shop="a"))
    score(bike, 1, 9)
    return bike


@pytest.mark.parametrize("edit", EDITS)
def test_past_scores_stand_and_the_old_version_predicts_nothing_new(scored, edit):
    before, forecasts = scored.export("scores"), scored.export("forecasts")
    source, model = EDITS[edit]
    scored.pipeline(source=source, model=model)

    assert score(scored, 10)["mae"] is None
    assert score(scored, 5)["mae"] == pytest.approx(before["mae"][4])
    assert scored.run("forecast", "bike", "--date", march(12)).code == 1
    assert len(scored.export("forecasts")) == len(forecasts)
    assert "Version 1 predicts `cnt`" in scored.run("status", "bike").out

    assert scored.json("train", "bike", "--date", march(12))["promoted"]
    days = score(scored, 1, 20)
    pd.testing.assert_frame_equal(scored.export("scores").head(9), before, check_dtype=False)
    assert [day["version"] for day in days[9:]] == [None] + [2] * 10, "the tenth has version 1's forecast"
    assert recorded(scored) == []
    assert "Version 1 predicts" not in scored.run("status", "bike").out
    for command in (("rollback", "bike"), ("promote", "bike", 1)):
        assert "Version 1 predicts `cnt`" in scored.run(*command).err


def test_days_missed_under_a_wrong_target_are_scored_once_it_is_changed_back(scored):
    scored.pipeline(source=RIDES_SOURCE, model=EDITS["target"][1])
    score(scored, 10)
    scored.pipeline(source=RIDES_SOURCE, model=MODEL)
    score(scored, 11)
    assert scored.export("scores")["mae"].notna().tolist() == [True] * 11
