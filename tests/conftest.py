import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

for name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "MLFLOW_", "LASTGOOD_"))]:
    if not name.startswith("LASTGOOD_TEST_"):
        del os.environ[name]
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", AWS_EC2_METADATA_DISABLED="true")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.databases", "tests.support.homes", "tests.support.receivers", "tests.support.airflow"]


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("LASTGOOD_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set LASTGOOD_TEST_DATA to the folder that holds washington/, seoul/ and untidy/")
    return Path(folder).resolve()
