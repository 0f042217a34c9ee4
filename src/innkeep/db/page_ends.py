"""Clients delete what they list, then ask for the page after a row that is gone. This remembers where it stood.

With several servers that request may come to another one, so on PostgreSQL the place is kept in the database.
"""

import hashlib
import time
from collections.abc import Hashable
from threading import Lock

from cachetools import LRUCache
from sqlalchemy import Connection, select, text

from innkeep.db.tables.cluster import page_ends

KEPT_SECONDS = 86_400
_REMEMBER = text(
    "INSERT INTO page_ends (digest, position, listed_at) VALUES (:digest, :position, :now) ON CONFLICT (digest) "
    "DO UPDATE SET position = :position, listed_at = :now"
)

_positions: LRUCache[str, int] = LRUCache(10_000)
_positions_lock = Lock()


def remember(db: Connection, key: tuple[Hashable, ...], position: int) -> None:
    if db.dialect.name == "sqlite":
        with _positions_lock:
            _positions[_digest(key)] = position
        return
    digest, now = _digest(key), time.time()
    fresh = page_ends.c.listed_at > now - KEPT_SECONDS / 2
    if db.scalar(select(page_ends.c.position).filter_by(digest=digest).where(fresh)) != position:
        db.execute(_REMEMBER, {"digest": digest, "position": position, "now": now})


def recall(db: Connection, key: tuple[Hashable, ...]) -> int | None:
    if db.dialect.name == "sqlite":
        with _positions_lock:
            return _positions.get(_digest(key))
    position: int | None = db.scalar(select(page_ends.c.position).filter_by(digest=_digest(key)))
    return position


def delete_old(db: Connection) -> None:
    db.execute(page_ends.delete().where(page_ends.c.listed_at < time.time() - KEPT_SECONDS))


def _digest(key: tuple[Hashable, ...]) -> str:
    """An id may be a user's own words, which must not outlive the user."""
    return hashlib.sha256("\0".join(map(str, key)).encode()).hexdigest()
