"""Lets the Azure SDKs' async clients share their connections to the platform, and its token.

Agent Framework makes a new client and a new credential for each use of the state store. Each would connect twice, ask
for the same token, and go to a thread twice a request to look for a proxy and a .netrc. azure-core advises sharing a
session against that, which is done here for the platform's address alone. What is sent and received is unchanged.
"""

import functools
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from copy import copy
from typing import Any
from urllib.parse import urlsplit

_TRANSPORT_MODULE = "azure.core.pipeline.transport._aiohttp"
_TOKEN_KEPT_SECONDS = 600  # the platform issues it for a day


class _Sessions:
    """One for each event loop."""

    def __init__(self) -> None:
        self._open: dict[Any, tuple[Any, AsyncIterator[Any]]] = {}

    async def current(self) -> Any:
        if (loop := sys.modules["asyncio"].get_running_loop()) not in self._open:
            keeper = self._keep(loop)
            self._open[loop] = await anext(keeper), keeper
        return self._open[loop][0]

    async def _keep(self, loop: Any) -> AsyncIterator[Any]:
        """A generator, because a loop closes those as it ends."""
        aiohttp = sys.modules["aiohttp"]
        as_azure_does = {"cookie_jar": aiohttp.DummyCookieJar(), "auto_decompress": False}
        try:
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), **as_azure_does) as session:
                yield session
        finally:
            del self._open[loop]


class _LastToken:
    def __init__(self) -> None:
        self._asked, self._answer, self._until = (), None, 0.0

    async def answer(self, request: Any, ask: Callable[[], Awaitable[Any]]) -> Any:
        asked: Any = request.method, request.url, request.headers.get("x-identity-header")
        if asked == self._asked and time.time() < self._until:
            return self._answer
        answer = await ask()
        if answer.status_code == 200:
            self._asked, self._answer, self._until = asked, answer, time.time() + _TOKEN_KEPT_SECONDS
        return answer


def share_connections() -> None:
    """Call it once the agent's dependencies are imported. Without that transport among them, it does nothing."""
    transport = getattr(sys.modules.get(_TRANSPORT_MODULE), "AioHttpTransport", None)
    if transport is None:
        return
    project, identity = _origin("FOUNDRY_PROJECT_ENDPOINT"), _origin("IDENTITY_ENDPOINT")
    create, send, sessions, token = transport.__init__, transport.send, _Sessions(), _LastToken()

    @functools.wraps(create)
    def creating(self: Any, *arguments: Any, **options: Any) -> None:
        create(self, *arguments, **options)
        self._innkeep_shares = options.get("session") is None

    @functools.wraps(send)
    async def sending(self: Any, request: Any, **options: Any) -> Any:
        if not (getattr(self, "_innkeep_shares", False) and request.url.startswith((project, identity))):
            return await send(self, request, **options)
        await self.open()  # a client that has been closed must fail, as it would anywhere else
        borrower = copy(self)
        borrower.session = await sessions.current()
        ask = functools.partial(send, borrower, request, **options)
        is_token = request.url.startswith(identity) and not options.get("stream")
        return await (token.answer(request, ask) if is_token else ask())

    transport.__init__, transport.send = creating, sending


def _origin(variable: str) -> str:
    return "{}://{}/".format(*urlsplit(os.environ.get(variable, "")))
