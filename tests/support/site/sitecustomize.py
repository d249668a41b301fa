"""Python imports this in every interpreter that a test starts, since tests/conftest.py puts it on PYTHONPATH.

Airflow and MLflow make a million objects as they load. Looking for garbage among them, as they come and again at exit,
takes a good part of a short process's time.
"""

import atexit
import gc

gc.set_threshold(50_000, 20, 100)
atexit.register(gc.freeze)
