"""The digest of each version's files, recorded at training. Whoever can write only to the registry cannot change it.

It is kept by run, so a copy of a version, in any registered model, has its original's.
"""

import sqlalchemy as sa

from lastgood.store.database import Store, metadata

table = sa.Table(
    "version_digests",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, nullable=False),
)


def put(store: Store, run_id: str, digest: str) -> None:
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.run_id == run_id))
        connection.execute(table.insert(), {"run_id": run_id, "digest": digest})


def get(store: Store, run_id: str) -> str | None:
    with store.read() as connection:
        digest: str | None = connection.scalar(sa.select(table.c.digest).where(table.c.run_id == run_id))
    return digest


def remove(store: Store, run_id: str) -> None:
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.run_id == run_id))
