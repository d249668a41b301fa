"""The first tables."""

from lastgood.store.migrations import create_index, create_table

revision = "1"
down_revision = None


def upgrade() -> None:
    create_table(
        "deliveries",
        "pipeline text, name text, number int, status text, rows bigint, modified bigint, stamp text, digest text, "
        "rules text, halts json, blocks json",
        key="pipeline, name",
    )
    create_table(
        "findings", "pipeline text, day date, watch text, cause text, subjects json, opens bool, evidence text"
    )
    create_index("findings", "pipeline", "day")
    create_table(
        "forecast_issues",
        "id int, pipeline text, day date, version int, issued_at instant, latest bool, digest text",
        key="id",
    )
    create_index("forecast_issues", "pipeline", "day")
    create_table(
        "forecasts",
        "issue int, time instant, series text, prediction double, lower double null, upper double null, "
        "with_features bool",
    )
    create_index("forecasts", "issue")
    create_table(
        "incidents",
        "id int, pipeline text, opened date, last_day date, closed date null, cause text, series json, evidence text,"
        " version int null, announced text null, acknowledged_at instant null, acknowledged_by text null, "
        "acknowledged_reason text null",
        key="id",
        sqlite_autoincrement=True,
    )
    create_index("incidents", "pipeline")
    create_table(
        "ledger",
        "id int, pipeline text, moved_at instant, kind text, from_version int null, to_version int, moved_by text, "
        "reason text, rolls_back bool, held bool, pending bool",
        key="id",
    )
    create_index("ledger", "pipeline")
    create_table(
        "message_attempts", "message int, channel text, tried_at instant, failure text null", key="message, channel"
    )
    create_table(
        "messages",
        "id int, pipeline text, topic text, level text, title text, body text, queued_at instant, done_at instant null",
        key="id",
    )
    create_index("messages", "pipeline", "done_at")
    create_index("messages", "pipeline", "topic")
    create_table(
        "notices",
        "pipeline text, kind text, key text, text text, told_at instant, acknowledged_at instant null",
        key="pipeline, kind, key",
    )
    create_table(
        "predictions",
        "pipeline text, position int, version int, predicted_at instant, inputs json, outputs json",
        key="pipeline, position",
    )
    create_table(
        "published_days",
        "pipeline text, day date, revision int, rows int, filled json, content bytes null",
        key="pipeline, day",
    )
    create_table("published_tables", "pipeline text, revision int, shape json", key="pipeline")
    create_table(
        "publishes", "pipeline text, revision int, at instant, changed bigint, before json", key="pipeline, revision"
    )
    create_table(
        "replaced_days", "pipeline text, revision int, day date, content bytes null", key="pipeline, revision, day"
    )
    create_table(
        "scores",
        "pipeline text, day date, status text, version int null, mae double null, mae_limit double null, "
        "scored_rows int, covered_rows int, expected_rows int, note text, revision bigint null, "
        "scored_at instant null",
        key="pipeline, day",
    )
    create_table(
        "series_scores",
        "pipeline text, day date, series text null, held_out bool, rows double null, covered double null, "
        "mae double null, actual double null, predicted double null, width double null, shape double null, "
        "shift_minutes double null, shift_gain double null, outage double null, outage_from double null, "
        "outage_to double null, worst_minute double null",
    )
    create_index("series_scores", "pipeline", "day", "series")
    create_table("shard_work", "pipeline text, key text, left_at instant, content bytes", key="pipeline, key")
    create_table(
        "staged_rows",
        "staging text, day int, delivery int, block int, content bytes",
        key="staging, day, delivery, block",
    )
    create_table("stagings", "staging text, pipeline text, at instant, plan text null", key="staging")
    create_table(
        "versions",
        "pipeline text, version int, run_id text, requested_at instant, last_day date null, fit_through date null, "
        "holdout_mae double null, holdout_f1 double null, verdict text, reason text",
        key="pipeline, version",
    )
