"""What Lastgood is held against, outside Airflow. The scripts here know nothing of Lastgood."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.measure import Cost, run

HERE = Path(__file__).parent
ENVIRONMENT = Path(os.environ.get("PEERS_VENV", HERE.parents[1] / ".venv-peers")).absolute()


def python(requirements: str = "requirements.txt") -> Path:
    """Makes the peers' own environment and installs the requirements in it, the first time."""
    program, installed = ENVIRONMENT / "bin" / "python", ENVIRONMENT / f"installed-{requirements}"
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    if not installed.exists():
        subprocess.run([program, "-m", "pip", "install", "-q", "-r", HERE / requirements], check=True)
        installed.touch()
    return program


def mlforecast(work: str, file: Path, document: dict[str, Any], first: date, last: date, loss: str) -> Cost:
    """The time is that of its model work alone, without imports and reading."""
    job = document["model"] | {"series": document["source"].get("series"), "first": first, "last": last, "loss": loss}
    cost = run(python(), HERE / "forecaster.py", work, file, json.dumps(job, default=str))
    return replace(cost, seconds=cost.json["seconds"])


def pandas_to_sql(folder: Path, url: str, connection: str) -> Cost:
    return run(sys.executable, HERE / "loader.py", folder, url, connection)
