"""Programs, on a claim that every pod mounts read-only. Each is copied there once, so a start copies nothing."""

import asyncio
import json
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from innkeep.sandbox.interface import CODE, DEPENDENCIES, EXTRAS, Program, SandboxError
from innkeep.sandbox.kubernetes import images, specs
from innkeep.sandbox.kubernetes.api import CLAIM
from innkeep.sandbox.kubernetes.images import PinnedImage
from innkeep.sandbox.kubernetes.keeper import KIT, LIBRARY, PROTOCOL, parcels
from innkeep.sandbox.kubernetes.pod import answer
from innkeep.sandbox.kubernetes.pods import Pods
from innkeep.sandbox.kubernetes.specs import PROGRAMS_CLAIM, Mount, Plan
from innkeep.settings import Settings
from innkeep.wire import Json


@dataclass(frozen=True)
class Shelved:
    mounts: dict[str, Mount]
    image: PinnedImage | None


class Library:
    """ConfigMaps record what is on the claim, and each image's entry point, for all servers."""

    def __init__(self, pods: Pods, settings: Settings) -> None:
        self._pods, self._settings, self._runtime_image = pods, settings, settings.kubernetes_image
        self._known: dict[str, dict[str, Shelved]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def provide(self, program: Program) -> Shelved:
        """A program has a new edition when the server's image changes, or a file that it is lent, such as the CA."""
        try:
            contents = await asyncio.to_thread(_fingerprint, program)
            async with self._locks.setdefault(program.id, asyncio.Lock()):
                editions = self._known.setdefault(program.id, {})
                if contents not in editions:
                    editions[contents] = await self._shelve(program, contents)
                return editions[contents]
        except OSError as error:
            raise SandboxError(f"The version's files cannot be read ({error}). Deploy it again.") from None

    async def has(self, program: Program) -> bool:
        contents = await asyncio.to_thread(_fingerprint, program)
        if contents in self._known.get(program.id, {}):
            return True
        return bool(await (await self._pods.api()).get("config_map", _record(await self._edition(program, contents))))

    def forget(self, program_id: str) -> None:
        self._known.pop(program_id, None)

    async def records(self) -> AsyncIterator[list[Json]]:
        async for page in (await self._pods.api()).list("config_map", self._pods.specs.ours):
            yield page

    async def remove(self, records: Sequence[Json]) -> None:
        async with self._pods.helper(_librarian()) as pod:
            for record in records:
                await pod.ask("unshelve", program=specs.digest(program_of(record)))
                await (await self._pods.api()).delete("config_map", record)

    async def _edition(self, program: Program, contents: str) -> str:
        api = await self._pods.api()
        if not (claim := await api.get(CLAIM, PROGRAMS_CLAIM)):
            raise SandboxError(f"The namespace {api.namespace} has no claim {PROGRAMS_CLAIM}. Apply deploy/base.")
        return specs.digest(program.id, contents, self._runtime_image, PROTOCOL, claim["metadata"]["uid"])

    async def _shelve(self, program: Program, contents: str) -> Shelved:
        api, shelf, edition = await self._pods.api(), specs.digest(program.id), await self._edition(program, contents)
        image = await self._pin(program.id, program.image) if program.image else None
        sources = {} if image else {CODE: program.folder / "app", DEPENDENCIES: program.folder / "venv"}
        with tempfile.TemporaryDirectory(dir=self._pods.scratch) as extras:
            sources |= await asyncio.to_thread(_gather, program.mounts, Path(extras))
            if not await api.get("config_map", record := _record(edition)):
                await self._copy(program, shelf, edition, {specs.digest(path): each for path, each in sources.items()})
                await api.create("config_map", self._pods.specs.record(record, program.id, {}))
        names = {path: specs.digest(path) for path in sources} | ({KIT: "kit"} if image else {})
        mounts = {path: Mount(PROGRAMS_CLAIM, f"{shelf}/{edition}/{name}", True) for path, name in names.items()}
        return Shelved(mounts, image)

    async def _copy(self, program: Program, shelf: str, edition: str, sources: dict[str, Path]) -> None:
        async with self._pods.helper(_librarian()) as pod:
            if not program.image and not (await pod.ask("exists", path=str(program.python / "bin"))).get("exists"):
                raise SandboxError(
                    f"The image {self._runtime_image} has no Python at {program.python}, which this version was built "
                    "for. Set --kubernetes-image to the image that the server runs in."
                )
            async with pod.request("shelve", program=shelf, edition=edition, with_kit=bool(program.image)) as stream:
                await parcels.send(stream, sources, self._pods.scratch)
                await answer(stream)

    async def _pin(self, program_id: str, name: str) -> PinnedImage:
        """The first server to look decides, for the version's life."""
        api, record = await self._pods.api(), f"image-{specs.digest(program_id)}"
        while not (found := await api.get("config_map", record)):
            data = {"image": json.dumps(asdict(await images.look_up(name, self._settings)))}
            await api.create("config_map", self._pods.specs.record(record, program_id, data))
        return PinnedImage(**json.loads(found["data"]["image"]))


def program_of(record: Json) -> str:
    return str(record["metadata"]["annotations"][specs.PROGRAM_ID])


def _record(edition: str) -> str:
    return f"program-{edition}"


def _librarian() -> Plan:
    return Plan(f"library-{uuid.uuid4().hex}", "library", {LIBRARY: Mount(PROGRAMS_CLAIM)})


def _gather(mounts: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    """The same mounts, with the extras as one folder. Each mount adds milliseconds to a pod's start."""
    gathered = {}
    for path, source in mounts.items():
        if Path(path).is_relative_to(EXTRAS):
            (copy := folder / Path(path).relative_to(EXTRAS)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
            gathered[EXTRAS] = folder
        else:
            gathered[path] = source
    return gathered


def _fingerprint(program: Program) -> str:
    lent = {path: source.is_file() and source.read_bytes() for path, source in sorted(program.mounts.items())}
    return specs.digest(lent, EXTRAS)  # an edition that has the extras as separate files cannot be mounted
