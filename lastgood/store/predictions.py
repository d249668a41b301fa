"""Predictions for tables without a time: one for each row that has no target yet."""

import json
from datetime import datetime

import pandas as pd
import sqlalchemy as sa

from lastgood.store.database import Store
from lastgood.store.schema import Instant, metadata

table = sa.Table(
    "predictions",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("predicted_at", Instant, nullable=False),
    sa.Column("inputs", sa.JSON, nullable=False),
    sa.Column("outputs", sa.JSON, nullable=False),
)


def replace(
    store: Store, pipeline: str, version: int, inputs: pd.DataFrame, outputs: pd.DataFrame, at: datetime
) -> None:
    shared = {"pipeline": pipeline, "version": version, "predicted_at": at}
    rows = [
        {**shared, "position": position, "inputs": given, "outputs": predicted}
        for position, (given, predicted) in enumerate(zip(_records(inputs), _records(outputs), strict=True))
    ]
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.pipeline == pipeline))
        if rows:
            connection.execute(table.insert(), rows)


def read(store: Store, pipeline: str) -> pd.DataFrame:
    query = table.select().where(table.c.pipeline == pipeline).order_by(table.c.position)
    with store.read() as connection:
        rows = [{**row.inputs, **row.outputs, "version": row.version} for row in connection.execute(query)]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["prediction", "version"])


def _records(frame: pd.DataFrame) -> list[dict[str, object]]:
    records: list[dict[str, object]] = json.loads(
        frame.to_json(orient="records", double_precision=15, date_format="iso")
    )
    return records
