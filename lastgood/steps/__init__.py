"""Each step of the loop, once: the DAGs, the command line and the replay all call these.

The modules are imported on first use, as `steps.score`. That is the boundary which keeps pandas, scikit-learn and
MLflow out of `lastgood --help` and out of Airflow's parsing of the DAG files.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lastgood.steps import (
        adopt,
        alias_state,
        aliases,
        candidates,
        daily,
        gate,
        health,
        ingest,
        operate,
        predict,
        respond,
        retrain,
        score,
        shards,
        train,
        trials,
        versions,
    )

__all__ = [
    "adopt",
    "alias_state",
    "aliases",
    "candidates",
    "daily",
    "gate",
    "health",
    "ingest",
    "operate",
    "predict",
    "respond",
    "retrain",
    "score",
    "shards",
    "train",
    "trials",
    "versions",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
