"""Weeks, months and quarters that are spelled by name, such as 2024-W05, Jan 2024 and 2024Q1."""

import re
from contextlib import suppress
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from dateutil.parser import parserinfo

from lastgood.sources.cells import Column

_YEAR, _NAME = r"(?:1[89]|2[01])\d\d", r"[a-z]{3,9}"
# A year and a bare number with a space between are two columns, and the number may be a week, a month or a quarter.
SPELLING = (
    rf"(?i)^(?:{_YEAR}(?:[-/]\d\d?|[-/ ]?[mw]\d\d?|[-/ ]?q[1-4]|[-/ ]{_NAME})"
    rf"|(?:\d\d?[-/]|\d\d\.|q[1-4][-/ ]?|{_NAME}\.?[-/ ]){_YEAR})$"
)
_MONTHS = parserinfo()
YEAR_COLUMN = "year|yr|jahr|année|annee|año|ano|anno|jaar"
PERIOD_COLUMNS = {
    "M": "month|mnth|mo|monat|mois|mes|mês|mese|maand",
    "Q": "quarter|qtr|quartal|trimestre",
    "W": "(iso_?)?week|wk|kw|woche|semaine",
}


def with_units(parts: dict[str, Column]) -> list[Column]:
    """Return the time columns. If they are just a year and a month, quarter or week, by their names, the year comes
    first and the other's numbers gain a letter: 3 in the column `month` becomes M3."""
    names, columns = list(parts), list(parts.values())
    if len(parts) == 2 and re.fullmatch(YEAR_COLUMN, names[1]):
        names, columns = names[::-1], columns[::-1]
    for letter, pattern in PERIOD_COLUMNS.items():
        if len(parts) == 2 and re.fullmatch(YEAR_COLUMN, names[0]) and re.fullmatch(pattern, names[1]):
            values = pc.replace_substring_regex(columns[1].values, r"^(\d\d?)(?:[.,]0)?$", rf"{letter}\1")
            return [columns[0], Column(values, columns[1].codes)]
    return list(parts.values())


def as_first_days(values: pa.Array) -> pa.Array:
    """Replace periods such as 2024-W05, Jan 2024 or 2024Q1 by their first day's ISO date, if most values are such.

    Otherwise nothing changes: among full dates, 2024-01 is a date that was cut short.
    """
    named = pc.match_substring_regex(values, SPELLING)
    if 2 * named.true_count <= pc.not_equal(values, "").true_count:
        return values
    cells = zip(values.to_pylist(), named.to_pylist(), strict=True)
    return pa.array([_first_day(cell) if is_named else cell for cell, is_named in cells], values.type)


def _first_day(cell: str) -> str:
    year, rest = int(re.findall(_YEAR, cell)[-1 if cell[-4:].isdigit() else 0]), cell.lower()
    rest = (rest[:-4] if cell[-4:].isdigit() else rest[4:]).strip("-/. ")
    with suppress(ValueError):
        if re.fullmatch(r"w\d+", rest):
            return str(date.fromisocalendar(year, int(rest[1:]), 1))
        if re.fullmatch(r"q\d", rest):
            return str(date(year, 3 * int(rest[1]) - 2, 1))
        return str(date(year, _MONTHS.month(rest) or int(rest.removeprefix("m")), 1))
    return cell
