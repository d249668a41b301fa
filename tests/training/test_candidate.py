import pickle
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits

from lastgood_core.settings import Exclusion, Settings, UnusableRowsError
from lastgood_training.candidate import measure, measure_again, planned_fits, refit, train
from lastgood_training.dataset import digest
from lastgood_training.fitting import fit, fit_key, fit_model
from lastgood_training.problems.rows import held_by_hash
from lastgood_training.recipes import estimators
from lastgood_training.table import TrainingTable
from lastgood_training.threads import suits_threads
from tests.support.simulated import SETTINGS, before, cached_fit, city, flowers, forecast, on, predict, stations

ROWS = city()
PLAIN = replace(SETTINGS, recipe="plain")
CLASSES = Settings("kind", ("petal", "stem", "month"), "plain", "classification", timed=False, key=("id",))
TEXTBOOK = "season yr mnth hr holiday weekday workingday weathersit temp atemp hum windspeed"


@pytest.fixture(scope="module")
def washington(real_data):
    rows = pd.read_csv(real_data / "washington" / "hour.csv")
    rows["time"] = pd.to_datetime(rows["dteday"], utc=True) + pd.to_timedelta(rows["hr"], unit="h")
    return rows


def test_plain_gives_the_textbook_figures(washington):
    model = train(before(washington, date(2012, 7, 1)), Settings("cnt", tuple(TEXTBOOK.split()), "plain")).model
    both = forecast(model, washington, date(2012, 10, 24), date(2012, 10, 31)).merge(washington)
    daily = (both["prediction"] - both["cnt"]).abs().groupby(both["time"].dt.day).mean().round(3)
    assert round(model.metadata.metrics["holdout_mae"], 3) == 47.835
    assert daily[[24, 25, 28, 31]].tolist() == [45.858, 62.335, 44.859, 33.825]
    assert model.metadata.fit_through == date(2012, 3, 31)


def test_the_holdout_is_measured_by_a_fit_that_never_saw_it_and_the_served_fit_sees_everything():
    settings, asked = replace(SETTINGS, holdout_days=14), []

    def fitter(rows, settings):
        asked.append(rows)
        return cached_fit(rows, settings)

    candidate = train(ROWS, settings, fitter)
    description = candidate.model.metadata
    asked.sort(key=len)  # The two fits run side by side.
    assert [rows["time"].max().date() for rows in asked] == [date(2024, 3, 10), date(2024, 3, 24)]
    assert (description.holdout_first, description.fit_through) == (date(2024, 3, 11), date(2024, 3, 24))
    earlier = forecast(fit_model(asked[0], settings, cached_fit), ROWS, date(2024, 3, 11), date(2024, 3, 24))
    np.testing.assert_array_equal(candidate.holdout["prediction"], earlier["prediction"])
    assert description.metrics["holdout_mae"] == (earlier["prediction"] - ROWS["rides"].tail(336).array).abs().mean()
    assert description.metrics["holdout_mae"] < 0.5 * description.metrics["naive_mae"]
    planned = [rows for _, rows in planned_fits(ROWS, settings)]
    assert [fit_key(rows, settings) for rows in planned] == [fit_key(rows, settings) for rows in asked]


def test_fits_side_by_side_give_what_they_give_in_turn():
    rows, settings = city(56, "D"), replace(SETTINGS, features=())
    together, in_turn = train(rows, settings), refit(measure(rows, settings), rows, fit)
    pd.testing.assert_frame_equal(together.holdout, in_turn.holdout, check_exact=True)
    days = date(2024, 2, 20), date(2024, 2, 25)
    assert forecast(together.model, rows, *days).equals(forecast(in_turn.model, rows, *days))


