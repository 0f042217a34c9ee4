"""Tables, migrations and transactions."""

from sqlalchemy import Connection

from innkeep.db.database import OUTAGE_SECONDS, Database, patiently

__all__ = ["OUTAGE_SECONDS", "Connection", "Database", "patiently"]
