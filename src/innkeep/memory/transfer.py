"""Export and import. What is exported from one scope can be imported into any other, in any store."""

import time
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import select

from innkeep.db import Connection
from innkeep.db.tables.memory import memories, memory_scopes
from innkeep.ids import new_id
from innkeep.memory import admission, items
from innkeep.memory.access import Scope
from innkeep.memory.consolidation import TICK
from innkeep.memory.policy import Policy
from innkeep.memory.records import UNKNOWN_SOURCE, Kind, Memory, Version
from innkeep.memory.text import fingerprint
from innkeep.models.embedder import Vectors
from innkeep.wire import Id, Json, Text

Timestamp = Annotated[float, Field(gt=0, lt=1e11)]


class ImportedVersion(BaseModel):
    content: Text
    evidence: Text | None = None
    source: Id | None = None
    updated_at: Timestamp | None = None
    expires_at: Timestamp | None = None


class Imported(ImportedVersion):
    kind: Kind = "user_profile"
    extracted: bool = False
    label: Id | None = None
    created_at: Timestamp | None = None
    history: list[ImportedVersion] = Field([], max_length=items.MAX_VERSIONS)

    def objection(self, policy: Policy) -> str | None:
        texts = (text for each in (self, *self.history) for text in (each.content, each.evidence) if text is not None)
        return next(filter(None, (admission.objection(policy, self.kind, text) for text in texts)), None)


def exported(db: Connection, memory: Memory, scope: str) -> Json:
    history = [version.describe() for version in items.history(db, memory.id)]
    label = db.scalar(select(memory_scopes.c.label).where(memory_scopes.c.id == memory.scope_id))
    return memory.to_wire(scope) | {"label": label or None, "extracted": memory.extracted, "history": history}


def add(db: Connection, scope: Scope, writer: str, arriving: Sequence[Imported], vectors: Vectors) -> list[str]:
    """What became of each: "imported", "duplicate", "expired" or "scope_full"."""
    assert scope.id
    known = set(map(fingerprint, db.scalars(items.of(scope.ids).with_only_columns(memories.c.content))))
    room, began, outcomes = items.room(db, scope), time.time(), []
    for position, (each, vector) in enumerate(zip(arriving, vectors, strict=True)):
        if fingerprint(each.content) in known:
            outcomes.append("duplicate")
        elif each.expires_at and each.expires_at <= began:
            outcomes.append("expired")
        elif room <= 0:
            outcomes.append("scope_full")
        else:
            versions = [
                _version(scope, writer, number, version, began, position * TICK)
                for number, version in enumerate([*each.history, each], 1)
            ]
            created_at = min(each.created_at or began, began)
            memory = versions[-1].as_memory(new_id("mem"), scope.id, each.kind, each.extracted, created_at)
            items.insert(db, scope, [memory], [vector])
            if each.history:
                items.rewrite(db, memory, versions, None)
            known.add(fingerprint(each.content))
            room -= 1
            outcomes.append("imported")
    return outcomes


def _version(scope: Scope, writer: str, number: int, given: ImportedVersion, now: float, offset: float) -> Version:
    """The writer is whoever imports, and no import outlives the store's TTL."""
    source = None if given.source == UNKNOWN_SOURCE else given.source
    expires_at = min(filter(None, (given.expires_at, scope.store.expiry(now))), default=None)
    updated_at = min(given.updated_at or now, now) + offset
    return Version(number, given.content, given.evidence, source, writer, updated_at, expires_at)
