"""Makes interpreters start and end sooner. tests/conftest.py puts it on the PYTHONPATH of each that a test starts."""

import atexit
import gc
import sys

# Airflow and MLflow make a million objects as they load. Looking for garbage among them, as they come and again at
# exit, takes a quarter of a short process's time.
gc.set_threshold(50_000, 20, 100)
atexit.register(gc.freeze)

# skops walks through all of scikit-learn's packages, and this one imports PyTorch. Now it fails as it does without it.
sys.modules["sklearn.externals.array_api_compat.torch"] = None
