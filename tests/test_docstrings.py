import doctest

import pytest

from scoring import findings, usual
from training import check


@pytest.mark.parametrize("module", [check, findings, usual])
def test_the_examples_in_docstrings_are_true(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed
