from datetime import date

import numpy as np
import pytest

from lastgood_core.calendar import as_date
from lastgood_core.settings import Settings
from lastgood_scoring.detectors import judge_errors
from lastgood_scoring.episodes import episodes
from lastgood_scoring.findings import Finding
from lastgood_scoring.measures import Matched, measure
from lastgood_scoring.record import MeasureHistory
from lastgood_training.metadata import Grid

TRAINING_DAYS, DAYS, START = 28, 120, 100
HOUR = np.arange(24)
SHAPE = 0.1 + np.exp(-((HOUR - 8) ** 2) / 3) + 1.2 * np.exp(-((HOUR - 17) ** 2) / 5)
FAULTS = {
    "halved": ("level_shift", lambda days: days / 2, "below the forecast"),
    "doubled": ("level_shift", lambda days: days * 2, "above the forecast"),
    "late": ("time_shift", lambda days: np.roll(days, 5, axis=-1), "5 hours later"),
    "early": ("time_shift", lambda days: np.roll(days, -1, axis=-1), "1 hour earlier"),
    "cut": ("partial_outage", lambda days: days * (HOUR < 16), "from 16:00 to 24:00"),
}


def city(sizes, noise=0.06, seed=0, shape=SHAPE):
    """Simulated actuals and their forecast, as series × day × slot. The forecast is the mean of 28 earlier days."""
    random = np.random.default_rng(seed)
    days = TRAINING_DAYS + DAYS
    mean = np.reshape(sizes, (-1, 1, 1)) * shape
    luck = np.exp(random.normal(0, noise, (len(sizes), days, 1)) + random.normal(0, noise, (days, 1)))
    training, actual = np.split(random.poisson(mean * luck).astype(float), [TRAINING_DAYS], axis=1)
    return actual, training.mean(axis=1, keepdims=True).repeat(DAYS, axis=1)


def moving_average(actual, days):
    """Forecasts each day by the mean of the days before it, so it adapts to a fault. The first day is given."""
    means = [actual[:, max(day - days, 0) : max(day, 1)].mean(axis=1) for day in range(actual.shape[1])]
    return np.stack(means, axis=1)


