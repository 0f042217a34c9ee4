"""Tells a back end which of the things it keeps belong to nothing any more."""

from collections.abc import Collection

from sqlalchemy import select

from innkeep.db import Connection
from innkeep.db.tables.agents import versions
from innkeep.db.tables.sessions import sessions


def unknown(db: Connection, names: Collection[str]) -> set[str]:
    """Those that are neither a session's key nor a version's id."""
    known = (db.scalars(select(column).where(column.in_(names))) for column in (sessions.c.key, versions.c.id))
    return set(names).difference(*known)
