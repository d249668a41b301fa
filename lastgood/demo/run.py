"""`lastgood demo`: lays out an example or the real data in a new home, starts Airflow on it, and runs its scenario."""

import os
import shlex
import shutil
import sys
import zipfile
from collections.abc import Callable
from datetime import date
from functools import partial
from importlib import import_module
from pathlib import Path

from lastgood.demo.stage import DemoStage
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.examples import bike as city
from lastgood.examples.bundle import copy_pipeline
from lastgood.home import Home
from lastgood.progress import progress
from lastgood.stack.local import airflow_alone, sole_use
from lastgood_core.calendar import DAY

Story = Callable[[DemoStage], None]
TITLES = {
    "bike": "a simulated bike city",
    "washington": "Washington's bikes",
    "bookings": "simulated hotel bookings",
    "churn": "a simulated subscription service",
    "retail": "a simulated chain of stores",
    "roses": "simulated roses",
}
UCI_URL = "https://archive.ics.uci.edu/static/public/275/bike+sharing+dataset.zip"
UCI_SHA256 = "b70182d0d0508e9abbb79306ce5c0cec34869000f8220175ac83d11dbe845401"
UCI_CREDIT = "Fanaee-T and Gama, UCI Bike Sharing, doi:10.24432/C5W894, CC BY 4.0"
MARKER = "made-by-the-demo"
SHARED_SERVERS = (
    "LASTGOOD_DATABASE_URL",
    "LASTGOOD_AIRFLOW_DATABASE_URL",
    "MLFLOW_TRACKING_URI",
    "LASTGOOD_AIRFLOW_URL",
    "LASTGOOD_MLFLOW_URL",
)


def run(parent: Home, say: Callable[[str], None], dataset: str, file: Path | None) -> Home:
    real_data = washington(parent, file) if dataset == "washington" else None
    home = new_home(parent, dataset)
    isolate_demo_home(home)
    name = "bike" if dataset == "washington" else dataset
    if real_data is None:
        import_module(f"lastgood.examples.{name}").write(home)
    else:
        copy_pipeline(home, name)
        (home.root / "data" / "hour.csv").write_bytes(real_data)
    say(f"Lastgood on {TITLES[dataset]}, through the DAGs in a real Airflow.")
    if real_data is not None:
        say(f"Data: {UCI_CREDIT}.")
    # Only a scheduler that is on schedule acts on the asset event that retrains the roses.
    with airflow_alone(home, on_schedule=dataset == "roses") as stack:
        with progress("Starting Airflow"):
            story = _story(home, dataset)
            stage = DemoStage(say, home, name, stack.client())
        story(stage)
    say(f"\nOpen Airflow and MLflow on all this with:\n  {_command()} --home {_path(home.root)} up")
    return home


def _story(home: Home, dataset: str) -> Story:
    """Return the function that plays the demo's scenario for `dataset`.

    Its imports and MLflow's database take seconds to prepare, so call it while Airflow starts.
    """
    from lastgood.demo import stories
    from lastgood.registry import connection

    if dataset == "bookings":
        return stories.tell_bookings
    connection.prepare(home)
    if dataset == "roses":
        return stories.tell_roses
    if dataset == "churn":
        return stories.tell_churn
    if dataset == "retail":
        return stories.tell_retail
    if dataset == "washington":
        # A quiet day, Hurricane Sandy, and Thanksgiving.
        days = [date(2012, 10, 24), date(2012, 10, 29), date(2012, 11, 22)]
        timeline = stories.Timeline(date(2012, 10, 14), days, date(2012, 12, 9), date(2012, 12, 11))
    else:
        sunday = city.anchor_of(home)
        days = [sunday - back * DAY for back in (city.STRIKE + 2, city.STRIKE, city.FEED_DOWN)]
        timeline = stories.Timeline(sunday - 4 * stories.WEEK, days, sunday, city.today() - DAY)
    return partial(stories.tell_bike, timeline=timeline)


def _command() -> str:
    """The shell command for this installation of `lastgood`, which `make demo` does not put on the PATH."""
    script = Path(sys.executable).with_name("lastgood")
    return _path(script) if script.is_file() and shutil.which("lastgood") != str(script) else "lastgood"


def _path(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) and path.parent != here else path))


def new_home(under: Home, dataset: str) -> Home:
    """Make an empty home for the example, clearing an earlier demo's. It refuses a folder that no demo made."""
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


def isolate_demo_home(home: Home) -> None:
    """In a demo's home, unset the variables that name shared servers, so that it never reaches a team's."""
    if (home.root / MARKER).is_file():
        for name in SHARED_SERVERS:
            os.environ.pop(name, None)


def washington(under: Home, given: Path | None) -> bytes:
    """The content of UCI's hour.csv, from the file that is `given` or else downloaded."""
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
    """Delete all in a demo's folder but the file that marks it as the demo's, so an interrupted run can be repeated."""
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != MARKER:
            path.unlink()
