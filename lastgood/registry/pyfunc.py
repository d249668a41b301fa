"""Versions in model format 1 name this module as their loader: never move it."""

from lastgood_training.pyfunc import load as _load_pyfunc

__all__ = ["_load_pyfunc"]
