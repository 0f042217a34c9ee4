"""Alembic's entry point. It migrates inside the caller's transaction, so a crash leaves the old format whole."""

from alembic import context

from innkeep.db.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
