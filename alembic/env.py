"""Alembic's entry point. The store runs it on its own connection, within its own transaction."""

from alembic import context

from lowbit_bench.store.tables import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
