"""Alembic migrations. A change to `models` needs a new file in `versions`."""
