from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from lastgood_core.settings import UnusableRowsError
from lastgood_training.candidate import train
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes.base import Query
from lastgood_training.recipes.tabular import fit
from lastgood_training.recipes.tabular.target_encoding import TargetEncoding
from lastgood_training.sampling import weighted_sample
from tests.support.customers import CHURN, SPEND, customers, day
from tests.support.simulated import cached_fit

ROWS, NEW = customers(), customers(days=60, seed=1)


def predicted(model, rows):
    settings = model.metadata.settings
    return problem_of(settings).predict(model, rows.drop(columns=settings.target))


def trained(rows, settings):
    return train(rows, settings, cached_fit).model


@pytest.mark.parametrize("timed", [True, False])
def test_probabilities_are_close_to_the_true_ones(timed):
    answers = predicted(trained(ROWS, replace(CHURN, timed=timed)), NEW)
    assert (answers["probability_1"] - NEW["chance"]).abs().mean() < 0.04


def test_it_forgets_a_relation_that_has_changed():
    old = ROWS["time"].dt.date < day(70)
    rows = ROWS.assign(usage=ROWS["usage"].mask(old, ROWS["noise"]), noise=ROWS["noise"].mask(old, ROWS["usage"]))
    answers = predicted(trained(rows, CHURN), NEW)
    assert log_loss(NEW["churned"], answers["probability_1"]) < 1.06 * log_loss(NEW["churned"], NEW["chance"])


def test_an_unseen_category_is_not_taken_for_the_commonest():
    row = NEW.head(3).assign(usage=0.0, noise=0.0, plan=["free", "gold", "pro"])
    free, unseen, pro = predicted(trained(ROWS, CHURN), row)["probability_1"]
    assert pro - 0.05 < unseen < free - 0.1


@pytest.mark.parametrize("kind", ["empty", "date", "timestamp", "words", "hour"])
def test_it_learns_from_each_kind_of_column(kind):
    def made(rows):
        yes, count = rows["noise"] > 0, len(rows)
        signed_up = rows["time"] - pd.to_timedelta(np.where(yes, 20, 40), unit="D")
        column = {
            "empty": rows["usage"].mask(yes),
            "date": signed_up.dt.strftime("%Y-%m-%d").mask(np.arange(count) % 50 == 0),
            "timestamp": signed_up,
            "words": np.where(yes, "Please cancel order ", "Thanks for order ") + rows["usage"].astype(str),
            "hour": rows["usage"],
        }[kind]
        return rows.assign(given=column, churned=rows["time"].dt.hour > 17 if kind == "hour" else yes)

    new = made(NEW.assign(time=NEW["time"] + pd.Timedelta(days=400)))
    answers = predicted(trained(made(ROWS.head(1200)), replace(CHURN, features=("given",))), new)
    assert roc_auc_score(new["churned"], answers["probability_True"]) > 0.98


@pytest.mark.parametrize("timed", [True, False])
def test_it_learns_from_thousands_of_categories_and_stores_no_rare_one(timed):
    random = np.random.default_rng(0)
    effects, shops = random.normal(0, 10, 2000), random.integers(2000, size=20_000)
    rows = customers(days=20, per_day=1000).assign(shop=[f"s{one}" for one in shops])
    rows["spend"] = effects[shops] + random.normal(size=len(rows))
    rows.loc[:3, "shop"] = "annlee"
    model = fit.RECIPE.fit(rows, replace(SPEND, features=("shop",), timed=timed))
    new = rows.head(2000).assign(shop=[f"s{one}" for one in range(2000)])
    errors = model.predict(new, Query.of_rows(np.arange(2000))).values - effects
    assert np.abs(errors).mean() < 0.3 * np.abs(effects).mean()
    assert not any(b"annlee" in content for content in model.save().values())


def test_a_rows_own_target_is_not_in_its_encoding():
    random = np.random.default_rng(0)
    codes, targets = np.arange(5000).reshape(-1, 1) % 1000, random.normal(size=(5000, 1))
    encoding, encoded = TargetEncoding.cross_fit(codes, targets, np.ones(5000), {0: 1000})
    assert abs(np.corrcoef(encoded.T, targets.T)[0, 1]) < 0.06
    assert np.corrcoef(encoding.apply(codes).T, targets.T)[0, 1] > 0.35


