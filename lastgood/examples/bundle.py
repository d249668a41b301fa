"""Lays an example out in a home. What is already there is kept, so running an example again changes nothing."""

import shutil
from typing import TYPE_CHECKING

from lastgood.home import Home, bundled

if TYPE_CHECKING:
    import pandas as pd


def copy_pipeline(home: Home, name: str) -> None:
    """Copy a bundled pipeline file, and its transform if it has one, into the home, unless they are there."""
    home.pipelines.mkdir(parents=True, exist_ok=True)
    for file in bundled("pipelines").glob(f"{name}.*"):
        if not (home.pipelines / file.name).exists():
            shutil.copyfile(file, home.pipelines / file.name)


def deliver(home: Home, path: str, rows: "pd.DataFrame") -> None:
    file = home.root / path
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        rows.to_csv(file, index=False)
