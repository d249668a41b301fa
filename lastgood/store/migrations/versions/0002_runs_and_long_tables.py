"""Orders deliveries, identifies versions by their MLflow run, and makes predictions and metrics append-only and long.

`forecast_issues`, `forecasts`, `predictions` and `scores` become views with the columns that the tables had.
"""

import hashlib
import json
from collections import Counter

import sqlalchemy as sa
from alembic import op

from lastgood.errors import LastgoodError
from lastgood.store.migrations import create_index, create_table

revision = "2"
down_revision = "1"

REPLACED = ("forecast_issues", "forecasts", "predictions", "scores")
OUTPUTS = ("prediction", "lower", "upper")
METRICS = {"mae": "mae", "limit": "mae_limit", "rows": "scored_rows", "covered": "covered_rows"}


def upgrade() -> None:
    on_postgres = op.get_bind().dialect.name == "postgresql"
    _order_deliveries()
    _add_time_offsets()
    _identify_by_run()
    _create_tables()
    _copy_forecasts()
    _copy_scores()
    if on_postgres:
        op.execute("SELECT setval(pg_get_serial_sequence('prediction_issues', 'id'), max(id)) FROM prediction_issues")
    _copy_row_predictions()
    if on_postgres:
        _swap_on_postgres(_views("json_object_agg", "CAST({} AS json)", "coalesce(to_json(o.text), to_json(o.value))"))
    else:
        # Left to itself, SQLite writes a number into JSON with only 15 digits.
        exact = "json(CASE WHEN o.value IS NULL THEN json_quote(o.text) ELSE quote(o.value) END)"
        for name, query in _views("json_group_object", "{}", exact).items():
            op.drop_table(name)
            op.execute(f"CREATE VIEW {name} AS {query}")


def _run_of(table: str, column: str = "version") -> str:
    """SQL that looks up the MLflow run id of the version number in that column, or else gives "unlinked-NUMBER"."""
    match = f"v.pipeline = {table}.pipeline AND v.version = {table}.{column}"
    return f"coalesce((SELECT v.run_id FROM versions v WHERE {match}), 'unlinked-' || {table}.{column})"


