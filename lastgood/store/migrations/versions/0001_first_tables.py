"""The first tables."""

import importlib
import pkgutil

from alembic import op

import lastgood.store
from lastgood.store.schema import metadata

revision = "1"
down_revision = None


def upgrade() -> None:
    for module in pkgutil.iter_modules(lastgood.store.__path__):
        importlib.import_module(f"lastgood.store.{module.name}")
    metadata.create_all(op.get_bind())
