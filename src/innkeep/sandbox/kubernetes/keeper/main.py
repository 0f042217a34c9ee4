"""Calls the server that made this pod, and does as it asks. When the call ends, so does the pod."""

import asyncio
import os
import signal
import socket
import ssl
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from innkeep.sandbox.kubernetes.keeper import PROTOCOL, fence
from innkeep.sandbox.kubernetes.keeper.command import Command
from innkeep.sandbox.kubernetes.keeper.tunnel import Stream, Tunnel, splice

_DIAL_SECONDS = 20


class Keeper:
    _command: Command

    def __init__(self, tunnel: Tunnel) -> None:
        self._tunnel = tunnel
        self._agent_has_listened = False
        self._listeners: list[asyncio.Server] = []

    async def serve(self, stream: Stream) -> None:
        request = await stream.receive()
        if request["action"] == "connect":
            return await splice(stream, *await self._connect(request["port"], stream))
        try:
            await self._answer(stream, request)
        except OSError as error:
            await stream.send(failure=str(error))

    async def _answer(self, stream: Stream, request: dict[str, Any]) -> None:
        match request["action"]:
            case "run":
                await stream.send(fence=await self._start(request))
                await stream.send(status=await self._command.ended())
            case "output":
                await self._command.copy_output(request["name"], stream)
            case "signal":
                self._command.signal(request["number"])
                await stream.send()
            case _:
                from innkeep.sandbox.kubernetes.keeper import storage

                await storage.serve(stream, request)

    async def _start(self, order: dict[str, Any]) -> str:
        kind = "none" if not order["fenced"] else "namespace" if fence.enter_own_network() else "filter"
        if order["fenced"]:
            fence.hide_from_agent()
        for port in order["ports"]:
            listener = socket.create_server(("127.0.0.1", port), backlog=256)
            # asyncio does not set this for a socket that it is given, and a second write would wait 40 ms for an ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._listeners.append(await asyncio.start_server(partial(self._forward, port), sock=listener, backlog=256))
        self._command = Command(order)
        try:
            self._command.start(filtered=kind == "filter")
        except OSError as error:
            raise OSError(
                f"its runtime allows neither a user namespace nor a seccomp listener ({error.strerror}), so the agent "
                "cannot be fenced in. Use Linux 5.14 or later, or another RuntimeClass"
            ) from None
        return kind

    async def _forward(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), self._tunnel.open() as stream:
            await stream.send(port=port)
            await splice(stream, reader, writer)
        writer.close()

    async def _connect(self, port: int, stream: Stream) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Waiting here for a starting agent takes less from it than the server's polling would."""
        while True:
            try:
                connection = await asyncio.open_connection("127.0.0.1", port)
            except ConnectionRefusedError:
                if self._agent_has_listened or stream.closed.is_set():
                    raise
                await asyncio.sleep(0.01)
            else:
                self._agent_has_listened = True
                return connection


async def _dial() -> Tunnel:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False  # Nothing is trusted but this one certificate.
    tls.load_verify_locations(cadata=os.environ["INNKEEP_CERTIFICATE"])
    host, port = os.environ["INNKEEP_SERVER"].rsplit(":", 1)
    async with asyncio.timeout(_DIAL_SECONDS):
        while True:
            # A new pod's network policy may take a moment to open.
            with suppress(TimeoutError):
                reader, writer = await asyncio.wait_for(asyncio.open_connection(host, int(port), ssl=tls), 5)
                break
    writer.write(os.environ["INNKEEP_TOKEN"].encode() + bytes([PROTOCOL]))
    return Tunnel(reader, writer, dialled=True)


async def _keep() -> None:
    try:
        tunnel = await _dial()
    except OSError as error:
        sys.exit(
            f"It could not call the server at {os.environ['INNKEEP_SERVER']} ({error or 'no answer'}). "
            "Check --kubernetes-address, --kubernetes-port and the network policies."
        )
    tunnel.serve = Keeper(tunnel).serve
    await tunnel.ended
    os._exit(0)


def main() -> None:
    if os.getpid() != 1:
        sys.exit("The keeper must be the first process of its container, since it kills all others.")
    # The agent is not told: the SDK would report a turn that SIGTERM cut short as completed.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    asyncio.run(_keep())
