"""The most that a delivery may hold. docs/sources.md lists the same figures."""

COLUMNS = 1_000
LINE_BYTES = 1_000_000
TITLE_ROWS = 50
UNPACKED_BYTES = 20_000_000_000
# Real tables pack 5 to 30 times. A ratio refuses a bomb after megabytes, where a size alone would take minutes.
PACKING_RATIO = 200
ALWAYS_UNPACKED_BYTES = 50_000_000
JSON_BYTES = 100_000_000
WORKBOOK_BYTES = 1_000_000_000
WORKBOOK_CELLS = 20_000_000
PARQUET_CELLS_PER_BYTE = 200
ALWAYS_PARQUET_CELLS = 50_000_000
CELLS_IN_MEMORY = 100_000_000
"""For what is handled whole: a transform's input, a lookup, a day, and rows without a time."""
LARGEST_NUMBER = 1e38
"""Models compute in 32 bits, which hold little more. Beyond it lie some programs' codes for "no value"."""
FIRST_YEAR = 1800
YEARS_AHEAD = 10


def unpacked_bytes(packed: int) -> int:
    return min(UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, packed * PACKING_RATIO))
