import json
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.support.homes import Project

FILES = sorted(Path(__file__).parent.glob("*.tar.xz"))
# The quick tests open the two oldest, which go through the most migrations.
ARCHIVES = [*FILES[:2], *(pytest.param(file, marks=pytest.mark.slow) for file in FILES[2:])]


class Released(Project):
    """A home as a release left it, with the records that make_home.py describes."""

    @property
    def pipelines(self):
        return json.loads((self.root / "expected" / "pipelines.json").read_text())

    def expected(self, name, table, **options):
        return pd.read_csv(self.root / "expected" / f"{name}-{table}.csv", **options)

    def predictions(self):
        """Each version's name and number, and its frames by kind."""
        for file in sorted(self.root.glob("predicted/*-given.parquet")):
            name, version, _ = file.stem.split("-")
            files = file.parent.glob(f"{name}-{version}-*")
            yield name, int(version), {one.stem.split("-")[2]: pd.read_parquet(one) for one in files}


class FirstRelease(Released):
    """0.1.0 had no Python API, so its exports are the only record of what it predicted."""

    @property
    def pipelines(self):
        moves = [{"to": version} for version in (1, 2, 1)]
        return {
            "bike": {"next_day": "2024-03-08", "status": {"production": 1, "held": True}, "history": {"moves": moves}},
            "roses": {"next_day": None, "status": {"production": 1, "held": False}, "history": {"moves": moves[:1]}},
        }

    def predictions(self):
        rows = self.expected("bike", "data", dtype={"station": str})
        forecasts = self.expected("bike", "forecasts")
        for version, day in ((1, "2024-02-26"), (2, "2024-03-04")):
            given = rows[rows["time"].str[:10] <= day].assign(cnt=rows["cnt"].where(rows["time"] < day))
            answer = forecasts.loc[forecasts["time"].str.startswith(day), ["prediction", "lower", "upper"]]
            yield "bike", version, {"given": given, "answer": answer}


@pytest.fixture(scope="session", params=ARCHIVES, ids=lambda archive: archive.name)
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-xf", request.param, "-C", folder], check=True)
    return folder / "home"


@pytest.fixture
def released(unpacked, tmp_path):
    kind = Released if (unpacked / "predicted").exists() else FirstRelease
    return kind(shutil.copytree(unpacked, tmp_path / "home"))