@pytest.mark.parametrize("most_rows", [150, 10_000])
def test_another_fit_is_measured_on_the_holdout_or_a_sample_of_it(monkeypatch, most_rows):
    monkeypatch.setattr("lastgood_training.problems.forecast._ROWS_TO_REPEAT", most_rows)
    rows, settings = city(56), replace(PLAIN, estimator="sklearn.linear_model.Ridge", holdout_days=14)
    measured, table = measure(rows, settings), TrainingTable(rows)
    errors = measured.holdout["prediction"] - measured.holdout["actual"]

    def too_high(rows, settings):
        return fit(rows.assign(rides=rows["rides"] + 10_000), settings)

    assert measure_again(measured, table, fit) == pytest.approx(errors.abs().mean())
    assert measure_again(measured, table, too_high) == pytest.approx(10_000 + errors.mean(), rel=0.005)


def test_the_users_code_never_runs_in_two_threads():
    assert suits_threads(SETTINGS, ROWS)
    for own in ({"estimator": "sklearn.linear_model.Ridge"}, {"prepare": "own.py:prepare"}, {"recipe": "own.py:Model"}):
        assert not suits_threads(replace(SETTINGS, **own), ROWS)


def test_a_holdout_fit_is_the_served_fit_of_thirteen_weeks_earlier():
    rows = city(280)
    _, (_, served) = planned_fits(before(rows, date(2024, 10, 7) - timedelta(weeks=13)), SETTINGS)
    (_, measured), _ = planned_fits(rows, SETTINGS)
    assert fit_key(measured, SETTINGS) == fit_key(served, SETTINGS)


def test_the_holdout_ends_with_the_last_target_not_the_last_row():
    rows = ROWS.assign(rides=ROWS["rides"].mask(on(ROWS, date(2024, 3, 20), date(2024, 3, 24))))
    description = train(rows, PLAIN).model.metadata
    assert description.last_day == description.holdout_last == date(2024, 3, 19)


def test_a_short_history_shortens_the_holdout_and_says_so():
    notes = train(city(21), SETTINGS).model.metadata.notes
    assert notes == ["The history has only 21 days, so the holdout is 7 days, not 91."]


@pytest.mark.parametrize("days", [0, 20])
def test_too_short_a_history_says_how_much_is_needed(days):
    with pytest.raises(UnusableRowsError, match=f"at least 21 days.*there are {days}"):
        train(ROWS.head(24 * days), SETTINGS)


def test_an_outage_of_one_series_is_left_out_of_fits_and_holdout():
    rows, outage = stations({"a": 50, "b": 20}), Exclusion(date(2024, 1, 18), date(2024, 1, 25), ("b",))
    settings = replace(PLAIN, series="station", exclude=(outage,))
    inside = on(rows, outage.first, outage.last) & (rows["station"] == "b")
    broken = rows.assign(rides=rows["rides"].mask(inside, 9999))
    candidate = train(broken, settings)
    assert candidate.model.metadata == train(rows, settings).model.metadata
    assert candidate.holdout.groupby("series").size().to_dict() == {"a": 21 * 24, "b": 17 * 24}


def test_the_digest_follows_the_values_used_and_nothing_else():
    restored = ROWS.astype({"sky": "category", "time": "datetime64[ns, UTC]"}).assign(unused=1).set_axis(ROWS.index + 5)
    assert digest(restored, SETTINGS) == digest(ROWS, SETTINGS)
    for column, value in (("rides", -1.0), ("temp", 99.0), ("sky", "hail")):
        assert digest(ROWS.assign(**{column: ROWS[column].mask(ROWS.index == 7, value)}), SETTINGS) != digest(
            ROWS, SETTINGS
        )


def test_a_fit_is_the_same_on_two_threads_and_after_pickling(monkeypatch):
    rows, day = city(21), date(2024, 1, 22)
    expected = forecast(fit_model(rows, SETTINGS, cached_fit), rows, day, day)
    monkeypatch.setattr(estimators, "_ROWS_WORTH_THREADS", 0)
    few = replace(SETTINGS, params={"max_iter": 5})
    answers = []
    for count in (1, 2):
        with threadpool_limits(count):
            model = pickle.loads(pickle.dumps(fit_model(rows, few, fit)))
            answers.append(forecast(model, rows, day, day))
    assert answers[0].equals(answers[1])
    assert not answers[0].equals(expected)


