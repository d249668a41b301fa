"""`lastgood demo`: lays out an example in a new home, starts Airflow on it, and tells its story."""

import shlex
import shutil
import sys
from collections.abc import Callable
from datetime import date
from functools import partial
from importlib import import_module
from pathlib import Path

from lastgood.demo import homes
from lastgood.demo.stage import Stage
from lastgood.examples import bike as city
from lastgood.examples.bundle import copy_pipeline
from lastgood.home import Home
from lastgood.progress import progress
from lastgood.stack.local import airflow_alone
from lastgood_training.calendar import DAY

Story = Callable[[Stage], None]
TITLES = {
    "bike": "a simulated bike city",
    "washington": "Washington's bikes",
    "bookings": "simulated hotel bookings",
    "roses": "simulated roses",
}


def run(parent: Home, say: Callable[[str], None], dataset: str, file: Path | None) -> Home:
    real_data = homes.washington(parent, file) if dataset == "washington" else None
    home = homes.new_home(parent, dataset)
    homes.keep_to_itself(home)
    name = "bike" if dataset == "washington" else dataset
    if real_data is None:
        import_module(f"lastgood.examples.{name}").write(home)
    else:
        copy_pipeline(home, name)
        (home.root / "data" / "hour.csv").write_bytes(real_data)
    say(f"Lastgood on {TITLES[dataset]}, through the DAGs in a real Airflow.")
    if real_data is not None:
        say(f"Data: {homes.UCI_CREDIT}.")
    # Only a scheduler that is on schedule acts on the asset event that retrains the roses.
    with airflow_alone(home, on_schedule=dataset == "roses") as stack:
        with progress("Starting Airflow"):
            story = _story(home, dataset)
            stage = Stage(say, home, name, stack.client())
        story(stage)
    say(f"\nOpen Airflow and MLflow on all this with:\n  {_command()} --home {_path(home.root)} up")
    return home


def _story(home: Home, dataset: str) -> Story:
    """This imports the steps and makes MLflow's database, which takes seconds: do it while Airflow starts."""
    from lastgood.demo import bike, tables
    from lastgood.registry import connection

    if dataset == "bookings":
        return tables.tell_bookings
    connection.prepare(home)
    if dataset == "roses":
        return tables.tell_roses
    if dataset == "washington":
        # A quiet day, Hurricane Sandy, and Thanksgiving.
        days = [date(2012, 10, 24), date(2012, 10, 29), date(2012, 11, 22)]
        timeline = bike.Timeline(date(2012, 10, 14), days, date(2012, 12, 9), date(2012, 12, 11))
    else:
        sunday = city.anchor_of(home)
        days = [sunday - back * DAY for back in (city.STRIKE + 2, city.STRIKE, city.FEED_DOWN)]
        timeline = bike.Timeline(sunday - 3 * bike.WEEK, days, sunday, city.today() - DAY)
    return partial(bike.tell, timeline=timeline)


def _command() -> str:
    """How to call this very installation, which `make demo` does not put on the PATH."""
    script = Path(sys.executable).with_name("lastgood")
    return _path(script) if script.is_file() and shutil.which("lastgood") != str(script) else "lastgood"


def _path(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) and path.parent != here else path))
