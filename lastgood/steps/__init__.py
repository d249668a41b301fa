"""Each step of the loop, once: the DAGs, the command line and the replay all call these.

The modules are imported on first use, as `steps.score`. That is the boundary which keeps pandas, scikit-learn and
MLflow out of `lastgood --help` and out of Airflow's parsing of the DAG files.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lastgood.steps import (  # noqa: F401
        adopt,
        alias_state,
        aliases,
        candidates,
        daily,
        daily_job,
        gate,
        health,
        ingest,
        operate,
        predict,
        retrain,
        score,
        shards,
        train,
        trials,
        versions,
    )
else:

    def __getattr__(name: str) -> object:
        if find_spec(f"{__name__}.{name}") is None:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
