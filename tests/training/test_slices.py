from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_training.candidate import Candidate, train
from lastgood_training.gate import judge
from lastgood_training.gate.slices import judge_slices
from lastgood_training.model import TrainedModel
from tests.support.simulated import cached_fit, flowers, stations

SETTINGS = Settings("rides", ("hour", "temp", "sky", "docks"), "plain", series="station", params={"max_iter": 30})


def two_equal_models(seed, series=200, days=28):
    """Errors whose size differs by series, and of which each model has a part of its own."""
    random, count = np.random.default_rng(seed), series * days
    number, size = np.tile(np.arange(series), days), np.tile(random.lognormal(0, 1, series), days)
    time = pd.date_range("2024-01-01", periods=days, tz="UTC").repeat(series)
    base = pd.DataFrame({"time": time, "series": number.astype(str), "lead": 1, "actual": 5 * size})
    shared = random.standard_t(4, count)
    ours, theirs = (base.assign(prediction=size * (5 + shared + random.normal(0, 0.5, count))) for _ in range(2))
    return ours, theirs, pd.DataFrame({"store": number % 40, "temp": random.uniform(0, 100, count)})


def doubled(predictions, where):
    return predictions.assign(
        prediction=predictions["prediction"].mask(where, 2 * predictions["prediction"] - predictions["actual"])
    )


def test_equal_models_are_seldom_refused_on_200_series():
    assert sum(not judge_slices(*two_equal_models(seed), ["series"], SETTINGS).passed for seed in range(40)) <= 1


def test_a_store_whose_error_doubles_is_named_with_both_figures():
    for seed in range(10):
        ours, theirs, rows = two_equal_models(seed)
        check = judge_slices(doubled(ours, rows["store"] == 7), theirs, rows, ["store", "weekday"], SETTINGS)
        mae, rival = ((one["prediction"] - one["actual"])[rows["store"] == 7].abs().mean() for one in (ours, theirs))
        assert "on 1 of the 47 slices: store 7 (MAE " in check.sentence
        assert (check.figures["mae"], check.figures["production_mae"]) == pytest.approx((2 * mae, rival))


def test_the_more_slices_there_are_the_more_evidence_it_takes():
    ours, theirs, rows = two_equal_models(0, days=6)
    one = ours["series"] == "0"
    theirs = theirs.assign(prediction=theirs["actual"] + 1)
    ours = theirs.assign(prediction=theirs["prediction"].mask(one, theirs["actual"] + np.repeat([1.4, 2.6] * 3, 200)))
    assert not judge_slices(ours[one], theirs[one], rows[one], ["series"], SETTINGS).passed
    assert judge_slices(ours, theirs, rows, ["series"], SETTINGS).passed


def test_numbers_with_many_values_are_binned_and_empty_cells_are_a_slice():
    ours, theirs, rows = two_equal_models(0)
    rows = rows.assign(temp=rows["temp"].mask(rows.index % 7 == 0))
    check = judge_slices(doubled(ours, rows["temp"] < 19), theirs, rows, ["temp"], SETTINGS)
    assert "1 of the 6 slices: temp from 0.0" in check.sentence
    assert "temp (empty)" in judge_slices(doubled(ours, rows["temp"].isna()), theirs, rows, ["temp"], SETTINGS).sentence


def test_weekdays_are_local():
    ours, theirs, rows = two_equal_models(0, days=70)
    spoiled, settings = doubled(ours, ours["time"].dt.day_of_week == 0), replace(SETTINGS, timezone="America/New_York")
    assert "weekday Sunday" in judge_slices(spoiled, theirs, rows, ["weekday"], settings).sentence


def test_a_slice_that_the_rows_lack_is_named():
    check = judge_slices(*two_equal_models(0), ["store", "region"], SETTINGS)
    assert not check.passed
    assert "names region," in check.sentence


def test_a_forecaster_that_is_better_overall_is_refused_for_one_series_with_no_further_prediction(monkeypatch):
    rows = stations({"a": 300, "b": 10}, days=63)
    rows = rows.assign(hour=rows["time"].dt.hour * 1.0, docks=np.where(rows["station"] == "a", 30.0, 1.0))
    production = train(rows.head(-2 * 24 * 7), SETTINGS, cached_fit).model
    candidate = train(rows, SETTINGS, cached_fit)
    holdout = candidate.holdout
    uneven = Candidate(candidate.model, holdout.assign(prediction=holdout["actual"] + 80 * (holdout["series"] == "b")))
    calls, predict = [], TrainedModel.predict
    monkeypatch.setattr(TrainedModel, "predict", lambda *given: calls.append(1) or predict(*given))
    checks = {check.name: check for check in judge(uneven, production, rows, slices=["series"])}
    assert checks["production"].passed
    assert "1 of the 2 slices: series b (MAE 80" in checks["slices"].sentence
    assert len(calls) == 1
    sound = judge(candidate, production, rows, slices=["series", "hour", "weekday", "lead", "sky", "temp"])
    assert [check.passed for check in sound if check.name == "slices"] == [True]


@pytest.mark.parametrize("metric", [None, "log_loss"])
def test_a_classifier_of_rows_is_refused_for_the_one_region_whose_labels_it_learned_wrong(metric):
    rows = flowers(3000).assign(region=np.random.default_rng(1).choice(list("abcde"), 3000))
    params = {"n_estimators": 20, "min_samples_leaf": 5}
    settings = Settings(
        "kind", ("petal", "region"), "plain", "classification", False, key=("id",), params=params, metric=metric
    )
    production, sound = (train(some, settings) for some in (rows.head(2500), rows))
    wrong = train(rows.assign(kind=rows["kind"].mask(rows["region"] == "c", np.roll(rows["kind"], 1))), settings)
    passed, refused = (
        next(check for check in judge(one, production.model, rows, slices=["region"]) if check.name == "slices")
        for one in (sound, wrong)
    )
    assert passed.passed
    assert "1 of the 5 slices: region c (" in refused.sentence
