"""Plays a scenario: a kind of world, a seed and a list of steps. The invariants are checked after each step."""

import importlib
import os
import pkgutil
import shutil
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from random import Random
from unittest import mock

import time_machine
import typer.main
from mlflow import MlflowClient

from tests.simulation import failures, worlds
from tests.simulation.home import Clock, SimulatedHome, environment
from tests.simulation.operations import Operator
from tests.simulation.world import Step, World
from tests.support.receivers import running_webhook

# Besides the opening and the last daily run.
STEPS = 7
OPENING = (Step("train", {}), Step("next_day", {}))
# This share of worlds has no accident, and must page nobody.
CALM_SHARE = 0.15
LOOK_SHARE = 0.3
KEPT_VARIABLES = ("PATH", "HOME", "OMP_", "OPENBLAS_", "MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK", "AWS_EC2_METADATA")
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None

_get_command = cache(typer.main.get_command)


@cache
def kinds():
    found = pkgutil.walk_packages(worlds.__path__, f"{worlds.__name__}.")
    members = [one for module in found for one in vars(importlib.import_module(module.name)).values()]
    return {one.kind: one for one in members if isinstance(one, type) and issubclass(one, World) and one.kind}


def play(kind, seed, steps=STEPS, played=None, postgres=None):
    """Raises at the first broken invariant. If `steps` is a number, the seed draws them. `played` collects them."""
    database = postgres and postgres.new_database()
    with _new_home(database) as home, running_webhook() as webhook:
        world = kinds()[kind](seed, home)
        operator = Operator(seed, world, webhook)
        operator.settings.warehouse = postgres and postgres.new_database()
        home.clock.move_to(world.start)
        world.deliver()
        operator.settings.write(world)
        methods = _steps_of(operator, world.operator_steps) | _steps_of(world)
        had_accident = world.starts_with_accident
        if not isinstance(steps, list):
            steps = _draw(Random(f"steps {kind} {seed}"), steps or STEPS, methods, operator)
        for name, arguments in steps:
            if played is not None:
                played.append(Step(name, arguments))
            commands = home.commands
            method = methods[name]
            if method(**arguments) is not False and method.is_accident:
                had_accident = True
                operator.invariants.data_is_sound &= method.__self__ is operator and name not in ("undo", "rebuild")
            operator.settings.write(world)
            if home.commands > commands:
                world.check()
            if home.commands > commands or method.__self__ is operator:
                operator.invariants.after_step(had_accident)


def _steps_of(owner, names=None):
    names = names or dir(type(owner))
    return {name: getattr(owner, name) for name in names if hasattr(getattr(type(owner), name), "draws")}


def _draw(random, count, methods, operator):
    """As in swarm testing, each world favours some accidents and lacks others, so that rare pairs of them meet."""
    is_calm = random.random() < CALM_SHARE
    favour = {name: 0 if is_calm else random.choice([0, 1, 1, 3]) for name, one in methods.items() if one.is_accident}
    yield Step(operator.world.first_step, {})
    yield from (OPENING * (2 if random.random() < operator.world.second_version_share else 1))[1:]
    for _ in range(count * operator.world.step_factor):
        weights = [favour.get(name, 1) * _weight(method) for name, method in methods.items()]
        method = methods[name := random.choices(list(methods), weights)[0]]
        owner, draws = method.__self__, method.draws.items()
        yield Step(name, {key: how(owner, random) if callable(how) else random.choice(how) for key, how in draws})
    if operator.outages:
        yield Step("recover", {})
    yield Step("next_day", {})
    while operator.invariants.far_worse_runs:
        yield Step("next_day", {})
    if random.random() < LOOK_SHARE and "look" in methods:
        yield Step("look", {})


def _weight(method):
    return method.weight(method.__self__) if callable(method.weight) else method.weight


@cache
def _empty_registry():
    with tempfile.TemporaryDirectory() as folder:
        client = MlflowClient(*[f"sqlite:///{folder}/mlflow.db"] * 2)
        client.search_experiments()
        client.search_registered_models()
        return Path(folder, "mlflow.db").read_bytes()


@contextmanager
def _lean_process(database):
    """Saves a seventh of the time. Each line that a command prints is searched for every variable's value, each
    command builds the parser of all, and each call to MLflow sets its logger's level."""
    unused = {name: None for name in os.environ if not name.startswith(KEPT_VARIABLES)}
    with (
        environment(**unused | {"LASTGOOD_DATABASE_URL": database, "MLFLOW_LOGGING_LEVEL": "CRITICAL"}),
        mock.patch("typer.main.get_command", _get_command),
    ):
        yield


@contextmanager
def _new_home(database):
    folder = Path(tempfile.mkdtemp(prefix="lastgood-", dir=IN_MEMORY))
    try:
        with time_machine.travel(World.start.timestamp(), tick=False) as traveller, _lean_process(database):
            home = SimulatedHome(folder / "home", Clock(traveller))
            (home.root / "out").mkdir()
            home.project.home.mlflow_database.write_bytes(_empty_registry())
            home.project.add_empty_store()
            yield home
    finally:
        failures.unreachable.clear()
        failures.close_connections()
        shutil.rmtree(folder)
