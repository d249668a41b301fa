"""Keeps a scheduled model in production: whatever fails, the last good version keeps serving.

`lastgood.open_pipeline(NAME)` is the way in from Python. It is imported on first use, so that commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lastgood.api import open_pipeline as open_pipeline
else:

    def __getattr__(name: str) -> object:
        if name != "open_pipeline":
            raise AttributeError(name)
        return import_module("lastgood.api").open_pipeline
