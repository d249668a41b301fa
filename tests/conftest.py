import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.site import sitecustomize

for name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "MLFLOW_", "LASTGOOD_"))]:
    if not name.startswith("LASTGOOD_TEST_"):
        del os.environ[name]
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", AWS_EC2_METADATA_DISABLED="true")
# The workers already fill the cores, and idle OpenMP and BLAS threads spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = str(Path(sitecustomize.__file__).parent)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = [
    f"tests.support.{name}" for name in ("sql", "databases", "snapshots", "homes", "receivers", "airflow", "tiers")
]

# A long file that started last would leave the other workers idle.
LONGEST_FIRST = (
    "team/test_stack",
    "demo/",
    "steps/test_crashes",
    "dags/test_runs",
    "stack/",
    "replay/",
    "team/",
    "console/",
    "steps/test_rules_hold",
    "dags/",
    "serve/",
    "registry/",
    "steps/",
    "training/",
)


def pytest_collection_modifyitems(items):
    def rank(item):
        matches = (place for place, start in enumerate(LONGEST_FIRST) if item.nodeid.startswith(f"tests/{start}"))
        return next(matches, len(LONGEST_FIRST))

    items.sort(key=rank)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("LASTGOOD_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set LASTGOOD_TEST_DATA to the folder that holds washington/, seoul/ and untidy/")
    return Path(folder).resolve()
