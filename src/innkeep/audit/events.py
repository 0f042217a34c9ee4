"""Events, and how they are stored."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from sqlalchemy import bindparam, select

from innkeep.db import Connection
from innkeep.db.tables.privacy import audit_events
from innkeep.ids import new_id

MERGE_SECONDS = 300
ANONYMOUS_MERGE_SECONDS = 3600
BATCH = 500

_ADD = (
    audit_events.update()
    .where(audit_events.c.id == bindparam("this_id"))
    .values(count=audit_events.c["count"] + bindparam("more"), last_at=bindparam("latest"))
)


class Kind(StrEnum):
    DELEGATION = "delegation"
    REFUSAL = "refusal"
    ADMIN_ACCESS = "admin_access"
    """An admin reached another subject's data."""
    ADMIN = "admin"
    """Any other request made as an admin."""
    SHARING = "sharing"
    DEPLOY = "deploy"
    KEY = "key"
    ERASURE = "erasure"


FREQUENT = {Kind.DELEGATION, Kind.REFUSAL, Kind.ADMIN}
_MERGED = {*FREQUENT, Kind.ADMIN_ACCESS}


@dataclass(frozen=True)
class Event:
    """Only fixed words, agents' names and ids that the server issued: whatever a client chose may be a name."""

    kind: Kind
    action: str
    reason: str
    source: Literal["caller", "sandbox", "anonymous", "operator"] = "caller"
    caller_id: str | None = None
    key_id: str | None = None
    user_id: str | None = None
    """The subject for whom it was done."""
    owner_id: str | None = None
    """The subject whose data was refused, if that is another."""
    agent: str | None = None
    resource: str | None = None
    status: int | None = None

    def id_at(self, now: float) -> str:
        """Repeats within a few minutes share an id, on every server, and so become one row with a count."""
        if self.kind not in _MERGED:
            return new_id("audit")
        window = now // (ANONYMOUS_MERGE_SECONDS if self.source == "anonymous" else MERGE_SECONDS)
        return f"audit_{hashlib.sha256(repr((self, window)).encode()).hexdigest()[:32]}"


@dataclass
class Tally:
    event: Event
    first_at: float
    last_at: float
    count: int = 1


def record(db: Connection, event: Event) -> None:
    """Store an event in the transaction that does what it tells of."""
    now = time.time()
    store(db, {event.id_at(now): Tally(event, now, now)})


def store(db: Connection, tallies: Mapping[str, Tally]) -> None:
    """Add at most BATCH tallies, by their ids."""
    known = set(db.scalars(select(audit_events.c.id).where(audit_events.c.id.in_(tallies))))
    if known:
        db.execute(_ADD, [{"this_id": id, "more": tallies[id].count, "latest": tallies[id].last_at} for id in known])
    new = [
        {**vars(tally.event), "id": id, "count": tally.count, "first_at": tally.first_at, "last_at": tally.last_at}
        for id, tally in tallies.items()
        if id not in known
    ]
    if new:
        db.execute(audit_events.insert(), new)


def delete_some_older(db: Connection, than: float) -> int:
    oldest = select(audit_events.c.seq).where(audit_events.c.last_at < than).limit(10 * BATCH)
    return db.execute(audit_events.delete().where(audit_events.c.seq.in_(oldest))).rowcount
