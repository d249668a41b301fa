import ast
import importlib
import inspect

import pytest


@pytest.mark.parametrize("package", ["airflow", "cli", "ingest"])
def test_each_module_that_type_checking_sees_is_the_one_imported_on_first_use(package):
    lazy = importlib.import_module(f"lastgood.{package}.lazy")
    [branch] = [node for node in ast.parse(inspect.getsource(lazy)).body if isinstance(node, ast.If)]
    declared = {alias.name: f"{line.module}.{alias.name}" for line in branch.body for alias in line.names}
    assert declared and {name: getattr(lazy, name).__name__ for name in declared} == declared
