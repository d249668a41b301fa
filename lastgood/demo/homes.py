"""The demo's own homes, and the real data that it can run on."""

import os
import shutil
import zipfile
from pathlib import Path

from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.home import Home
from lastgood.stack.local import sole_use

UCI_URL = "https://archive.ics.uci.edu/static/public/275/bike+sharing+dataset.zip"
UCI_SHA256 = "b70182d0d0508e9abbb79306ce5c0cec34869000f8220175ac83d11dbe845401"
UCI_CREDIT = "Fanaee-T and Gama, UCI Bike Sharing, doi:10.24432/C5W894, CC BY 4.0"
MARKER = "made-by-the-demo"
SHARED_SERVERS = ("LASTGOOD_DATABASE_URL", "MLFLOW_TRACKING_URI", "LASTGOOD_AIRFLOW_URL", "LASTGOOD_MLFLOW_URL")


def new_home(under: Home, dataset: str) -> Home:
    """Empty, even if the demo ran before. A folder that the demo did not make is never emptied."""
    home = Home(_demo_folder(under) / dataset)
    if home.root.exists() and any(home.root.iterdir()):
        if not (home.root / MARKER).is_file():
            raise LastgoodError(f"{home.root} was not made by the demo, so it is left alone. Move it, or use --home.")
        with sole_use(home):
            _empty(home.root)
    home.pipelines.mkdir(parents=True)
    (home.root / MARKER).write_text("The next `lastgood demo` on this data set deletes everything here.\n")
    (home.root / "data").mkdir()
    return home


def keep_to_itself(home: Home) -> None:
    """A demo's `bike` must never reach a team's store or registry, which the environment may name."""
    if (home.root / MARKER).is_file():
        for name in SHARED_SERVERS:
            os.environ.pop(name, None)


def washington(under: Home, given: Path | None) -> bytes:
    """The content of hour.csv."""
    if given is not None:
        if not given.is_file():
            raise UsageError(f"{given} is not a file. Give the hour.csv from {UCI_URL}.")
        return _hour_csv(given)
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")
    try:
        archive = pooch.retrieve(UCI_URL, f"sha256:{UCI_SHA256}", "washington.zip", _demo_folder(under))
    except (requests.RequestException, ValueError) as error:
        problem = "did not match its checksum" if isinstance(error, ValueError) else "could not be downloaded"
        raise UnavailableError(f"{UCI_URL} {problem}. With a copy, run `lastgood demo --uci hour.csv`.") from None
    return _hour_csv(Path(archive))


def _hour_csv(file: Path) -> bytes:
    if not zipfile.is_zipfile(file):
        return file.read_bytes()
    inside = zipfile.Path(file, "hour.csv")
    if not inside.exists():
        raise UsageError(f"{file} holds no hour.csv. Give that file, or the archive from {UCI_URL}.")
    return inside.read_bytes()


def _demo_folder(under: Home) -> Path:
    folder = under.root / "lastgood-demo"
    if not folder.is_dir():
        folder.mkdir()
        (folder / ".gitignore").write_text("*\n")
    return folder


def _empty(folder: Path) -> None:
    """The marker stays, so that a run which is stopped halfway through this leaves a folder that is still ours."""
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != MARKER:
            path.unlink()
