"""Finds the calls that a dead server left open without reading all the others."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    is_open = sa.text("ended_at IS NULL")
    op.create_index("ix_calls_open", "calls", ["caller_session_key"], sqlite_where=is_open, postgresql_where=is_open)
