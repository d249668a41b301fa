"""Which pipeline's output writes to each file, pattern of files or table, and the files that were written."""

from collections.abc import Collection

import sqlalchemy as sa

from lastgood.store.database import Store, metadata, upsert

table = sa.Table(
    "output_claims",
    metadata,
    sa.Column("place", sa.Text, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
)
files = sa.Table("output_files", metadata, sa.Column("place", sa.Text, primary_key=True))


def read(store: Store) -> dict[str, str]:
    """Map each claimed file, pattern or table to the pipeline whose output writes there."""
    with store.read() as connection:
        return {row.place: row.pipeline for row in connection.execute(sa.select(table))}


def save(store: Store, place: str, pipeline: str, replaced: Collection[str] = ()) -> None:
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.place.in_(replaced)))
        upsert(connection, table, [{"place": place, "pipeline": pipeline}])


def has_file(store: Store, place: str) -> bool:
    with store.read() as connection:
        return connection.scalar(sa.select(files).where(files.c.place == place)) is not None


def add_files(store: Store, places: Collection[str]) -> None:
    with store.write() as connection:
        upsert(connection, files, [{"place": place} for place in places])
