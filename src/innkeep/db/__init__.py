"""Tables, migrations and transactions."""

from sqlalchemy import Connection

from innkeep.db.database import Database, patiently

__all__ = ["Connection", "Database", "patiently"]
