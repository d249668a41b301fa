"""A checkout's compose file as Docker Compose reads it, and how a container's view maps onto this machine."""

import json
import os
import re
import subprocess
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

CONTAINER_PATH = re.compile(r"(?<![\w/.:$}-])/(?=opt/|home/|var/lib/|run/secrets|data\b|docker-entrypoint)")
OWN_ADDRESS = re.compile(r"\b(0\.0\.0\.0|127\.0\.0\.1)\b")
LOG_SERVERS = re.compile(r"\bairflow (scheduler|triggerer|celery worker)\b")
# Debian's Python can be run by any user. Without it, services run as whoever runs the tests.
SYSTEM_PYTHON = Path("/usr/bin/python3.11")
USER = "nobody" if os.geteuid() == 0 and SYSTEM_PYTHON.exists() else None
PLUGINS = [Path(folder, "docker/cli-plugins/docker-compose") for folder in ("/usr/local/lib", "/usr/libexec")]
COMPOSE = next(filter(Path.exists, PLUGINS), PLUGINS[0])


def config(checkout, *options, profiles=()):
    """`docker compose config`, which needs no engine."""
    alone = {"HOME": str(checkout.parent), "DOCKER_HOST": f"unix://{checkout.parent}/none", "USER": "ada"}
    command = [COMPOSE, *(f"--profile={profile}" for profile in profiles), "config", *options]
    done = subprocess.run(command, cwd=checkout, env=alone, capture_output=True, text=True, check=False)
    if done.returncode or done.stderr:
        raise RuntimeError(done.stderr)
    return done.stdout


@dataclass(frozen=True)
class Project:
    checkout: Path

    @property
    def state(self):
        return self.checkout.parent

    @cached_property
    def model(self):
        return json.loads(config(self.checkout, "--format=json", profiles=["*"]).replace("$$", "$"))

    @property
    def services(self):
        return self.model["services"]

    @property
    def enabled(self):
        return config(self.checkout, "--services").split()

    def replicas(self, service):
        return range(self.services[service].get("deploy", {}).get("replicas", 1))

    def needs(self, service):
        return self.services[service].get("depends_on", {})

    def volume(self, name):
        return self.state / "volumes" / self.model["volumes"][name]["name"]

    def address(self, service, replica=0):
        """Each container has a loopback address of its own, so ports stay as the compose file has them."""
        network = zlib.crc32(bytes(self.state))
        host = zlib.crc32(service.encode()) % 60 * 4 + replica + 1
        return f"127.{network % 200 + 20}.{(network // 200 + len(service)) % 256}.{host}"

    def with_addresses(self, text):
        """Service names in URLs become addresses, and so do the published ports."""
        for name, service in self.services.items():
            text = re.sub(rf"(?<=[/@]){name}(?=:\d+(/|$))", self.address(name), text)
            for port in service.get("ports", ()):
                published = f"//{port['host_ip']}:{port['published']}"
                text = text.replace(published, f"//{self.address(name)}:{port['target']}")
        return text


def rooted(text, root):
    return CONTAINER_PATH.sub(f"{root}/", text)


def seconds(duration):
    return sum(int(count) * {"h": 3600, "m": 60, "s": 1}[unit] for count, unit in re.findall(r"(\d+)(\w)", duration))
