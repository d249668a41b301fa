"""How a system writes the facts down, and how a published cell is read back."""

import csv
import io
from dataclasses import dataclass
from datetime import date, datetime
from zoneinfo import ZoneInfo

BOOLEANS = (("no", "yes"), ("False", "True"), ("FALSE", "TRUE"), ("false", "true"), ("0", "1"))
TRUTH = {word: bool(place) for pair in BOOLEANS for place, word in enumerate(pair)}
MISSING_CODE = -9999
NUMBERS = {"serial", "amount", "visits", "rate", "spent", "n", "orders_spent_3d", "orders_n_3d"}


@dataclass(frozen=True)
class Style:
    zone: str
    with_offset: bool
    date_format: str
    missing: str
    booleans: tuple
    label_booleans: tuple
    capitals: str = ""
    """The column whose text is in capitals."""
    renamed: str = ""
    """The column that has another header."""
    label_key: str = "{}"
    label_note: bool = False

    def cell(self, name, value):
        if value is None:
            return self.missing if name == "visits" else ""
        if isinstance(value, bool):
            return (self.label_booleans if name == "y" else self.booleans)[value]
        if isinstance(value, datetime):
            return str(value.replace(tzinfo=ZoneInfo(self.zone)) if self.with_offset else value)
        if isinstance(value, date):
            return value.strftime(self.date_format)
        return str(value).upper() if name == self.capitals else str(value)

    def cells(self, record):
        return {name: self.cell(name, value) for name, value in record.items()}

    def lines(self, records, are_labels=False):
        """The header, and a list of cells for each record."""
        rows = [self.cells(record) for record in records]
        if are_labels:
            note = {"reason": "checked by phone"} if self.label_note else {}
            rows = [row | {"id": self.label_key.format(row["id"])} | note for row in rows]
        header = [f"{name}_v2" if name == self.renamed else name for name in rows[0]]
        return [header, *(list(row.values()) for row in rows)]


def as_csv(lines):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def read_back(name, cell, like):
    """The value of a cell of `export`. `like` is some value of its column, which gives the type."""
    if cell == "":
        return None
    if isinstance(like, bool):
        return TRUTH.get(cell.removesuffix(".0"), cell)
    if isinstance(like, datetime):
        return datetime.fromisoformat(cell).replace(tzinfo=None)
    if isinstance(like, date):
        return date.fromisoformat(cell[:10])
    return float(cell) if name in NUMBERS or isinstance(like, float) else cell
