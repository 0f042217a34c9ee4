"""What one session and one subject may store.

Counting files is slow, so a session's row keeps a tally. It is renewed after the agent has run, and before a refusal.
The tally includes the session's log, which counts against the subject and has a cap of its own in the session.
"""

import shutil
import time
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress

from sqlalchemy import bindparam, func, select

from innkeep import metrics
from innkeep.db import Connection, Database, odometer
from innkeep.db.tables.sessions import sessions
from innkeep.errors import Busy, OutOfSpace, Refusal
from innkeep.sandbox.interface import Backend, SandboxError
from innkeep.sessions import records
from innkeep.sessions.ledger import Ledger, files_of
from innkeep.sessions.live import LiveSession
from innkeep.sessions.logs import SessionLogs
from innkeep.sessions.records import Session
from innkeep.settings import MEBIBYTE, Settings

DISK_QUOTA_CODE = "disk_quota_exceeded"
DEFAULT_SUBJECT_BYTES = 20 << 30
BLOCK_BYTES = 4096
LEAST_GRACE_BYTES = 4 * MEBIBYTE

_COUNT = select(func.count()).where(sessions.c.owner_id == bindparam("owner_id"))
_SESSION_BYTES = select(sessions.c.disk_bytes).where(sessions.c.key == bindparam("key"))


