import re
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood_core.calendar import as_date, day_number
from lastgood_scoring.alarm import error_findings
from lastgood_scoring.cusum import cusum_findings
from lastgood_scoring.findings import Finding
from lastgood_scoring.measures import MEASURES
from lastgood_scoring.signals import are_counts
from tests.scoring.test_alarm import SHAPE, START, city, history_of, incidents_in
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.scored import on_days, recorded, score, trained, without

WEEK = slice(START, START + 7)
FAULTS = {
    "halved": ("level_shift", lambda days: days / 2, "below what its forecast and the other series suggest"),
    "late": ("time_shift", lambda days: np.roll(days, 1, axis=-1), "an hour later"),
    "early": ("time_shift", lambda days: np.roll(days, -1, axis=-1), "an hour earlier"),
}


def stations(fault=None):
    """Forty stations of 45 rides a day, too few for one day to show the fault that the first has for a week."""
    actual, expected = city([45 / SHAPE.sum()] * 40)
    if fault:
        actual[0, WEEK] = FAULTS[fault][1](actual[0, WEEK])
    return actual, expected


def opened(record, first=START - 3, **options):
    return [episode.first for episode in incidents_in(record, first=first, **options)]


def by_cusum(record, known=()):
    return [one for day in range(START, START + 7) for one in cusum_findings(record, as_date(day), known)]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_too_faint_for_one_day_is_one_incident_that_names_the_series_and_the_days(fault):
    cause, _, words = FAULTS[fault]
    record = history_of(*stations(fault))
    assert error_findings(record, as_date(START), []) == []
    [episode] = incidents_in(record, first=START - 3)
    assert (episode.first.cause, episode.first.subjects) == (cause, ("s0",))
    assert episode.first.day <= as_date(START + 3)
    assert as_date(START + 7) <= episode.closed < as_date(START + 14)
    assert words in episode.first.evidence
    assert f" to {episode.first.day} for s0" in episode.first.evidence


def test_the_evidence_gives_the_total_of_its_days():
    actual, expected = stations("halved")
    [finding] = opened(history_of(actual, expected))
    first, last = (day_number(date.fromisoformat(day)) for day in re.findall(r"\d{4}-\d\d-\d\d", finding.evidence))
    total = actual[0, first : last + 1].sum()
    assert f"a total of {total:g} against" in finding.evidence


def test_tolerance_raises_the_threshold():
    assert opened(history_of(*stations("halved")), tolerance=10) == []


@pytest.mark.parametrize(("days", "reported"), [(2, False), (7, True)])
def test_a_rise_must_outlast_a_short_surge(days, reported):
    actual, expected = stations()
    actual[0, START : START + days] *= 2
    found = by_cusum(history_of(actual, expected))
    assert {(one.subjects, "above" in one.evidence) for one in found} == ({(("s0",), True)} if reported else set())


def test_one_odd_day_is_never_enough():
    actual, expected = stations()
    actual[0, START] *= 50
    assert cusum_findings(history_of(actual, expected), as_date(START), []) == []


@pytest.mark.parametrize(
    "change",
    [lambda said: said * 1.6, lambda said: np.floor(said + 1 / 3), lambda said: np.roll(said, 1, axis=-1)],
    ids=["higher", "medians", "later"],
)
def test_a_new_version_that_changes_every_forecast_blames_no_single_series(change):
    actual, expected = stations()
    expected[:, START:] = change(expected[:, START:])
    assert by_cusum(history_of(actual, expected)) == []


def test_a_series_that_closes_as_forecast_is_quiet():
    actual, expected = stations()
    actual[0, WEEK] = expected[0, WEEK] = 0
    assert by_cusum(history_of(actual, expected)) == []


def test_a_series_that_stops_stays_in_its_incident_though_the_forecast_follows_it():
    actual, expected = stations()
    actual[0, START:] = expected[0, START + 2 :] = 0
    [episode] = incidents_in(history_of(actual, expected), first=START)
    assert episode.last_day >= as_date(START + 10)


def test_days_with_a_faulty_feature_count_against_no_series():
    broken = [Finding(as_date(day), "feature_frozen", ("temp",), True, "") for day in range(START, START + 6)]
    assert by_cusum(history_of(*stations("halved")), broken) == []


def test_days_over_a_week_apart_are_not_added_up():
    record = history_of(*stations("halved"))
    apart = replace(record, days=record.days + 7 * (record.days - START).clip(0))
    assert [cusum_findings(apart, as_date(day), []) for day in apart.days[WEEK]] == [[]] * 7


@pytest.mark.parametrize(
    ("fault", "upgraded", "caught"), [("halved", START + 7, True), ("late", START, False), ("late", START - 21, True)]
)
def test_days_stored_without_likelihood_ratios_delay_only_the_test_for_shifts(fault, upgraded, caught):
    record = history_of(*stations(fault))
    record.values[[MEASURES.index("late_llr"), MEASURES.index("early_llr")], :upgraded] = np.nan
    assert {one.subjects for one in by_cusum(record)} == ({("s0",)} if caught else set())


@pytest.mark.parametrize("seed", range(3))
def test_skewed_and_sparse_daily_counts_with_gaps_are_quiet(seed):
    random = np.random.default_rng(seed)
    expected = random.lognormal(1, 1.2, (300, 1, 1)).repeat(120, axis=1)
    record = history_of(random.poisson(expected * random.gamma(4, 1 / 4, expected.shape)).astype(float), expected)
    record.values[:, random.random((120, 301)) < 0.1] = np.nan
    assert sum(bool(cusum_findings(record, as_date(day), [])) for day in range(60, 120, 2)) <= 1


def test_reruns_backfills_and_late_actuals_agree_on_the_incident(bike):
    days = pd.date_range("2024-01-01", "2024-03-12")
    sound = pd.DataFrame({"time": days.repeat(12), "station": list("ABCDEFGHIJKL") * len(days)})
    sound["weekday"] = sound["time"].dt.day_of_week
    sound["cnt"] = np.where(sound["weekday"] == 0, 90, 32) + np.random.default_rng(0).integers(-5, 6, len(sound))
    faulty = sound.assign(cnt=sound["cnt"].mask(on_days(sound, 5, 10) & (sound["station"] == "C"), 17))
    model = QUICK_MODEL | {
        "features": ["weekday"],
        "holdout_days": 28,
        "params": {"min_samples_leaf": 40, "random_state": 0},
    }
    trained(bike, without(faulty, 6), model=model, source=RIDES_SOURCE | {"series": "station"})

    def about_errors():
        return [one for one in recorded(bike) if one.cause != "missing_data"]

    score(bike, 4, 6)
    assert about_errors() == []
    bike.deliver(faulty)
    for day in (7, 8, 9):
        score(bike, day)
    [incident] = about_errors()
    assert (incident.cause, incident.series, incident.closed) == ("level_shift", ["C"], None)
    assert f" to {incident.opened} for C, actuals were" in incident.evidence
    score(bike, incident.opened.day)
    assert about_errors() == [incident]
    score(bike, 4, 9)
    assert about_errors() == [incident]
    bike.deliver(sound)
    score(bike, 10)
    assert [bool(one.closed) for one in about_errors()] == [True]


def test_counts_may_have_a_mended_day_and_no_negative_one():
    by_series = [[3, 0, 5, 2], [3, 2.5, 5, np.nan], [0, 0, 0, 0], [0.5, 1.5, 0, 2], [3, -1, 5, 2]]
    assert are_counts(np.array(by_series).T).tolist() == [True, True, True, False, False]
