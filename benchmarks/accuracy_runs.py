"""Running Lastgood's command and the peer, each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from datetime import date
from pathlib import Path
from typing import Any

import yaml

HERE = Path(__file__).parent
PEERS = HERE.parent / ".venv-peers"
NAME = "case"


def write_pipeline(home: Path, document: dict[str, Any]) -> None:
    (home / "pipelines").mkdir(exist_ok=True)
    (home / "pipelines" / f"{NAME}.yaml").write_text(yaml.safe_dump(document))


def lastgood(home: Path, command: str, *arguments: object) -> dict[str, Any]:
    """The command's JSON, with what the process cost from start to end."""
    call = [Path(sys.executable).with_name("lastgood"), "--home", home, command, NAME, *map(str, arguments), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(call, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"lastgood {command} failed")
    cost = {"seconds": time.perf_counter() - start, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return json.loads(output) | cost | {"megabytes": usage.ru_maxrss / 1024}


def peers_python() -> Path:
    """Makes the peer's environment the first time."""
    python, installed = PEERS / "bin" / "python", PEERS / "installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", PEERS], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", HERE / "accuracy_requirements.txt"], check=True)
        installed.touch()
    return python


def peer(work: str, file: Path, document: dict[str, Any], first: date, last: date, loss: str) -> dict[str, Any]:
    job = document["model"] | {"series": document["source"].get("series"), "first": first, "last": last, "loss": loss}
    call = [peers_python(), HERE / "accuracy_peer.py", work, file, json.dumps(job, default=str)]
    return json.loads(subprocess.run(call, check=True, stdout=subprocess.PIPE).stdout)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