def history_of(actual, expected):
    series, days, slots = (axis.ravel() for axis in np.indices(actual.shape))
    half = (2 * np.sqrt(np.abs(expected)) + 0.15 * np.abs(expected)).ravel()
    names = [f"s{number}" for number in range(len(actual))]
    said = expected.ravel()
    matched = Matched(names, days, series, slots, actual.ravel(), said, said - half, said + half)
    measured = measure(matched, Grid(step_minutes=1440 // actual.shape[2]), by_series=len(names) > 1)
    return MeasureHistory.of(measured, Settings("cnt"))


def incidents_of(actual, expected, tolerance=1.0):
    return incidents_in(history_of(actual, expected), tolerance)


def incidents_in(record, tolerance=1.0, first=0):
    findings, dates = [], [as_date(day) for day in record.days[first:]]
    for day in dates:
        findings += judge_errors(record, day, findings, tolerance)
    return episodes(findings, set(dates))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("count", [1, 3, 300])
def test_a_week_long_fault_in_one_series_is_one_incident_that_names_it(fault, count):
    cause, broken, words = FAULTS[fault]
    actual, expected = city([60, *np.random.default_rng(1).lognormal(2.5, 1.2, count - 1)])
    actual[0, START : START + 7] = broken(actual[0, START : START + 7])
    [episode] = [one for one in incidents_of(actual, expected) if one.first.day >= as_date(START)]
    assert (episode.first.cause, episode.first.subjects) == (cause, ("s0",) if count > 1 else ())
    assert episode.first.day <= as_date(START + 1)
    assert as_date(START + 8) <= episode.closed <= as_date(START + 10)
    assert words in episode.first.evidence


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_every_series_is_one_incident_about_all(fault):
    cause, broken, _ = FAULTS[fault]
    actual, expected = city([30] * 50)
    actual[:, START : START + 7] = broken(actual[:, START : START + 7])
    assert [(one.first.cause, one.first.subjects) for one in incidents_of(actual, expected)] == [(cause, ())]


@pytest.mark.parametrize(("jumped", "factor"), [(8, 3), (8, 10), (8, 0.3), (10, 3), (10, 0.3)])
def test_series_that_met_their_forecast_are_not_blamed_when_half_or_more_of_the_others_jump(jumped, factor):
    actual, expected = city([5e4] * jumped + [1e6] * (16 - jumped), shape=np.ones(1))
    actual[:jumped, START:] *= factor
    found = incidents_in(history_of(actual[:, : START + 7], expected[:, : START + 7]), first=START)
    assert {name for one in found for name in one.first.subjects} == {f"s{number}" for number in range(jumped)}


@pytest.mark.parametrize("shape", [SHAPE, np.ones(1)], ids=["hourly", "daily"])
@pytest.mark.parametrize("size", [0.3, 20])
def test_hundreds_of_healthy_series_do_not_page_by_chance(shape, size):
    sizes = np.random.default_rng(2).lognormal(np.log(size), 1.2, 400)
    assert len(incidents_of(*city(sizes, shape=shape))) <= 1


def test_a_fault_that_the_model_learns_and_then_unlearns_is_one_incident():
    actual, expected = city([200])
    actual[0, START : START + 7] *= 2
    expected[0, START + 2 : START + 9] *= 2
    [episode] = incidents_of(actual, expected)
    assert (episode.first.day, episode.last_day) == (as_date(START), as_date(START + 8))


def test_a_series_that_stays_broken_hides_no_second_one():
    actual, expected = city([40] * 30)
    by_chance = [one.first for one in incidents_of(actual, expected)]
    assert len(by_chance) <= 1
    actual[3, 60:] = 0
    actual[7, START:] /= 3
    added = [one.first.subjects for one in incidents_of(actual, expected) if one.first not in by_chance]
    assert added == [("s3",), ("s7",)]


def test_thresholds_come_from_the_pipelines_own_history():
    def opened(noise, tolerance=1.0):
        actual, expected = city([2000], noise)
        actual[0, START] = np.random.default_rng(0).poisson(expected[0, START] * 0.7)
        return as_date(START) in [one.first.day for one in incidents_of(actual, expected, tolerance)]

    assert (opened(0.02), opened(0.25), opened(0.02, tolerance=5)) == (True, False, False)


def test_noise_in_place_of_a_day_is_unexplained():
    actual, expected = city([500])
    actual[0, START] = np.random.default_rng(0).permutation(actual[0, START])
    assert [one.first.cause for one in incidents_of(actual, expected)] == ["unexplained"]


def test_a_target_around_zero_is_quiet_until_its_level_moves():
    mean = (4 * np.sin(HOUR / 24 * 2 * np.pi) + np.linspace(-3, 3, DAYS)[:, None])[None]
    actual = mean + np.random.default_rng(0).normal(0, 1, mean.shape)
    expected = moving_average(actual, 7)
    assert incidents_of(actual, expected) == []
    actual[0, START] -= 15
    assert [one.first.cause for one in incidents_of(actual, expected)] == ["level_shift"]


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_a_constant_that_is_forecast_exactly_is_quiet(value):
    constant = np.full((1, DAYS, 24), value)
    assert incidents_of(constant, constant) == []


def daily_sales(*factors):
    """One row a day that strays up to 10% from its forecast, and from `START` on is these multiples of it."""
    sales = 10_000 * np.random.default_rng(0).uniform(0.9, 1.1, (1, TRAINING_DAYS + DAYS, 1))
    training, actual = np.split(sales, [TRAINING_DAYS], axis=1)
    actual[0, START : START + len(factors), 0] = training.mean() * np.array(factors)
    return actual, np.full(actual.shape, training.mean())


def spans(found):
    """Each episode's first and last day, counted from `START`."""
    return [((one.first.day - as_date(START)).days, (one.last_day - as_date(START)).days) for one in found]


def test_one_day_opens_an_incident_at_four_times_the_usual_miss_but_not_at_twice():
    assert spans(incidents_of(*daily_sales(1.4))) == [(0, 0)]
    assert spans(incidents_of(*daily_sales(1.2))) == []


def test_two_moderate_days_open_an_incident_only_in_the_same_direction():
    [episode] = incidents_of(*daily_sales(1.23, 1.23))
    assert spans([episode]) == [(1, 1)]
    assert "for the second day running" in episode.first.evidence
    assert spans(incidents_of(*daily_sales(0.85, 0.85))) == [(1, 1)]
    assert incidents_of(*daily_sales(1.23, 0.85)) == []


def test_an_error_too_small_to_open_an_incident_continues_one():
    assert spans(incidents_of(*daily_sales(2, 1, 1.2))) == [(0, 2)]


def test_a_rebound_after_a_fault_needs_a_larger_error_to_open_an_incident():
    fault = (2, 2, 2, 1, 1, 1)
    assert spans(incidents_of(*daily_sales(*fault, 1 / 1.4))) == [(0, 2)]
    assert spans(incidents_of(*daily_sales(*fault, 1.4))) == [(0, 2), (6, 6)]
    assert spans(incidents_of(*daily_sales(*fault, 1 / 3))) == [(0, 2), (6, 6)]


def test_a_level_shift_stays_open_though_the_forecast_has_followed_it():
    actual, _ = daily_sales()
    actual[0, START:] *= 2
    [(first, last)] = spans(incidents_of(actual, moving_average(actual, 3)))
    assert first == 0
    assert last >= 6


def test_a_few_counts_where_almost_none_are_usual_are_no_incident():
    actual, expected = city([0.1], shape=np.ones(1))
    actual[0, START] = 4
    assert incidents_of(actual, expected) == []


@pytest.mark.parametrize(("later", "count"), [(8, 1), (9, 2)])
def test_findings_over_a_week_apart_are_two_incidents_though_nothing_was_scored_between(later, count):
    days = [date(2024, 5, 1), date(2024, 5, later)]
    assert len(episodes([Finding(day, "level_shift", (), True, "") for day in days], days)) == count