class Quotas:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        backend: Backend,
        logs: SessionLogs,
        live: Mapping[str, LiveSession],
    ) -> None:
        self._settings, self._database, self._backend, self._live = settings, database, backend, live
        self._logs = logs
        self._session_bytes = settings.session_disk_mb * MEBIBYTE
        half_the_disk = shutil.disk_usage(settings.data).total // 2
        self._subject_bytes = (settings.subject_disk_mb or 0) * MEBIBYTE or min(DEFAULT_SUBJECT_BYTES, half_the_disk)
        self._last_bytes = self._subject_bytes + max(self._subject_bytes // 10, LEAST_GRACE_BYTES)
        """How far turns that are already running may take a subject, to store their ends."""
        self.ledger = Ledger(database, self._subject_bytes)
        self._arriving: Counter[str] = Counter()
        """Bytes of requests under way, by session key and by owner."""
        self._stale: dict[str, Session] = {}
        self._changes = 0

    def check_count(self, db: Connection, session: Session) -> None:
        """`session` is new, and already stored."""
        if (db.scalar(_COUNT, {"owner_id": session.owner_id}) or 0) > (most := self._settings.subject_sessions):
            raise _counted(
                "subject_sessions",
                Busy(
                    f"This user has {most} sessions, the most allowed (--subject-sessions). Delete some, or use one.",
                    code="session_quota_exceeded",
                    retry_after=3600,
                ),
            )

    async def check_disk(self, session: Session) -> None:
        """Before a start, or each new sandbox could add its own share."""
        if await self._refusal_to_start(session):
            self.mark_stale(session)
            await self._recount_stale(session.owner_id)
            if refusal := await self._refusal_to_start(session):
                raise _counted("disk", refusal)

    @asynccontextmanager
    async def room(self, owner_id: str, size: int, *, ends_turn: bool = False) -> AsyncIterator[None]:
        """Keep room for a request that stores about `size` bytes. Far below the cap, this touches only memory."""
        size, limit = max(size, BLOCK_BYTES), self._last_bytes if ends_turn else self._subject_bytes
        odometer.advance(size)
        # What cannot fit even alone keeps no room from the owner's other requests while it is being refused.
        await self._refuse_over(owner_id, lambda: limit - size)
        self._arriving[owner_id] += size
        try:
            await self._refuse_over(owner_id, lambda: limit - self._arriving[owner_id])
            yield
        finally:
            self._release(owner_id, size)

    @asynccontextmanager
    async def upload(self, session: Session, chunks: AsyncIterable[bytes]) -> AsyncIterator[AsyncIterator[bytes]]:
        """`chunks`, refused once they pass a cap. A file that they replace counts until it is gone."""
        await self._recount_if_written(session)
        arrived = 0

        async def metered() -> AsyncIterator[bytes]:
            nonlocal arrived
            tallies, read_at = (0, 0), None
            async for chunk in chunks:
                arrived += len(chunk)
                self._arriving.update({session.key: len(chunk), session.owner_id: len(chunk)})
                if read_at != self._changes:
                    read_at, tallies = self._changes, await self._tally(session)
                if self._refusal(session, *tallies):
                    await self._check_upload(session)
                    read_at = None
                yield chunk
            if arrived or self._refusal(session, *await self._tally(session)):
                await self._check_upload(session)

        try:
            yield metered()
            self.mark_stale(session)
            with suppress(OutOfSpace):  # the file is stored, and the next count finds it
                await self._database.jot(_add, session.key, arrived + BLOCK_BYTES)
            await self._note_change(session)
        finally:
            self._release(session.key, arrived)
            self._release(session.owner_id, arrived)

    def mark_stale(self, session: Session) -> None:
        """Its tally may be too high: a file has been replaced or deleted."""
        self._stale[session.key] = session

    async def note_deletion(self, session: Session) -> None:
        """A restart forgets which tallies are stale, so one that could soon cause a refusal is renewed at once."""
        self.mark_stale(session)
        if await self.ledger.held(session.owner_id, self._subject_bytes) > self._subject_bytes // 2:
            await self.recount(session)

    async def recount(self, session: Session) -> None:
        self._stale.pop(session.key, None)
        if live := self._live.get(session.key):
            live.disk_counted_at = time.monotonic()
        # The agent may be moving what is being counted; the tally then stands until the next count.
        with suppress(Refusal, SandboxError):
            used = await self._backend.volume(session.key).used_bytes() + self._logs.size(session.key)
            await self._database.jot(records.update, session.key, disk_bytes=used)
            await self._note_change(session)

    async def sweep(self) -> None:
        """Stop the sandboxes of a subject whose files have outgrown its share, or who has used up the grace too."""
        for live in self._live.values():
            self.mark_stale(live.session)
        await self._recount_stale(None)
        for live in list(self._live.values()):
            files = await self._database.glance(files_of, owner_id := live.session.owner_id)
            if files > self._subject_bytes or await self.ledger.held(owner_id, self._last_bytes) > self._last_bytes:
                live.log("status", self._subject_is_full().message)
                live.ask_to_stop(0)

    async def _refuse_over(self, owner_id: str, room: Callable[[], int]) -> None:
        """The room is read before the count: a request that ends meanwhile must be in one of the two."""
        if (left := room()) < await self.ledger.held(owner_id, left):
            await self._recount_stale(owner_id)
            if (left := room()) < await self.ledger.held(owner_id, left):
                raise _counted("disk", self._subject_is_full())

    async def _check_upload(self, session: Session) -> None:
        if self._refusal(session, *await self._taken(session)):
            self.mark_stale(session)
            await self._recount_stale(session.owner_id)
            if refusal := self._refusal(session, *await self._taken(session)):
                raise _counted("disk", refusal)

    async def _taken(self, session: Session) -> tuple[int, int]:
        """The bytes of the session and of its subject, but for what is arriving at this server."""
        return await self._tally(session)

    async def _tally(self, session: Session) -> tuple[int, int]:
        """The session's files, and all that its subject stores."""
        of_session, files = await self._database.glance(_tallies, session)
        self.ledger.note_files(session.owner_id, files)
        room = self._subject_bytes - self._arriving[session.owner_id] - BLOCK_BYTES
        return of_session - self._logs.size(session.key), await self.ledger.held(session.owner_id, room)

    async def _note_change(self, session: Session) -> None:
        self._changes += 1
        self.ledger.note_files(session.owner_id, await self._database.glance(files_of, session.owner_id))

    def _release(self, name: str, size: int) -> None:
        self._arriving[name] -= size
        if not self._arriving[name]:
            del self._arriving[name]

    async def _recount_if_written(self, session: Session) -> None:
        if (live := self._live.get(session.key)) and _may_have_written(live):
            await self.recount(session)

    async def _recount_stale(self, owner_id: str | None) -> None:
        for session in [session for session in self._stale.values() if owner_id in (None, session.owner_id)]:
            await self.recount(session)

    async def _refusal_to_start(self, session: Session) -> OutOfSpace | None:
        of_session, of_subject = await self._tally(session)
        if of_session > self._session_bytes:
            return self._session_is_full()
        return self._subject_is_full() if of_subject > self._subject_bytes else None

    def _refusal(self, session: Session, of_session: int, of_subject: int) -> OutOfSpace | None:
        if of_session + self._arriving[session.key] > self._session_bytes:
            return self._session_is_full()
        wanted = of_subject + self._arriving[session.owner_id] + BLOCK_BYTES  # even an empty file takes room
        return self._subject_is_full() if wanted > self._subject_bytes else None

    def _session_is_full(self) -> OutOfSpace:
        return OutOfSpace(
            f"The session's files have no room left in its disk limit of {self._settings.session_disk_mb} MiB "
            "(--session-disk-mb). Delete some of them first.",
            code=DISK_QUOTA_CODE,
        )

    def _subject_is_full(self) -> OutOfSpace:
        return OutOfSpace(
            f"This user has no room left in their limit of {self._subject_bytes // MEBIBYTE} MiB in all "
            "(--subject-disk-mb). Delete files, sessions, conversations, responses, state or memories first.",
            code=DISK_QUOTA_CODE,
        )


def _may_have_written(live: LiveSession) -> bool:
    return bool(live.open_turns) or live.active_at > live.disk_counted_at


def _tallies(db: Connection, session: Session) -> tuple[int, int]:
    return db.scalar(_SESSION_BYTES, {"key": session.key}) or 0, files_of(db, session.owner_id)


def _add(db: Connection, key: str, size: int) -> None:
    db.execute(sessions.update().where(sessions.c.key == key).values(disk_bytes=sessions.c.disk_bytes + size))


def _counted(limit: str, refusal: Refusal) -> Refusal:
    metrics.quota_refusals.labels(limit).inc()
    return refusal
