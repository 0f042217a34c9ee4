"""Calls between servers, over TLS that authenticates both ends."""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import validate_call
from pydantic_core import from_json, to_json
from yarl import URL

from innkeep import errors
from innkeep.cluster.membership import BEAT_SECONDS, SILENCE_SECONDS, Member, Membership
from innkeep.errors import Refusal, Unavailable
from innkeep.wire import MAX_BODY_BYTES

# Longer than it takes to expel a server that has died.
PATIENCE_SECONDS = 2 * SILENCE_SECONDS + 2
REFUSAL_HEADER = "x-innkeep-refusal"
_ADDRESSEE_HEADER = "x-innkeep-server"


class PeerLost(Unavailable):
    def __init__(self) -> None:
        super().__init__("Another server, which this request needs, is not answering. Try again shortly.")


class Peers:
    def __init__(self, membership: Membership, calling: ssl.SSLContext, listening: ssl.SSLContext) -> None:
        self._membership, self._calling, self._listening = membership, calling, listening
        self._clients: dict[str, tuple[aiohttp.ClientSession, float]] = {}
        self._app = web.Application(middlewares=[self._answer], client_max_size=2 * MAX_BODY_BYTES)
        self._runner: web.AppRunner | None = None

    def route(self, path: str, handler: Handler) -> None:
        self._app.router.add_route("*", path, handler)

    def offer(self, action: str, procedure: Callable[..., Awaitable[Any]]) -> None:
        """Let other servers `call` a procedure. Its annotations turn the JSON back into its arguments."""
        checked = validate_call(config={"arbitrary_types_allowed": True})(procedure)

        async def handler(request: web.Request) -> web.Response:
            return web.Response(body=to_json(await checked(**from_json(await request.read()))))

        self.route(f"/{action}", handler)

    async def listen(self, listener: socket.socket) -> None:
        self._runner = web.AppRunner(
            self._app,
            access_log=None,
            handler_cancellation=True,
            auto_decompress=False,
            shutdown_timeout=BEAT_SECONDS,
            max_line_size=1 << 17,
            max_field_size=1 << 17,
        )
        await self._runner.setup()
        await web.SockSite(self._runner, listener, ssl_context=self._listening, backlog=2048).start()

    async def stop_listening(self) -> None:
        if runner := self._runner:
            self._runner = None
            await runner.cleanup()

    async def request(self, member: Member, method: str, path: str, **options: Any) -> aiohttp.ClientResponse:
        """A refusal by the other server is raised here."""
        answer = await self._client(member).request(method, path, **options)
        if REFUSAL_HEADER in answer.headers:
            raise _refusal(from_json(await answer.read()))
        return answer

    @asynccontextmanager
    async def stream(self, member: Member, action: str, **arguments: Any) -> AsyncIterator[aiohttp.StreamReader]:
        try:
            async with await self.request(member, "POST", f"/{action}", data=to_json(arguments)) as answer:
                answer.raise_for_status()
                yield answer.content
        except (aiohttp.ClientError, OSError):
            raise PeerLost from None

    async def call(self, member: Member, action: str, **arguments: Any) -> Any:
        async with self.stream(member, action, **arguments) as body:
            return from_json(await body.read())

    async def tell(self, members: Iterable[Member], action: str, **arguments: Any) -> None:
        """Return once each has acted or has been expelled. One that comes back catches up from the database."""

        async def tell_one(member: Member) -> None:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while time.monotonic() < deadline:
                with suppress(PeerLost):
                    await self.call(member, action, **arguments)
                    return
                if member not in await self._membership.others():
                    return
                await asyncio.sleep(BEAT_SECONDS)
            raise PeerLost

        await asyncio.gather(*map(tell_one, members))

    async def hang_up(self, *, but: Iterable[str] = (), known_before: float = float("inf")) -> None:
        """This ends calls to a server that is paused, and would never answer them."""
        for server_id in self._clients.keys() - set(but):
            client, known_at = self._clients[server_id]
            if known_at < known_before:
                del self._clients[server_id]
                await client.close()

    def _client(self, member: Member) -> aiohttp.ClientSession:
        if member.id not in self._clients:
            client = aiohttp.ClientSession(
                URL.build(scheme="https", host=member.host, port=member.port),
                connector=aiohttp.TCPConnector(ssl=self._calling, limit=0),
                headers={_ADDRESSEE_HEADER: member.id},
                timeout=aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                skip_auto_headers=("accept", "content-type", "user-agent"),
            )
            self._clients[member.id] = client, time.monotonic()
        return self._clients[member.id][0]

    @web.middleware
    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.headers.get(_ADDRESSEE_HEADER) != self._membership.me.id:
                raise PeerLost  # it was meant for an earlier server at this address
            return await handler(request)
        except Refusal as refusal:
            fields = {name: getattr(refusal, name) for name in ("message", "code", "param", "headers", "details")}
            kind = next(
                kind for kind in type(refusal).__mro__ if kind is PeerLost or kind.__module__ == errors.__name__
            )
            body = to_json({"kind": kind.__name__, "status": refusal.status, **fields})
            return web.Response(status=refusal.status, body=body, headers={REFUSAL_HEADER: "1"})


def _refusal(fields: dict[str, Any]) -> Refusal:
    kind = fields.pop("kind")
    if kind == PeerLost.__name__:
        return PeerLost()
    refusal: Refusal = getattr(errors, kind)(fields["message"])
    vars(refusal).update(fields)
    return refusal
