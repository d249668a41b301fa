"""The reference of the Python API, from its signatures and docstrings."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from lastgood import api
from tools.reference.markdown import code, table

SOURCE = "the docstrings of lastgood/api.py and of its results"
RESULTS = (api.Ingested, api.Retrain, api.Trials, api.Scores, api.Explanation, api.WhatIf, api.Status)
# They lay out `lastgood status`, and are no part of the API.
LEFT_OUT = ("rank", "cells", "data_is_stale", "as_json")
INTRODUCTION = """[The notebook](../examples/forecast.ipynb) goes from a data frame to a gated model, plots and an
explanation. Results show as text or tables in a notebook. Each `plot` draws on the Matplotlib axes `ax`, or on new
ones, and returns them."""


def blocks() -> Iterator[str]:
    yield from ("# The Python API", INTRODUCTION)
    yield from _function(_parsed(api.open_pipeline), "##", "lastgood.")
    client = _parsed(api.PipelineClient)
    yield from ("## PipelineClient", ast.get_docstring(client))
    for method in client.body:
        if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
            yield from _function(method, "###", "pipeline.")
    yield "## Results"
    for result in map(_parsed, RESULTS):
        yield from (f"### {result.name}", ast.get_docstring(result), table(("Member", "Meaning"), _members(result)))


def _parsed(definition: Any) -> Any:
    """Parse the source, which has the annotations as they are written, and the docstrings of fields."""
    return ast.parse(inspect.getsource(definition)).body[0]


def _function(function: ast.FunctionDef, level: str, owner: str) -> Iterator[str]:
    returns = ast.unparse(function.returns).strip("'")
    signature = f"{owner}{function.name}({_arguments(function)}) -> {returns}"
    yield from (f"{level} {function.name}", code(signature, "python"))
    yield ast.get_docstring(function)


def _arguments(function: ast.FunctionDef) -> str:
    """Spell the parameters with their defaults, and without `self` and annotations."""
    for argument in (*function.args.args, *function.args.kwonlyargs):
        argument.annotation = None
    return ast.unparse(function.args).removeprefix("self").removeprefix(", ")


def _members(result: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """Yield the public fields, properties and methods that have a docstring."""
    for node, following in pairwise([*result.body, None]):
        if isinstance(node, ast.AnnAssign) and isinstance(following, ast.Expr):
            yield f"`{node.target.id}`", " ".join(following.value.value.split())
        elif isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            if node.name.startswith("_") or node.name in LEFT_OUT:
                continue
            call = "" if node.decorator_list else f"({_arguments(node)})"
            yield f"`{node.name}{call}`", " ".join(ast.get_docstring(node).split())
