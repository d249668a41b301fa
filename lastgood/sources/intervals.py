"""Times that are spelled as "start - end", of which the start is the row's time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DATE = r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d? [a-z]{3,9} \d{4}|[a-z]{3,9} \d\d?,? \d{4})"
_DASH = r"(?: +(?:-|to|bis) +| *[\x{2013}\x{2014}] *)"
# The end is spelled like the start, so that "2024-01-13 - 17:00" is no interval.
_SPELLINGS = (
    rf"^(.*\d:\d\d.*?){_DASH}.*\d:\d\d.*$",
    rf"^({_DATE}){_DASH}{_DATE}$",
    rf"^({_DATE} \d\d?){_DASH}\d\d?$",
    r"^(\d{4}-\d\d-\d\d[^/]*)/(?:\d{4}-\d\d-\d\d|PT?\d).*$",
)
SPELLING = f"(?i){'|'.join(_SPELLINGS)}"
_UNSPACED = r"^(?P<start>.*\d (?P<h0>\d\d?)(?::(?P<m0>\d\d))?)-(?P<h1>\d\d?)(?::(?P<m1>\d\d))?$"
LAST_OFFSET_MINUTES = 12 * 60
OFFSETS_IN_A_ZONE = 2


def starts(values: pa.Array, seen_unspaced: bool = False) -> tuple[pa.Array, bool]:
    """Cut each interval, such as "04:00 - 05:00", down to its start. Return the cells, and whether the column writes
    intervals unspaced, as in "2024-01-13 04:00-05:00". That could be a UTC offset, so it counts as an interval only if
    the ends move with the starts, here or in earlier rows (`seen_unspaced`)."""
    if pc.match_substring_regex(values, SPELLING).true_count:
        for spelling in _SPELLINGS:
            values = pc.replace_substring_regex(values, f"(?i){spelling}", r"\1")
    unspaced = pc.match_substring_regex(values, _UNSPACED)
    if unspaced.true_count and (seen_unspaced or _end_moves_with_start(values.filter(unspaced))):
        return pc.replace_substring_regex(values, _UNSPACED, r"\1"), True
    return values, seen_unspaced


def may_be_unspaced(iso_times: pa.Array) -> bool:
    """Whether any of these ISO times with an offset may be an interval instead, as "2024-01-13 04:00-05:00" may."""
    lengths = pc.binary_length(iso_times).to_numpy()
    alike = iso_times.filter((lengths <= len("2024-01-13 04:00-05:00")) & (lengths != len("2024-01-13T04:00:00Z")))
    return bool(pc.match_substring_regex(alike, _UNSPACED).true_count)


def _end_moves_with_start(values: pa.Array) -> bool:
    _, *parts = pc.extract_regex(values, _UNSPACED).flatten()
    h0, m0, h1, m1 = (pc.utf8_lpad(part, 1, "0").cast(pa.int64()).to_numpy() for part in parts)
    ends = h1 * 60 + m1
    same_length = np.bincount((ends - h0 * 60 - m0) % 1440).max() >= 0.9 * len(ends)
    return bool(same_length and (len(np.unique(ends)) > OFFSETS_IN_A_ZONE or ends.min() > LAST_OFFSET_MINUTES))
