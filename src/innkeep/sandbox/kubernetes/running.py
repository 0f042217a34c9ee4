"""A command in a pod, and the sandbox that is built around one."""

import asyncio
import signal
import socket
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Self

import aiohttp

from innkeep.sandbox.agents import KEEP_ALIVE_SECONDS, agent_client, describe_exit
from innkeep.sandbox.interface import AGENT_PORT, Endpoint, Log, LogStream
from innkeep.sandbox.kubernetes.keeper.tunnel import Stream, splice
from innkeep.sandbox.kubernetes.pod import NUMBER, Pod, answer, checked
from innkeep.sandbox.kubernetes.pods import Pods
from innkeep.sandbox.kubernetes.volumes import PodVolume
from innkeep.sandbox.output import Lines
from innkeep.tasks import Tasks

_KILL_SECONDS = 10


@dataclass(frozen=True)
class Order:
    command: Sequence[str]
    environment: Mapping[str, str]
    workdir: str
    fenced: bool = True
    ports: Sequence[int] = ()
    processes: int = 0


class Process:
    def __init__(self, pod: Pod, stream: Stream, fence: str, log: Log) -> None:
        self._pod, self.fence = pod, fence
        self.status = asyncio.create_task(self._watch(stream, log))
        """Its exit status or minus its signal, once its output is logged. None if the pod was lost."""

    @classmethod
    async def start(cls, pod: Pod, order: Order, log: Log) -> Self:
        stream, pod.runs_command = pod.tunnel.open(), True
        await stream.send(action="run", **asdict(order))
        return cls(pod, stream, str((await answer(stream)).get("fence")), log)

    async def signal(self, number: int) -> None:
        with suppress(OSError), self._pod.tunnel.open() as stream:
            await stream.send(action="signal", number=number)

    async def _watch(self, stream: Stream, log: Log) -> int | None:
        await asyncio.gather(self._log("stdout", log), self._log("stderr", log))
        with stream, suppress(OSError):
            status = checked(await stream.receive(), "status", NUMBER)
            self._pod.runs_command = False
            return status
        return None

    async def _log(self, name: LogStream, log: Log) -> None:
        lines = Lines(name, log)
        with suppress(OSError):
            async with self._pod.request("output", name=name) as stream:
                async for data in stream.chunks():
                    lines.feed(data)
                    if lines.flooded:
                        await asyncio.sleep(0.001)
        lines.close()


class PodSandbox:
    def __init__(self, pods: Pods, volume: PodVolume, pod: Pod, endpoints: Sequence[Endpoint]) -> None:
        self._pods, self._volume, self._pod = pods, volume, pod
        self._endpoints = {endpoint.port: endpoint for endpoint in endpoints}
        self._connections = Tasks()
        self._path = pods.scratch / uuid.uuid4().hex[:16]
        self._killed = False
        pod.tunnel.serve = self._serve_endpoint

    async def begin(self, order: Order, log: Log) -> None:
        self._process = await Process.start(self._pod, order, log)
        # The HTTP client needs a socket to dial. This one is in a folder that only the server may enter.
        self._door = await asyncio.start_unix_server(self._accept, self._path, backlog=1024)
        self.http = agent_client(aiohttp.UnixConnector(str(self._path), limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS))
        self.ended = asyncio.create_task(self._watch())

    async def wait(self) -> str:
        return await asyncio.shield(self.ended)

    async def stop(self, grace_seconds: float) -> None:
        try:
            if grace_seconds:
                await self._process.signal(signal.SIGTERM)
                await asyncio.wait([self._process.status], timeout=grace_seconds)
            self._killed = not self._process.status.done()
            await self._process.signal(signal.SIGKILL)
            await asyncio.wait([self._process.status], timeout=_KILL_SECONDS)
        finally:
            if not self._process.status.done():
                self._pod.tunnel.close()
        await self.wait()

    async def _watch(self) -> str:
        try:
            status = await self._process.status
            if self._killed and status in (None, -signal.SIGKILL):
                return "was killed"
            return await self._pods.fate(self._pod) if status is None else describe_exit(status)
        finally:
            self._door.close()
            self._path.unlink(missing_ok=True)
            await self._volume.vacate(self._pod)
            await self._connections.close()
            await self.http.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def connect() -> None:
            with suppress(OSError):
                async with self._pod.request("connect", port=AGENT_PORT) as stream:
                    await splice(stream, reader, writer)

        self._connections.spawn(connect()).add_done_callback(lambda _: writer.close())

    async def _serve_endpoint(self, stream: Stream) -> None:
        if not (endpoint := self._endpoints.get(checked(await stream.receive(most=64), "port", NUMBER))):
            return
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        self._connections.spawn(_hand_over(theirs, endpoint))
        await splice(stream, reader, writer)


async def _hand_over(connection: socket.socket, endpoint: Endpoint) -> None:
    try:
        await asyncio.get_running_loop().connect_accepted_socket(endpoint.protocol, connection, ssl=endpoint.tls)
    except OSError:
        connection.close()
