"""Finds the tables that 0.2.0 published from Parquet's INT96 times, which it read as local and not as UTC."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from lastgood.pipeline.file import Pipeline
from lastgood.sources.delivery import PARQUET, Delivery
from lastgood.sources.names import spellings
from lastgood.store.data.deliveries import Record, Shape
from lastgood_core.settings import fold

SETTING = "int96"
"""In `Shape.settings` of a table that has a Parquet source: one of the two values below."""
SOUND, READ_AGAIN = "sound", "read again"


def state_of(pipeline: Pipeline, shape: Shape, records: Mapping[str, Record], listed: Sequence[Delivery]) -> str | None:
    """Whether Lastgood 0.2.0 read this table's Parquet INT96 times as local instead of UTC: "read again" if so, "sound"
    if not, and None if the source has no Parquet files or is in UTC."""
    if SETTING in shape.settings:
        return shape.settings[SETTING]
    files = [delivery for delivery in listed if delivery.name.lower().endswith(tuple(PARQUET))]
    if not files or (pipeline.source.timezone == "UTC" and not pipeline.source.utc_offset):
        return None
    was_read = any(record.position for record in records.values())
    # The oldest and the newest stand for all, since S3 would have to send each whole.
    return READ_AGAIN if was_read and any(_uses_int96(pipeline, one) for one in (files[0], files[-1])) else SOUND


def _uses_int96(pipeline: Pipeline, delivery: Delivery) -> bool:
    # Deferred, so that an ingest with nothing new loads no Arrow.
    from lastgood.sources import cells, parquet

    named = {*spellings(pipeline), fold(getattr(pipeline.source, "issued", None) or "")}
    with suppress(OSError, cells.UnreadableError), delivery.open() as file:
        return any(pipeline.source.transform or fold(name) in named for name in parquet.int96_columns(file))
    return False
