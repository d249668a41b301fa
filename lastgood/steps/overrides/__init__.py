"""People's changes to forecasts: recording them, reading them from a file or table, and computing `final`."""

from typing import TYPE_CHECKING

from lastgood.deferred import submodule_importer

if TYPE_CHECKING:
    from lastgood.steps.overrides import final, record, source  # noqa: F401
else:
    __getattr__ = submodule_importer(__name__)
