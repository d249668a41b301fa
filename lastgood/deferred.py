"""Defers the import of a package's modules until they are used."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def submodule_importer(package: str) -> Callable[[str], ModuleType]:
    """Return a module-level `__getattr__` that imports `package.name` when that attribute is first read."""

    def import_submodule(name: str) -> ModuleType:
        if find_spec(f"{package}.{name}") is None:
            raise AttributeError(name)
        return import_module(f"{package}.{name}")

    return import_submodule
