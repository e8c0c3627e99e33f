"""Cordons, schedules, curves and retention."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("waits_on", sa.Integer))
    op.add_column("jobs", sa.Column("repeats", sa.Boolean))
    op.add_column("jobs", sa.Column("note", sa.JSON))
    op.add_column("jobs", sa.Column("cleaned", sa.Double))
    op.add_column("attempts", sa.Column("curve", sa.JSON))
    op.create_table(
        "cordons",
        sa.Column("uuid", sa.String, primary_key=True),
        sa.Column("reason", sa.String, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
    )
    op.create_table(
        "facts", sa.Column("name", sa.String, primary_key=True), sa.Column("value", sa.String, nullable=False)
    )
