"""Sessions' files, for a back end that can reach a volume only from the server that holds its session."""

import asyncio
import json
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import aiohttp
from aiohttp import web
from pydantic_core import to_json

from innkeep.cluster.fleet import SharedFleet
from innkeep.cluster.leases import Leases
from innkeep.cluster.membership import Member
from innkeep.cluster.peers import PeerLost, Peers
from innkeep.errors import Unavailable
from innkeep.sandbox.interface import Download, Entry, Files, Volume

_REQUEST_HEADER, _SIZE_HEADER = "x-innkeep-files", "x-innkeep-size"


class LingeringVolume(Volume, Protocol):
    @property
    def lingering(self) -> asyncio.Future[None] | None:
        """Done when this server has let go of what it started in order to reach an idle session's files."""


class LingeringVolumes(Protocol):
    def volume(self, name: str) -> LingeringVolume: ...


class HeldVolumes:
    def __init__(self, local: LingeringVolumes, fleet: SharedFleet, leases: Leases, peers: Peers) -> None:
        self._local, self._fleet, self._leases, self._peers = local, fleet, leases, peers
        peers.route("/files", self._serve)

    def volume(self, name: str) -> Volume:
        return _Volume(self._local.volume(name), _Files(self, name, "home"), _Files(self, name, "state"))

    @asynccontextmanager
    async def reach(self, key: str, area: str) -> AsyncIterator[Files]:
        async with self._holder(key) as holder:
            yield _RemoteFiles(self._peers, holder, key, area) if holder else self._here(key, area)

    @asynccontextmanager
    async def _holder(self, key: str) -> AsyncIterator[Member | None]:
        """The lease stays with the lingering pod, or the next server to be asked would replace that pod."""
        async with self._fleet.holder(key) as holder:
            try:
                yield holder
            finally:
                if not holder and (lingering := self._local.volume(key).lingering):
                    self._leases.prolong(key, lingering)

    def _here(self, key: str, area: str) -> Files:
        return self._local.volume(key).home if area == "home" else self._local.volume(key).state

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        asked = json.loads(request.headers[_REQUEST_HEADER])
        async with self._holder(asked["key"]) as holder:
            if holder:
                raise Unavailable("The session has just moved to another server. Try again.")
            files, path = self._here(asked["key"], asked["area"]), asked["path"]
            match asked["action"]:
                case "list":
                    return web.Response(body=to_json(await files.list(path)))
                case "write":
                    return web.Response(body=to_json(await files.write(path, request.content.iter_any())))
                case "delete":
                    await files.delete(path, recursive=asked["recursive"])
                    return web.Response()
            async with files.read(path) as download:
                await (response := web.StreamResponse(headers={_SIZE_HEADER: str(download.size)})).prepare(request)
                try:
                    async for chunk in download.chunks:
                        await response.write(chunk)
                except OSError:
                    if request.transport:  # or the file would seem to end here
                        request.transport.abort()
                return response


@dataclass(frozen=True)
class _Volume:
    local: Volume
    home: Files
    state: Files

    async def used_bytes(self) -> int:
        return await self.local.used_bytes()

    async def destroy(self) -> None:
        await self.local.destroy()


@dataclass(frozen=True)
class _Files:
    volumes: HeldVolumes
    key: str
    area: str

    async def list(self, path: str) -> Sequence[Entry]:
        async with self.volumes.reach(self.key, self.area) as files:
            return await files.list(path)

    @asynccontextmanager
    async def read(self, path: str) -> AsyncIterator[Download]:
        async with self.volumes.reach(self.key, self.area) as files, files.read(path) as download:
            yield download

    async def write(self, path: str, chunks: AsyncIterable[bytes]) -> int:
        async with self.volumes.reach(self.key, self.area) as files:
            return await files.write(path, chunks)

    async def delete(self, path: str, *, recursive: bool) -> None:
        async with self.volumes.reach(self.key, self.area) as files:
            await files.delete(path, recursive=recursive)


@dataclass(frozen=True)
class _RemoteFiles:
    peers: Peers
    holder: Member
    key: str
    area: str

    async def list(self, path: str) -> Sequence[Entry]:
        async with self._ask("list", path) as answer:
            return [Entry(**entry) for entry in json.loads(await answer.read())]

    @asynccontextmanager
    async def read(self, path: str) -> AsyncIterator[Download]:
        async with self._ask("read", path) as answer:
            yield Download(int(answer.headers[_SIZE_HEADER]), answer.content.iter_any())

    async def write(self, path: str, chunks: AsyncIterable[bytes]) -> int:
        failures: list[Exception] = []

        async def watched() -> AsyncIterator[bytes]:
            """The HTTP client would report a refused upload as a lost connection."""
            try:
                async for chunk in chunks:
                    yield chunk
            except Exception as failure:
                failures.append(failure)
                raise

        try:
            async with self._ask("write", path, watched()) as answer:
                return int(await answer.read())
        except PeerLost as lost:
            raise failures[0] if failures else lost from None

    async def delete(self, path: str, *, recursive: bool) -> None:
        async with self._ask("delete", path, recursive=recursive):
            pass

    @asynccontextmanager
    async def _ask(
        self, action: str, path: str, body: Any = None, **more: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        asked = {
            _REQUEST_HEADER: json.dumps({"action": action, "key": self.key, "area": self.area, "path": path, **more})
        }
        try:
            async with await self.peers.request(self.holder, "POST", "/files", headers=asked, data=body) as answer:
                answer.raise_for_status()
                yield answer
        except aiohttp.ClientError:
            raise PeerLost from None
