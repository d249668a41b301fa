"""Decodes a request's JSON rows into columns. What their values mean is for `lastgood.ingest.given` to say."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from lastgood.serve.access import RequestError
from lastgood_core.settings import fold

MAX_BYTES = 10_000_000
MAX_ROWS = 100_000


class Body(msgspec.Struct, forbid_unknown_fields=True):
    rows: list[dict[str, Any]]
    transformed: bool | None = None


_DECODER = msgspec.json.Decoder(Body)


class RequestRows(Mapping[str, list[Any]]):
    """A request's JSON rows as lists of values by normalised column name, with None where a row leaves one out."""

    def __init__(self, content: bytes) -> None:
        try:
            body = _DECODER.decode(content)
        except msgspec.ValidationError as error:
            raise RequestError(422, f'The body must be {{"rows": [{{"column": value}}]}}. {error}.') from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise RequestError(400, f"The body is not JSON: {error}.") from None
        self.records = body.rows
        self.transformed = body.transformed
        if not self.records:
            raise RequestError(422, "`rows` is empty. Send at least one.")
        if len(self.records) > MAX_ROWS:
            raise RequestError(413, f"A request may hold {MAX_ROWS:,} rows. Send them in parts.")
        self.names: dict[str, str] = {}
        for name in sorted(set().union(*self.records)):
            if self.names.setdefault(fold(name), name) != name:
                raise RequestError(422, f"`{name}` and `{self.names[fold(name)]}` are one column. Spell it one way.")

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> list[Any]:
        sent = self.names[name]
        return [record.get(sent) for record in self.records]

    def require(self, names: Iterable[str]) -> None:
        """Raise a 422 error if a row of the request lacks one of these columns. A null value is accepted."""
        sent = {self.names.get(fold(name), name) for name in names}
        for number, record in enumerate(self.records, 1):
            if not record.keys() >= sent:
                raise RequestError(422, f"Row {number} has no `{min(sent - record.keys())}`.")


def as_records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    names = list(columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]