def test_shards_share_out_the_series_and_keep_them_as_more_come():
    def shards(names):
        fits = planned_fits(stations(dict.fromkeys(names, 5), days=21), replace(PLAIN, series="station", shards=3))
        return [set(rows["station"]) for _, rows in fits]

    few, more = shards("abcdefgh"), shards("abcdefghijkl")
    assert sorted(name for shard in few for name in shard) == list("abcdefgh")
    assert [shard & set("abcdefgh") for shard in more] == few


@pytest.mark.parametrize(
    "change",
    [{"rides": 0.0}, {"rides": 7.5}, {"temp": np.nan}, {"temp": np.inf}, {"sky": None}, {"sky": "dry"}],
    ids=str,
)
def test_a_column_that_says_nothing_still_trains(change):
    candidate = train(city(21).assign(**change), SETTINGS)
    assert np.isfinite(candidate.holdout[["prediction", "lower", "upper"]]).all(axis=None)
    assert np.isfinite(list(candidate.model.metadata.metrics.values())).all()


def test_a_named_estimator_gets_the_features_as_they_are():
    settings = replace(PLAIN, features=("temp",), estimator="sklearn.linear_model.Ridge", params={"alpha": 500})
    candidate, seen = train(ROWS, settings), ROWS.head(42 * 24)
    expected = Ridge(alpha=500).fit(seen[["temp"]], seen["rides"]).predict(ROWS[["temp"]].tail(42 * 24))
    np.testing.assert_allclose(candidate.holdout["prediction"], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"estimator": "os.system"}, "must be a class such as"),
        ({"estimator": "sklearn.linear_model.Rigde"}, "must be a class such as"),
        ({"estimator": "sklearn.svm.SVC"}, "not an estimator for regression"),
        ({"params": {"trees": 3}}, "does not suit.*unexpected keyword argument 'trees'"),
        ({"params": {"max_iter": -1}, "recipe": "forecast"}, "max_iter"),
        ({"features": ()}, "List some"),
    ],
)
def test_unusable_settings_are_explained(change, message):
    with pytest.raises(UnusableRowsError, match=message):
        train(city(21), replace(PLAIN, **change))


def test_a_classifier_labels_the_rows_that_have_no_label():
    rows = flowers()
    candidate = train(rows, CLASSES, cached_fit)
    f1 = f1_score(candidate.holdout["actual"], candidate.holdout["prediction"], average="weighted")
    assert candidate.model.metadata.metrics["holdout_f1"] == pytest.approx(f1)
    answers = predict(candidate.model, rows.assign(kind=rows["kind"].where(rows.index >= 30), month="July"))
    assert list(answers) == ["prediction", "probability_damask", "probability_gallica", "probability_tea"]
    assert (answers["prediction"] == rows["kind"].head(30)).mean() > 0.8
    np.testing.assert_allclose(answers.iloc[:, 1:].sum(axis=1), 1)


@pytest.mark.parametrize("key", [("id",), ()])
def test_held_rows_stay_held_as_the_table_grows_and_labels_are_corrected(key):
    settings, rows = replace(CLASSES, key=key), flowers()
    held = held_by_hash(rows, settings)
    assert 0.14 < held.mean() < 0.26
    np.testing.assert_array_equal(held_by_hash(rows.head(300).assign(kind="tea"), settings), held[:300])


def test_regression_needs_no_time():
    rows = flowers()
    model = train(rows, Settings("petal", ("stem", "kind"), "plain", timed=False)).model
    answers = predict(model, flowers(seed=1).assign(petal=np.nan))
    assert 0.8 < flowers(seed=1)["petal"].between(answers["lower"], answers["upper"]).mean() < 0.97
    assert model.metadata.last_day is None


def test_single_events_are_refused_before_they_fill_the_memory():
    minutes = np.sort(np.random.default_rng(0).integers(365 * 1440, size=100_000))
    events = pd.DataFrame({"time": pd.to_datetime(minutes, unit="m", utc=True), "rides": 1.0})
    with pytest.raises(UnusableRowsError, match="Add them up"):
        train(events.assign(station=(minutes % 2003).astype(str)), Settings("rides", series="station"))
