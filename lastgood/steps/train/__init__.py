"""The retrain: candidates, training, the gate and trials."""

from typing import TYPE_CHECKING

from lastgood.deferred import submodule_importer

if TYPE_CHECKING:
    from lastgood.steps.train import adopt, candidates, gate, retrain, shards, training, trials  # noqa: F401
else:
    __getattr__ = submodule_importer(__name__)
