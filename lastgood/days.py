"""Ranges of days."""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta

DAY = timedelta(days=1)
ROWS_PER_PIECE = 1_000_000


def days_between(first: date, last: date) -> list[date]:
    return [first + offset * DAY for offset in range((last - first).days + 1)]


def pieces_of(days: Iterable[date], rows_per_day: int, *, shortest: int = 1, gap: int = 366) -> Iterator[list[date]]:
    """The days in order, in pieces whose rows fit in memory.

    Days more than `gap` apart share no piece, since it would read the rows between them for nothing.
    """
    length = max(ROWS_PER_PIECE // max(rows_per_day, 1), shortest)
    piece: list[date] = []
    for day in sorted(days):
        if piece and ((day - piece[0]).days >= length or (day - piece[-1]).days > gap):
            yield piece
            piece = []
        piece.append(day)
    if piece:
        yield piece
