"""What the server asks of the pod's disks. It is imported on first use, which keeps it out of an agent's start."""

import asyncio
import shutil
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from innkeep.errors import Refusal
from innkeep.sandbox.folder import LocalVolume
from innkeep.sandbox.kubernetes.keeper import KIT, LIBRARY, VOLUME, parcels
from innkeep.sandbox.kubernetes.keeper.tunnel import Stream

_SCRATCH = Path("/tmp")


async def serve(stream: Stream, request: dict[str, Any]) -> None:
    try:
        await _serve(stream, request)
    except Refusal as refusal:
        await stream.send(refusal=type(refusal).__name__, **refusal.to_wire()["error"])


async def _serve(stream: Stream, request: dict[str, Any]) -> None:
    volume = LocalVolume(Path(VOLUME))
    files = volume.state if request.get("area") == "state" else volume.home
    match request:
        case {"action": "list", "path": path}:
            await stream.send(entries=[asdict(entry) for entry in await files.list(path)])
        case {"action": "read", "path": path}:
            async with files.read(path) as download:
                await stream.send(size=download.size)
                async for chunk in download.chunks:
                    await stream.write(chunk)
            stream.end()
        case {"action": "write", "path": path}:
            await stream.send(size=await files.write(path, stream.chunks()))
        case {"action": "delete", "path": path, "recursive": recursive}:
            await files.delete(path, recursive=recursive)
            await stream.send()
        case {"action": "measure"}:
            await stream.send(size=await volume.used_bytes())
        case {"action": "exists", "path": path}:
            await stream.send(exists=Path(path).exists())
        case {"action": "unpack", "path": path}:
            await parcels.receive(stream, Path(path), _SCRATCH)
            await stream.send()
        case {"action": "pack", "path": path}:
            await parcels.send(stream, {".": Path(path)}, _SCRATCH)
        case {"action": "shelve", "program": program, "edition": edition, "with_kit": with_kit}:
            await _shelve(stream, Path(LIBRARY, program, edition), with_kit)
            await stream.send()
        case {"action": "unshelve", "program": program}:
            with suppress(FileNotFoundError):
                await asyncio.to_thread(shutil.rmtree, Path(LIBRARY, program))
            await stream.send()


async def _shelve(stream: Stream, place: Path, with_kit: bool) -> None:
    """The folder appears whole. If another server was quicker, its copy stays."""
    place.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=place.parent) as scratch:
        (partial := Path(scratch, "partial")).mkdir()
        await parcels.receive(stream, partial, _SCRATCH)
        if with_kit:
            await asyncio.to_thread(shutil.copytree, KIT, partial / "kit")
        try:
            partial.rename(place)
        except OSError:
            if not place.exists():
                raise
