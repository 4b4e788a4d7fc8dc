"""Alembic runs this file. The caller supplies the connection, and owns the transaction."""

from alembic import context

from optserve_store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
