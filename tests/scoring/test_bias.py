from datetime import date

import numpy as np
import pytest

from lastgood_core.calendar import Calendar
from lastgood_scoring.bias import LongLead, bias_finding
from lastgood_scoring.episodes import episodes
from lastgood_scoring.findings import Finding

DAILY, FIRST = Calendar(horizon=14), date(2024, 1, 1)


def findings(forecast, actual, calendar=DAILY, known=(), tolerance=1.0):
    days = [calendar.shift(FIRST, number) for number in range(len(actual))]
    history = {day: LongLead(calendar.horizon, forecast[at] - actual[at], actual[at]) for at, day in enumerate(days)}
    found = []
    for day in days:
        found += filter(None, [bias_finding(history, day, [*known, *found], calendar, tolerance)])
    return episodes(found, days, calendar)


def noisy(count, seed=0):
    return np.random.default_rng(seed).normal(100, 5, count)


@pytest.mark.parametrize(("factor", "word"), [(1.2, "too high"), (0.8, "too low")])
def test_a_lasting_bias_opens_one_incident_that_closes_after_it(factor, word):
    forecast = np.repeat([100, 100 * factor, 100], [30, 50, 30])
    [episode] = findings(forecast, noisy(110))
    assert 30 + 21 <= (episode.first.day - FIRST).days <= 30 + 28
    assert 80 < (episode.closed - FIRST).days <= 80 + 14
    assert ("at lead 14" in episode.first.evidence, word in episode.first.evidence) == (True, True)


def test_weekly_data_is_judged_by_the_week():
    assert len(findings(np.full(20, 130), noisy(20), Calendar(period="week", horizon=4))) == 1


def test_a_step_that_the_forecast_follows_is_no_lasting_bias():
    level = np.repeat([1, 1.5], [54, 60])
    assert not findings(100 * level[:-14], noisy(100) * level[14:])


@pytest.mark.parametrize("seed", range(3))
def test_a_level_that_wanders_opens_nothing(seed):
    level = np.exp(np.random.default_rng(seed).normal(0, 0.015, 214).cumsum())
    assert not findings(100 * level[:-14], noisy(200, seed + 10) * level[14:])


def test_a_small_bias_a_tolerated_one_and_one_that_is_reported_open_nothing():
    assert not findings(np.full(60, 107), noisy(60))
    assert not findings(np.full(60, 120), noisy(60), tolerance=2.5)
    reported = [Finding(DAILY.shift(FIRST, number), "level_shift", (), True, "") for number in range(60)]
    assert not findings(np.full(60, 120), noisy(60), known=reported)


def test_days_of_zeros_open_nothing():
    assert not findings(np.ones(40), np.zeros(40))
