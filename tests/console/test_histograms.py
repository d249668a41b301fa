import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood.console.histograms import percentages

NUMBERS = st.lists(st.floats(width=32), min_size=1, max_size=60)


@given(NUMBERS, NUMBERS)
def test_any_numbers_fall_into_a_few_bins_that_add_up(before, now):
    shares = percentages(pd.Series(before), pd.Series(now))
    assert shares.sum().tolist() == pytest.approx([100, 100])
    assert len(shares) <= 15


def test_bins_have_round_edges_and_numpys_counts():
    values = np.random.default_rng(0).uniform(0, 100, 2000)
    shares = percentages(pd.Series(values))[0]
    assert shares.index[[0, -1]].tolist() == ["0 to 10", "90 to 100"]
    assert shares.tolist() == pytest.approx(np.histogram(values, range(0, 101, 10))[0] / 20)


def test_a_new_category_and_empty_cells_have_their_own_bars():
    shares = percentages(pd.Series([*"abcdefghij"] * 50), pd.Series(["new", "new", "a", None]))
    assert shares[1][shares[1] > 0].to_dict() == {"new": 50, "a": 25, "(empty)": 25}
    assert shares[0]["(others)"] == pytest.approx(30)
