"""The modules that tasks need and parsing does not. Each is imported on first use, as `lazy.ledger`."""

# mypy: implicit-reexport
# ruff: noqa: F401

from typing import TYPE_CHECKING

from lastgood.deferred import module_importer

if TYPE_CHECKING:
    from lastgood import context
    from lastgood.alerts import delivery, notices
    from lastgood.outputs import relay
    from lastgood.store import database, task_runs
    from lastgood.store.monitoring import messages
    from lastgood.store.versions import ledger, version_records
else:
    __getattr__ = module_importer(
        "lastgood.alerts.delivery",
        "lastgood.alerts.notices",
        "lastgood.context",
        "lastgood.outputs.relay",
        "lastgood.store.database",
        "lastgood.store.monitoring.messages",
        "lastgood.store.task_runs",
        "lastgood.store.versions.ledger",
        "lastgood.store.versions.version_records",
    )
