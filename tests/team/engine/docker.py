"""Stands in for `docker compose`, so that the scripts and the documented commands run with no engine."""

import argparse
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from pathlib import Path

from tests.team.engine.containers import Container
from tests.team.engine.images import image_of
from tests.team.engine.project import Project


def containers(project, services=()):
    return [Container(project, name, n) for name in services or project.services for n in project.replicas(name)]


def up(project, services=(), *, dependencies=True):
    """Each service starts when those that it depends on are healthy or have run to their end."""
    needs = {name: list(service.get("depends_on", ())) for name, service in project.services.items()}
    order = list(TopologicalSorter(needs).static_order())
    wanted = set(services or filter(project.is_enabled, order))
    for name in reversed(order) if dependencies else ():
        wanted.update(needs[name] if name in wanted else ())
    for name in wanted:
        image_of(project, name)
    started = {}

    def bring_up(name):
        for other in wanted.intersection(needs[name]):
            started[other].result()
        _start(containers(project, [name]))

    with ThreadPoolExecutor(len(order)) as pool:
        for name in filter(wanted.__contains__, order):
            started[name] = pool.submit(bring_up, name)
    for future in started.values():
        future.result()


def _start(replicas):
    for container, process in [(one, one.start()) for one in replicas if not one.main]:
        if "healthcheck" in container.definition:
            container.wait_until_healthy()
        elif process.wait():
            raise RuntimeError(f"{container.service} failed:\n{container.log.read_text()[-5000:]}")


def stop(project, services=(), *, kill=False):
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda container: container.stop(kill=kill), containers(project, services)))


def down(project):
    stop(project, kill=True)
    for folder in ("containers", "volumes"):
        shutil.rmtree(project.state / folder)


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--build", "--detach", "--wait", "--rm", "--no-deps", "-T", "--services", "--volumes"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--status", choices=["running"])
    parser.add_argument("words", nargs=argparse.REMAINDER)
    plugin, verb, *rest = sys.argv[1:]
    assert plugin == "compose"
    words, project = parser.parse_args(rest).words, Project(Path.cwd())
    match verb:
        case "version":
            print("local processes")
        case "build":
            image_of(project, *words)
        case "up" | "start":
            up(project, words, dependencies=verb == "up")
        case "stop":
            stop(project, words)
        case "down" if "--volumes" in rest:
            down(project)
        case "ps":
            print(*{container.service for container in containers(project) if container.main}, sep="\n")
        case "run" | "exec":
            container = Container(project, words[0])
            sys.exit(container.popen(container.command(words[1:]) if verb == "run" else words[1:]).wait())
        case _:
            raise NotImplementedError(verb)


if __name__ == "__main__":
    main()
