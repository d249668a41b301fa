"""Compares tables of predictions that were read from different places, and so have different types."""

from datetime import UTC, datetime

from tests.simulation.world import expect

DIGITS = 8


def days_of(rows):
    """The local days of exported rows, as ISO text."""
    return rows["time"].str[:10]


def comparable(rows, keys):
    """A set with the keys, the prediction and the version of each row."""
    cells = [map(_instant if name == "time" else _plain, rows[name]) for name in (*keys, "prediction", "version")]
    return set(zip(*cells, strict=True))


def _instant(cell):
    """SQLite keeps UTC without an offset."""
    moment = datetime.fromisoformat(str(cell))
    return str(moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))


def _plain(cell):
    text = {"true": "1", "false": "0", "none": "", "nan": ""}.get(str(cell).lower(), str(cell))
    try:
        return f"{float(text):.{DIGITS}g}"
    except ValueError:
        return text


def expect_same(rows, others, invariant, is_part=False):
    """With `is_part`, the others may have more rows."""
    extra, lacking = sorted(rows - others), sorted(others - rows)
    evidence = f"{len(extra)} rows such as {extra[:3]}, against {len(lacking)} such as {lacking[:3]}"
    expect(not extra and (is_part or not lacking), invariant, evidence)
