"""A user's data as a zip. It is made as it is sent, so no copy lands on the server's disk."""

import asyncio
import io
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from pydantic_core import to_json
from sqlalchemy import select

from innkeep.db import Connection, Database
from innkeep.db.tables.privacy import audit_events
from innkeep.db.tables.sessions import sessions
from innkeep.errors import Invalid, NotFound
from innkeep.privacy import users
from innkeep.privacy.holdings import HOLDINGS
from innkeep.privacy.walk import walk
from innkeep.sandbox.interface import Files, Volumes
from innkeep.sessions import records
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.logs import FLUSH_SECONDS
from innkeep.sessions.records import Access, Session
from innkeep.settings import Settings
from innkeep.wire import Json

# Without `owner_id` and `resource`, which can be about someone else.
_AUDITED = audit_events.c["kind", "action", "reason", "source", "agent", "status", "count", "first_at", "last_at"]


class _Archive(io.RawIOBase):
    """A zip whose bytes are taken away as they are made."""

    def __init__(self) -> None:
        self._made = bytearray()
        self.zip = ZipFile(self, "w")

    def write(self, data: "bytes | bytearray | memoryview") -> int:  # type: ignore[override]
        self._made += data
        return len(data)

    def flush(self) -> None:
        """An abandoned zip flushes as it is collected, perhaps after this has been closed."""

    def take(self) -> bytes:
        made, self._made = bytes(self._made), bytearray()
        return made

    def add(self, name: str, chunks: Iterable[bytes]) -> None:
        with self.zip.open(_member(name), "w", force_zip64=True) as member:
            member.writelines(chunks)

    async def stream(self, name: str, chunks: AsyncIterator[bytes], modified: int = 0) -> AsyncIterator[bytes]:
        with self.zip.open(_member(name, modified), "w", force_zip64=True) as member:
            async for chunk in chunks:
                await asyncio.to_thread(member.write, chunk)
                yield self.take()


class Exports:
    def __init__(self, settings: Settings, database: Database, backend: Volumes, fleet: Fleet) -> None:
        self._settings, self._database, self._backend, self._fleet = settings, database, backend, fleet

    async def archive(self, subject_id: str) -> AsyncIterator[bytes]:
        """A refusal comes now, before the first byte is asked for."""
        archive, inventory, owned = await self._database.read(self._with_rows, subject_id)
        return self._with_files(archive, inventory, owned)

    def _with_rows(self, db: Connection, subject_id: str) -> tuple[_Archive, Json, list[Session]]:
        archive, inventory = _Archive(), users.inventory(db, subject_id, self._settings)
        queries = {holding.kind: holding.rows(subject_id, self._settings) for holding in HOLDINGS}
        queries["audit_events"] = select(*_AUDITED).where(audit_events.c.user_id == subject_id).order_by("seq")
        for kind, query in queries.items():
            rows = db.execute(query.execution_options(yield_per=100))
            archive.add(f"{kind}.jsonl", (to_json(row._asdict()) + b"\n" for row in rows))
        owned = select(sessions).where(sessions.c.owner_id == subject_id, sessions.c.access != Access.SHARED.value)
        return archive, inventory, [records.from_row(row) for row in db.execute(owned)]

    async def _with_files(self, archive: _Archive, inventory: Json, owned: list[Session]) -> AsyncIterator[bytes]:
        skipped: list[str] = []
        await asyncio.sleep(2 * FLUSH_SECONDS)  # what the last turn printed may not be in its log yet
        for session in owned:
            folder, volume = f"sessions/{session.agent_name}/{session.id}", self._backend.volume(session.key)
            log = (b"".join(lines) async for lines in self._fleet.log(session.key, follow=False))
            for part in (
                _folder(archive, f"{folder}/files", volume.home, skipped),
                _folder(archive, f"{folder}/sdk-state", volume.state, skipped),
                archive.stream(f"{folder}/log.jsonl", log),
            ):
                async for piece in part:
                    yield piece
        # An erasure that ran meanwhile must not leave an archive that looks whole.
        await self._database.read(users.get, inventory["id"])
        archive.add(
            "user.json", [to_json({**inventory, "exported_at": int(time.time()), "skipped": skipped}, indent=2)]
        )
        archive.zip.close()
        yield archive.take()


async def _folder(archive: _Archive, name: str, files: Files, skipped: list[str]) -> AsyncIterator[bytes]:
    async for path, entry in walk(files):
        async with AsyncExitStack() as opened:
            try:
                download = await opened.enter_async_context(files.read(path))
            except (Invalid, NotFound):  # a link, a special file, or a name that is not Unicode
                skipped.append(f"{name}/{path}")
                continue
            async for piece in archive.stream(f"{name}/{path}", download.chunks, entry.modified_time):
                yield piece


def _member(name: str, modified: int = 0) -> ZipInfo:
    # A zip's dates run from 1980 to 2107. On Windows a backslash would start a folder, and could lead out.
    date = time.gmtime(modified if 315_532_800 <= modified < 1 << 32 else None)[:6]
    member = ZipInfo(name.replace("\\", "%5C"), date)
    member.compress_type = ZIP_DEFLATED
    return member
