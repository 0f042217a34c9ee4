"""Sends a Reply to a client, and passes the client's hanging up back to its source."""

import asyncio
from contextlib import AbstractAsyncContextManager
from contextvars import copy_context

from fastapi import Response
from starlette.types import Message, Receive, Scope, Send

from innkeep.errors import Refusal
from innkeep.wire import Reply


class Relayed(Response):
    """The source is entered only when the response is sent, and is always left, by cancellation if need be."""

    def __init__(self, source: AbstractAsyncContextManager[Reply]) -> None:
        super().__init__()
        self._source = source
        self._context = copy_context()  # the route's, with its patience for a database that is away

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        relaying = asyncio.create_task(self._relay(send), context=self._context)
        hanging_up = asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait((relaying, hanging_up), return_when=asyncio.FIRST_COMPLETED)
        finally:
            hanging_up.cancel()
            if relaying.cancel():
                await asyncio.wait([relaying])
        if not relaying.cancelled():
            relaying.result()

    async def _relay(self, send: Send) -> None:
        begun = False
        try:
            async with self._source as reply:
                if not isinstance(reply.body, bytes):
                    await send(_start(reply))
                    begun = True
                    async for chunk in reply.body:
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except Refusal:
            if begun:
                return  # an unfinished body is all that can still tell the client
            raise
        if not begun:
            await send(_start(reply))
        await send({"type": "http.response.body", "body": b"" if begun else reply.body})


def _start(reply: Reply) -> Message:
    headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
    if isinstance(reply.body, bytes):
        headers.append((b"content-length", b"%d" % len(reply.body)))
    return {"type": "http.response.start", "status": reply.status, "headers": headers}


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
