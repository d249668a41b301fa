import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tiers import QUICK, SLOW

TESTS = Path(__file__).parent
SAMPLE = """
import pytest

@pytest.fixture
def browser(): ...

@pytest.fixture
def page(browser): ...

def test_page(page): ...

@pytest.mark.slow
def test_marked(): ...

@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_store(store): ...
"""


def run_pytest(folder, source, *options, ci=""):
    (folder / "test_sample.py").write_text(source)
    environment = {**os.environ, "CI": ci, "PYTHONPATH": str(TESTS.parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.support.tiers", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_every_listed_test_exists():
    for entry in (*SLOW, *QUICK):
        path, _, test = entry.partition("::")
        assert (TESTS / path).exists() and (not test or f"def {test}" in (TESTS / path).read_text()), entry


def test_a_marker_a_slow_fixture_or_postgres_takes_a_test_out_of_the_quick_tier(tmp_path):
    listed = run_pytest(tmp_path, SAMPLE, "--collect-only", "-m", "not slow").stdout.splitlines()
    assert [line for line in listed if "::" in line] == ["test_sample.py::test_store[sqlite]"]


@pytest.mark.parametrize(
    "skip", ["def test_it(): pytest.skip('no server')", "pytest.skip('no server', allow_module_level=True)"]
)
def test_a_skip_fails_in_ci_and_only_there(tmp_path, skip):
    source = f"import pytest\ndef test_other(): ...\n{skip}\n"
    assert "1 skipped" in run_pytest(tmp_path, source).stdout
    in_ci = run_pytest(tmp_path, source, ci="true")
    assert in_ci.returncode and "No test may skip in CI. Skipped: no server" in in_ci.stdout
