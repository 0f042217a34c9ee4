"""Lets the Azure SDKs' async clients share their connections to the platform's storage, and its token.

Agent Framework makes a new client and a new credential for each use of the state store. Each would connect twice, ask
for the same token, and go to a thread twice a request to look for a proxy and a .netrc. azure-core advises sharing a
session against that. It is done only for requests that are answered at once, so none waits behind a slow one.

They go to the token's port, which serves the same routes. It is on the sandbox's own loopback, where TLS hides nothing.
"""

import functools
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from copy import copy
from typing import Any
from urllib.parse import urlsplit

_TRANSPORT_MODULE = "azure.core.pipeline.transport._aiohttp"
_TOKEN_KEPT_SECONDS = 600  # the platform issues it for a day
_MOST_CONNECTIONS = 32  # idle ones count towards the sandbox's limit too


class _SharedSession:
    """For one loop, on the main thread. A loop that is closed by hand never closes it, so one for each would leak."""

    def __init__(self) -> None:
        self._loop = self._session = None
        self._keeper: AsyncIterator[None] | None = None

    async def if_for_this_loop(self) -> Any:
        loop = sys.modules["asyncio"].get_running_loop()
        if self._loop is None and threading.current_thread() is threading.main_thread():
            self._loop, self._keeper = loop, self._keep()
            await anext(self._keeper)
        return self._session if loop is self._loop else None

    async def _keep(self) -> AsyncIterator[None]:
        """A generator, because `asyncio.run` closes those as it ends."""
        aiohttp = sys.modules["aiohttp"]
        options = {"cookie_jar": aiohttp.DummyCookieJar(), "auto_decompress": False}  # as azure-core's own
        try:
            connector = aiohttp.TCPConnector(limit=_MOST_CONNECTIONS)
            async with aiohttp.ClientSession(connector=connector, **options) as self._session:
                yield
        finally:
            self._loop = None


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
    project, identity = os.environ.get("FOUNDRY_PROJECT_ENDPOINT"), os.environ.get("IDENTITY_ENDPOINT")
    if not (transport and project and identity):
        return
    create, send, shared, token = transport.__init__, transport.send, _SharedSession(), _LastToken()
    quick = f"{project}/storage/", identity
    secure, plain = (f"{url.scheme}://{url.netloc}" for url in map(urlsplit, (project, identity)))

    @functools.wraps(create)
    def creating(self: Any, *arguments: Any, **options: Any) -> None:
        create(self, *arguments, **options)
        self._innkeep_shares = options.get("session") is None

    @functools.wraps(send)
    async def sending(self: Any, request: Any, **options: Any) -> Any:
        is_simple = request.url.startswith(quick) and not options.get("stream") and not options.get("proxies")
        if not (is_simple and getattr(self, "_innkeep_shares", False) and (session := await shared.if_for_this_loop())):
            return await send(self, request, **options)

        async def ask() -> Any:
            await self.open()  # a client that has been closed must fail, as it would anywhere else
            borrower, direct = copy(self), copy(request)
            borrower.session = session
            if request.url.startswith(secure):
                direct.url = plain + request.url.removeprefix(secure)
            return await send(borrower, direct, **options)

        return await (token.answer(request, ask) if request.url.startswith(identity) else ask())

    transport.__init__, transport.send = creating, sending
