from dataclasses import replace
from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Exclusion, Settings
from lastgood_training.candidate import Candidate, train
from lastgood_training.gate import history as history_check
from lastgood_training.gate import judge
from lastgood_training.gate.base import GateInput
from lastgood_training.metadata import ModelMetadata
from lastgood_training.model import TrainedModel
from lastgood_training.table import TrainingTable
from tests.support.simulated import before, cached_fit, flowers, on, stations

SETTINGS = Settings(
    "rides", ("hour", "temp", "wind", "rain", "sky"), "plain", series="station", params={"max_iter": 30}
)
ROWS = stations({"a": 100, "b": 60}, days=84).assign(
    hour=lambda rows: rows["time"].dt.hour * 1.0,
    wind=lambda rows: np.random.default_rng(1).gamma(2, 2, len(rows)),
    rain=lambda rows: (rows["sky"] == "rain") * np.random.default_rng(2).exponential(2, len(rows)),
)
with_and_without_a_sample = pytest.mark.parametrize("sampled", [True, False], ids=["sample", "format 1"])


@cache
def production(sampled=True):
    model = train(before(ROWS, date(2024, 3, 11)), SETTINGS, cached_fit).model
    stored = model.metadata.model_dump_json(exclude=None if sampled else {"sample"})
    return TrainedModel(ModelMetadata.model_validate_json(stored), model.fits)


def keeps_history(ours, theirs, rows):
    given = GateInput(
        Candidate(TrainedModel(ours, {}), rows), TrainedModel(theirs, {}), TrainingTable(rows), cached_fit, (), None
    )
    return history_check.keeps_history(given)


def history(rows, sampled=True, settings=SETTINGS):
    theirs = production(sampled).metadata
    return keeps_history(theirs.model_copy(update={"settings": settings}), theirs, rows)


def swap(rows, one, other):
    return rows.assign(**{one: rows[other], other: rows[one]})


REWRITTEN = {
    "temp and wind are swapped": swap(ROWS, "temp", "wind"),
    "sky and temp are swapped": swap(ROWS, "temp", "sky"),
    "temp ": ROWS.assign(temp=ROWS["temp"] * 1.8 + 32),
    "rides ": ROWS.assign(rides=ROWS["rides"] * 60),
    "rides has other values": ROWS.assign(rides=ROWS["rides"] + 100),
    "sky ": ROWS.assign(sky=ROWS["sky"].str.upper()),
}
FORTNIGHT = on(ROWS, date(2024, 2, 19), date(2024, 3, 3))
NEW_SERIES = ROWS[ROWS["station"] == "a"].assign(station="c", rides=lambda rows: rows["rides"] * 9, temp=40.0)
ORDINARY = {
    "newer rows": ROWS,
    "a corrected fortnight": ROWS.assign(rides=ROWS["rides"].mask(FORTNIGHT, 7), temp=ROWS["temp"].mask(FORTNIGHT, 0)),
    "a small revision": ROWS.assign(temp=ROWS["temp"] + np.random.default_rng(3).normal(0, 0.7, len(ROWS))),
    "rounding": ROWS.round({"wind": 2}),
    "a new series": pd.concat([ROWS, NEW_SERIES]).sort_values("time", kind="stable"),
    "a dropped series": ROWS[ROWS["station"] == "b"],
    "old rows dropped": ROWS[ROWS["time"].dt.date >= date(2024, 3, 1)],
    "other types": ROWS.astype({"station": "str", "sky": "category", "time": "datetime64[ns, UTC]", "hour": int}),
}


@with_and_without_a_sample
@pytest.mark.parametrize("named", REWRITTEN)
def test_rewritten_columns_are_named(named, sampled):
    check = history(REWRITTEN[named], sampled)
    assert not check.passed
    assert f"rewritten: {named}" in check.sentence
    assert check.figures == {"rewritten_columns": 2 if "swapped" in named else 1}


