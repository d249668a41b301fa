"""Runs the user's Python files from the text that the settings hold, never from disk.

Each set of files becomes a package named for its hash. Two versions' code thus lives side by side in one process, and
a pickle finds the very classes that made it.
"""

import ast
import builtins
import hashlib
import json
import random
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from importlib import import_module
from importlib.abc import InspectLoader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import PurePosixPath
from types import ModuleType
from typing import Any

import numpy as np

from lastgood_core.catalog import is_reference
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.libraries import install_hint

_PREFIX = "lastgood_user_"


class UserCodeError(UnusableRowsError):
    """The user's code failed, or returned what cannot be used. The message has its file and line where known."""


def path_of(reference: str) -> str:
    return PurePosixPath(reference.partition(":")[0]).as_posix()


def named_files(settings: Settings) -> list[str]:
    sections = settings.by_member.values() if settings.members else [settings]
    names = (name for one in sections for name in (one.recipe, one.estimator, one.prepare))
    return [path_of(str(name)) for name in names if is_reference(name)]


def imports_of(path: str, text: str) -> Iterator[tuple[str, list[str]]]:
    """Each module that a file imports, and the paths at which it would lie if it were one of the user's."""
    folder = PurePosixPath(path).parent.parts
    for node in ast.walk(ast.parse(text, path)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, _paths([folder, ()], alias.name)) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            roots = [folder[: len(folder) + 1 - node.level]] if node.level else [folder, ()]
            for alias in node.names:
                name = ".".join(filter(None, [node.module, alias.name]))
                yield "." * node.level + name, _paths(roots, name)


def _paths(roots: list[tuple[str, ...]], module: str) -> list[str]:
    parts = module.split(".")
    stems = ["/".join([*root, *parts[: depth + 1]]) for root in roots for depth in range(len(parts))]
    return [stem + ending for stem in stems for ending in (".py", "/__init__.py")]


def imported_libraries(code: Mapping[str, str]) -> set[str]:
    """The top-level modules that the files import from outside themselves and the standard library."""
    found = (entry for path, text in code.items() for entry in imports_of(path, text))
    outside = {name.partition(".")[0] for name, paths in found if code.keys().isdisjoint(paths)}
    return outside - {"", *sys.stdlib_module_names}


class SourceImporter(MetaPathFinder, InspectLoader):
    """Finds and loads the modules of a package whose files are held as text, by their paths within it."""

    def __init__(self, package: str, code: Mapping[str, str]) -> None:
        self.package, self.code = package, dict(code)

    def _stem(self, fullname: str) -> str:
        return "/".join(fullname.split(".")[1:])

    def _file(self, fullname: str) -> str | None:
        stem = self._stem(fullname)
        return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in self.code), None)

    def is_package(self, fullname: str) -> bool:
        return fullname == self.package or any(path.startswith(f"{self._stem(fullname)}/") for path in self.code)

    def _has(self, fullname: str) -> bool:
        return bool(self._file(fullname)) or self.is_package(fullname)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] != self.package or not self._has(fullname):
            return None
        return ModuleSpec(fullname, self, is_package=self.is_package(fullname))

    def get_source(self, fullname: str) -> str:
        return self.code.get(self._file(fullname) or "", "")

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = f"{self.package}/{self._file(module.__name__) or '__init__.py'}"
        exec(compile(self.get_source(module.__name__), module.__file__, "exec", dont_inherit=True), vars(module))

    def install(self) -> None:
        """Make the files importable, without running any."""
        if not any(getattr(finder, "package", None) == self.package for finder in sys.meta_path):
            sys.meta_path.append(self)


class _UserImporter(SourceImporter):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        super().exec_module(module)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """Import for the user's code, finding its own modules first: beside the importing file, and then at the top."""
        top = name.partition(".")[0]
        for parent in () if level else ((globals or {}).get("__package__") or self.package, self.package):
            if self._has(f"{parent}.{top}"):
                module = builtins.__import__(f"{parent}.{name}", globals, locals, fromlist)
                return module if fromlist else sys.modules[f"{parent}.{top}"]
        return builtins.__import__(name, globals, locals, fromlist, level)


def register(code: Mapping[str, str]) -> str:
    """Make the files importable, without running any, and return their package's name."""
    package = _PREFIX + hashlib.sha256(json.dumps(dict(code), sort_keys=True).encode()).hexdigest()[:16]
    if code:
        _UserImporter(package, code).install()
    return package


def resolve(reference: str, settings: Settings) -> Any:
    """Import the user's file, and return the function or class that `file.py:name` names."""
    path, name = path_of(reference), reference.partition(":")[2]
    if path not in settings.code:
        raise UserCodeError(f"The settings name {path}, and do not hold its text.")
    with running(path):
        module = import_module(f"{register(settings.code)}.{path.removesuffix('.py').replace('/', '.')}")
    if not callable(getattr(module, name, None)):
        raise UserCodeError(f"{path} defines no function or class `{name}`.")
    return getattr(module, name)


def construct(make: Any, name: str, params: Mapping[str, Any]) -> Any:
    """Call a class or function with a copy of `model.params`, which it may change."""
    with running(f"{name} with `model.params`"):
        return make(**deepcopy(dict(params)))


@contextmanager
def running(what: str) -> Iterator[None]:
    """A context for calling the user's code: it is seeded, prints to stderr, and its errors become UserCodeError."""
    from joblib import parallel_config  # Versions that hold no code of the user's are served without it.

    try:
        # Another process could not import these modules, so an estimator's `n_jobs` gets threads.
        with redirect_stdout(sys.stderr), parallel_config(backend="threading"), _seeded():
            yield
    except UserCodeError:
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError(explain(error, what)) from error


@contextmanager
def _seeded() -> Iterator[None]:
    """Seed Python's and NumPy's global generators for a while. Whatever has no seed of its own draws from them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def explain(error: BaseException, what: str) -> str:
    """Describe the error with the last line of the user's code that it passed through, or else with `what`."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(_PREFIX)]
    place = f"{own[-1].filename.partition('/')[2]}, line {own[-1].lineno}, in {own[-1].name}" if own else what
    text = f"{place}: {type(error).__name__}: {' '.join(str(error).split())[:600]}".removesuffix(".") + "."
    if isinstance(error, ModuleNotFoundError) and error.name and not error.name.startswith(_PREFIX):
        text += f" {install_hint(error.name)}"
    return text
