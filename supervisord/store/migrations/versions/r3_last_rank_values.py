"""Each rank's last values, with the attempt."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("ranks", sa.JSON))
