"""Finds the codes, such as -9999 and "-", that a sample's columns of numbers use for an empty cell."""

import re

from lastgood.ingest.stage.rows import Converter
from lastgood.sources import numbers
from lastgood.sources.cells import spell

FEWEST_VALUES_BESIDE_A_LETTER = 10
"""Among fewer numbers, an X is more likely a class."""


def find_codes(converter: Converter) -> dict[str, list[str]]:
    """Find the codes for an empty cell, such as -9999 or "-", in each column of numbers, by its folded name."""
    found = {}
    for name, column in converter.cells.columns.items():
        readings, counts = converter.readings(name), column.counts
        placeholders = column.matching(numbers.PLACEHOLDER)
        if readings.readable.sum() < FEWEST_VALUES_BESIDE_A_LETTER:
            placeholders = placeholders & ~column.matching(r"^\pL$")
        filled = counts[~column.blank & ~placeholders & ~column.matching(numbers.NO_VALUE)].sum()
        if counts[readings.readable].sum() > 0.9 * filled and not column.matching(numbers.CODE).any():
            sentinels = map(spell, readings.likeliest[numbers.sentinels(readings)].tolist())
            found[name] = sorted({*column.values.filter(placeholders).to_pylist(), *sentinels})
    return {name: codes for name, codes in found.items() if codes}


def is_safe_everywhere(code: str, lowest: float) -> bool:
    """Whether a code for a missing value, such as -9999, can apply to all columns without hiding a real value.

    It can if it has no digit, or lies far below `lowest`, the lowest real value in any column.
    """
    if not re.search(r"\d", code):
        return True
    return code.startswith("-") and float(code) < min(10 * lowest, -998)
