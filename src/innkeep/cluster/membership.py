"""Which servers are alive. The database decides, and no clock is compared with another."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace

from sqlalchemy import select

from innkeep.db import Connection, Database
from innkeep.db.database import run_on
from innkeep.db.postgres import Postgres
from innkeep.db.rows import as_record
from innkeep.db.store import T
from innkeep.db.tables.cluster import servers
from innkeep.errors import Refusal
from innkeep.ids import new_id

logger = logging.getLogger(__name__)

BEAT_SECONDS = 0.5
# Silence is counted in the watcher's own beats, so time for which the database is away or stalled does not count.
SILENT_BEATS = 10
SILENCE_SECONDS = BEAT_SECONDS * SILENT_BEATS
# A server whose port has closed as well is not merely slow. It listens for as long as it holds any session.
SILENT_BEATS_IF_CLOSED = 2
_KNOCK_SECONDS = BEAT_SECONDS / 2


@dataclass(frozen=True)
class Member:
    id: str
    host: str
    port: int
    log_folder: str


class Membership:
    me: Member

    def __init__(self, database: Database, store: Postgres) -> None:
        self._database, self._store = database, store
        self._thread = ThreadPoolExecutor(1, "heartbeat")
        self._renewing = asyncio.Lock()
        self._renewed_at = 0.0
        self._silence: Counter[tuple[str, int]] = Counter()
        self.on_expulsion: list[Callable[[], None]] = []
        """Called when this server learns that the others gave it up for dead, and so hold what it held."""

    async def join(self, me: Member) -> None:
        self.me = me
        await self._renew(joining=True)

    async def leave(self) -> None:
        await self._run(lambda db: db.execute(servers.delete().filter_by(id=self.me.id)))

    async def others(self) -> list[Member]:
        query = select(servers).where(servers.c.id != self.me.id)
        rows = await self._database.read(lambda db: db.execute(query).all())
        return [as_record(Member, row) for row in rows]

    async def confirm(self) -> None:
        """After a pause, find out whether this server's leases are still its own before acting on them."""
        if time.monotonic() - self._renewed_at > SILENCE_SECONDS - 2 * BEAT_SECONDS:
            await self._renew()

    async def beat(self) -> set[str]:
        """Show life, and expel servers that show none. Returns the ids of those that were members."""
        try:
            beats = await self._renew()
        except Refusal:
            self._silence.clear()
            raise
        self._silence = Counter({seen: self._silence[seen] + 1 for seen in beats.items()})
        for (server_id, count), times_seen in self._silence.items():
            closed = times_seen == SILENT_BEATS_IF_CLOSED + 1 and await self._has_closed(server_id)
            if (closed or times_seen > SILENT_BEATS) and await self._expel(server_id, count):
                logger.warning("a silent server was expelled", extra={"server": server_id})
                del beats[server_id]
        return set(beats)

    async def _has_closed(self, server_id: str) -> bool:
        if member := await self._run(lambda db: db.execute(select(servers).filter_by(id=server_id)).first()):
            try:
                async with asyncio.timeout(_KNOCK_SECONDS):
                    _, writer = await asyncio.open_connection(member.host, member.port)
                writer.close()
            except OSError as error:
                return isinstance(error, ConnectionRefusedError)
        return False

    async def _expel(self, server_id: str, beats: int) -> bool:
        expel = servers.delete().filter_by(id=server_id, beats=beats)
        return await self._run(lambda db: db.execute(expel).rowcount > 0)

    async def _renew(self, *, joining: bool = False) -> dict[str, int]:
        def renew(db: Connection) -> dict[str, int]:
            if joining:
                db.execute(servers.insert().values(beats=0, **asdict(self.me)))
            db.execute(servers.update().filter_by(id=self.me.id).values(beats=servers.c.beats + 1))
            return {row.id: row.beats for row in db.execute(select(servers.c.id, servers.c.beats))}

        async with self._renewing:
            began = time.monotonic()
            while self.me.id not in (beats := await self._run(renew)):
                logger.warning("this server was given up for dead; it stops its sandboxes and joins again")
                for callback in self.on_expulsion:
                    callback()
                self.me, joining = replace(self.me, id=new_id("server")), True
            self._renewed_at = began
            return beats

    async def _run(self, work: Callable[[Connection], T]) -> T:
        return await run_on(self._thread, lambda: self._store.write_unordered(work))
