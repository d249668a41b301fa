"""`lastgood demo`: lays out an example in a new home, starts Airflow on it, and tells its story."""

import shlex
import shutil
import sys
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path

from lastgood.cli.call import Call, progress
from lastgood.demo import homes
from lastgood.demo.stage import Stage
from lastgood.examples import bike as city
from lastgood.examples.bundle import copy_pipeline
from lastgood.home import Home
from lastgood.stack.local import airflow_alone

Story = Callable[[Stage], None]
TITLES = {
    "bike": "a simulated bike city",
    "washington": f"Washington's bikes ({homes.UCI_CREDIT})",
    "bookings": "simulated hotel bookings",
    "roses": "simulated roses",
}


def run(call: Call, dataset: str, file: Path | None) -> Home:
    real_data = homes.washington(call.home, file) if dataset == "washington" else None
    home = homes.new_home(call.home, dataset)
    homes.keep_to_itself(home)
    name = "bike" if dataset == "washington" else dataset
    copy_pipeline(home, name)
    call.say(f"Lastgood on {TITLES[dataset]}, through the DAGs in a real Airflow.")
    with airflow_alone(home) as stack:
        with progress("Starting Airflow"):
            story = _lay_out(home, dataset, real_data)
            stage = Stage(call, home, name, stack.client())
        story(stage)
    call.say(f"\nOpen Airflow and MLflow on all this with:\n  {_command()} --home {_path(home.root)} up")
    return home


def _lay_out(home: Home, dataset: str, real_data: bytes | None) -> Story:
    """Write the data, and make MLflow's database, while Airflow starts."""
    from lastgood.demo import bike, tables
    from lastgood.examples import bookings, roses
    from lastgood.registry import local

    if dataset == "bookings":
        bookings.write(home)
        return tables.tell_bookings
    local.prepare(home)
    if dataset == "roses":
        roses.write(home)
        return tables.tell_roses
    if real_data is not None:
        (home.root / "data" / "hour.csv").write_bytes(real_data)
        hurricane_week = [date(2012, 10, day) for day in (23, 24, 28, 29)]
        return partial(bike.tell, calendar=bike.Calendar(date(2012, 11, 4), hurricane_week, date(2012, 11, 5)))
    sunday = city.found(home)
    days = [sunday - back * city.DAY for back in (city.STRIKE + 2, city.STRIKE + 1, city.STRIKE, city.FEED_DOWN)]
    return partial(bike.tell, calendar=bike.Calendar(sunday, days, city.today() - city.DAY))


def _command() -> str:
    """How to call this very installation, which `make demo` does not put on the PATH."""
    script = Path(sys.executable).with_name("lastgood")
    return _path(script) if script.is_file() and shutil.which("lastgood") != str(script) else "lastgood"


def _path(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) and path.parent != here else path))