def _identify_by_run() -> None:
    op.execute("UPDATE versions SET run_id = 'unlinked-' || version WHERE run_id = ''")
    op.add_column("versions", sa.Column("predicts", sa.Text()))
    op.add_column("versions", sa.Column("lead_mae", sa.JSON()))
    for name, kind in (("candidate", sa.Text()), ("metric", sa.Text()), ("holdout", sa.Double()), ("state", sa.Text())):
        op.add_column("versions", sa.Column(name, kind))
    op.execute(
        "UPDATE versions SET holdout = coalesce(holdout_mae, holdout_f1),"
        " metric = CASE WHEN holdout_mae IS NULL THEN 'f1' ELSE 'mae' END"
    )
    with op.batch_alter_table("versions") as versions:
        versions.drop_constraint("pk_versions")
        versions.create_primary_key("pk_versions", ["pipeline", "run_id", "version"])
    op.add_column("ledger", sa.Column("from_run", sa.Text()))
    op.add_column("ledger", sa.Column("to_run", sa.Text(), nullable=False, server_default=""))
    op.add_column("ledger", sa.Column("rejected", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute(
        f"UPDATE ledger SET from_run = {_run_of('ledger', 'from_version')}, to_run = {_run_of('ledger', 'to_version')},"
        " rejected = (kind = 'outside' AND reason = 'Moved in MLflow, to a version that does not load.')"
    )
    op.execute("UPDATE notices SET kind = 'rejected_move' WHERE kind = 'broken_version'")
    for measure in ("late_llr", "early_llr"):
        op.add_column("series_scores", sa.Column(measure, sa.Double()))
    op.add_column("series_scores", sa.Column("run_id", sa.Text()))
    op.execute(
        "UPDATE series_scores SET run_id = (SELECT to_run FROM ledger"
        " WHERE ledger.pipeline = series_scores.pipeline AND NOT rejected ORDER BY id DESC LIMIT 1)"
    )


def _create_tables() -> None:
    create_table(
        "prediction_issues",
        "id int, pipeline text, day date null, origin date null, lead int, late int, version int, run_id text, "
        "issued_at instant, outputs json, digest text",
        key="id",
    )
    create_index("prediction_issues", "pipeline", "day", "id")
    create_table(
        "prediction_values",
        "issue int, name text, position int, time instant null, series text, with_features bool, value double null, "
        "text text null",
        key="issue, name, position",
        sqlite_with_rowid=False,
    )
    create_table(
        "scorings",
        "id int, pipeline text, day date, status text, issue int null, version int null, run_id text null, "
        "expected_rows int, note text, revision bigint null, scored_at instant null, metric text",
        key="id",
    )
    create_index("scorings", "pipeline", "day", "id")
    create_table(
        "metrics",
        "scoring int, issue int, name text, version int, lead int, value double",
        key="scoring, issue, name",
        sqlite_with_rowid=False,
    )
    create_table(
        "task_runs",
        "dag_id text, run_id text, task_id text, version int null, note text",
        key="dag_id, run_id, task_id",
    )
    create_table(
        "incident_responses",
        "pipeline text, incident int, action text, taken_at instant, taken_by text, reason text",
        key="pipeline, incident, action",
    )
    create_table(
        "challenger_scores",
        "pipeline text, run_id text, day date, version int, scored_rows int, challenger double, production double",
        key="pipeline, run_id, day",
    )
    create_table(
        "row_predictions",
        "id int, pipeline text, day date, version int, run_id text, issued_at instant, rows int, outputs json, "
        "content bytes",
        key="id",
    )
    create_index("row_predictions", "pipeline", "day", "id")
    create_table("row_samples", "pipeline text, day date, rows int, content bytes", key="pipeline, day")
    create_table(
        "drift",
        "pipeline text, day date, feature text, importance double, distance double null, threshold double null, "
        "cause text null, evidence text",
        key="pipeline, day, feature",
    )
    create_table("logged_scorings", "pipeline text, through int", key="pipeline")


def _copy_forecasts() -> None:
    op.execute(
        "INSERT INTO prediction_issues (id, pipeline, day, origin, lead, late, version, run_id, issued_at, outputs,"
        f" digest) SELECT id, pipeline, day, day, 1, 0, version, {_run_of('forecast_issues')}, issued_at,"
        f" '{json.dumps(OUTPUTS)}', digest FROM forecast_issues"
    )
    for name in OUTPUTS:
        op.execute(
            "INSERT INTO prediction_values (issue, name, position, time, series, with_features, value) SELECT issue,"
            f" '{name}', row_number() OVER (PARTITION BY issue ORDER BY time, series) - 1, time, series, with_features,"
            f' "{name}" FROM forecasts'
        )


def _copy_scores() -> None:
    last_issue = "SELECT max(id) FROM forecast_issues i WHERE i.pipeline = scores.pipeline AND i.day = scores.day"
    op.execute(
        "INSERT INTO scorings (pipeline, day, status, issue, version, run_id, expected_rows, note, revision, scored_at,"
        " metric) SELECT pipeline, day, status,"
        f" CASE WHEN mae IS NOT NULL THEN coalesce(({last_issue}), 0) END, version,"
        f" {_run_of('scores')}, expected_rows, note, revision, scored_at, 'mae' FROM scores ORDER BY pipeline, day"
    )
    for name, column in METRICS.items():
        op.execute(
            f"INSERT INTO metrics (scoring, issue, name, version, lead, value) SELECT n.id, n.issue, '{name}',"
            f" n.version, 1, s.{column} FROM scorings n JOIN scores s ON s.pipeline = n.pipeline AND s.day = n.day"
            f" WHERE n.issue IS NOT NULL AND s.{column} IS NOT NULL"
        )


def _copy_row_predictions() -> None:
    connection, tables = op.get_bind(), sa.MetaData()
    old, issues, values = (
        sa.Table(name, tables, autoload_with=connection)
        for name in ("predictions", "prediction_issues", "prediction_values")
    )
    for pipeline in connection.scalars(sa.select(old.c.pipeline).distinct()).all():
        query = sa.select(old, sa.literal_column(_run_of("predictions")).label("run_id"))
        rows = connection.execute(query.where(old.c.pipeline == pipeline).order_by(old.c.position)).all()
        first = rows[0]
        facts = {"version": first.version, "run_id": first.run_id, "issued_at": first.predicted_at, "digest": ""}
        facts |= {"pipeline": pipeline, "lead": 0, "late": 0, "outputs": ["inputs", *first.outputs]}
        issue = connection.scalar(issues.insert().returning(issues.c.id), facts)
        seen: Counter[str] = Counter()
        long = []
        for row in rows:
            inputs = json.dumps(row.inputs)
            seen[inputs] += 1
            identity = hashlib.sha256(f"{seen[inputs]} {inputs}".encode()).hexdigest()[:24]
            shared = {"issue": issue, "position": row.position, "series": identity, "with_features": True}
            for name, value in {"inputs": inputs, **row.outputs}.items():
                number, text = (None, value) if isinstance(value, str) else (value, None)
                long.append({**shared, "name": name, "value": number, "text": text})
        connection.execute(values.insert(), long)


def _views(json_object: str, parsed: str, as_json: str) -> dict[str, str]:
    """The SQL of the views that replace the old tables of forecasts, predictions and scores, by name.

    The arguments are the dialect's SQL: its JSON aggregate, its cast of text to JSON, and an output as JSON.
    """

    def output(name: str) -> str:
        same_row = "o.issue = p.issue AND o.position = p.position"
        return f"(SELECT value FROM prediction_values o WHERE {same_row} AND o.name = '{name}') AS \"{name}\""

    def figure(name_as_sql: str) -> str:
        return f"(SELECT value FROM metrics m WHERE m.scoring = s.id AND m.issue = s.issue AND m.name = {name_as_sql})"

    def metric(name: str) -> str:
        return figure(f"'{name}'")

    def is_newest(table: str, row: str) -> str:
        same_day = f"n.pipeline = {row}.pipeline AND n.day = {row}.day"
        return f"NOT EXISTS (SELECT 1 FROM {table} n WHERE {same_day} AND n.id > {row}.id)"

    outputs = f"{json_object}(o.name, {as_json})"
    estimate = figure("'estimated_' || s.metric")
    challengers = "SELECT id FROM prediction_issues WHERE pipeline LIKE '% challenger'"
    return {
        "forecast_issues": f"SELECT id, pipeline, day, version, issued_at, {is_newest('prediction_issues', 'i')}"
        " AS latest, digest, origin, lead, late, run_id FROM prediction_issues i WHERE day IS NOT NULL"
        " AND pipeline NOT LIKE '% challenger'",
        "forecasts": f"SELECT issue, time, series, value AS prediction, {output('lower')}, {output('upper')},"
        f" with_features, {output('mean')} FROM prediction_values p WHERE name = 'prediction' AND time IS NOT NULL"
        f" AND issue NOT IN ({challengers})",
        "predictions": "SELECT i.pipeline, p.position, i.version, i.issued_at AS predicted_at,"
        f" {parsed.format('max(p.text)')} AS inputs, {outputs} AS outputs FROM prediction_issues i"
        " JOIN prediction_values p ON p.issue = i.id AND p.name = 'inputs'"
        " JOIN prediction_values o ON o.issue = p.issue AND o.position = p.position AND o.name <> 'inputs'"
        " GROUP BY i.id, i.pipeline, p.position, i.version, i.issued_at",
        "scores": f"SELECT pipeline, day, status, version, {metric('mae')} AS mae, {metric('limit')} AS mae_limit,"
        f" CAST(coalesce({metric('rows')}, 0) AS integer) AS scored_rows,"
        f" CAST(coalesce({metric('covered')}, 0) AS integer) AS covered_rows,"
        f" expected_rows, note, revision, scored_at, run_id, metric, {figure('s.metric')} AS value,"
        f" {estimate} AS estimate FROM scorings s WHERE {is_newest('scorings', 's')}",
    }


def _swap_on_postgres(views: dict[str, str]) -> None:
    """Replace each table with the view of its name (SQL in `views`), keeping users' SELECT grants and own views."""
    connection, tables = op.get_bind(), ", ".join(f"'{name}'::regclass" for name in REPLACED)
    dependents = connection.exec_driver_sql(
        "SELECT DISTINCT ev_class::regclass::text, pg_get_viewdef(ev_class) FROM pg_depend"
        f" JOIN pg_rewrite r ON r.oid = objid WHERE classid = 'pg_rewrite'::regclass AND refobjid IN ({tables})"
    ).all()
    grants = connection.exec_driver_sql(
        "SELECT relname, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
        f" FROM pg_class, aclexplode(relacl) WHERE oid IN ({tables}) AND privilege_type = 'SELECT'"
    ).all()
    for name, query in views.items():
        op.rename_table(name, f"replaced_{name}")
        op.execute(f"CREATE VIEW {name} AS {query}")
    for name, role in grants:
        connection.exec_driver_sql(f"GRANT SELECT ON {name} TO {role}", execution_options={"no_parameters": True})
    for name, query in dependents:
        try:
            statement = f"CREATE OR REPLACE VIEW {name} AS {query}"
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        except sa.exc.DBAPIError:
            raise LastgoodError(
                f"The store must be upgraded, and this account cannot redefine the view {name}, which reads its "
                "tables. Nothing was changed. Drop the view, run this command again, and then create the view anew."
            ) from None
    for name in views:
        op.drop_table(f"replaced_{name}")


def _order_deliveries() -> None:
    """Migrate the store to record the order in which deliveries arrived, and the rows that later ones overruled.

    Existing deliveries are numbered by modification time and name, which decided between them so far. No published
    row is touched: the next ingest reads each delivery once more, and finds its overruled rows.
    """
    for column in (
        sa.Column("position", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("path", sa.Text(), nullable=False, server_default=""),
        sa.Column("size", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("ending", sa.Text(), nullable=False, server_default=""),
        sa.Column("span", sa.JSON()),
        sa.Column("digests", sa.JSON(), nullable=False, server_default="[]"),
    ):
        op.add_column("deliveries", column)
    op.add_column("replaced_days", sa.Column("overruled", sa.LargeBinary()))
    create_table("overruled_days", "pipeline text, day date, rows int, content bytes null", key="pipeline, day")
    connection = op.get_bind()
    published = "SELECT modified, name, pipeline FROM deliveries WHERE modified <> 0 OR status <> 'halted'"
    update = sa.text("UPDATE deliveries SET position = :position WHERE pipeline = :pipeline AND name = :name")
    for position, (_, name, pipeline) in enumerate(sorted(map(tuple, connection.execute(sa.text(published)))), 1):
        connection.execute(update, {"position": position, "pipeline": pipeline, "name": name})
    op.execute("UPDATE deliveries SET rules = '', blocks = '{}'")


def _add_time_offsets() -> None:
    """On SQLite, append "+00:00" to the times in each pipeline's table `data_NAME`, which were UTC without it."""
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
