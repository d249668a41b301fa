import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood_scoring.measures import Matched, measure
from lastgood_training.metadata import Grid

ROWS = st.dictionaries(
    st.tuples(st.integers(0, 1), st.integers(0, 1), st.integers(0, 23)),
    st.tuples(st.sampled_from([0.0, 0.0, -3.0, 5.0, 80.0]), st.floats(1, 100)),
    min_size=1,
    max_size=96,
)


@given(ROWS)
def test_measures_equal_a_slow_obvious_count(rows):
    days, series, slots = np.array(list(rows)).T
    actual, said = np.array(list(rows.values())).T
    matched = Matched(["a", "b"], days, series, slots, actual, said, said - 10, said + 10)
    measured = measure(matched, Grid(step_minutes=60), by_series=True)
    for place, (day, name) in enumerate(zip(measured.days, measured.series, strict=True)):
        own = [pair for (d, s, _), pair in sorted(rows.items()) if d == day and name in (None, "ab"[s])]
        assert measured["rows"][place] == len(own)
        assert measured["mae"][place] == pytest.approx(sum(abs(a - p) for a, p in own) / len(own))
        assert measured["covered"][place] == sum(p - 10 <= a <= p + 10 for a, p in own)
        if name:
            stretch = longest = 0
            for a, p in own:
                stretch = 0 if a else stretch + p
                longest = max(longest, stretch)
            assert measured["outage"][place] == pytest.approx(longest / sum(p for _, p in own))


@pytest.mark.parametrize("step", [15, 60])
@pytest.mark.parametrize(("hours", "signs"), [(0, (-1, -1)), (1, (1, -1)), (-1, (-1, 1))])
def test_the_likelihood_ratios_favour_the_hour_by_which_counts_moved(step, hours, signs):
    slots = np.arange(1440 // step)
    mean = 1 + 30 * np.exp(-((slots * step / 60 - 8) ** 2) / 3)
    actual = np.roll(np.random.default_rng(0).poisson(mean), hours * 60 // step).astype(float)
    measured = measure(
        Matched(["a"], 0 * slots, 0 * slots, slots, actual, mean, mean, mean), Grid(step_minutes=step), by_series=False
    )
    assert (np.sign(measured["late_llr"][0]), np.sign(measured["early_llr"][0])) == signs


@pytest.mark.parametrize("size", [0.3, 3])
def test_healthy_counts_reach_a_likelihood_ratio_no_more_often_than_markovs_inequality_allows(size):
    days, slots = (axis.ravel() for axis in np.indices((2000, 24)))
    mean = size * (0.1 + np.exp(-((slots - 8) ** 2) / 3))
    actual = np.random.default_rng(0).poisson(mean).astype(float)
    measured = measure(
        Matched(["a"], days, 0 * days, slots, actual, mean, mean, mean), Grid(step_minutes=60), by_series=False
    )
    assert (measured["late_llr"] > np.log(20)).mean() <= 1 / 20
