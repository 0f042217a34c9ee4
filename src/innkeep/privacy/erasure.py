"""Erasing a user: one transaction deletes every row and writes down what is left to do, which is then done.

Once that transaction has committed, the subject's id is gone for good, so whatever was in flight has nowhere to write.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from sqlalchemy import exists, select

from innkeep import audit
from innkeep.db import Connection, Database
from innkeep.db.tables.conversations import responses
from innkeep.db.tables.identity import callers, subjects
from innkeep.db.tables.memory import memory_scopes
from innkeep.db.tables.privacy import erasures, visits
from innkeep.db.tables.sessions import invocations, sessions
from innkeep.errors import NotFound
from innkeep.identity import Actor
from innkeep.identity.subjects import by_id
from innkeep.ids import new_id
from innkeep.privacy import holdings, users
from innkeep.privacy.shared_sessions import SharedSessions
from innkeep.privacy.users import Naming
from innkeep.sessions import records
from innkeep.sessions.service import Sessions
from innkeep.settings import DAY
from innkeep.tasks import Tasks
from innkeep.wire import Json

NOT_ERASED = {
    "shared_session_files": "The common files of shared sessions that the user was in, and any state there that bears "
    "none of the user's ids. Deleting those sessions removes them.",
    "shared_session_memory": "What the agent holds in memory, in shared sessions that were busy with others' turns. "
    "Stopping those sessions removes it.",
    "shared_state": "Whatever agents wrote to state stores that their version declares shared.",
    "upstream_copies": "What the upstream model, or a host in an agent's egress_hosts, has kept.",
    "backups": "Backups, exports and disk snapshots made before now.",
    "audit_events": "Audit events, until their retention ends. They hold an opaque id that now leads to no name.",
    "database_server": "PostgreSQL's dead rows and write-ahead log, until it vacuums and recycles them.",
}


class Erasures:
    def __init__(
        self,
        database: Database,
        sessions: Sessions,
        shared: SharedSessions,
        tasks: Tasks,
        forget_scopes: Callable[[Collection[str]], None],
        retention_days: float,
    ) -> None:
        self._database, self._sessions, self._shared, self._tasks = database, sessions, shared, tasks
        self._forget_scopes, self._retention_seconds = forget_scopes, retention_days * DAY
        self._finishing: dict[str, asyncio.Task[None]] = {}

    async def erase(self, actor: Actor, naming: Naming | None, event: audit.Event) -> Json:
        """The receipt, once everything is gone. `event` says who asks."""
        erasure_id, awaited = await self._database.insist(_begin, actor, naming, event)
        await self._finish_all(awaited)
        return await self._database.read(receipt, erasure_id)

    async def resume(self) -> None:
        """Finish what a crash or a failure has left."""
        await self._finish_all(await self._database.read(_unfinished))

    async def sweep(self) -> None:
        await self.resume()
        expired = erasures.delete().where(erasures.c.finished_at < time.time() - self._retention_seconds)
        await self._database.write(lambda db: db.execute(expired).rowcount)

    async def _finish_all(self, erasure_ids: list[str]) -> None:
        for each in erasure_ids:
            if each not in self._finishing:
                self._finishing[each] = self._tasks.spawn(self._finish(each))
        await asyncio.gather(*(asyncio.shield(self._finishing[each]) for each in erasure_ids))

    async def _finish(self, erasure_id: str) -> None:
        """Every step may be repeated."""
        try:
            query = select(erasures.c.receipt, erasures.c.work).filter_by(id=erasure_id)
            begun, work = await self._database.read(lambda db: db.execute(query).one())
            if work:
                done = await self._clear(begun, work)
                finished = erasures.update().filter_by(id=erasure_id, finished_at=None)
                values = {"receipt": done, "work": None, "finished_at": time.time()}
                await self._database.insist(lambda db: db.execute(finished.values(values)).rowcount)
        finally:
            del self._finishing[erasure_id]

    async def _clear(self, begun: Json, work: Json) -> Json:
        subject_id, visited = begun["user_id"], work["visited"]
        ids = [subject_id, *work["turns"]]
        await self._sessions.remove(work["sessions"])
        cleared = await asyncio.gather(*(self._shared.clear(each["key"], subject_id, ids) for each in visited))
        await self._database.scrub()
        self._forget_scopes(work["scopes"])

        named = [{"agent": each["agent"], "session": each["session"]} for each in visited]
        busy = [session for session, (_, running) in zip(named, cleared, strict=True) if running]
        left = [("shared_session_files", named), ("shared_session_memory", busy)]
        not_erased = [{"kind": kind, "detail": NOT_ERASED[kind], "sessions": where} for kind, where in left if where]
        always = ["shared_state", "upstream_copies", "backups", "audit_events"]
        always += ["database_server"] if self._database.shared else []
        not_erased += [{"kind": kind, "detail": NOT_ERASED[kind]} for kind in always]
        shared = {"shared_session_logs": len(visited), "shared_session_state_files": sum(n for n, _ in cleared)}
        return {**begun, "erased": begun["erased"] | shared, "not_erased": not_erased}


def receipt(db: Connection, erasure_id: str) -> Json:
    if (row := db.execute(select(erasures).filter_by(id=erasure_id)).first()) is None:
        raise NotFound("No receipt has this id. `innkeep audit --kind erasure` shows those that are kept.")
    status = "completed" if row.finished_at else "in_progress"
    return {**row.receipt, "status": status, "finished_at": row.finished_at and int(row.finished_at)}


def _begin(db: Connection, actor: Actor, naming: Naming | None, event: audit.Event) -> tuple[str, list[str]]:
    """The new erasure, and those that must be finished before it is reported."""
    meant, erasure_id, now = users.meant(db, actor, naming), new_id("erasure"), time.time()
    subject = by_id(db, meant.id)
    user_id = subject.id if subject else None
    begun: Json = {"object": "erasure", "id": erasure_id, "user_id": user_id, "started_at": int(now)}
    begun |= {"erased": holdings.count(db, meant.id), "not_erased": []}
    outcome = {"work": _delete(db, subject.id, subject.caller_id)} if subject else {"finished_at": now}
    db.execute(erasures.insert().values(id=erasure_id, caller_id=meant.caller_id, receipt=begun, **outcome))
    audit.record(db, replace(event, user_id=user_id, resource=erasure_id))
    # A repeated request finds no user, and must not say "done" while the first is still at work.
    return erasure_id, [erasure_id] if subject else _unfinished(db, meant.caller_id)


def _delete(db: Connection, subject_id: str, caller_id: str) -> Json:
    discarded = records.discard(db, sessions.c.owner_id == subject_id)
    visited = [
        records.from_row(row) for row in db.execute(select(sessions).join(visits).filter_by(subject_id=subject_id))
    ]
    turns = select(responses.c.id).filter_by(subject_id=subject_id)
    invoked = select(invocations.c.id).filter_by(subject_id=subject_id)
    work = {
        "sessions": discarded,
        "visited": [{"key": each.key, "agent": each.agent_name, "session": each.opaque_id} for each in visited],
        "turns": list(db.scalars(turns.union_all(invoked))) if visited else [],
        "scopes": list(db.scalars(select(memory_scopes.c.id).filter_by(subject_id=subject_id))),
    }
    db.execute(subjects.delete().filter_by(id=subject_id))
    # An unmapped principal's caller is named after the person.
    unused = ~exists().where(subjects.c.caller_id == caller_id)
    db.execute(callers.delete().where(callers.c.id == caller_id, callers.c.name.contains("#"), unused))
    return work


def _unfinished(db: Connection, caller_id: str | None = None) -> list[str]:
    query = select(erasures.c.id).filter_by(finished_at=None)
    return list(db.scalars(query.filter_by(caller_id=caller_id) if caller_id else query))
