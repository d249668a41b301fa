"""`model.past_features`, on simulated shops whose sales follow the footfall of two days before."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_training.candidate import measure
from lastgood_training.fitting import ShardFit, fit, fit_model
from lastgood_training.recipes.lagged import _forward_selection
from lastgood_training.user_code import UserCodeError
from tests.support.simulated import cached_fit, forecast

SETTINGS = Settings("sales", series="shop", horizon=4, past_features=("footfall", "noise"), holdout_days=28)
ORIGIN = date(2024, 5, 20)
OWN = """
class Spy:
    def fit(self, rows):
        assert rows["footfall"].notna().all()

    def predict(self, history, future):
        assert "footfall" not in future
        return future["series"].map(history.groupby("series")["footfall"].last())


def today(rows):
    return rows.assign(seen=rows["footfall"])
"""


def shops(days=150):
    random, time = np.random.default_rng(0), pd.date_range("2024-01-01", periods=days, tz="UTC")
    each = []
    for name, size in zip("abc", (1, 5, 20), strict=True):
        footfall = random.normal(100, 20, days + 2)
        columns = {"footfall": footfall[2:], "noise": random.normal(size=days)}
        sales = size * (footfall[:-2] + random.normal(0, 3, days))
        each.append(pd.DataFrame({"time": time, "shop": name, **columns, "sales": sales}))
    return pd.concat(each).sort_values(["time", "shop"], ignore_index=True)


@pytest.mark.slow
def test_a_leading_column_helps_the_leads_that_it_reaches_and_no_others():
    holdout = measure(shops(), SETTINGS, cached_fit).holdout
    relative = (holdout["prediction"] / holdout["actual"] - 1).abs().groupby(holdout["lead"]).mean()
    # Not knowing the footfall costs 0.8 of its 20%, and knowing it 0.8 of 3%.
    assert relative[[1, 2]].max() < 0.10
    assert relative[[3, 4]].min() > 0.13


@pytest.mark.slow
def test_a_stored_fit_reads_no_value_from_its_origin_on():
    rows = shops()
    later = rows["time"].dt.date >= ORIGIN
    model = fit_model(rows[~later], SETTINGS, lambda *given: ShardFit.from_bytes(fit(*given).to_bytes(), SETTINGS))
    changed = rows.assign(footfall=rows["footfall"].mask(later, 1e6))
    # With a second origin, the first one's future is in the table that the recipe gets.
    ours, theirs = (forecast(model, one, ORIGIN, date(2024, 5, 23)) for one in (rows, changed))
    first = ours["origin"] == ORIGIN
    pd.testing.assert_frame_equal(ours[first], theirs[first])
    assert not ours[~first].equals(theirs[~first])
    assert {one.role for one in model.metadata.parts[0].features} == {"past_only"}


def test_noise_is_seldom_given_a_slope():
    random = np.random.default_rng(0)
    kept = [bool(_forward_selection(random.normal(size=(300, 30)), random.normal(size=300))) for _ in range(20)]
    assert sum(kept) <= 2


def test_the_users_model_gets_them_as_history_alone():
    rows, settings = shops(), replace(SETTINGS, recipe="own.py:Spy", code={"own.py": OWN})
    found = forecast(fit_model(rows, settings, fit), rows, ORIGIN, ORIGIN)
    newest = rows[rows["time"].dt.date == date(2024, 5, 19)].set_index("shop")["footfall"]
    assert found["prediction"].tolist() == found["series"].map(newest).tolist()


def test_prepare_may_not_make_a_feature_of_their_present_values():
    with pytest.raises(UserCodeError, match="`sales`, `footfall`, `noise` from at least"):
        fit(shops(), replace(SETTINGS, prepare="own.py:today", code={"own.py": OWN}))
