"""Each step of the loop, once: the DAGs, the command line and the replay all call these.

The modules are imported on first use, as `steps.daily.score`. That is the boundary which keeps pandas, scikit-learn
and MLflow out of `lastgood --help` and out of Airflow's parsing of the DAG files.
"""

from typing import TYPE_CHECKING

from lastgood.deferred import submodule_importer

if TYPE_CHECKING:
    from lastgood.steps import daily, explain, ingest, overrides, predict, release, train, versions  # noqa: F401
else:
    __getattr__ = submodule_importer(__name__)
