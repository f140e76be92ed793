"""Alembic runs this, on the connection that `ledger.schema` has locked."""

from alembic import context

from airflow_cloudsched.ledger.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
