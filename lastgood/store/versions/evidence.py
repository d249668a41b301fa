"""What a version is judged by: its holdout, a sample of its training rows and, if it was adopted, its description.

They are users' data, so they are kept here and not in the registry. Like digests, they are kept by run.
"""

from typing import Literal

import sqlalchemy as sa

from lastgood.store.database import Store, metadata, upsert

Kind = Literal["holdout", "sample", "description"]

table = sa.Table(
    "version_evidence",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


def put(store: Store, run_id: str, kind: Kind, content: bytes) -> None:
    with store.write() as connection:
        upsert(connection, table, [{"run_id": run_id, "kind": kind, "content": content}])


def get(store: Store, run_id: str, kind: Kind) -> bytes | None:
    query = sa.select(table.c.content).where(table.c.run_id == run_id, table.c.kind == kind)
    with store.read() as connection:
        content: bytes | None = connection.scalar(query)
    return content


def remove(store: Store, run_id: str) -> None:
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.run_id == run_id))
