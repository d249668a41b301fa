"""Follows a Dockerfile into a folder: its COPY steps, and its `pip install` in a new virtual environment."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.team.engine.project import SYSTEM_PYTHON, USER, rooted

UV = Path(sys.executable).with_name("uv")
POSTGRES_PROGRAMS = str(max(Path("/usr/lib/postgresql").glob("*/bin"), default=""))


@dataclass(frozen=True)
class Image:
    folder: Path
    environment: dict
    workdir: str


def instructions(dockerfile):
    lines = dockerfile.read_text().replace("\\\n", " ").splitlines()
    return [line.split(maxsplit=1) for line in lines if line.strip() and not line.startswith("#")]


def image_of(project, service):
    definition = project.services[service]
    if "build" not in definition:
        return Image(project.state / "images" / "stock", {"PATH": f"{POSTGRES_PROGRAMS}:/usr/bin:/bin"}, "/home/user")
    dockerfile = project.checkout / definition["build"]["dockerfile"]
    folder = project.state / "images" / dockerfile.parent.name
    environment, workdir = {"PATH": f"{folder}/venv/bin:/usr/bin:/bin"}, "/home/user"
    for verb, rest in instructions(dockerfile):
        if verb == "FROM" and rest.startswith("apache/airflow"):
            environment["AIRFLOW_HOME"] = workdir = "/opt/airflow"
        elif verb == "ENV":
            environment.update(pair.split("=") for pair in rest.split())
        elif verb == "WORKDIR":
            workdir = rest
    if not (folder / "built").exists():
        _build(project.checkout, dockerfile, folder)
    return Image(folder, environment, workdir)


def _build(checkout, dockerfile, folder):
    context = folder / "context"
    context.mkdir(parents=True)
    for name in re.findall(r"(?m)^!(.+)$", (checkout / ".dockerignore").read_text()):
        _copy(checkout / name, context / name)
    for verb, rest in instructions(dockerfile):
        if verb == "COPY":
            *sources, target = (word for word in rest.split() if not word.startswith("--"))
            place = Path(rooted(target, folder / "root"))
            for source in (context / name for name in sources):
                _copy(source, place / source.name if source.is_file() and target.endswith("/") else place)
        elif verb == "RUN":
            _run(rooted(rest, folder / "root"), folder)
    (folder / "built").touch()


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def _run(command, folder):
    words = shlex.split(command)
    if words[0] == "pip":
        # uv takes pip's arguments, and seconds where pip takes minutes.
        python = SYSTEM_PYTHON if USER else sys.executable
        subprocess.run([UV, "venv", "--quiet", "--python", python, folder / "venv"], check=True)
        subprocess.run([UV, *words, "--quiet"], env={**os.environ, "VIRTUAL_ENV": str(folder / "venv")}, check=True)
    elif words[0] == "apt-get":
        packages = re.search(r"--no-install-recommends ([^&]+)", command)[1].split()
        subprocess.run(["dpkg", "--status", *packages], stdout=subprocess.DEVNULL, check=True)
    elif words[:2] == ["install", "-d"]:
        Path(words[-1]).mkdir(parents=True)
    elif words[0] != "useradd":
        raise NotImplementedError(command)
