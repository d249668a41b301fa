import doctest
import importlib
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
PACKAGES = (
    "benchmarks",
    "core/lastgood_core",
    "dags",
    "lastgood",
    "scoring/lastgood_scoring",
    "training/lastgood_training",
)


def modules_with_examples():
    for package in map(REPOSITORY.joinpath, PACKAGES):
        for file in sorted(package.rglob("*.py")):
            if ">>> " in file.read_text(encoding="utf-8"):
                yield ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("module", list(modules_with_examples()))
def test_the_examples_in_docstrings_are_true(module):
    result = doctest.testmod(importlib.import_module(module))
    assert result.attempted and not result.failed