@with_and_without_a_sample
@pytest.mark.parametrize("change", ORDINARY)
def test_ordinary_changes_pass(change, sampled):
    assert history(ORDINARY[change], sampled).sentence.endswith("has not been rewritten.")


def test_a_shuffled_column_and_a_rescaled_sparse_one_are_noticed():
    rows = ROWS.assign(wind=np.random.default_rng(0).permutation(ROWS["wind"]), rain=ROWS["rain"] / 25)
    assert "wind has other values; rain is rescaled, to 0.04 times what it was." in history(rows).sentence


def test_excluded_days_and_unused_columns_do_not_count():
    spoiled = ROWS.assign(rides=ROWS["rides"].mask(on(ROWS, date(2024, 1, 1), date(2024, 2, 20)), 0))
    assert not history(spoiled).passed
    assert history(
        spoiled, settings=replace(SETTINGS, exclude=(Exclusion(date(2024, 1, 1), date(2024, 2, 20)),))
    ).passed
    assert history(REWRITTEN["temp "], settings=replace(SETTINGS, features=("hour", "sky"))).passed


@pytest.mark.parametrize("named", ["temp and wind are swapped", "rides "])
def test_retrains_are_refused_until_the_feed_is_mended_or_a_version_is_promoted(named):
    def failed(rows, rival):
        checks = judge(train(rows, SETTINGS, cached_fit), rival, rows, cached_fit)
        return [check.name for check in checks if not check.passed]

    rewritten = REWRITTEN[named]
    first = before(rewritten, date(2024, 3, 18))
    assert failed(first, production()) == failed(rewritten, production()) == ["history"]
    assert failed(ROWS, production()) == []
    assert failed(rewritten, train(first, SETTINGS, cached_fit).model) == []


def test_a_new_large_series_does_not_count_as_loosening_the_limit():
    rows = ORDINARY["a new series"]
    [limit] = [one for one in judge(train(rows, SETTINGS, cached_fit), production(), rows) if one.name == "limit"]
    assert limit.figures["production_mae"] > 3 * production().metadata.metrics["holdout_mae"]


@pytest.mark.parametrize("key", [("id",), ()], ids=["key", "no key"])
def test_a_table_without_a_time_is_checked_too(key):
    settings = Settings("kind", ("petal", "stem", "month", "leaf"), "plain", "classification", timed=False, key=key)
    rows = flowers(1500).assign(leaf=np.random.default_rng(1).normal(size=1500))
    theirs = train(rows.head(600), replace(settings, params={"n_estimators": 5})).model.metadata

    def check(now):
        return keeps_history(theirs, theirs, now.sample(frac=1, random_state=0))

    assert all(
        check(now).passed for now in (rows, rows.tail(1000), rows.tail(800).assign(stem=lambda new: new.stem + 30))
    )
    assert check(rows.assign(stem=rows["stem"] + 1)).passed
    assert "petal and stem are swapped" in check(swap(rows, "petal", "stem")).sentence
    assert "stem is rescaled, to 10 times" in check(rows.assign(stem=rows["stem"] * 10)).sentence
    assert "kind has other values" in check(rows.assign(kind=np.roll(rows["kind"], 1))).sentence


def test_history_that_is_gone_has_not_been_checked():
    theirs = production().metadata
    assert keeps_history(theirs, theirs, ROWS[ROWS["time"].dt.date >= date(2024, 3, 11)]).outcome == "not_checked"


def test_rows_that_cannot_be_matched_are_checked_by_their_medians():
    settings = Settings("kind", ("petal", "stem"), "plain", "classification", timed=False, key=("id",))
    theirs = train(flowers(), replace(settings, params={"n_estimators": 5})).model.metadata
    others = flowers(seed=1).assign(id=lambda rows: "new " + rows["id"])
    assert keeps_history(theirs, theirs, others).passed
    assert keeps_history(theirs, theirs, swap(others, "petal", "stem")).outcome == "failed"
