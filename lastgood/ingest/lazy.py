"""The modules that an ingest with nothing new does without. Each is imported on first use, as `lazy.phases`."""

# mypy: implicit-reexport
# ruff: noqa: F401

from typing import TYPE_CHECKING

from lastgood.deferred import module_importer

if TYPE_CHECKING:
    from lastgood.ingest import phases
    from lastgood.ingest.publish import failures, join_matches, undo, wording
else:
    __getattr__ = module_importer(
        "lastgood.ingest.phases",
        "lastgood.ingest.publish.failures",
        "lastgood.ingest.publish.join_matches",
        "lastgood.ingest.publish.undo",
        "lastgood.ingest.publish.wording",
    )
