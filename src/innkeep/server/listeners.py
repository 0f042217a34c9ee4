"""Puts the applications behind sockets: the public port, and the ports inside each sandbox."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from innkeep.sandbox.interface import Endpoint
from innkeep.server.observing import Observed
from innkeep.sessions.fleet import SHUTDOWN_GRACE_SECONDS
from innkeep.sessions.launcher import PLATFORM_PORT, TOKEN_PORT, Endpoints
from innkeep.sessions.live import LiveSession

# Longer than clients keep an idle connection, so that they close it first and never race with the server.
KEEP_ALIVE_SECONDS = 75

Drain = Callable[[asyncio.Task[None]], Awaitable[None]]


class _HeadWithBody:
    """A transport that sends an answer's head with its body. Written apart, each would wake the client."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head or data[:9] != b"HTTP/1.1 ":
            self._send(data)
        else:
            self._head = data
            asyncio.get_running_loop().call_soon(self._send)

    def close(self) -> None:
        self._send()
        self._transport.close()

    def _send(self, more: bytes = b"") -> None:
        data, self._head = self._head + more, b""
        if data and not self._transport.is_closing():
            self._transport.write(data)


class _Http(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast("asyncio.Transport", _HeadWithBody(transport)))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # After a reset Uvicorn leaves this timer running, and with it the connection's buffers.
        self._unset_keepalive_if_required()


def _config(app: FastAPI, drain_seconds: int | None = None) -> uvicorn.Config:
    config = uvicorn.Config(
        Observed(app),
        http=_Http,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    config.load()
    return config


class PublicServer(uvicorn.Server):
    def __init__(self, app: FastAPI, tls: ssl.SSLContext, drain_seconds: int, drain: Drain) -> None:
        # Uvicorn's own limit only cuts off a client that does not read what it is sent.
        super().__init__(_config(app, drain_seconds + SHUTDOWN_GRACE_SECONDS + 3))
        self.config.ssl, self._drain = tls, drain

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise the signal again when it has drained, before the sandboxes are stopped."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        requests = asyncio.create_task(super().shutdown(sockets))
        draining = asyncio.gather(requests, self._drain(requests))
        while not draining.done() and not self.force_exit:
            # Closing TLS waits for the peer's goodbye, which a client with an idle connection never sends.
            closing = [
                connection.transport
                for connection in self.server_state.connections
                if connection.transport.is_closing() and not connection.transport.get_write_buffer_size()
            ]
            await asyncio.wait([draining], timeout=0.2)
            for transport in closing:
                transport.abort()
        if not draining.cancel():
            draining.result()


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise OSError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port.") from None


def inside_sandboxes(app: FastAPI, tls: ssl.SSLContext) -> Endpoints:
    config = _config(app)

    def endpoints(live: LiveSession) -> Sequence[Endpoint]:
        state = ServerState()

        def protocol() -> asyncio.Protocol:
            return _Http(config, state, {"sandbox": live})

        return [Endpoint(PLATFORM_PORT, protocol, tls), Endpoint(TOKEN_PORT, protocol)]

    return endpoints
