"""Reads a request's JSON rows into typed columns, and names the row and column of each mistake."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd

from lastgood.serve.access import RequestError
from lastgood_training.settings import fold

MAX_BYTES = 10_000_000
MAX_ROWS = 100_000
YEARS = range(1701, 2260)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


class Body(msgspec.Struct, forbid_unknown_fields=True):
    rows: list[dict[str, Any]]


_DECODER = msgspec.json.Decoder(Body)


class Rows:
    """Column names match whatever their letter case and spacing, as in a source."""

    def __init__(self, content: bytes) -> None:
        try:
            self.records = _DECODER.decode(content).rows
        except msgspec.ValidationError as error:
            raise RequestError(422, f'The body must be {{"rows": [{{"column": value}}]}}. {error}.') from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise RequestError(400, f"The body is not JSON: {error}.") from None
        if not self.records:
            raise RequestError(422, "`rows` is empty. Send at least one.")
        if len(self.records) > MAX_ROWS:
            raise RequestError(413, f"A request may hold {MAX_ROWS:,} rows. Send them in parts.")
        self.names: dict[str, str] = {}
        for name in sorted(set().union(*self.records)):
            if self.names.setdefault(fold(name), name) != name:
                raise RequestError(422, f"`{name}` and `{self.names[fold(name)]}` are one column. Spell it one way.")

    def __len__(self) -> int:
        return len(self.records)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self.names

    def values(self, name: str, *, required: bool = False) -> list[Any]:
        """As they were sent. A column that is `required` must be in every row, if only as null."""
        sent = self.names.get(fold(name), name)
        if not required:
            return [record.get(sent) for record in self.records]
        try:
            return [record[sent] for record in self.records]
        except KeyError:
            number = next(number for number, record in enumerate(self.records, 1) if sent not in record)
            raise RequestError(422, f"Row {number} has no `{name}`.") from None

    def numbers(self, name: str, *, required: bool = False) -> list[float | None]:
        values = self.values(name, required=required)
        try:
            return msgspec.convert(values, list[float | None])
        except msgspec.ValidationError:
            return _each(name, values, _number, "a number")

    def texts(self, name: str, *, required: bool = False) -> list[str | None]:
        values = self.values(name, required=required)
        return values if set(map(type, values)) == {str} else _each(name, values, _text, "text")

    def times(self, name: str, zone: ZoneInfo, default: datetime | None = None) -> list[int]:
        """In microseconds since 1970. A time without an offset is in that zone."""

        def read(value: Any) -> int:
            moment = default if value is None and default else datetime.fromisoformat(value)
            if moment.year not in YEARS:
                raise ValueError(value)
            return ((moment if moment.tzinfo else moment.replace(tzinfo=zone)) - _EPOCH) // _MICROSECOND

        return _each(name, self.values(name, required=not default), read, "a time such as 2026-05-01T08:00")


def as_times(microseconds: Sequence[int], zone: ZoneInfo) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.array(microseconds, dtype="datetime64[us]"), tz=UTC).tz_convert(zone)


def as_records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    names = list(columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _each(name: str, values: list[Any], read: Callable[[Any], Any], wanted: str) -> list[Any]:
    found = []
    try:
        for value in values:
            found.append(read(value))
    except (TypeError, ValueError, OverflowError):
        sent = msgspec.json.encode(values[len(found)]).decode()[:60]
        raise RequestError(422, f"Row {len(found) + 1}: `{name}` must be {wanted}, and it is {sent}.") from None
    return found


def _number(value: Any) -> float | None:
    if value is None or value == "":
        return None
    if np.isinf(number := float(value)):
        raise ValueError(value)
    return number


def _text(value: Any) -> str | None:
    """The id 12 is the text "12". `true` is refused, since sources spell it in several ways."""
    if value is None or isinstance(value, str):
        return value
    if type(value) not in (int, float):
        raise TypeError(value)
    return str(int(value) if value == int(value) else value)
