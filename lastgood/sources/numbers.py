"""Parses numbers with a decimal point or comma, grouped thousands, or a percent or currency sign."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.sources import limits
from lastgood.sources.cells import Column
from lastgood_core.arrays import Floats, Mask

NO_VALUE = r"(?i)^(na|n/a|#n/a|nan|null|none|\\N|<na>)$"
# Leading zeros, or more digits than a float keeps.
CODE = r"^(0\d{2,}|\d{16,})$"
# These often mean "no value", but a dash may be a zero and -999 a loss, so `source.missing` must name them.
PLACEHOLDER = (
    r"(?i)^([-\x{2013}\x{2014}.:?*/]{1,5}|[mx]|n\.?[ade]\.?|n/[de]|k\.a\.|nil|missing|no data|unknown|\(null\)|\[x\])$"
)
_NINES = [float("9" * digits + decimals) for digits in range(2, 10) for decimals in ("", ".9", ".99", ".999")]
SENTINELS = [*(-code for code in _NINES), *_NINES[1:], -7777, -8888, -32768, 32767, 65535, 1e20, -1e20, 1e30, -1e30]
CURRENCY = r"(?P<sign>[A-Z]{0,2}\$|[€£¥₹₩])"
# A slip of the hand is in a cell or two. Codes, as in 0, a, b and c, recur and are a good share of a column's values.
FEWEST_CODED_CELLS = 5
CODED_SHARE = 0.2


@dataclass(frozen=True)
class Readings:
    """A column's distinct cells as numbers, parsed once with a decimal point and once with a comma. NaN if invalid."""

    point: Floats
    comma: Floats

    @classmethod
    def of(cls, column: Column) -> "Readings":
        values = pc.if_else(column.blank, None, column.values)
        with suppress(pa.ArrowInvalid):
            point = _finite(values.cast(pa.float64()))
            comma = np.where(np.asarray(pc.match_substring(column.values, ".")), np.nan, point)
            grouped = column.matching(r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
            comma[grouped] = np.round(point[grouped] * 1000)
            return cls(point, comma)
        values = pc.replace_substring(values, "\u2212", "-")
        # Accounts write a negative number as (5) or 5-.
        values = pc.replace_substring_regex(values, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
        signs = pc.extract_regex(values, CURRENCY).flatten()[0].drop_null().unique().to_pylist()
        if len(signs) == 1:
            sign = re.escape(signs[0])
            values = pc.replace_substring_regex(values, rf"^(-?){sign}\pZ?|\pZ?{sign}$", r"\1")
        values = pc.replace_substring_regex(values, r"\pZ?%$", "e-2")
        return cls(_read(values, ".", ","), _read(values, ",", "."))

    @property
    def readable(self) -> Mask:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def two_ways(self) -> Mask:
        """Mark the cells whose value depends on the decimal mark, such as 1,234."""
        return np.asarray((self.point < self.comma) | (self.point > self.comma))

    @property
    def has_large_negatives(self) -> bool:
        """Whether any cell is -999 or less with either decimal mark, and so may be a code for "no value"."""
        return bool((self.point <= -999).any() or (self.comma <= -999).any())

    @property
    def lean(self) -> int:
        """How many more cells can be read only with a decimal point than only with a comma. It may be negative."""
        return int(np.isnan(self.comma).sum() - np.isnan(self.point).sum())

    @property
    def likeliest(self) -> Floats:
        """The cells' values with the decimal mark that the column itself shows, or else with a point."""
        return self.numbers(mark_of(self.lean) or ".")

    def numbers(self, mark: str) -> Floats:
        first, second = (self.point, self.comma) if mark == "." else (self.comma, self.point)
        return np.where(np.isnan(first), second, first)


def mark_of(lean: int) -> str | None:
    return None if lean == 0 else "." if lean > 0 else ","


def too_large(values: Floats) -> Mask:
    return np.asarray(np.abs(values) > limits.LARGEST_NUMBER)


def is_no_value(cell: str) -> bool:
    return bool(pc.match_substring_regex(cell, f"{NO_VALUE}|{PLACEHOLDER}").as_py())


def spelled_as(column: Column, readings: Readings, codes: Collection[str]) -> Mask:
    """Which distinct cells are among the codes of `source.missing`. The code -999 is also -999.0."""
    if not codes:
        return np.zeros(len(column.values), bool)
    found = np.asarray(pc.is_in(pc.utf8_lower(column.values), pa.array([code.strip().lower() for code in codes])))
    return np.asarray(found | np.isin(readings.likeliest, numbers_among(codes)))


def numbers_among(codes: Collection[str]) -> list[float]:
    return [float(code.replace(",", ".")) for code in codes if re.fullmatch(r"-?\d+([.,]\d+)?([eE]\+?\d+)?", code)]


def sentinels(readings: Readings) -> Mask:
    """Which distinct cells are a code such as -9999, far from all the column's other values."""
    values = readings.likeliest
    if not (found := np.isin(values, SENTINELS)).any():
        return found
    rest = values[~found & readings.readable]
    if len(rest) < 2:
        return np.zeros(len(found), bool)
    # A price or a count may well be 999, so a positive code must lie much further out.
    rest = rest.clip(-limits.LARGEST_NUMBER, limits.LARGEST_NUMBER)
    is_low = (values < 2 * min(rest.min(), 0)) & ((rest.min() >= 0) | (values < rest.min() - np.ptp(rest)))
    return np.asarray(found & (is_low | (values > 10 * np.abs(rest).max())))


def kind_of(column: Column, readings: Readings, missing: Collection[str] = ()) -> str:
    """Infer the column's type: "number" or "text", mostly by majority, so that one bad cell changes nothing. It is
    "empty" if all cells are blank, and "unsettled" if the rest only mark missing values, as NA does."""
    counts = column.counts
    no_value = column.matching(NO_VALUE) | (spelled_as(column, readings, missing) & ~readings.readable)
    filled = counts[~column.blank & ~no_value].sum()
    if not filled:
        return "empty" if column.blank.all() else "unsettled"
    is_number = 2 * counts[readings.readable].sum() >= filled and not column.matching(CODE).any()
    words = ~(readings.readable | column.blank | no_value)
    if is_number and counts[words].sum() >= FEWEST_CODED_CELLS:
        words &= ~column.matching(PLACEHOLDER)
        are_many = words.sum() >= CODED_SHARE * (words | readings.readable).sum()
        is_number = not (are_many and counts[words].sum() >= FEWEST_CODED_CELLS)
    return "number" if is_number else "text"


def _read(values: pa.Array, mark: str, other: str) -> Floats:
    grouping = rf"[{other}'’\pZ]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+|[1-9]\d?({grouping}\d\d)+{grouping}\d{{3}})"
    fits = pc.match_substring_regex(values, rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d{{1,3}})?$")
    digits = pc.replace_substring_regex(pc.if_else(fits, values, None), grouping, "")
    return _finite(pc.replace_substring(digits, mark, ".").cast(pa.float64()))


def _finite(numbers: pa.Array) -> Floats:
    array = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(array), array, np.nan)
