"""Gives the rows that revision 1 packed their delivery's position. None counts as held until it is read again."""

import pyarrow as pa
import sqlalchemy as sa
from alembic import op

revision = "14"
down_revision = "13"


def upgrade() -> None:
    connection = op.get_bind()
    positions: dict[str, dict[int, int]] = {}
    for pipeline, number, position in connection.exec_driver_sql("SELECT pipeline, number, position FROM deliveries"):
        positions.setdefault(pipeline, {})[number] = position
    for name in ("published_days", "replaced_days"):
        days = sa.Table(name, sa.MetaData(), autoload_with=connection)
        # A day at a time, since all of them may not fit in memory.
        for key in connection.execute(sa.select(*days.primary_key).where(days.c.content.is_not(None))).all():
            same_day = [column == value for column, value in zip(days.primary_key, key, strict=True)]
            stream = pa.ipc.open_stream(connection.scalar(sa.select(days.c.content).where(*same_day)))
            if "Position" not in stream.schema.names:
                content = _with_positions(stream.read_all(), positions.get(key.pipeline, {}))
                connection.execute(days.update().where(*same_day).values(content=content))


def _with_positions(rows: pa.Table, positions: dict[int, int]) -> bytes:
    own = [positions.get(number, 0) for number in rows["Delivery"].to_pylist()]
    rows = rows.append_column("Position", pa.array(own, pa.int32())).append_column("Held", pa.repeat(False, len(rows)))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue().to_pybytes())
