import doctest

import pytest

from lastgood_scoring import findings
from lastgood_training import arrays


@pytest.mark.parametrize("module", [arrays, findings])
def test_the_examples_in_docstrings_are_true(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed
