"""Moves timed rows and challengers into `prediction_issues`, and says what is current in `prediction_log`."""

import json
from datetime import UTC, datetime, time, timedelta
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from alembic import op

from lastgood.store.migrations import TYPES, create_index, create_table

revision = "11"
down_revision = "10"


def upgrade() -> None:
    for name, kind in {"problem": "text", "cause": "text", "as_of": "date", "open_until": "instant"}.items():
        op.add_column("prediction_issues", sa.Column(name, TYPES[kind]))
    for table in ("prediction_issues", "output_cursors"):
        op.add_column(table, sa.Column("move", sa.Integer(), nullable=False, server_default="0"))
    op.drop_index("ix_prediction_issues_pipeline_day_id")
    create_index("prediction_issues", "pipeline", "day", "as_of", "id")
    create_index("ledger", "from_run")
    columns = "issue int, place int, name text, role text, kind text, content text"
    create_table("prediction_columns", columns, key="issue, place")
    op.execute(
        "UPDATE prediction_issues SET problem = CASE WHEN day IS NULL THEN 'rows' ELSE 'forecast' END, as_of = origin"
    )
    tables = sa.MetaData()
    tables.reflect(op.get_bind(), only=["prediction_issues", "prediction_columns", "row_predictions"])
    issues, new = tables.tables["prediction_issues"], tables.tables["prediction_columns"]
    _copy_rows_without_a_time(issues, new)
    _copy_timed_rows(tables.tables["row_predictions"], issues, new)
    op.execute(
        "UPDATE prediction_issues SET pipeline = replace(pipeline, ' challenger', ''),"
        " cause = CASE WHEN pipeline LIKE '% challenger' THEN 'shadow' ELSE 'unknown' END,"
        " move = (SELECT coalesce(max(id), 0) FROM ledger)"
    )
    # The store does not know a pipeline's zone, period or delay, so these issues close with their first day in UTC.
    for day in op.get_bind().scalars(sa.select(issues.c.day).distinct().where(issues.c.day.is_not(None))).all():
        end = datetime.combine(day + timedelta(days=1), time(), UTC)
        op.get_bind().execute(issues.update().where(issues.c.day == day).values(open_until=end))
    on_postgres = op.get_bind().dialect.name == "postgresql"
    for name, query in _views(on_postgres).items():
        if not on_postgres:
            op.execute(f"DROP VIEW IF EXISTS {name}")
        # Replaced in place on Postgres, which keeps analysts' grants and their own views.
        op.execute(f"CREATE {'OR REPLACE ' * on_postgres}VIEW {name} AS {query}")


def _insert(new: sa.Table, issue: int, columns: list[tuple[str, str, str, list[Any]]]) -> None:
    for place, (name, role, kind, values) in enumerate(columns):
        row = {"issue": issue, "place": place, "name": name, "role": role, "kind": kind}
        op.get_bind().execute(new.insert(), {**row, "content": json.dumps(values)})


def _copy_rows_without_a_time(issues: sa.Table, new: sa.Table) -> None:
    connection = op.get_bind()
    values = sa.text("SELECT text, value FROM prediction_values WHERE issue = :id AND name = :name ORDER BY position")
    for issue, names in connection.execute(sa.select(issues.c.id, issues.c.outputs).filter_by(day=None)).all():
        found = {name: connection.execute(values, {"id": issue, "name": name}).all() for name in names}
        inputs = [json.loads(text) for text, _ in found.pop("inputs")]
        hashes = connection.scalars(
            sa.text(f"SELECT series FROM prediction_rows WHERE issue = {issue} ORDER BY position")
        )
        columns = [(name, "input", "", [row[name] for row in inputs]) for name in inputs[0]]
        columns += [(name, "output", "", [v if t is None else t for t, v in rows]) for name, rows in found.items()]
        _insert(new, issue, [*columns, ("Row", "hash", "", list(hashes))])
        connection.execute(issues.update().filter_by(id=issue).values(outputs=list(found)))
    for table in ("prediction_values", "prediction_rows"):
        op.execute(f"DELETE FROM {table} WHERE issue IN (SELECT id FROM prediction_issues WHERE day IS NULL)")


def _copy_timed_rows(old: sa.Table, issues: sa.Table, new: sa.Table) -> None:
    """Move the predictions of timed rows from the table `old` into `issues` and their columns into `new`.

    Their ids are raised past the existing issues', also in scores and output cursors. `old` is then dropped.
    """
    connection = op.get_bind()
    offset = connection.scalar(sa.select(sa.func.max(issues.c.id))) or 0
    for number in connection.scalars(sa.select(old.c.id)).all():
        batch = connection.execute(sa.select(old).filter_by(id=number)).mappings().one()
        facts = {name: batch[name] for name in ("pipeline", "day", "version", "run_id", "issued_at", "outputs")}
        facts |= {"id": number + offset, "problem": "timed_rows", "lead": 0, "late": 0, "digest": ""}
        connection.execute(issues.insert(), facts)
        rows, columns = pa.ipc.open_stream(batch["content"]).read_all(), []
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            role = "output" if name in batch["outputs"] else "time" if name == "time" else "key"
            kind = "timestamp" if pa.types.is_timestamp(column.type) else ""
            values = column.cast(pa.timestamp("us", "UTC")).cast(pa.int64()) if kind else column
            columns.append((name, role, kind, values.to_pylist()))
        _insert(new, number + offset, columns)
    batches = "SELECT r.id FROM row_predictions r WHERE r.pipeline = {0}.pipeline"
    timed = f"issue IN ({batches.format('scorings')} AND r.day = scorings.day)"
    for table, column, chosen in (
        ("metrics", "issue", f"scoring IN (SELECT id FROM scorings WHERE {timed})"),
        ("scorings", "issue", timed),
        ("output_cursors", "position", f"position IN ({batches.format('output_cursors')})"),
    ):
        op.execute(f"UPDATE {table} SET {column} = {column} + {offset} WHERE {chosen}")
    op.drop_table("row_predictions")
    if connection.dialect.name == "postgresql":
        op.execute("SELECT setval(pg_get_serial_sequence('prediction_issues', 'id'), max(id)) FROM prediction_issues")


def _withdrawal(issue: str) -> str:
    """SQL for the ledger id of the rollback that withdrew a stored prediction, whose table has the alias `issue`.

    That is the first rollback over its version before its `open_until`, or NULL. One does not count if the version
    returned to production between it and the prediction.
    """
    moves = "(SELECT * FROM ledger WHERE NOT pending AND NOT rejected AND kind NOT IN ('resume', 'restore'))"
    target_came = f"SELECT max(t.id) FROM {moves} t WHERE t.pipeline = b.pipeline AND t.to_run = b.to_run"
    # Each rollback, with each run that has served since its target did.
    undone = (
        f"(SELECT b.id, b.pipeline, b.moved_at, b.from_run, m.from_run AS run_id FROM {moves} b JOIN {moves} m"
        f" ON m.pipeline = b.pipeline AND m.id <= b.id AND m.id > coalesce(({target_came} AND t.id < b.id), b.id - 1)"
        " WHERE b.rolls_back AND m.from_run <> b.to_run) r"
    )
    served_again = (
        f"SELECT 1 FROM {moves} s WHERE s.pipeline = r.pipeline AND s.to_run = r.run_id AND s.id > r.id"
        f" AND s.id <= {issue}.move"
    )
    return (
        # The first test spares most issues the search.
        f"CASE WHEN {issue}.run_id IN (SELECT run_id FROM {undone}) THEN"
        f" (SELECT min(r.id) FROM {undone} WHERE r.run_id = {issue}.run_id AND r.pipeline = {issue}.pipeline"
        # A version that was only passed over may stand in for production later.
        f" AND (r.run_id = r.from_run OR {issue}.issued_at <= r.moved_at)"
        f" AND ({issue}.open_until IS NULL OR r.moved_at < {issue}.open_until) AND NOT EXISTS ({served_again})) END"
    )


