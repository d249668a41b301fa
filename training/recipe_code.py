"""A hash of the code that trains a recipe, so that changing any of its constants makes a new version."""

import ast
import hashlib
from functools import cache
from importlib.resources import files

from training.settings import Settings

_EVERY_RECIPE = ("candidate", "encoding", "estimates", "fit", "holdout", "intervals", "plain", "rows")
_WITH_DAYS = ("grid", "history", "stand_ins")
_FORECAST = ("ensemble", "habits", "inputs", "members", "profiles")


def recipe_hashes(settings: Settings) -> list[str]:
    """One hash for each module that training with these settings runs."""
    modules = [*_EVERY_RECIPE, *(_WITH_DAYS if settings.timed else ()), *(_FORECAST if settings.uses_history else ())]
    return [_code_hash(_source(module)) for module in modules]


@cache
def _source(module: str) -> str:
    """Read once, so that an upgrade on disk does not relabel the code that this process goes on running."""
    return (files(__package__) / f"{module}.py").read_text(encoding="utf-8")


@cache
def _code_hash(source: str) -> str:
    """Comments, docstrings and layout do not count."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
