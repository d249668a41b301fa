"""Versions in model format 1 name this module as their loader: never move it."""

from pathlib import Path

from lastgood.registry import format_1
from lastgood_training.pyfunc import ServedModel


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(format_1.load(Path(path)))
