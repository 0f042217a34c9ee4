"""A session's claim, and the one pod through which it is reached: the sandbox, or a small one while it is idle."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from innkeep.errors import Refusal, Unavailable
from innkeep.sandbox.folder import LocalFiles
from innkeep.sandbox.interface import Download, Entry, SandboxError
from innkeep.sandbox.kubernetes import specs
from innkeep.sandbox.kubernetes.api import CLAIM
from innkeep.sandbox.kubernetes.keeper import VOLUME
from innkeep.sandbox.kubernetes.keeper.tunnel import Stream
from innkeep.sandbox.kubernetes.pod import NUMBER, Pod, answer, checked
from innkeep.sandbox.kubernetes.pods import Pods
from innkeep.sandbox.kubernetes.specs import Mount, Plan
from innkeep.tasks import Tasks

LINGER_SECONDS = 15
# How long transfers may hold up a session's start or stop.
TRANSFER_SECONDS = 30
_MEASURE_SECONDS = 5
_DELETION_SECONDS = 60
_WORTH_NOTING_BYTES = 1 << 20
_ENTRIES = TypeAdapter(list[Entry])
# It answers for a claim that does not exist, just as an unused volume does.
_NOTHING = LocalFiles(Path("/proc/self/no-volume/home"))


@dataclass
class _Visit:
    """A pod, and the requests that are using it."""

    pod: Pod
    users: int = 0
    unused: asyncio.Event = field(default_factory=asyncio.Event)
    uses: int = 0
    lingering: asyncio.Task[None] | None = None
    noted_bytes: int = 0


class PodVolume:
    def __init__(self, name: str, pods: Pods, tasks: Tasks) -> None:
        self._name, self._pods, self._tasks = name, pods, tasks
        self.claim = f"session-{specs.digest(name)}"
        self._changing = asyncio.Lock()
        self._visit: _Visit | None = None

    @property
    def home(self) -> "PodFiles":
        return PodFiles(self, "home")

    @property
    def state(self) -> "PodFiles":
        return PodFiles(self, "state")

    @property
    def lingering(self) -> asyncio.Task[None] | None:
        return self._visit.lingering if self._visit else None

    def plan(self, role: specs.Role, mounts: dict[str, Mount], **more: Any) -> Plan:
        return Plan(self.claim, role, {VOLUME: Mount(self.claim), **mounts}, user=specs.user_of(self._name), **more)

    @asynccontextmanager
    async def occupy(self, plan: Plan) -> AsyncIterator[Pod]:
        """Give the volume to a sandbox's pod, which file requests share once the block has ended."""
        async with self._changing:
            await self._leave(TRANSFER_SECONDS)
            await self._create_claim()
            pod = await self._pods.open(plan)
            try:
                yield pod
            except BaseException:
                await self._pods.close(pod)
                raise
            self._visit = _Visit(pod)

    async def vacate(self, pod: Pod | None = None, *, patience: float = TRANSFER_SECONDS) -> None:
        async with self._changing:
            if self._visit and pod in (None, self._visit.pod):
                await self._leave(patience)

    @asynccontextmanager
    async def reach(self, *, create: bool) -> AsyncIterator[Pod | None]:
        """None if there is no claim, and none is to be made."""
        with _as_unavailable():
            async with self._changing:
                if not (self._visit and self._visit.pod.tunnel.alive):
                    await self._start_visit(create)
            if (visit := self._visit) is None:
                yield None
                return
            visit.users += 1
            visit.uses += 1
            visit.unused.clear()
            try:
                yield visit.pod
            finally:
                visit.users -= 1
                if not visit.users:
                    visit.unused.set()

    async def used_bytes(self) -> int:
        """An idle volume cannot change, so it is not worth a pod: its last one noted the size."""
        with _as_unavailable():
            if (visit := self._visit) and visit.pod.tunnel.alive:
                if abs((used := await _measure(visit.pod)) - visit.noted_bytes) >= _WORTH_NOTING_BYTES:
                    await self._note(visit, used)  # the pod may be killed before it can be asked again
                return used
            claim = await (await self._pods.api()).get(CLAIM, self.claim)
            return int(claim["metadata"]["annotations"].get(specs.USED_BYTES, 0)) if claim else 0

    async def destroy(self) -> None:
        with _as_unavailable():
            async with self._changing:
                await self._leave(0)
                api = await self._pods.api()
                if claim := await api.get(CLAIM, self.claim):
                    await self._pods.evict(self.claim)
                    await api.remove(CLAIM, claim, _DELETION_SECONDS)

    async def _note(self, visit: _Visit, used: int) -> None:
        await (await self._pods.api()).annotate(CLAIM, self.claim, {specs.USED_BYTES: str(used)})
        visit.noted_bytes = used

    async def _create_claim(self) -> None:
        await (await self._pods.api()).create(CLAIM, self._pods.specs.claim(self.claim, self._name))

    async def _start_visit(self, create: bool) -> None:
        await self._leave(0)
        if create:
            await self._create_claim()
        elif not await (await self._pods.api()).get(CLAIM, self.claim):
            return
        self._visit = _Visit(await self._pods.open(self.plan("files", {})))
        self._visit.lingering = self._tasks.spawn(self._linger(self._visit))

    async def _linger(self, visit: _Visit) -> None:
        """Requests for files come in runs, so their pod waits a little for the next."""
        uses = -1
        while not visit.pod.tunnel.ended.done() and (visit.users or visit.uses != uses):
            uses = visit.uses
            await asyncio.wait([visit.pod.tunnel.ended], timeout=LINGER_SECONDS)
        await self.vacate(visit.pod)

    async def _leave(self, patience: float) -> None:
        if (visit := self._visit) is None:
            return
        try:
            with suppress(OSError, SandboxError, Refusal):
                if visit.users:
                    await asyncio.wait_for(visit.unused.wait(), patience)
                if patience:
                    await self._note(visit, await _measure(visit.pod))
        finally:
            self._visit = None
            await self._pods.close(visit.pod)


