"""New and returning series, on simulated shops that sell nothing when closed and half as much again in a promotion."""

from dataclasses import replace
from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_training import totals
from lastgood_training.candidate import train
from lastgood_training.cold_start.peers import Level, Peers
from tests.support.simulated import forecast

OWN = """
class Ratio:
    lookback_days = 28

    def fit(self, rows):
        pass

    def predict(self, history, future):
        history = history[history["open"] == 1]
        usual = (history["sales"] / (1 + history["promo"] / 2)).groupby(history["series"]).mean()
        return future["series"].map(usual).fillna(0) * future["open"] * (1 + future["promo"] / 2)
"""
SETTINGS = Settings("sales", ("open", "promo", "kind"), series="shop", horizon=7, holdout_days=21, quantiles=(0.25,))
USERS = replace(SETTINGS, recipe="own.py:Ratio", code={"own.py": OWN})
ORIGIN, LEVELS = date(2024, 7, 1), {"kiosk": 100, "mall": 2000}
SHOPS = {f"{kind}{number}": (kind, size) for kind in LEVELS for number, size in enumerate([0.8, 0.9, 1, 1.1, 1.25])}


def shop(name, kind, size, first="2024-01-01", closed_days=0):
    random, time = np.random.default_rng(list(name.encode())), pd.date_range(first, "2024-07-07", tz="UTC")
    to_go = (pd.Timestamp(ORIGIN, tz="UTC") - time).days
    is_open, promo = (time.day_of_week < 6) & ((to_go <= 0) | (to_go > closed_days)), random.random(len(time)) < 0.3
    mean = LEVELS[kind] * size * is_open * (1 + promo / 2)
    columns = {"open": 1.0 * is_open, "promo": 1.0 * promo, "kind": kind, "truth": mean}
    return pd.DataFrame({"time": time, "shop": name, **columns, "sales": 1.0 * random.poisson(mean)})


def chain(*others):
    rows = pd.concat([*(shop(name, *own) for name, own in SHOPS.items()), *others])
    return rows.sort_values(["time", "shop"], ignore_index=True)


def trained(rows, settings):
    return train(rows[rows["time"].dt.date < ORIGIN], settings).model


@cache
def of_the_chain(own):
    return trained(chain(), replace(USERS, totals=("kind",)) if own else SETTINGS)


