"""A turn in a sandbox that another server runs. All but the exchange with the agent stays where the request came."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import web

from innkeep.agents.versions import Version
from innkeep.cluster.membership import Member
from innkeep.cluster.peers import PeerLost, Peers
from innkeep.errors import BadGateway, Refusal
from innkeep.identity import Subject
from innkeep.sessions.live import CALL_ID_HEADER, LiveSession, Turn
from innkeep.sessions.records import Session
from innkeep.tasks import Tasks
from innkeep.turns import relay

Wake = Callable[[Session, Version, Subject, Turn | None], Awaitable[LiveSession]]

# How long a turn may wait for the other server's next step. That one may have died, and the sandbox must idle again.
STEP_SECONDS = 60
_OF_ONE_HOP = ("host", "content-length", "transfer-encoding", "connection", "x-innkeep-server")


class RemoteSession(LiveSession):
    """Stands in for the holder's LiveSession for one turn."""

    def __init__(self, session: Session, version: Version, holder: Member, peers: Peers, tasks: Tasks) -> None:
        super().__init__(session, version, None, self._log_at_holder)
        self._holder, self._peers, self._tasks = holder, peers, tasks
        self._answered = False
        self.gone.set()  # the holder has already waited for a dying sandbox, when it reports a failure

    async def request(self, method: str, path: str, **options: Any) -> aiohttp.ClientResponse:
        answer = await self._peers.request(self._holder, method, f"/agent{path}", **options)
        self._answered = True
        return answer

    async def vouch(self, turn: Turn) -> None:
        try:
            await self._peers.call(self._holder, "vouch", call_id=turn.call_id)
        except PeerLost:
            raise _gone() from None

    def settle(self, turn: Turn) -> None:
        if turn.background or not self._answered:
            self._tasks.spawn(self._tell("settle", call_id=turn.call_id))

    def _log_at_holder(self, _: str, message: str) -> None:
        self._tasks.spawn(self._tell("advise", key=self.session.key, message=message))

    async def _tell(self, action: str, **arguments: str) -> None:
        with suppress(Refusal):
            await self._peers.call(self._holder, action, **arguments)


@dataclass
class _Visit:
    live: LiveSession
    turn: Turn
    expiry: asyncio.TimerHandle


class Host:
    """The holder's side."""

    def __init__(self, peers: Peers, live: dict[str, LiveSession], wake_here: Wake, longest_turn: float) -> None:
        self._live, self._wake_here, self._longest_turn = live, wake_here, longest_turn
        self._visits: dict[str, _Visit] = {}
        peers.offer("wake", self._wake)
        peers.route("/agent/{path:.*}", self._exchange)
        peers.offer("vouch", self._vouch)
        peers.offer("settle", self._settle)
        peers.offer("advise", self._advise)

    async def _wake(self, session: Session, version: Version, subject: Subject, turn: Turn | None) -> None:
        live = await self._wake_here(session, version, subject, turn)
        if turn:
            self._visits[turn.call_id] = _Visit(live, turn, _later(self._end_visit, turn.call_id))

    async def _exchange(self, request: web.Request) -> web.StreamResponse:
        if (visit := self._visits.get(call_id := request.headers[CALL_ID_HEADER])) is None:
            raise _gone()
        visit.expiry.cancel()
        response = web.StreamResponse()
        try:
            async with relay.exchange(
                visit.live,
                request.method,
                request.raw_path.removeprefix("/agent"),
                headers={name: value for name, value in request.headers.items() if name.lower() not in _OF_ONE_HOP},
                body=await request.read() or None,
                timeout=self._longest_turn,
            ) as (head, body):
                response = web.StreamResponse(status=head.status, headers=head.headers)
                await response.prepare(request)
                async for chunk in body:
                    await response.write(chunk)
        except (Refusal, ConnectionError):
            if not response.prepared:
                raise
            if request.transport:
                request.transport.close()  # an unfinished body is all that can still tell the other server
        finally:
            if not visit.turn.background:
                visit.live.settle(visit.turn)
            visit.expiry = _later(self._visits.pop, call_id, None)
        return response

    async def _vouch(self, call_id: str) -> None:
        if (visit := self._visits.get(call_id)) is None:
            raise _gone()
        await visit.live.vouch(visit.turn)

    async def _settle(self, call_id: str) -> None:
        self._end_visit(call_id)

    async def _advise(self, key: str, message: str) -> None:
        if live := self._live.get(key):
            live.advise(message)

    def _end_visit(self, call_id: str) -> None:
        if visit := self._visits.pop(call_id, None):
            visit.live.settle(visit.turn)


def _later(callback: Callable[..., object], *arguments: object) -> asyncio.TimerHandle:
    return asyncio.get_running_loop().call_later(STEP_SECONDS, callback, *arguments)


def _gone() -> BadGateway:
    return BadGateway("The server that ran the session stopped before the turn was over.", code="agent_failed")
