"""Fits admitted candidates into a scope: a repeat renews a memory, a replacement revises it, the rest are new."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from innkeep.db import Connection
from innkeep.ids import new_id
from innkeep.memory import items
from innkeep.memory.access import Scope
from innkeep.memory.records import Candidate, Memory, Version, thread_of
from innkeep.memory.text import fingerprint
from innkeep.models.embedder import Vectors

TICK = 1e-6  # keeps the statements of one transaction in order


class Overtaken(Exception):
    """A memory that the plan rests on was changed or forgotten while the plan was being made."""


@dataclass
class Plan:
    steps: list[Candidate | Memory] = field(default_factory=list)
    """In the order they were said: something to write, or a memory that was repeated."""
    seen: Sequence[Memory] = ()
    """Memories that a chat model was shown, and may have drawn on."""

    @property
    def writes(self) -> list[Candidate]:
        return [step for step in self.steps if isinstance(step, Candidate)]


def plan(candidates: Iterable[Candidate], existing: Iterable[Memory], source: str | None) -> list[Candidate | Memory]:
    known = {fingerprint(memory.content): memory for memory in existing}
    steps: dict[str, Candidate | Memory] = {}
    taken: set[str] = set()
    for candidate in candidates:
        key = fingerprint(candidate.content)
        # A summary stays within its conversation, so that forgetting one conversation costs the others nothing.
        replaced = [
            old
            for old in candidate.replaces
            if old.id not in taken
            and old is not known.get(key)
            and (old.kind != "chat_summary" or thread_of(old.source) == thread_of(source))
        ]
        earlier = steps.pop(key, None)
        if earlier or (key in known and not replaced):
            steps[key] = earlier or known[key]
            continue
        replaced = [known[key], *replaced] if key in known and known[key].id not in taken else replaced
        taken.update(old.id for old in replaced)
        steps[key] = Candidate(candidate.kind, candidate.content, candidate.evidence, tuple(replaced))
    return [step for step in steps.values() if isinstance(step, Candidate) or step.id not in taken]


def apply(
    db: Connection, scope: Scope, planned: Plan, vectors: Vectors, writer: str, source: str | None
) -> tuple[list[tuple[str, Memory]], list[str]]:
    """What was done, as Foundry's operations, and the reasons for whatever was not."""
    assert scope.id
    for memory in planned.seen:
        current = items.find(db, memory.id)
        if current is None or current.content != memory.content:
            raise Overtaken
    operations: list[tuple[str, Memory]] = []
    created: list[tuple[Memory, Vectors]] = []
    refused = []
    room, began, unused = items.room(db, scope), time.time(), iter(vectors)
    for position, step in enumerate(planned.steps):
        now = began + position * TICK
        if isinstance(step, Memory):
            items.renew(db, step, now, scope.store.expiry(now))
            continue
        vector, wording = next(unused), (1, step.content, step.evidence, source, writer, now, scope.store.expiry(now))
        if step.replaces:
            target, *merged = step.replaces
            operations.append(("update", items.revise(db, target, Version(*wording), vector, merged)))
            operations += [("delete", other) for other in merged]
        elif len(created) < room:
            created.append((memory := Memory(*wording, new_id("mem"), scope.id, step.kind, True, now), vector))
            operations.append(("create", memory))
        else:
            refused.append("scope_full")
    items.insert(db, scope, [memory for memory, _ in created], [vector for _, vector in created])
    return operations, refused