def predicted(model, rows):
    return forecast(model, rows, ORIGIN, ORIGIN).merge(rows, left_on=["time", "series"], right_on=["time", "shop"])


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_a_new_series_takes_its_features_effects_and_the_level_of_its_kind(own):
    found = predicted(of_the_chain(own), chain(shop("new", "kiosk", 1, ORIGIN), shop("next", "mall", 1, ORIGIN)))
    new = found[found["cold_start"]]
    assert set(new["series"]) == {"new", "next"}
    assert new["promo"].any()
    np.testing.assert_allclose(new[["prediction", "mean"]].T, [new["truth"]] * 2, rtol=0.2, atol=10)
    assert (new[["lower", "q25", "prediction", "upper"]].diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)
    # Shops of a kind differ by a quarter, and the interval says so.
    busy = new[new["open"] == 1]
    assert (busy["lower"] / busy["truth"]).between(0.4, 0.85).all()
    assert (busy["upper"] / busy["truth"]).between(1.15, 2.5).all()
    others = found[~found["cold_start"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(others, predicted(of_the_chain(own), chain()))


@pytest.mark.slow
def test_a_few_days_of_its_own_move_a_new_series_level():
    new = predicted(of_the_chain(True), chain(shop("new", "kiosk", 1.6, "2024-06-22"))).query("series == 'new'")
    assert new["cold_start"].all()
    assert new["prediction"].sum() / new["truth"].sum() == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_a_total_with_a_new_series_is_as_unsure_as_that_series():
    model, rows = of_the_chain(True), chain(shop("new", "mall", 1.2, ORIGIN))
    with_new, without = (forecast(model, table, ORIGIN, ORIGIN) for table in (rows, chain()))
    after, before = (totals.add_up(model.metadata, one).set_index(["series", "time"]) for one in (with_new, without))
    new, malls = with_new[with_new["cold_start"]].set_index("time"), after.loc["mall"]
    assert (malls["upper"] - malls["mean"] >= new["upper"] - new["mean"]).all()
    assert (malls["mean"] - malls["lower"] >= new["mean"] - new["lower"]).all()
    pd.testing.assert_frame_equal(after.loc["kiosk"], before.loc["kiosk"])


@pytest.mark.slow
@pytest.mark.parametrize("negative_peers", [0, 2])
def test_a_new_series_under_zero_is_forecast_under_zero(negative_peers):
    peers = [shop(f"peer{number}", "kiosk", 1) for number in range(negative_peers)]
    below = pd.concat([*peers, shop("new", "kiosk", 1, "2024-06-22")])
    rows = chain(below.assign(sales=-below["sales"], truth=-below["truth"]))
    new = predicted(trained(rows, USERS), rows).query("series == 'new' and open == 1")
    assert new["prediction"].sum() / new["truth"].sum() == pytest.approx(1, abs=0.15)
    assert ((new["lower"] < new["prediction"]) & (new["prediction"] < new["upper"])).all()


@pytest.mark.slow
def test_a_promotion_at_its_launch_is_not_taken_for_a_new_series_level():
    launch = shop("new", "kiosk", 1, "2024-06-22")
    before = launch["time"].dt.date < ORIGIN
    launch.loc[before, "promo"], launch.loc[before, "sales"] = 1.0, 150 * launch["open"]
    new = predicted(of_the_chain(True), chain(launch)).query("series == 'new'")
    assert new["prediction"].sum() / new["truth"].sum() == pytest.approx(1, abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("available", [None, "open"])
@pytest.mark.parametrize(("alone", "days"), [(False, 45), (False, 95), (True, 95)])
def test_a_series_that_is_back_after_a_long_closure_has_its_former_level(available, alone, days):
    back = shop("back", "kiosk", 5, closed_days=days)
    rows = back if alone else chain(back)
    found = predicted(trained(rows, replace(SETTINGS, available=available)), rows).query("series == 'back'")
    assert found["prediction"].sum() / found["truth"].sum() == pytest.approx(1, abs=0.25)
    assert (found.loc[found["open"] == 0, "prediction"] < 10).all()


@pytest.mark.slow
@pytest.mark.parametrize("available", [None, "open"])
def test_a_retrain_just_after_a_closure_keeps_the_former_level(available):
    back = shop("back", "kiosk", 5, closed_days=60)
    is_back = back["time"].dt.date == date(2024, 6, 29)
    back.loc[is_back, ["open", "promo", "sales"]] = 1.0, 0.0, 500.0
    rows = chain(back)
    found = predicted(trained(rows, replace(USERS, available=available)), rows).query("series == 'back'")
    assert found["prediction"].sum() / found["truth"].sum() == pytest.approx(1, abs=0.1)


def test_days_far_from_a_few_alike_peers_outweigh_them():
    level = Level(np.log(100), 0.1, freedom=2).given(np.log(300), 0.2**2 / 3)
    assert np.exp(level.centre) == pytest.approx(300, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("weeks_back", [0, 3])
def test_thirty_closed_weeks_do_not_lower_a_weekly_forecast(weeks_back):
    random, time = np.random.default_rng(0), pd.date_range(end=ORIGIN, periods=140, freq="7D", tz="UTC")
    ago = np.arange(140)[::-1]
    closed = {name: abs(ago - middle) < 3 for name, middle in zip("abc", (50, 80, 110), strict=True)}
    closed["back"] = (ago > weeks_back) & (ago <= weeks_back + 30)
    each = [pd.DataFrame({"time": time, "shop": name, "open": 1.0 - own}) for name, own in closed.items()]
    rows = pd.concat(each).sort_values(["time", "shop"], ignore_index=True)
    rows["sales"] = 1.0 * random.poisson(100 * rows["open"])
    model = trained(rows, Settings("sales", ("open",), series="shop", period="week"))
    assert predicted(model, rows)["prediction"].between(80, 120).all()
    assert predicted(model, rows.assign(open=rows["open"].mask(rows["time"] == time[-1], 0)))["prediction"].min() == 0


@pytest.mark.slow
def test_a_closure_that_no_column_explains_leaves_room_for_a_return():
    rows = chain(shop("back", "kiosk", 5, closed_days=95))
    found = predicted(trained(rows, replace(SETTINGS, features=())), rows).query("series == 'back'")
    assert (found["prediction"] == 0).all()
    assert found["upper"].between(500, 900).all()


@pytest.mark.slow
def test_a_series_first_two_weeks_are_no_part_of_the_holdout():
    rows = chain(shop("new", "mall", 1, "2024-06-12"))
    holdout = train(rows[rows["time"].dt.date < ORIGIN], USERS).holdout
    assert holdout.loc[holdout["series"] == "new", "time"].min().date() == date(2024, 6, 27)


def test_the_level_follows_store_and_item_and_is_less_sure_in_a_new_store():
    random = np.random.default_rng(0)
    store, item = np.divmod(np.arange(200), 20)
    levels = np.exp(random.normal(0, 1, 10)[store] + random.normal(0, 1, 20)[item] + random.normal(0, 0.1, 200))
    members = np.flatnonzero((store < 9) & (np.arange(200) != 0))
    peers = Peers.of(pd.DataFrame({"store": store, "item": item}).astype("str"), members, levels[members])
    in_an_old_store, in_a_new_store = peers.level_of(0), peers.level_of(199)
    assert in_an_old_store.centre == pytest.approx(np.log(levels[0]), abs=0.3)
    assert in_an_old_store.spread < 0.2 < 0.6 < in_a_new_store.spread
