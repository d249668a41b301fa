"""A checkout's compose file as docker-compose reads it, and how a container's view maps onto this machine."""

import hashlib
import json
import os
import re
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

CONTAINER_PATH = re.compile(r"(?<![\w/.:$}-])/(?=opt/|home/|var/lib/|data\b|docker-entrypoint)")
OWN_ADDRESS = re.compile(r"\b(0\.0\.0\.0|127\.0\.0\.1)\b")
LOG_SERVERS = re.compile(r"\bairflow (scheduler|triggerer|celery worker)\b")
# Debian's Python can be run by any user. Without it, services run as whoever runs the tests.
SYSTEM_PYTHON = Path("/usr/bin/python3.11")
USER = "nobody" if os.geteuid() == 0 and SYSTEM_PYTHON.exists() else None


def read_compose(checkout):
    done = subprocess.run(
        ["docker-compose", "config"],
        cwd=checkout,
        env={"PATH": os.environ["PATH"], "USER": "ada"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return yaml.safe_load(done.stdout.replace("$$", "$"))


@dataclass(frozen=True)
class Project:
    checkout: Path

    @property
    def state(self):
        return self.checkout.parent

    @cached_property
    def services(self):
        files = ("docker-compose.yaml", ".env", ".env.airflow")
        digest = hashlib.sha256(b"".join((self.checkout / name).read_bytes() for name in files)).hexdigest()
        saved = self.state / f"config-{digest[:12]}.json"
        if not saved.exists():
            saved.write_text(json.dumps(read_compose(self.checkout)["services"]))
        return json.loads(saved.read_text())

    def setting(self, name):
        return re.findall(rf"(?m)^{name}=(.*)$", (self.checkout / ".env").read_text())[-1]

    def replicas(self, service):
        return range(self.services[service].get("deploy", {}).get("replicas", 1))

    def is_enabled(self, service):
        profiles = self.services[service].get("profiles")
        return not profiles or bool(set(profiles) & set(self.setting("COMPOSE_PROFILES").split(",")))

    def address(self, service, replica=0):
        """Each container has a loopback address of its own, so ports stay as the compose file has them."""
        network = hashlib.sha256(bytes(self.state)).digest()
        return f"127.{network[0] % 200 + 20}.{network[1]}.{sorted(self.services).index(service) * 10 + replica + 1}"

    def with_addresses(self, text):
        """Service names in URLs become addresses, and so do the published ports."""
        for name, service in self.services.items():
            text = re.sub(rf"(?<=[/@]){name}(?=:\d+(/|$))", self.address(name), text)
            for port in service.get("ports", ()):
                host, published, inner = port.split("/")[0].split(":")
                text = text.replace(f"//{host}:{published}", f"//{self.address(name)}:{inner}")
        return text


def rooted(text, root):
    return CONTAINER_PATH.sub(f"{root}/", text)
