"""Reaches into a sandbox's network. A socket belongs for life to the namespace that it was made in."""

import asyncio
import errno
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakSet

import aiohttp

from innkeep.sandbox.agents import KEEP_ALIVE_SECONDS, agent_client
from innkeep.sandbox.interface import Endpoint
from innkeep.sandbox.namespaces.guest import kernel

# An ordinary user's thread cannot return to the host's network, so this one does nothing else.
_visitor = ThreadPoolExecutor(1, "sandbox-network")
# Each costs the server a descriptor.
MAX_CONNECTIONS = 256


class Network:
    def __init__(self, pid: int) -> None:
        self._namespace: int | None = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        self._accepting: list[asyncio.Task[None]] = []
        self._listeners: list[socket.socket] = []
        self._handshakes: set[asyncio.Task[None]] = set()
        self._connections: WeakSet[socket.socket] = WeakSet()
        self.http = agent_client(
            aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, socket_factory=lambda _: self._socket())
        )

    def listen(self, endpoint: Endpoint) -> None:
        self._listeners.append(listener := self._socket())
        listener.bind(("127.0.0.1", endpoint.port))
        listener.listen(MAX_CONNECTIONS)
        listener.setblocking(False)
        self._accepting.append(asyncio.create_task(self._accept(listener, endpoint)))

    async def close(self) -> None:
        for task in (tasks := [*self._accepting, *self._handshakes]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for listener in self._listeners:
            listener.close()
        await self.http.close()
        if self._namespace is not None:
            os.close(self._namespace)
            self._namespace = None

    async def _accept(self, listener: socket.socket, endpoint: Endpoint) -> None:
        loop = asyncio.get_running_loop()
        while True:
            while sum(connection.fileno() >= 0 for connection in self._connections) >= MAX_CONNECTIONS:
                await asyncio.sleep(0.05)
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.05)  # Out of descriptors, for now.
                continue
            self._connections.add(connection)
            self._handshakes.add(handshake := asyncio.create_task(self._serve(connection, endpoint)))
            handshake.add_done_callback(self._handshakes.discard)

    async def _serve(self, connection: socket.socket, endpoint: Endpoint) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(endpoint.protocol, connection, ssl=endpoint.tls)
        except OSError:
            connection.close()

    def _socket(self) -> socket.socket:
        if self._namespace is None:
            raise OSError(errno.ECONNREFUSED, "the sandbox has ended")
        return _visitor.submit(_socket_in, self._namespace).result()


def _socket_in(namespace: int) -> socket.socket:
    kernel.join_namespace(namespace, kernel.NEW_NETWORK)
    return socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
