"""The queue of conversations waiting to become memories.

Any server may claim a due update. It holds a lease while it works, and what it found is written only if the lease is
still its own, in the transaction that records its progress. So an update applies once, whatever dies or races.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, bindparam, exists, func, select

from innkeep.db import Connection
from innkeep.db.rows import Row
from innkeep.db.tables.memory import memories, memory_scopes, memory_updates
from innkeep.errors import Busy, Refusal
from innkeep.ids import new_id
from innkeep.memory import items, stores
from innkeep.memory.access import Scope
from innkeep.memory.records import Memory, Usage, usage_to_wire
from innkeep.memory.transcript import MAX_CHARACTERS, Line
from innkeep.wire import Json

LEASE_SECONDS = 15
MAX_WAITING = 1000
# After the two quick retries an update is reported as failed. Most clients never look, so it is still tried again.
RETRY_SECONDS = (0.5, 2, 60, 300, 1800, 7200, 21600)
QUICK_RETRIES = 2

_u = memory_updates.c
_PENDING = _u.due_at.is_not(None)
_RELEASED = {"lease": None, "leased_until": None}
_SETTLED = {**_RELEASED, "due_at": None, "lines": None}
_ALL_BUT_LINES = [column for column in _u if column is not _u.lines]
_other = memory_updates.alias()
_NEXT = (
    select(_u.id, _u.due_at)
    .where(
        _PENDING,
        ~exists().where(
            _other.c.scope_id == _u.scope_id, _other.c.due_at.is_not(None), _other.c.leased_until > bindparam("now")
        ),
    )
    .order_by(_u.due_at, _u.seq)
    .limit(1)
)


@dataclass(frozen=True)
class Update:
    id: str
    status: str
    due_at: float | None
    superseded_by: str | None = None
    result: Json | None = None
    error: Json | None = None

    def to_wire(self) -> Json:
        optional = {"superseded_by": self.superseded_by, "result": self.result, "error": self.error}
        return {"update_id": self.id, "status": self.status} | {key: each for key, each in optional.items() if each}


@dataclass(frozen=True)
class Job:
    id: str
    lease: str
    scope: Scope
    writer: str
    lines: list[Line]
    progress: int
    attempts: int


class LeaseLost(Exception):
    """The update was forgotten, erased, or taken over by another server."""


def enqueue(db: Connection, scope: Scope, update_id: str, writer: str, lines: Sequence[Line], delay: float) -> bool:
    """False if this very request has been queued before."""
    if db.scalar(select(_u.id).where(_u.id == update_id)):
        return False
    now, here = time.time(), (_u.scope_id == scope.id) & _PENDING
    if (db.scalar(select(func.count()).where(here)) or 0) >= MAX_WAITING:
        raise Busy(f"This scope has {MAX_WAITING} updates waiting. Let them finish, then send this one again.")
    in_its_delay = (_u.status == "queued") & (_u.attempts == 0) & (_u.progress == 0) & (_u.due_at > now)
    if waiting := db.execute(select(_u.id, _u.lines).where(here, in_its_delay, _u.writer == writer)).first():
        # Clients send only the new turns, so a superseded update hands its own on.
        both = [*_lines(waiting), *lines]
        if sum(len(line.text) for line in both) <= MAX_CHARACTERS:
            lines = both
            _set(db, _u.id == waiting.id, **_SETTLED, status="superseded", superseded_by=update_id)
        else:
            _set(db, _u.id == waiting.id, due_at=now)
    # What was said earlier must not be applied later, or it would pass for the newer fact.
    _set(db, here & (_u.due_at > now + delay), due_at=now + delay)
    fresh = {"status": "queued", "attempts": 0, "progress": 0, "operations": [], "usage": {}, "created_at": now}
    own = {"id": update_id, "scope_id": scope.id, "writer": writer, "lines": lines, "due_at": now + delay}
    db.execute(memory_updates.insert(), fresh | own)
    return True


def get(db: Connection, scope: Scope, update_id: str) -> Update:
    row = db.execute(select(*_ALL_BUT_LINES).where(_u.id == update_id)).one()
    result = None
    if row.status == "completed":
        named = items.of([row.scope_id]).where(memories.c.id.in_([done["memory_id"] for done in row.operations]))
        living = {found.id: items.build(found).to_wire(scope.name) for found in db.execute(named)}
        gone = {"scope": scope.name, "content": "", "updated_at": int(row.created_at)}
        operations = [
            {"kind": done.pop("operation"), "memory_item": living.get(done["memory_id"], done | gone)}
            for done in row.operations
        ]
        result = {"memory_operations": operations, "usage": usage_to_wire(Usage(row.usage))}
    return Update(row.id, row.status, row.due_at, row.superseded_by, result, row.error)


def next_due(db: Connection) -> float | None:
    """A scope's updates run one at a time, so those of a scope that is being worked on do not count."""
    row = db.execute(_NEXT, {"now": time.time()}).first()
    return row.due_at if row else None


