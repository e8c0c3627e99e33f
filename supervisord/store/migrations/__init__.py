"""Alembic migrations. A change to `tables` needs a new file in `versions`."""
