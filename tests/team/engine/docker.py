"""Stands in for `docker compose`, so that the scripts and the documented commands run with no engine."""

import argparse
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from pathlib import Path

from tests.team.engine import images
from tests.team.engine.containers import Container
from tests.team.engine.project import Project, rooted


def containers(project, services=()):
    return [Container(project, name, n) for name in services or project.services for n in project.replicas(name)]


def with_dependencies(project, services):
    return {*services, *(other for name in services for other in with_dependencies(project, project.needs(name)))}


def build(project, services, *, again=True):
    for name in services:
        if "build" in project.services[name]:
            images.build(project, name, again=again)


def up(project, services=(), *, dependencies=True, rebuild=False):
    """Replaces the containers whose image or settings have changed, and starts what does not run."""
    services = services or project.enabled
    wanted = with_dependencies(project, services) if dependencies else set(services)
    build(project, wanted, again=rebuild)
    for container in containers(project, wanted):
        if container.is_outdated:
            if tied := [name for name in wanted if project.needs(name).get(container.service, {}).get("restart")]:
                stop(project, tied)
            container.remove()
    start(project, wanted)


def start(project, services):
    """Each starts when those that it depends on are healthy or have run to their end."""

    def bring_up(name):
        for wait in [container.start() for container in containers(project, [name]) if not container.main]:
            wait()

    _in_order(bring_up, {name: with_dependencies(project, project.needs(name)) & {*services} for name in services})


def stop(project, services=(), *, kill=False):
    """Each stops when those that depend on it have."""
    services = services or list(project.services)

    def bring_down(name):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda container: container.stop(kill=kill), containers(project, [name])))

    needs = {name: with_dependencies(project, project.needs(name)) for name in services}
    _in_order(bring_down, {name: {other for other in services if name in needs[other]} for name in services})


def _in_order(act, after):
    futures = {}

    def in_turn(name):
        for other in after[name]:
            futures[other].result()
        act(name)

    with ThreadPoolExecutor(len(after)) as pool:
        for name in TopologicalSorter(after).static_order():
            futures[name] = pool.submit(in_turn, name)
    for future in futures.values():
        future.result()


def down(project):
    stop(project, kill=True)
    for folder in ("containers", "volumes"):
        shutil.rmtree(project.state / folder)


def run(project, service, arguments, options):
    if project.needs(service) and not options.no_deps:
        up(project, list(project.needs(service)))
    build(project, [service], again=options.build)
    container = Container(project, service)
    assert container.image.digest or not images.dockerfile_of(project, service), "No such image"
    if container.is_outdated and not container.main:
        container.remove()
    return container.popen(container.command(arguments), [pair.split("=", 1) for pair in options.env]).wait()


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--build", "--detach", "--wait", "--rm", "--no-deps", "-T", "--services", "--volumes"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--status", choices=["running"])
    parser.add_argument("--env", action="append", default=[])
    parser.add_argument("words", nargs=argparse.REMAINDER)
    plugin, verb, *rest = sys.argv[1:]
    assert plugin == "compose"
    options, project = parser.parse_args(rest), Project(Path.cwd())
    words = options.words
    match verb:
        case "version":
            print("local processes")
        case "build":
            build(project, words)
        case "up":
            up(project, words, dependencies=not options.no_deps, rebuild=options.build)
        case "start":
            start(project, words)
        case "stop":
            stop(project, words)
        case "down" if options.volumes:
            down(project)
        case "ps":
            print(*{container.service for container in containers(project) if container.main}, sep="\n")
        case "run":
            sys.exit(run(project, words[0], words[1:], options))
        case "exec":
            sys.exit(Container(project, words[0]).popen(words[1:]).wait())
        case "cp":
            service, path = words[0].split(":")
            shutil.copy(rooted(path, Container(project, service).root), words[1])
        case _:
            raise NotImplementedError(verb)


if __name__ == "__main__":
    main()
