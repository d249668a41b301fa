"""Packs a small home with simulated data, as this release writes it: python -m tests.released.make_home NAME.

Run it when a stored format changes, under a new name. Never replace an archive: later releases must open them all.
"""

import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from lastgood.examples import roses
from tests.support.homes import RIDES_SOURCE, Project, rides

TABLES = ("data", "forecasts", "scores", "incidents")
SMALL = {"max_iter": 15}


def fill(project):
    rows = rides(last="2024-03-09", stations=["007", "park"])
    rows["sky"] = rows["temp"].gt(15).map({True: "clear", False: "grey"})
    project.deliver(rows.query("not (time >= '2024-03-05 03:00' and time < '2024-03-06')"))
    source = {**RIDES_SOURCE, "series": "station", "timezone": "Europe/Paris"}
    model = {"target": "cnt", "features": ["hr", "temp", "sky"], "holdout_days": 14, "params": SMALL}
    for recipe, trained_for, scored in (
        ("plain", "2024-02-25", "2024-02-26"),
        ("forecast", "2024-03-03", "2024-03-04"),
    ):
        project.pipeline(source=source, model={**model, "recipe": recipe}, gate=False)
        project.json("train", "bike", "--date", trained_for)
        project.json("score", "bike", "--date", scored)
    project.run("score", "bike", "--date", "2024-03-05")
    project.json("rollback", "bike", "--reason", "kept for the record")
    roses.write(project.home)
    project.json("train", "roses")
    project.json("score", "roses")

    (project.root / "expected").mkdir()
    for name in ("bike", "roses"):
        for table in TABLES:
            project.json("export", name, table, "--out", project.root / "expected" / f"{name}-{table}.csv")


def pack(project, archive):
    shutil.rmtree(project.home.state / "copies")
    for picture in list(project.root.rglob("*.png")):
        picture.unlink()
    for file in project.home.state.glob("*.db"):
        with closing(sqlite3.connect(file)) as database:
            database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
    with tarfile.open(archive, "x:xz") as packed:
        packed.add(project.root, "home")


if __name__ == "__main__":
    os.environ["LOGNAME"] = "operator"
    with tempfile.TemporaryDirectory() as folder:
        home = Project(Path(folder) / "home")
        fill(home)
        pack(home, Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"))