def _views(on_postgres: bool) -> dict[str, str]:
    def stands(issue: str) -> str:
        return f"{issue}.cause NOT IN ('shadow', 'trial') AND {_withdrawal(issue)} IS NULL"

    def newest(value: str) -> str:
        same_day = "n.pipeline = i.pipeline AND n.day = i.day AND n.problem = i.problem"
        order = "ORDER BY n.as_of DESC, n.id DESC LIMIT 1"
        return f"(SELECT {value} FROM prediction_issues n WHERE {same_day} AND {stands('n')} {order})"

    def quantity(issue: str) -> str:
        same_run = f"v.pipeline = {issue}.pipeline AND v.run_id = {issue}.run_id"
        return f"(SELECT coalesce(max(v.predicts), '') FROM versions v WHERE {same_run})"

    def output(name: str) -> str:
        same_row = f"v.issue = i.id AND v.name = '{name}' AND v.position = r.position"
        return f'(SELECT value FROM prediction_values v WHERE {same_row}) AS "{name}"'

    if on_postgres:
        cells = "json_array_elements(CAST(c.content AS json)) WITH ORDINALITY e(value, number)"
        position, text, gather = (
            "CAST(e.number - 1 AS integer)",
            "CAST(e.value AS text)",
            "json_object_agg(c.name, e.value)",
        )
        moment = f"to_timestamp(0) + CAST({text} AS bigint) * interval '1 microsecond'"
    else:
        # Left to itself, SQLite writes a number into JSON with only 15 digits.
        exact = "json(CASE e.type WHEN 'real' THEN quote(e.value) WHEN 'true' THEN 'true' WHEN 'false' THEN 'false'"
        cells, position, text = "json_each(c.content) e", "e.key", "e.value"
        gather = f"json_group_object(c.name, {exact} ELSE json_quote(e.value) END))"
        moment = "datetime(e.value / 1000000, 'unixepoch') || printf('.%06d', e.value % 1000000)"
    facts = "i.pipeline, i.day, i.version, i.issued_at, i.cause, i.latest"
    rows = (
        f"SELECT i.id AS issue, {facts}, {position} AS position,"
        f" max(CASE WHEN c.role = 'time' THEN {moment} END) AS time,"
        f" {gather} FILTER (WHERE c.role IN ('key', 'input')) AS inputs,"
        f" {gather} FILTER (WHERE c.role = 'output') AS outputs,"
        f" max(CASE WHEN c.role = 'hash' THEN {text} END) AS hash,"
        f" nullif(CAST({gather} FILTER (WHERE c.role = 'key') AS {'jsonb' if on_postgres else 'text'}), '{{}}') AS key"
        f" FROM prediction_log i JOIN prediction_columns c ON c.issue = i.id CROSS JOIN {cells}"
        f" GROUP BY i.id, {facts}, {position}"
    )
    # Of a timed row's predictions the first counts, and of any other row's the last.
    order = "ORDER BY latest DESC, CASE WHEN day IS NULL THEN -issue ELSE issue END, position"
    counts = " AND ".join(
        f"({name} IS NULL OR row_number() OVER (PARTITION BY pipeline, day, {name} {order}) = 1)"
        for name in ("key", "hash")
    )
    return {
        "prediction_log": f"SELECT i.*, {_withdrawal('i')} AS withdrawn_by, ({stands('i')} AND CASE i.problem"
        f" WHEN 'forecast' THEN i.id = {newest('n.id')}"
        f" WHEN 'timed_rows' THEN {quantity('i')} = {newest(quantity('n'))}"
        " ELSE TRUE END) AS latest FROM prediction_issues i",
        "forecast_issues": "SELECT id, pipeline, day, version, issued_at, latest, digest, origin, lead, late, run_id,"
        " cause, withdrawn_by FROM prediction_log WHERE problem = 'forecast' AND cause <> 'shadow'",
        "forecasts": f"SELECT i.id AS issue, r.time, r.series, {output('prediction')}, {output('lower')},"
        f" {output('upper')}, r.with_features, {output('mean')} FROM prediction_issues i JOIN prediction_rows r"
        " ON r.issue = coalesce(i.rows_of, i.id) AND r.level = '' WHERE i.cause <> 'shadow'",
        "row_predictions": "SELECT pipeline, day, time, inputs, outputs, version, issued_at, cause, issue, position,"
        f" (latest AND {counts}) AS latest FROM ({rows}) r",
        "predictions": "SELECT pipeline, position, version, issued_at AS predicted_at, inputs, outputs, latest"
        " FROM row_predictions WHERE day IS NULL",
    }
