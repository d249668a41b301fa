"""Times in `data_NAME` on SQLite carry their offset. They were UTC without saying so."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name != "sqlite":
        return
    published = sa.table("published_tables", sa.column("pipeline"), sa.column("shape", sa.JSON))
    times_of = sa.text("SELECT name FROM pragma_table_info(:table) WHERE type = 'TIMESTAMP WITH TIME ZONE'")
    for pipeline, shape in connection.execute(sa.select(published)).all():
        table = f"data_{pipeline.lower()}"
        # With no published column, a table of that name is the user's own.
        names = connection.scalars(times_of, {"table": table}).all() if shape.get("kinds") else []
        if columns := ['"' + name.replace('"', '""') + '"' for name in names]:
            changes = ", ".join(f"{column} = {column} || '+00:00'" for column in columns)
            connection.exec_driver_sql(f'UPDATE "{table}" SET {changes}')