def test_without_a_time_it_predicts_the_median_of_mostly_zeros():
    random = np.random.default_rng(0)
    rows = ROWS.assign(spend=random.exponential(100, len(ROWS)) * (random.random(len(ROWS)) < 0.3))
    assert predicted(trained(rows, replace(SPEND, timed=False)), NEW)["prediction"].mean() < 3


def test_several_classes_of_which_one_is_new():
    def with_tier(rows):
        return rows.assign(tier=pd.cut(rows["usage"], [-9, -0.5, 0.5, 9], labels=False))

    rows, new = with_tier(ROWS.head(1500)), with_tier(NEW)
    rows.loc[1499, "tier"] = 7
    answers = predicted(trained(rows, replace(CHURN, target="tier")), new)
    assert list(answers) == ["prediction", *(f"probability_{one}" for one in "0127")]
    assert np.allclose(answers.iloc[:, 1:].sum(axis=1), 1)
    assert (answers["prediction"] == new["tier"].astype(str)).mean() > 0.97


def test_intervals_cover_and_their_widths_estimate_the_error():
    model = trained(ROWS, SPEND)
    answers, interval = predicted(model, NEW), model.metadata.interval
    assert NEW["spend"].between(answers["lower"], answers["upper"]).mean() == pytest.approx(0.9, abs=0.03)
    estimated = (answers["upper"] - answers["lower"]) / (interval.below + interval.above)
    errors = (answers["prediction"] - NEW["spend"]).abs()
    for noisy in (True, False):
        rows = (NEW["plan"] == "pro") == noisy
        assert estimated[rows].mean() == pytest.approx(errors[rows].mean(), rel=0.25)


@pytest.mark.parametrize("estimator", ["sklearn.linear_model.LogisticRegression", "lightgbm.LGBMClassifier"])
def test_the_users_estimator_is_calibrated(estimator):
    params = {"class_weight": "balanced"} | ({"n_estimators": 20, "num_leaves": 4} if "LGBM" in estimator else {})
    new = customers(days=60, base=-3, seed=1)
    answers = predicted(trained(customers(base=-3), replace(CHURN, estimator=estimator, params=params)), new)
    assert answers["probability_1"].mean() == pytest.approx(new["chance"].mean(), abs=0.025)


@pytest.mark.parametrize(
    "settings",
    [
        CHURN,
        SPEND,
        replace(SPEND, estimator="sklearn.linear_model.Ridge"),
        replace(CHURN, estimator="lightgbm.LGBMClassifier", params={"n_estimators": 5}),
    ],
)
def test_a_stored_model_predicts_the_same(settings, tmp_path):
    model = trained(ROWS, settings)
    model.save(tmp_path)
    assert predicted(TrainedModel.load(tmp_path), NEW).equals(predicted(model, NEW))
    assert settings.estimator or {file.suffix for file in tmp_path.iterdir()} == {".json"}


def test_a_sample_keeps_a_rare_class_and_the_base_rate(monkeypatch):
    monkeypatch.setattr(fit, "_MOST_ROWS", 4000)
    rows = customers(per_day=300, base=-6.2)
    answers = predicted(train(rows, CHURN).model, rows)
    assert answers["probability_1"].mean() == pytest.approx(rows["churned"].mean(), rel=0.25)
    assert roc_auc_score(rows["churned"], answers["probability_1"]) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_a_weighted_sample_stands_for_all_rows(seed):
    random = np.random.default_rng(seed)
    weights, classes = random.exponential(size=100_000), (random.random(100_000) < 0.005).astype(int)
    chosen, new_weights = weighted_sample(weights, 10_000, classes)
    assert len(chosen) == pytest.approx(10_000, rel=0.05)
    assert np.bincount(classes[chosen], new_weights) == pytest.approx(np.bincount(classes, weights), rel=0.08)


@pytest.mark.parametrize("settings", [CHURN, SPEND])
def test_thirty_rows_with_useless_columns_still_train(settings):
    rows = customers(days=10, per_day=3).assign(noise=np.nan, plan="free")
    assert predicted(trained(rows, settings), NEW).notna().all(axis=None)


def test_one_class_is_refused():
    with pytest.raises(UnusableRowsError, match="needs two classes"):
        train(ROWS.assign(churned=0.0), CHURN)
