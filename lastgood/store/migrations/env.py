"""Alembic's entry point. `Store.open` hands over the connection, already inside a transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="lastgood_revision")
context.run_migrations()
