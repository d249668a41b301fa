"""Joins several `source.series` columns into the one column `series`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.pipeline.source import SERIES, SOURCE_SERIES
from lastgood.sources.cells import Cells, Flaw, UnreadableError

SEPARATOR = "/"


def with_own_column_renamed(cells: Cells) -> Cells:
    """The cells with the delivery's own column `series` renamed, to make room for the joined one."""
    if SERIES not in cells.columns:
        return cells
    if SOURCE_SERIES in cells.columns:
        raise UnreadableError(
            f"has the columns {SERIES} and {SOURCE_SERIES}. With several `source.series` columns, the first is "
            "published under the second's name. Rename one."
        )
    stored = {name: SOURCE_SERIES if name == SERIES else name for name in cells.columns}
    return replace(
        cells,
        columns={stored[name]: column for name, column in cells.columns.items()},
        headers={stored.get(name, name): header for name, header in cells.headers.items()},
        kinds={stored.get(name, name): kind for name, kind in cells.kinds.items()},
    )


def join(parts: dict[str, pa.Array], known: dict[str, list[str]]) -> tuple[pa.Array, Flaw]:
    """Join the series columns with "/" into series names. Also return a flaw for the rows whose name is already taken
    by other values, as with ("a/b", "c") and ("a", "b/c"). `known` holds such names' values, and is updated."""
    names = pc.binary_join_element_wise(*parts.values(), SEPARATOR)
    rows = np.flatnonzero(pc.greater_equal(pc.count_substring(names, SEPARATOR), len(parts)).fill_null(False))
    if not len(rows):
        return names, Flaw(rows, str)
    codes, combinations = pd.MultiIndex.from_arrays(
        [part.take(rows).to_pandas() for part in parts.values()]
    ).factorize()
    taken = np.array([known.setdefault(SEPARATOR.join(one), list(one)) != list(one) for one in combinations])

    def describe(row: int) -> str:
        name, values = names[row].as_py(), [part[row].as_py() for part in parts.values()]
        return (
            f"columns {' and '.join(parts)}: {values} and {known[name]} would both be the series {name!r}. "
            "Rename one. If that is the second, ingest with --rebuild"
        )

    return names, Flaw(rows[taken[codes]], describe)
