"""Follows a Dockerfile into a folder: its COPY and RUN steps, with `pip install` in a new virtual environment."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.team.engine.bytecode import add_bytecode
from tests.team.engine.project import SYSTEM_PYTHON, USER, rooted

UV = Path(sys.executable).with_name("uv")
POSTGRES_PROGRAMS = str(max(Path("/usr/lib/postgresql").glob("*/bin"), default=""))
# The commands of RUN steps that would change this machine. uv takes pip's arguments, and is far quicker.
STAND_INS = f"""
pip() {{
    [ -d "$VIRTUAL_ENV" ] || '{UV}' venv --quiet --python '{SYSTEM_PYTHON if USER else sys.executable}' "$VIRTUAL_ENV"
    '{UV}' pip "$@" --quiet
}}
apt-get() {{ [ "$1" = update ] || dpkg --status "${{@:4}}" > /dev/null; }}
useradd() {{ :; }}
install() {{ while getopts do:g:m: _; do :; done; mkdir -p "${{@:OPTIND}}"; OPTIND=1; }}
"""
# What the official image does before it runs the server.
POSTGRES_ENTRYPOINT = """
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    chmod 700 "$PGDATA"
    initdb --username postgres --pwfile <(echo "${POSTGRES_PASSWORD:-$(cat "$POSTGRES_PASSWORD_FILE")}") \
        --encoding UTF8 --no-sync --auth-local trust --auth-host scram-sha-256
    echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
    echo "unix_socket_directories = '$PGHOST'" >> "$PGDATA/postgresql.conf"
    pg_ctl start --options "-c listen_addresses=''"
    for file in /docker-entrypoint-initdb.d/*.sql; do psql --set ON_ERROR_STOP=1 --file "$file"; done
    pg_ctl stop
fi
exec "$@"
"""
# What the base images set, by their names.
BASES = {
    "apache/airflow": {
        # Airflow then records LNAME, the container's address, as a task's host, which tells the workers apart.
        "environment": {"AIRFLOW_HOME": "/opt/airflow", "AIRFLOW__CORE__HOSTNAME_CALLABLE": "getpass.getuser"},
        "workdir": "/opt/airflow",
        "entrypoint": ["/usr/bin/dumb-init", "--", "/entrypoint"],
    },
    "postgres": {
        "environment": {"PGDATA": "/var/lib/postgresql/data", "PGHOST": "/home/user", "PGUSER": "postgres"},
        "entrypoint": ["bash", "-ec", POSTGRES_ENTRYPOINT, "entrypoint"],
        "stop_signal": 2,
        "volumes": ["/var/lib/postgresql/data"],
    },
    "redis": {"volumes": ["/data"]},
}


@dataclass(frozen=True)
class Image:
    folder: Path
    environment: dict
    workdir: str = "/home/user"
    entrypoint: list = ()
    stop_signal: int = 15
    volumes: list = ()

    @property
    def digest(self):
        return (self.folder / "built").read_text() if (self.folder / "built").exists() else None

    def has_folder(self, path):
        return path in self.volumes or Path(rooted(path, self.folder / "root")).is_dir()


def instructions(dockerfile):
    lines = dockerfile.read_text().replace("\\\n", " ").splitlines()
    return [line.split(maxsplit=1) for line in lines if line.strip() and not line.startswith("#")]


def dockerfile_of(project, service):
    """Compose names the image that it builds PROJECT-SERVICE, and another service may use that."""
    definition = project.services[service]
    if (builder := definition.get("image", "").removeprefix(f"{project.model['name']}-")) in project.services:
        definition = project.services[builder]
    return project.checkout / definition["build"]["dockerfile"] if "build" in definition else None


def image_of(project, service):
    dockerfile = dockerfile_of(project, service)
    steps = instructions(dockerfile) if dockerfile else [("FROM", project.services[service]["image"])]
    folder = project.state / "images" / (dockerfile.parent.name if dockerfile else "stock")
    fields = dict(BASES.get(steps[0][1].partition(":")[0], {}))
    environment = {"PATH": f"{folder}/venv/bin:{POSTGRES_PROGRAMS}:/usr/bin:/bin", **fields.pop("environment", {})}
    for verb, rest in steps:
        if verb == "ENV":
            environment.update(pair.split("=") for pair in rest.split())
        elif verb == "WORKDIR":
            fields["workdir"] = rest
        elif verb == "ENTRYPOINT":
            fields["entrypoint"] = json.loads(rest)
    return Image(folder, environment, **fields)


def build(project, service, *, again):
    """Builds an image that is missing and, with `again`, one whose context has changed."""
    dockerfile, image = dockerfile_of(project, service), image_of(project, service)
    if not dockerfile or (image.digest and not again):
        return
    listed = [project.checkout / name for name in context_of(project.checkout)]
    files = sorted(file for path in listed for file in (path, *path.rglob("*")) if file.is_file())
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    if digest == image.digest:
        return
    shutil.rmtree(image.folder, ignore_errors=True)
    context, root = image.folder / "context", image.folder / "root"
    for path in listed:
        copy(path, context / path.relative_to(project.checkout))
    for verb, rest in instructions(dockerfile):
        if verb == "COPY":
            *sources, target = (word for word in rest.split() if not word.startswith("--"))
            place = Path(rooted(target, root))
            for source in (context / name for name in sources):
                copy(source, place / source.name if source.is_file() and target.endswith("/") else place)
        elif verb == "RUN":
            environment = {**os.environ, "VIRTUAL_ENV": str(image.folder / "venv")}
            subprocess.run(["bash", "-ec", STAND_INS + rooted(rest, root)], cwd=context, env=environment, check=True)
    add_bytecode(image.folder / "venv")
    (image.folder / "built").write_text(digest)


def context_of(checkout):
    return re.findall(r"(?m)^!(.+)$", (checkout / ".dockerignore").read_text())


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)
