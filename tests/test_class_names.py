import ast
from collections import defaultdict

from tests.test_docstrings import PACKAGES, REPOSITORY


def test_no_two_public_classes_of_the_product_share_a_name():
    places = defaultdict(list)
    for package in set(PACKAGES) - {"benchmarks"}:
        for file in (REPOSITORY / package).rglob("*.py"):
            for node in ast.parse(file.read_bytes()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(file.relative_to(REPOSITORY).as_posix())
    assert "PipelineContext" in places
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
