"""Small deliveries, written as text, and what was published from them."""

import os

import pandas as pd
import sqlalchemy as sa

from lastgood.steps.ingest import ingest

HEADER = "time,temp,cnt\n"


def declare(project, path="data/rides.csv", checks=(), features=("temp",), model=None, **source):
    source = {"path": path, "time": "time", **source}
    model = {"target": "cnt", "features": list(features), **(model or {})}
    project.pipeline(source={k: v for k, v in source.items() if v is not None}, checks=list(checks), model=model)
    project.add_empty_store()


def put(project, name, content, modified=None):
    file = project.root / "data" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    if modified:
        os.utime(file, (modified, modified))


def day(number, cnt=1, hours=2):
    return "".join(f"2024-01-{number:02} {hour:02}:00,10.5,{cnt}\n" for hour in range(hours))


def take(project, name="bike", **options):
    return ingest(project.ctx(name), **options)


def published(project, name="bike"):
    """The rows as the steps read them, after making sure that analysts see the same."""
    ctx = project.ctx(name)
    frame = ctx.rows.read()
    if len(frame):
        with ctx.store.read() as connection:
            mirror = pd.read_sql(sa.text(f'SELECT * FROM "data_{name}"'), connection)
        assert len(mirror) == len(frame) == ctx.rows.count()
        for column in set(frame.select_dtypes("number")) & set(mirror):
            assert sorted(mirror[column].dropna()) == sorted(frame[column].dropna())
    return frame


def counts(project):
    """The first target of each day, by its day of the month."""
    frame = published(project)
    return frame.groupby(frame["time"].dt.day)["cnt"].first().to_dict()
