from datetime import date
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from lastgood_core.calendar import ROWS_PER_BATCH, batches


@given(st.sets(st.dates(date(2020, 1, 1), date(2021, 1, 1))), st.integers(0, 3 * ROWS_PER_BATCH), st.integers(1, 60))
def test_pieces_hold_every_day_once_and_stay_within_their_rows(days, rows_per_day, gap):
    pieces = list(batches(days, rows_per_day, gap=gap))
    assert [day for piece in pieces for day in piece] == sorted(days)
    for piece in pieces:
        assert len(piece) == 1 or ((piece[-1] - piece[0]).days + 1) * rows_per_day <= ROWS_PER_BATCH
        assert all((later - earlier).days <= gap for earlier, later in pairwise(piece))
