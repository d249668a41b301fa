"""Defers the import of modules until they are used."""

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


def module_importer(*modules: str) -> Callable[[str], ModuleType]:
    """Return a module-level `__getattr__` that imports one of these modules when the end of its name is read.

    >>> module_importer("os.path", "json.decoder")("decoder").__name__
    'json.decoder'
    """
    by_name = {module.rpartition(".")[2]: module for module in modules}

    def import_named(name: str) -> ModuleType:
        if name not in by_name:
            raise AttributeError(name)
        return import_module(by_name[name])

    return import_named
