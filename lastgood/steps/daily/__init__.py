"""The daily run: predicting, scoring, health checks and responses to incidents."""

from typing import TYPE_CHECKING

from lastgood.deferred import submodule_importer

if TYPE_CHECKING:
    from lastgood.steps.daily import health, job, runs, score  # noqa: F401
else:
    __getattr__ = submodule_importer(__name__)