def claim(db: Connection) -> Job | None:
    now = time.time()
    due = db.execute(_NEXT, {"now": now}).first()
    if due is None or due.due_at > now:
        return None
    row, lease = db.execute(select(memory_updates).where(_u.id == due.id)).one(), new_id("lease")
    status = "failed" if row.status == "failed" else "in_progress"
    _set(db, _u.id == row.id, status=status, lease=lease, leased_until=now + LEASE_SECONDS)
    return Job(row.id, lease, _scope(db, row.scope_id), row.writer, _lines(row), row.progress, row.attempts)


def current_scope(db: Connection, job: Job) -> Scope:
    """The job's scope as it is now, provided that the job is still this worker's."""
    scope_id = db.scalar(select(_u.scope_id).where(_held(job)))
    if scope_id is None:
        raise LeaseLost
    return _scope(db, scope_id)


def extend(db: Connection, job: Job) -> None:
    _set(db, _held(job), leased_until=time.time() + LEASE_SECONDS)


def release(db: Connection, job: Job) -> None:
    _set(db, _held(job), **_RELEASED)


def advance(db: Connection, job: Job, progress: int, operations: Sequence[tuple[str, Memory]], usage: Usage) -> None:
    row = db.execute(select(_u.operations, _u.usage).where(_held(job))).one()
    done = [{"operation": operation, "memory_id": memory.id, "kind": memory.kind} for operation, memory in operations]
    ending = {**_SETTLED, "status": "completed", "error": None} if progress >= len(job.lines) else {}
    spent = dict(usage + Usage(row.usage))
    _set(db, _held(job), progress=progress, operations=row.operations + done, usage=spent, **ending)


def fail(db: Connection, job: Job, failure: Refusal, *, may_pass: bool) -> None:
    error = {"code": failure.code, "message": failure.message}
    if not may_pass or job.attempts >= len(RETRY_SECONDS):
        _set(db, _held(job), **_SETTLED, status="failed", error=error)
        return
    retry = {**_RELEASED, "attempts": job.attempts + 1, "due_at": time.time() + RETRY_SECONDS[job.attempts]}
    if job.attempts < QUICK_RETRIES:
        # The scope's later updates wait with it, to keep their order.
        _set(db, (_u.scope_id == job.scope.id) & (_u.due_at < retry["due_at"]), due_at=retry["due_at"])
        _set(db, _held(job), **retry, status="queued")
    else:
        error["message"] += " The update is kept, and will be tried again."
        _set(db, _held(job), **retry, status="failed", error=error)


def redact(db: Connection, scope_ids: Sequence[str], rewrite: Callable[[Line], str]) -> int:
    """Change the text of pending updates, and count those changed. Work under way on one of them starts again."""
    changed = 0
    for row in db.execute(select(_u.id, _u.lines).where(_u.scope_id.in_(scope_ids), _PENDING)).all():
        before = _lines(row)
        after = [line._replace(text=rewrite(line)) for line in before]
        if after != before:
            _set(db, _u.id == row.id, lines=after, **_RELEASED)
            changed += 1
    return changed


def _scope(db: Connection, scope_id: str) -> Scope:
    row = db.execute(select(memory_scopes).where(memory_scopes.c.id == scope_id)).one()
    return Scope(stores.by_id(db, row.store_id), row.label, row.id, ((row.id, row.revision),))


def _lines(row: Row) -> list[Line]:
    return [Line(*line) for line in row.lines]


def _held(job: Job) -> ColumnElement[bool]:
    return (_u.id == job.id) & (_u.lease == job.lease)


def _set(db: Connection, which: ColumnElement[bool], /, **values: Any) -> None:
    db.execute(memory_updates.update().where(which).values(**values))
