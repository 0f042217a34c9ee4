"""Volumes kept as folders on the server's disk.

The agent can change its folder at any moment, so no path is ever handed to the kernel whole: each step is opened
from the one before, and links are never followed.
"""

import asyncio
import errno
import os
import re
import stat
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path

from innkeep.errors import Conflict, Invalid, NotFound, OutOfSpace
from innkeep.sandbox import trees
from innkeep.sandbox.interface import Download, Entry

MAX_PATH_BYTES = 4000
_MAX_NAME_BYTES = 255
_CHUNK_BYTES = 256 * 1024


class LocalFiles:
    """`root`'s parent must be the server's alone: unfinished files wait there. `owner` is the agent's uid and gid."""

    def __init__(self, root: Path, owner: int | None = None) -> None:
        self.root = root
        self._owner = owner

    def create(self) -> None:
        self.root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.root.mkdir(mode=0o700, exist_ok=True)
        # An agent may take away its own rights here, and a virtual machine could then never open the folder again.
        if (mode := self.root.stat().st_mode) & 0o700 != 0o700:
            self.root.chmod(mode | 0o700)
        self._give_to_agent(self.root)

    async def list(self, path: str) -> Sequence[Entry]:
        with _refusals(path):
            return await asyncio.to_thread(self._list, _steps(path))

    @asynccontextmanager
    async def read(self, path: str) -> AsyncIterator[Download]:
        with _refusals(path):
            file = await asyncio.to_thread(self._open, _steps_to_entry(path))
        with file:
            size = os.fstat(file.fileno()).st_size
            yield Download(size, _chunks(file, size))

    async def write(self, path: str, chunks: AsyncIterable[bytes]) -> int:
        steps = _steps_to_entry(path)
        with _refusals(path):
            file = await asyncio.to_thread(self._open_nameless)
        try:
            async for chunk in chunks:
                with _refusals(path):
                    await asyncio.to_thread(file.write, chunk)
            size = file.tell()
        except BaseException:
            with suppress(OSError):
                await asyncio.to_thread(file.close)
            raise
        with _refusals(path):
            await asyncio.to_thread(self._publish, file, steps)
        return size

    async def delete(self, path: str, *, recursive: bool) -> None:
        with _refusals(path):
            await asyncio.to_thread(self._delete, _steps_to_entry(path), recursive)

    def _list(self, steps: Sequence[str]) -> Sequence[Entry]:
        if not steps and not self.root.exists():
            return []
        entries = []
        with self._folder(steps) as folder, os.scandir(folder) as found:
            for item in found:
                with suppress(FileNotFoundError):
                    status = item.stat(follow_symlinks=False)
                    name = os.fsencode(item.name).decode(errors="replace")
                    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
                    entries.append(Entry(name, size, stat.S_ISDIR(status.st_mode), int(status.st_mtime)))
        return sorted(entries, key=lambda entry: entry.name)

    def _open(self, steps: Sequence[str]) -> BufferedReader:
        with self._folder(steps[:-1]) as folder:
            handle = os.open(steps[-1], os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            mode = os.fstat(handle).st_mode
            if not stat.S_ISREG(mode):
                raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.ELOOP, "not a regular file")
            return os.fdopen(trees.reopen(handle, stat.S_IRUSR), "rb")
        finally:
            os.close(handle)

    def _open_nameless(self) -> BufferedWriter:
        """A file that vanishes, even if the server is killed, unless it is given a name."""
        self.create()
        return os.fdopen(os.open(self.root.parent, os.O_TMPFILE | os.O_WRONLY, 0o644), "wb")

    def _publish(self, file: BufferedWriter, steps: Sequence[str]) -> None:
        with file, ExitStack() as stack:
            file.flush()
            self._give_to_agent(file.fileno())
            os.fsync(file.fileno())
            folder = stack.enter_context(self._folder(steps[:-1], create=True))
            # A link cannot replace a file, and a rename needs a name to start from.
            private = trees.open_folder(self.root.parent)
            stack.callback(os.close, private)
            name = f"incoming-{uuid.uuid4().hex}"
            os.link(f"/proc/self/fd/{file.fileno()}", name, dst_dir_fd=private)
            try:
                os.rename(name, steps[-1], src_dir_fd=private, dst_dir_fd=folder)
            except OSError:
                os.unlink(name, dir_fd=private)
                raise
            os.fsync(folder)

    def _delete(self, steps: Sequence[str], recursive: bool) -> None:
        with self._folder(steps[:-1]) as folder:
            if not stat.S_ISDIR(os.lstat(steps[-1], dir_fd=folder).st_mode):
                os.unlink(steps[-1], dir_fd=folder)
            elif recursive:
                trees.remove(trees.walk(folder, steps[-1]))
            else:
                os.rmdir(steps[-1], dir_fd=folder)

    @contextmanager
    def _folder(self, steps: Sequence[str], *, create: bool = False) -> Iterator[int]:
        folder = trees.open_folder(self.root)
        try:
            for step in steps:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(step, 0o755, dir_fd=folder)
                above, folder = folder, trees.open_folder(step, folder)
                os.close(above)
                if create:
                    self._give_to_agent(folder)
            yield folder
        finally:
            os.close(folder)

    def _give_to_agent(self, target: int | Path) -> None:
        if self._owner is not None:
            os.chown(target, self._owner, self._owner)


