"""Packs a small home with simulated data, as this release writes it: python -m tests.released.make_home NAME.

Run it for each release, under the release's name. Never replace an archive: later releases must open them all.
Beside the home's own files, an archive holds:

- expected/NAME-TABLE.csv: what `export` wrote.
- expected/pipelines.json: each pipeline's status and history, and the day that comes next.
- predicted/NAME-VERSION-KIND.parquet: the rows `given` to a version, its `answer`, and what was `due` on the next day.
- later/: deliveries that have not come, and in later/expected/NAME.csv the published rows once they have.
"""

import json
import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import pandas as pd

import lastgood
from lastgood.export import TABLES
from tests.released.scenarios import SCENARIOS
from tests.support.homes import Project


def rows_to_predict(project, name, next_day):
    """The published rows as they stood before that day, and after them the rows to predict, without a target."""
    client, settings = lastgood.open_pipeline(name, project.root), project.ctx(name).settings
    rows = client.table("data")
    if next_day is None:
        return rows
    if settings.problem != "forecast":
        return rows.tail(90).assign(**{settings.target: None})
    due = client.predict(date=next_day).rename(columns={"series": settings.series or "series"})
    key = ["time", settings.series] if settings.series else ["time"]
    future = due[key].merge(rows.drop(columns=settings.target), how="left")
    return pd.concat([rows[rows["time"] < future["time"].min()], future], ignore_index=True)


def record(project, name, next_day):
    for table in TABLES:
        # A pipeline has only some of the tables.
        project.run("export", name, table, "--out", project.root / "expected" / f"{name}-{table}.csv")
    client, given = lastgood.open_pipeline(name, project.root), rows_to_predict(project, name, next_day)
    for version in client.table("versions")["version"]:
        answer, due = client.predict(given, version=version), client.predict(version=version, date=next_day)
        for kind, frame in {"given": given, "answer": answer, "due": due}.items():
            assert len(frame), (name, version, kind)
            frame.to_parquet(project.root / "predicted" / f"{name}-{version}-{kind}.parquet", compression=None)
    status = {key: project.json("status", name)[key] for key in ("production", "held", "challenger")}
    return {"next_day": next_day, "status": status, "history": project.json("history", name)}


def record_later(project, names):
    with tempfile.TemporaryDirectory() as folder:
        copy = Project(shutil.copytree(project.root, Path(folder) / "home"))
        shutil.copytree(copy.root / "later" / "data", copy.root / "data", dirs_exist_ok=True)
        for name in names:
            copy.run("ingest", name)
            copy.json("export", name, "data", "--out", project.root / "later" / "expected" / f"{name}.csv")


def fill(project):
    for folder in ("expected", "predicted", "later/expected"):
        (project.root / folder).mkdir(parents=True)
    pipelines = {scenario.__name__: record(project, scenario.__name__, scenario(project)) for scenario in SCENARIOS}
    (project.root / "expected" / "pipelines.json").write_text(json.dumps(pipelines, indent=1))
    record_later(project, pipelines)


def pack(project, archive):
    shutil.rmtree(project.home.state / "copies")
    for picture in list(project.root.rglob("*.png")):
        picture.unlink()
    for file in project.home.state.glob("*.db"):
        with closing(sqlite3.connect(file)) as database:
            database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
    with tarfile.open(archive, "x:xz", preset=9) as packed:
        packed.add(project.root, "home", filter=_owned_by_operator)


def _owned_by_operator(member):
    member.uname = member.gname = "operator"
    return member


if __name__ == "__main__":
    os.environ["LOGNAME"] = "operator"
    # MLflow records the program's path in each run, and the git branch of the working directory.
    sys.argv[0] = "lastgood"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        home = Project(Path(folder) / "home")
        fill(home)
        pack(home, Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"))
