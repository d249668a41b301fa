"""Moves times and series out of `prediction_values`, so that issues can share them, and packs each day's measures."""

import json

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from alembic import op

from lastgood.store.migrations import create_index, create_table

revision = "6"
down_revision = "5"


def upgrade() -> None:
    _split_values()
    _pack_measures()
    create_index("prediction_issues", "pipeline", "id")
    create_index("prediction_issues", "pipeline", "origin")


def _split_values() -> None:
    on_postgres = op.get_bind().dialect.name == "postgresql"
    op.add_column("prediction_issues", sa.Column("rows_of", sa.Integer()))
    op.add_column("prediction_issues", sa.Column("rows_digest", sa.Text()))
    create_table(
        "prediction_rows",
        "issue int, level text, position int, time instant null, series text, with_features bool",
        key="issue, level, position",
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO prediction_rows SELECT issue, CASE name WHEN 'total_level' THEN text ELSE '' END, position, time,"
        " series, with_features FROM prediction_values WHERE name IN ('prediction', 'total_level')"
    )
    op.execute("DELETE FROM prediction_values WHERE name = 'total_level'")

    def output(name: str) -> str:
        same_row = f"v.issue = i.id AND v.name = '{name}' AND v.position = r.position"
        return f'(SELECT value FROM prediction_values v WHERE {same_row}) AS "{name}"'

    if not on_postgres:
        op.execute("DROP VIEW forecasts")
    # Replaced in place on Postgres, which keeps analysts' grants and their own views.
    op.execute(
        f"CREATE {'OR REPLACE ' * on_postgres}VIEW forecasts AS SELECT i.id AS issue, r.time, r.series,"
        f" {output('prediction')}, {output('lower')}, {output('upper')}, r.with_features, {output('mean')}"
        " FROM prediction_issues i JOIN prediction_rows r ON r.issue = coalesce(i.rows_of, i.id) AND r.level = ''"
        " WHERE i.day IS NOT NULL AND i.pipeline NOT LIKE '% challenger'"
    )
    for column in ("time", "series", "with_features"):
        op.execute(f"ALTER TABLE prediction_values DROP COLUMN {column}")


def _pack_measures() -> None:
    create_table(
        "measured_days",
        "pipeline text, day date, run_id text, held_out bool, measures json, series text, content bytes",
        key="pipeline, day, run_id, held_out",
    )
    connection, tables = op.get_bind(), sa.MetaData()
    rows, packed = (sa.Table(name, tables, autoload_with=connection) for name in ("series_scores", "measured_days"))
    key = rows.c["pipeline", "day", "run_id", "held_out"]
    measures = [column.name for column in rows.c if column.name not in (*key.keys(), "series")]
    for day in connection.execute(sa.select(*key).distinct().where(rows.c.run_id.is_not(None))).mappings().all():
        found = connection.execute(sa.select(rows.c.series, *rows.c[*measures]).filter_by(**day)).all()
        content = pa.compress(np.array([row[1:] for row in found], dtype="<f8").T.tobytes(), "zstd", asbytes=True)
        series = json.dumps([row[0] for row in found])
        connection.execute(packed.insert(), {**day, "measures": measures, "series": series, "content": content})
