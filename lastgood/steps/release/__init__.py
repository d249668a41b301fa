"""What serves: the aliases, an operator's moves, and the states of versions."""

from typing import TYPE_CHECKING

from lastgood.deferred import submodule_importer

if TYPE_CHECKING:
    from lastgood.steps.release import alias_state, aliases, operate  # noqa: F401
else:
    __getattr__ = submodule_importer(__name__)
