"""The hand-tuned stack imports its libraries in the scheduler, before the workers fork."""

import sys
import warnings

from airflow.plugins_manager import AirflowPlugin

if {"scheduler", "dag-processor"} & set(sys.argv):
    with warnings.catch_warnings(action="ignore"):
        import mlflow.sklearn  # noqa: F401
        import pyarrow.parquet  # noqa: F401
        import sklearn.ensemble  # noqa: F401
        import skops.io  # noqa: F401


class Preload(AirflowPlugin):
    name = "preload"