class PodFiles:
    def __init__(self, volume: PodVolume, area: Literal["home", "state"]) -> None:
        self._volume, self._area = volume, area

    async def list(self, path: str) -> Sequence[Entry]:
        async with self._volume.reach(create=False) as pod:
            if pod is None:
                return await _NOTHING.list(path)
            return checked(await pod.ask("list", area=self._area, path=path), "entries", _ENTRIES)

    @asynccontextmanager
    async def read(self, path: str) -> AsyncIterator[Download]:
        async with self._volume.reach(create=False) as pod:
            if pod is None:
                async with _NOTHING.read(path) as download:
                    yield download
                return
            async with pod.request("read", area=self._area, path=path) as stream:
                size = checked(await answer(stream), "size", NUMBER)
                yield Download(size, _at_most(stream, size))

    async def write(self, path: str, chunks: AsyncIterable[bytes]) -> int:
        async with self._volume.reach(create=True) as pod:
            assert pod
            async with pod.request("write", area=self._area, path=path) as stream:
                async for chunk in chunks:
                    try:
                        await stream.write(chunk)
                    except ConnectionError:
                        break  # The keeper has refused, and its answer says why.
                else:
                    stream.end()
                return checked(await answer(stream), "size", NUMBER)

    async def delete(self, path: str, *, recursive: bool) -> None:
        async with self._volume.reach(create=False) as pod:
            if pod is None:
                await _NOTHING.delete(path, recursive=recursive)
            else:
                await pod.ask("delete", area=self._area, path=path, recursive=recursive)


class PodVolumes:
    """There is one object for a volume while anything uses it."""

    def __init__(self, pods: Pods) -> None:
        self._pods, self._tasks = pods, Tasks()
        self._in_use: WeakValueDictionary[str, PodVolume] = WeakValueDictionary()

    def __getitem__(self, name: str) -> PodVolume:
        return self._in_use.setdefault(name, PodVolume(name, self._pods, self._tasks))

    async def names(self) -> AsyncIterator[list[str]]:
        async for page in (await self._pods.api()).list(CLAIM, self._pods.specs.ours):
            yield [claim["metadata"]["annotations"][specs.VOLUME_NAME] for claim in page]

    async def close(self) -> None:
        await asyncio.gather(*(volume.vacate(patience=1) for volume in self._in_use.values()))
        await self._tasks.close()


async def _measure(pod: Pod) -> int:
    return checked(await asyncio.wait_for(pod.ask("measure"), _MEASURE_SECONDS), "size", NUMBER)


async def _at_most(stream: Stream, size: int) -> AsyncIterator[bytes]:
    while size > 0 and (chunk := await stream.read(size)):
        size -= len(chunk)
        yield chunk


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        raise Unavailable(f"The session's files cannot be reached. {error}") from None
    except (ConnectionError, TimeoutError):
        raise Unavailable("The pod that holds the session's files went away. Try again.") from None
