"""Retrains on a table that is too large for memory. The limit is lowered, so that 330 series make four groups."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_training.candidate import planned_fits, train
from lastgood_training.dataset import MemoryDataset
from lastgood_training.fitting import fingerprint, fit_model
from lastgood_training.gate import judge
from lastgood_training.model import TrainedModel
from lastgood_training.table import TrainingTable
from tests.support.simulated import before, cached_fit, forecast

SETTINGS = Settings("units", ("price",), series="series", holdout_days=14, totals=("store", "all"))
PLAIN = replace(SETTINGS, recipe="plain", estimator="sklearn.linear_model.Ridge", shards=3)
NAMES = [f"s{number:03}" for number in range(330)]
LAST, NEXT = date(2024, 3, 3), date(2024, 3, 4)


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr("lastgood_training.table.ROWS_IN_MEMORY", 12_000)


def sales():
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", NEXT, tz="UTC", unit="us")
    rows = pd.MultiIndex.from_product([days, NAMES], names=["time", "series"]).to_frame(index=False)
    price, size = random.choice([1.0, 2.0], len(rows)), np.tile(random.lognormal(2, 1, len(NAMES)), len(days))
    return rows.assign(store=rows["series"].str[-1], price=price, units=random.poisson(size / price).astype(float))


def table_of(rows, settings=SETTINGS, last=LAST):
    return TrainingTable.read(MemoryDataset(rows, "units"), settings, last, settings.columns)


@pytest.fixture(scope="module")
def unusual():
    """Sales in which one series outside the groups that stay in memory is huge, and one is negative and fractional."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lastgood_training.table.ROWS_IN_MEMORY", 12_000)
        rows = sales()
        huge, odd = list(table_of(rows).others(SETTINGS))[-1]["series"].unique()[:2]
        rows.loc[rows["series"] == huge, "units"] *= 10_000
        rows.loc[rows["series"] == odd, "units"] = -2.5
        return rows, huge, odd, train(table_of(rows), SETTINGS, cached_fit)


@pytest.mark.parametrize("settings", [SETTINGS, replace(SETTINGS, shards=2), PLAIN])
def test_the_groups_hold_every_row_once_and_each_series_whole(settings):
    rows = sales()
    table = table_of(rows, settings)
    groups = [table.rows, *table.others(settings)]
    assert len(groups) > 2
    assert sum(group["series"].nunique() for group in groups) == len(NAMES)
    joined = pd.concat(groups).astype({"series": "str"}).sort_values(["time", "series"], ignore_index=True)
    pd.testing.assert_frame_equal(joined, before(rows, NEXT)[settings.columns])


def test_every_series_is_forecast_from_its_own_values(unusual, tmp_path):
    rows, huge, odd, candidate = unusual
    candidate.model.save(tmp_path)
    issued = forecast(TrainedModel.load(tmp_path), rows, NEXT, NEXT).set_index("series")
    assert list(issued.index) == NAMES
    assert issued.loc[odd, "prediction"] == pytest.approx(-2.5, abs=0.1)
    expected = (rows["units"] * rows["price"]).groupby(rows["series"]).mean() / rows["price"].tail(330).array
    assert issued.loc[huge, "prediction"] == pytest.approx(expected[huge], rel=0.5)
    assert np.corrcoef(issued["prediction"].drop(huge), expected.drop(huge))[0, 1] > 0.95


def test_the_holdout_error_and_the_totals_count_series_whose_rows_are_not_kept(unusual):
    rows, huge, _, candidate = unusual
    metadata, first = candidate.model.metadata, LAST - timedelta(13)
    assert metadata.holdout_is_sample and huge not in set(candidate.holdout["series"])
    measured = fit_model(table_of(rows).until(first - timedelta(1), SETTINGS), SETTINGS, cached_fit)
    both = forecast(measured, rows, first, LAST).merge(rows, on=["time", "series"])
    errors = (both["prediction"] - both["units"]).abs()
    assert metadata.metrics["holdout_mae"] == pytest.approx(errors.mean(), rel=1e-4)
    assert metadata.holdout_days.mae == pytest.approx(errors.groupby(both["time"]).mean().tolist(), rel=1e-4)
    assert metadata.totals["store"].groups == {name: name[-1] for name in NAMES}
    assert (metadata.rows, metadata.live_series) == (330 * 63, set(NAMES))


def test_a_change_in_any_group_makes_another_version(unusual):
    rows, huge, _, _ = unusual
    changed = rows.assign(units=rows["units"] + (rows.index == rows.index[rows["series"] == huge][5]))
    same, again, other = (fingerprint(table_of(one), SETTINGS) for one in (rows, rows.copy(), changed))
    assert same == again != other


def test_the_gate_judges_a_large_table():
    rows = sales()
    production = train(table_of(rows, last=LAST - timedelta(7)), SETTINGS, cached_fit).model

    def checks(settings):
        table = table_of(rows, settings)
        results = judge(train(table, settings, cached_fit), production, table, cached_fit, ["store"])
        return {check.name: check for check in results}

    routine = checks(SETTINGS)
    assert all(check.passed for check in routine.values())
    assert "production with newer data" in routine["production"].sentence
    assert "has not been rewritten" in routine["history"].sentence
    worse = checks(PLAIN)
    assert not worse["production"].passed and not worse["slices"].passed


def test_other_recipes_get_whole_shards_and_give_what_they_give_in_memory():
    rows = sales()
    table = table_of(rows, PLAIN)
    assert sorted(shard for shard, _ in planned_fits(table, PLAIN)) == [0, 1, 2]
    apart, whole = train(table, PLAIN).model, train(before(rows, NEXT), PLAIN).model
    assert apart.metadata.metrics["holdout_mae"] == pytest.approx(whole.metadata.metrics["holdout_mae"])
    assert forecast(apart, rows, NEXT, NEXT)["prediction"].equals(forecast(whole, rows, NEXT, NEXT)["prediction"])


def test_past_the_limit_on_daily_means_the_largest_series_keep_theirs(monkeypatch):
    monkeypatch.setattr("lastgood_training.recipes.forecast.fit._MOST_DAILY_MEANS", 100 * 63)
    rows = before(sales(), NEXT)
    fitted = fit_model(table_of(rows), SETTINGS, cached_fit).fits[0]
    means = pd.DataFrame(fitted.summary[np.arange(330)].daily_means, index=fitted.state.series).dropna()
    actual = rows.pivot(index="series", columns="time", values="units")
    np.testing.assert_array_equal(means, actual.loc[means.index])
    assert sorted(actual.iloc[:, -28:].sum(axis=1)[means.index]) == sorted(actual.iloc[:, -28:].sum(axis=1))[-100:]