class LocalVolume:
    def __init__(self, folder: Path, owner: int | None = None) -> None:
        self.folder = folder
        self.home = LocalFiles(folder / "home", owner)
        self.state = LocalFiles(folder / "state", owner)

    def create(self) -> None:
        self.home.create()
        self.state.create()

    async def used_bytes(self) -> int:
        with _refusals("/"):
            return await asyncio.to_thread(trees.used_bytes, self.folder)

    async def destroy(self) -> None:
        await asyncio.to_thread(trees.remove, trees.walk_path(self.folder))


class LocalVolumes:
    """All volumes, under one folder that only the server may enter."""

    def __init__(self, folder: Path, owner: int | None = None) -> None:
        self.folder = folder
        self._owner = owner
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)

    def __getitem__(self, name: str) -> LocalVolume:
        if not re.fullmatch(r"[^/\0]{1,255}", name) or name in (".", ".."):
            raise ValueError(f"{name!r} cannot name a volume")
        return LocalVolume(self.folder / name, self._owner)

    async def names(self) -> Sequence[str]:
        return sorted(name for name in await asyncio.to_thread(os.listdir, self.folder) if not name.startswith("."))


async def _chunks(file: BufferedReader, size: int) -> AsyncIterator[bytes]:
    """No more than was announced, even if the file grows."""
    while size and (chunk := await asyncio.to_thread(file.read, min(size, _CHUNK_BYTES))):
        size -= len(chunk)
        yield chunk


def _steps(path: str) -> Sequence[str]:
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if ".." in steps:
        raise _bad_path("The path contains '..'. Give a path inside the session's home folder.")
    if re.search("[\0\ud800-\udfff]", path):
        raise _bad_path("The path contains a NUL or is not valid Unicode. Give the file another name.")
    if len(path.encode()) > MAX_PATH_BYTES or any(len(step.encode()) > _MAX_NAME_BYTES for step in steps):
        raise _bad_path(f"The path is too long. Keep it to {MAX_PATH_BYTES} bytes, and each name to {_MAX_NAME_BYTES}.")
    return steps


def _steps_to_entry(path: str) -> Sequence[str]:
    if steps := _steps(path):
        return steps
    raise _bad_path("The path names the session's home folder itself. Name something inside it.")


def _bad_path(message: str) -> Invalid:
    return Invalid(message, code="invalid_path", param="path")


@contextmanager
def _refusals(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        match error.errno:
            case errno.ENOENT:
                raise NotFound(f"The session has no {path!r}. List its files to see what it has.") from None
            case errno.EISDIR:
                raise _bad_path(f"{path!r} is a folder. Name a file inside it.") from None
            case errno.ENOTDIR:
                raise _bad_path(f"{path!r} uses a file or a link as a folder. Give a path of real folders.") from None
            case errno.ELOOP:
                raise _bad_path(f"{path!r} is a link or a special file. Name a regular file.") from None
            case errno.ENOTEMPTY:
                raise Conflict(f"The folder {path!r} is not empty. Delete it with recursive=true.") from None
            case errno.EBUSY:
                raise Conflict(f"The agent is changing {path!r}. Stop the session, then try again.") from None
            case errno.ENOSPC | errno.EDQUOT | errno.EFBIG:
                raise OutOfSpace("The server's disk is full. Delete files, or ask its operator for room.") from None
        raise
