"""A session's log is written where its sandbox runs, so servers that share no folder each have a part of it."""

import heapq
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from aiohttp import web
from pydantic_core import from_json
from sqlalchemy import select

from innkeep.cluster.membership import Member, Membership
from innkeep.cluster.peers import PeerLost, Peers
from innkeep.db import Connection, Database
from innkeep.db.tables.cluster import leases
from innkeep.db.tables.sessions import sessions
from innkeep.sessions.logs import SessionLogs

_KEYS_PER_QUERY = 5000


class SharedLogs:
    def __init__(
        self, logs: SessionLogs, database: Database, membership: Membership, peers: Peers, runs: Callable[[str], bool]
    ) -> None:
        self._logs, self._database, self._membership, self._peers = logs, database, membership, peers
        self._runs_here = runs
        peers.route("/log", self._send)
        peers.offer("remove_log", self._remove_here)

    async def read(self, key: str, *, follow: bool) -> AsyncIterator[list[bytes]]:
        """The holder's part, with the other parts merged in by time."""
        everyone = [self._membership.me, *await self._membership.others()]
        holder_id = await self._database.read(lambda db: db.scalar(select(leases.c.server_id).filter_by(name=key)))
        holder = next((member for member in everyone if member.id == holder_id), everyone[0])
        earlier: list[bytes] = []
        for member in _one_per_folder(everyone, but=holder):
            earlier += [line async for lines in self._folders_part(member, everyone, key) for line in lines]
        waiting = deque(sorted(earlier, key=_time))
        async for lines in self._folders_part(holder, everyone, key, follow=follow):
            due = []
            while waiting and _time(waiting[0]) <= _time(lines[-1]):
                due.append(waiting.popleft())
            yield list(heapq.merge(due, lines, key=_time))
        if waiting:
            yield list(waiting)

    async def remove(self, key: str) -> None:
        elsewhere = _one_per_folder(await self._membership.others(), but=self._membership.me)
        await self._peers.tell(elsewhere, "remove_log", key=key)

    async def catch_up(self) -> None:
        """Remove the logs of sessions that were deleted while this server was away."""

        def living(db: Connection, keys: list[str]) -> set[str]:
            return set(db.scalars(select(sessions.c.key).where(sessions.c.key.in_(keys))))

        stored = list({path.name.partition(".")[0] for path in self._logs.folder.glob("*.jsonl")})
        for start in range(0, len(stored), _KEYS_PER_QUERY):
            keys = stored[start : start + _KEYS_PER_QUERY]
            for key in set(keys) - await self._database.read(living, keys):
                self._logs.remove(key)

    async def _folders_part(
        self, first: Member, everyone: list[Member], key: str, *, follow: bool = False
    ) -> AsyncIterator[list[bytes]]:
        """A server that has just died sends nothing, and one that shares its folder then stands in."""
        for member in (first, *(each for each in everyone if each.log_folder == first.log_folder and each != first)):
            sent = False
            async for lines in self._part(member, key, follow=follow):
                sent = True
                yield lines
            if sent:
                return

    async def _part(self, member: Member, key: str, *, follow: bool) -> AsyncIterator[list[bytes]]:
        if member.id == self._membership.me.id:
            async for lines in self._logs.follow(key, lambda: follow and self._runs_here(key)):
                yield lines
            return
        with suppress(PeerLost):
            async with self._peers.stream(member, "log", key=key, follow=follow) as body:
                rest = b""
                async for chunk in body.iter_any():
                    *whole, rest = (rest + chunk).split(b"\n")
                    if whole:
                        yield [line + b"\n" for line in whole]

    async def _send(self, request: web.Request) -> web.StreamResponse:
        asked, response = from_json(await request.read()), web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            async for lines in self._part(self._membership.me, asked["key"], follow=asked["follow"]):
                await response.write(b"".join(lines))
        return response

    async def _remove_here(self, key: str) -> None:
        self._logs.remove(key)


def _one_per_folder(members: list[Member], *, but: Member) -> list[Member]:
    return list({member.log_folder: member for member in members if member.log_folder != but.log_folder}.values())


def _time(line: bytes) -> bytes:
    """A line starts with its timestamp, in a form that sorts."""
    return line.partition(b",")[0]
