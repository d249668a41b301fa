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
