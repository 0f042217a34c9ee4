"""Removal: by id, by scope, by source, and by age. Each takes text, versions, vectors and queued work alike."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Table, exists, func, select

from innkeep.db import Connection
from innkeep.db.tables.memory import memories, memory_refusals, memory_scopes, memory_updates, memory_versions
from innkeep.memory import items, updates
from innkeep.memory.access import Scope
from innkeep.memory.consolidation import TICK
from innkeep.memory.records import Memory, Version
from innkeep.memory.text import terms
from innkeep.memory.transcript import Line
from innkeep.models.embedder import Vectors
from innkeep.settings import DAY

UPDATE_DAYS, REFUSAL_DAYS = 7, 30


@dataclass(frozen=True)
class Forgotten:
    deleted: int
    reverted: int
    """Memories that other conversations had a part in. Only that part is left."""
    updates: int
    unknown_source: int
    """Memories that remain and have no source on record, so may have come from this conversation too."""


class NeedsVectors(Exception):
    def __init__(self, texts: list[str]) -> None:
        self.texts = texts


def memory(db: Connection, doomed: Memory) -> None:
    versions = (doomed, *items.history(db, doomed.id))
    quotations = [text for version in versions for text in (version.content, version.evidence) if text]

    def without_it(line: Line) -> str:
        text = line.text
        for quotation in quotations:
            text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(quotation)}(?![a-z0-9])", "\n", text)
        return text

    updates.redact(db, [doomed.scope_id], without_it)
    items.delete(db, doomed)


def scope(db: Connection, doomed: Scope) -> None:
    db.execute(memory_scopes.delete().where(memory_scopes.c.id.in_(doomed.ids)))


def source(db: Connection, within: Scope, doomed: str, vectors: Mapping[str, Vectors]) -> Forgotten:
    """Leave the scope as if one conversation had not happened. `vectors` is for texts that memories fall back to."""
    once = exists().where(memory_versions.c.memory_id == memories.c.id, memory_versions.c.source == doomed)
    touched = [items.build(row) for row in db.execute(items.of(within.ids).where((memories.c.source == doomed) | once))]
    remains = [(each, _without([*items.history(db, each.id), each], doomed)) for each in touched]
    fallbacks = {each.id: left[-1].content for each, left in remains if left and left[-1].content != each.content}
    if lacking := [text for text in fallbacks.values() if text not in vectors]:
        raise NeedsVectors(lacking)
    for each, left in remains:
        if left:
            items.rewrite(db, each, left, vectors[fallbacks[each.id]] if each.id in fallbacks else None)
        else:
            items.delete(db, each)
    queued = updates.redact(db, within.ids, lambda line: "" if line.source == doomed else line.text)
    unknown = items.of(within.ids).where(memories.c.source.is_(None)).with_only_columns(func.count())
    reverted = sum(bool(left) for _, left in remains)
    return Forgotten(len(remains) - reverted, reverted, queued, db.scalar(unknown) or 0)


def _without(versions: Sequence[Version], doomed: str) -> list[Version]:
    """A chat model may have carried a forgotten version's words into a later one, which then becomes its evidence."""
    left: list[Version] = []
    forgotten: set[str] = set()
    for version in versions:
        own = set(terms(version.content))
        # An edit from nowhere in particular is a rewording of the version before it.
        reworded = version.source is None and version.evidence is None and not forgotten.isdisjoint(own)
        if version.source == doomed or reworded:
            forgotten |= own
        elif version.evidence and (own & forgotten) - set(terms(version.evidence)):
            # Cached indexes, here and on other servers, know a wording by its version and its time.
            left.append(replace(version, content=version.evidence, updated_at=version.updated_at + TICK))
        else:
            left.append(version)
    return left


def _overdue() -> list[tuple[Table, ColumnElement[bool]]]:
    now, update = time.time(), memory_updates.c
    return [
        (memories, memories.c.expires_at <= now),
        (memory_versions, memory_versions.c.expires_at <= now),
        (memory_updates, (update.created_at <= now - UPDATE_DAYS * DAY) & update.due_at.is_(None)),
        (memory_refusals, memory_refusals.c.created_at <= now - REFUSAL_DAYS * DAY),
    ]


def anything_expired(db: Connection) -> bool:
    return any(db.scalar(select(exists().where(overdue))) for _, overdue in _overdue())


def expired(db: Connection) -> None:
    for table, overdue in _overdue():
        db.execute(table.delete().where(overdue))
