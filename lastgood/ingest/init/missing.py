"""Finds the codes, such as -9999 and "-", that a sample's columns of numbers use for an empty cell."""

import re

from lastgood.ingest.rows import Converter
from lastgood.sources import numbers

FEWEST_VALUES_BESIDE_A_LETTER = 10
"""Among fewer numbers, an X is more likely a class."""


def find_codes(converter: Converter) -> dict[str, list[str]]:
    """By folded name, for the columns that have any."""
    found = {}
    for name, column in converter.cells.columns.items():
        readings, counts = converter.readings(name), column.counts
        placeholders = column.matching(numbers.PLACEHOLDER)
        if readings.readable.sum() < FEWEST_VALUES_BESIDE_A_LETTER:
            placeholders = placeholders & ~column.matching(r"^\pL$")
        filled = counts[~column.blank & ~placeholders & ~column.matching(numbers.NO_VALUE)].sum()
        if counts[readings.readable].sum() > 0.9 * filled and not column.matching(numbers.CODE).any():
            codes = column.values.filter(placeholders | numbers.sentinels(column, readings)).to_pylist()
            found[name] = sorted({re.sub(r"(?<=\d)[.,]0+$", "", code) for code in codes})
    return {name: codes for name, codes in found.items() if codes}


def is_safe_everywhere(code: str, lowest: float) -> bool:
    """Whether no column could hold the code as a real value, given the lowest real value in any."""
    if not re.search(r"\d", code):
        return True
    return code.startswith("-") and float(code.replace(",", ".")) < min(10 * lowest, -998)
