"""Sends folders through a tunnel. What arrives may have been packed by a stranger's build script."""

import asyncio
import os
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from innkeep.sandbox.kubernetes.keeper.tunnel import WINDOW_BYTES, Stream

MAX_BYTES = 8 << 30


async def send(stream: Stream, sources: Mapping[str, Path], scratch: Path) -> None:
    """`sources` are files and folders, by the names that they are to have."""
    with tempfile.TemporaryFile(dir=scratch) as file:
        await asyncio.to_thread(_pack, sources, file)
        while chunk := await asyncio.to_thread(file.read, WINDOW_BYTES):
            await stream.write(chunk)
    stream.end()


async def receive(stream: Stream, folder: Path, scratch: Path) -> None:
    """Fill an empty folder. Everyone may read what is put there."""
    with tempfile.TemporaryFile(dir=scratch) as file:
        async for chunk in stream.chunks():
            if file.tell() > MAX_BYTES:
                raise OSError(f"the files take more than {MAX_BYTES >> 30} GiB")
            file.write(chunk)
        file.seek(0)
        await asyncio.to_thread(unpack, file, folder)


def _pack(sources: Mapping[str, Path], file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:

        def without_hard_links(member: tarfile.TarInfo) -> tarfile.TarInfo:
            vars(archive)["inodes"].clear()
            return member

        for name, source in sources.items():
            archive.add(source.resolve(strict=True), name, filter=without_hard_links)
    file.seek(0)


def unpack(file: IO[bytes], folder: Path) -> None:
    """Each entry goes straight into a folder that this made, and replaces nothing, so none can pass through a link."""
    made = {PurePosixPath()}
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                if (name := PurePosixPath(member.name)) in made:
                    continue
                if name.parent not in made or name.name == ".." or member.issparse():
                    raise tarfile.TarError(f"{member.name!r} is out of place")
                if member.isdir():
                    (folder / name).mkdir()
                    (folder / name).chmod(0o755)
                    made.add(name)
                elif member.issym():
                    (folder / name).symlink_to(member.linkname)
                elif member.isreg() and (content := archive.extractfile(member)):
                    with (folder / name).open("xb") as target:
                        shutil.copyfileobj(content, target)
                    (folder / name).chmod(0o755 if member.mode & 0o100 else 0o644)
                    os.utime(folder / name, (member.mtime, member.mtime))  # or compiled bytecode would look stale
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise OSError(f"the files arrived damaged: {error}") from None
