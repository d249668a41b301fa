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

import time_machine
from mlflow import MlflowClient

from tests.simulation import worlds
from tests.simulation.home import Clock, SimulatedHome
from tests.simulation.operations import Operator
from tests.simulation.world import Step, World

STEPS = 12
OPENING = (Step("train", {}), Step("next_day", {}))
# This share of worlds has no accident, and must page nobody.
CALM_SHARE = 0.15
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


@cache
def kinds():
    found = pkgutil.walk_packages(worlds.__path__, f"{worlds.__name__}.")
    members = [one for module in found for one in vars(importlib.import_module(module.name)).values()]
    return {one.kind: one for one in members if isinstance(one, type) and issubclass(one, World) and one.kind}


def play(kind, seed, steps=None, played=None, postgres=None):
    """Raises at the first broken invariant. Without `steps`, the seed draws them. Each is appended to `played`."""
    with _new_home() as home:
        world = kinds()[kind](seed, home)
        operator = Operator(seed, world)
        home.clock.move_to(world.start)
        world.deliver()
        home.write_pipeline(operator.sections())
        methods = {**_steps_of(operator), **_steps_of(world)}
        for name, arguments in _draw(Random(f"steps {kind} {seed}"), methods) if steps is None else steps:
            if played is not None:
                played.append(Step(name, arguments))
            commands = home.commands
            methods[name](**arguments)
            home.write_pipeline(operator.sections())
            if home.commands > commands:
                world.check()


def _steps_of(owner):
    return {name: getattr(owner, name) for name in dir(type(owner)) if hasattr(getattr(type(owner), name), "draws")}


def _draw(random, methods):
    is_calm = random.random() < CALM_SHARE
    names = [name for name, method in methods.items() if not (is_calm and method.is_accident)]
    yield from OPENING
    for _ in range(STEPS):
        weights = [
            (one.weight(one.__self__) if callable(one.weight) else one.weight) for one in map(methods.get, names)
        ]
        method = methods[name := random.choices(names, weights)[0]]
        draws = method.draws.items()
        yield Step(
            name, {key: how(method.__self__, random) if callable(how) else random.choice(how) for key, how in draws}
        )
    yield Step("next_day", {})


@cache
def _empty_registry():
    with tempfile.TemporaryDirectory() as folder:
        client = MlflowClient(*[f"sqlite:///{folder}/mlflow.db"] * 2)
        client.search_experiments()
        client.search_registered_models()
        return Path(folder, "mlflow.db").read_bytes()


@contextmanager
def _new_home():
    folder = Path(tempfile.mkdtemp(prefix="lastgood-", dir=IN_MEMORY))
    try:
        with time_machine.travel(World.start, tick=False) as traveller:
            home = SimulatedHome(folder / "home", Clock(traveller))
            (home.project.home.state / "mlflow.db").write_bytes(_empty_registry())
            home.project.add_empty_store()
            yield home
    finally:
        shutil.rmtree(folder)
