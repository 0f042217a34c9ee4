"""An image on disk. Its links mean what they would inside a sandbox, so the host must never follow one."""

import json
import os
import posixpath
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from innkeep.sandbox import trees
from innkeep.sandbox.images.documents import Process
from innkeep.sandbox.interface import FILES, HOME, STATE, SandboxError

ROOT = "rootfs"
_DESCRIPTION = "image.json"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MOST_LINKS = 40
_COVERED = ("/tmp", HOME, FILES, STATE)


@dataclass(frozen=True)
class Image:
    root: Path
    command: Sequence[str]
    environment: Mapping[str, str]
    """The image's own variables, which a version's override."""
    workdir: str

    @classmethod
    def of(cls, root: Path, process: Process) -> "Image":
        if not (command := [*(process.entrypoint or ()), *(process.cmd or ())]):
            raise SandboxError("The image has no ENTRYPOINT and no CMD, so nothing would run. Give it one.")
        variables = {name: value for name, _, value in (entry.partition("=") for entry in process.env or ()) if name}
        return cls(root, command, {"PATH": _DEFAULT_PATH} | variables, posixpath.join("/", process.working_dir or ""))

    @classmethod
    def load(cls, folder: Path) -> "Image":
        """What `Puller.pull` left in a program's folder."""
        try:
            return cls(folder / ROOT, **json.loads((folder / _DESCRIPTION).read_bytes()))
        except FileNotFoundError:
            raise SandboxError("The version's image is not on this server. Deploy it as a new version.") from None

    def settle(self) -> None:
        """Make a tree that has just been unpacked fit to keep and to run. Then `load` finds it."""
        if self.root.is_symlink() or not self.root.is_dir():
            raise SandboxError("The image's root is not a folder. Build and push it again.")
        for folder, name, status in trees.walk_path(self.root):
            if not stat.S_ISLNK(status.st_mode):
                # One user owns it all, so that user gets what root would have had, and no file lends them to others.
                needed = stat.S_IRWXU if stat.S_ISDIR(status.st_mode) else stat.S_IRUSR
                if (mode := status.st_mode & 0o777 | needed) != stat.S_IMODE(status.st_mode):
                    os.chmod(name, mode, dir_fd=folder)
        if (workdir := self.locate(self.workdir)) is None or (workdir.exists() and not workdir.is_dir()):
            raise SandboxError(f"The image's WORKDIR, {self.workdir}, is not a folder. Correct it.")
        workdir.mkdir(parents=True, exist_ok=True)
        description = {"command": self.command, "environment": self.environment, "workdir": self.workdir}
        self.root.with_name(_DESCRIPTION).write_text(json.dumps(description))

    def check_command(self, environment: Mapping[str, str]) -> None:
        """Raise unless a session could start in the working folder and find the entry point."""
        self._check_visible("WORKDIR", self.locate(self.workdir))
        name, path = self.command[0], {**self.environment, **environment}["PATH"]
        for folder in [""] if "/" in name else path.split(":"):
            found = self.locate(posixpath.join(self.workdir, folder, name))
            if found and found.is_file() and found.stat().st_mode & stat.S_IXUSR:
                self._check_visible("entry point", found)
                return
        raise SandboxError(f"The image's entry point, {name!r}, is not an executable file in it. Correct the image.")

    def locate(self, path: str) -> Path | None:
        """Where on the host a sandbox's `path` leads, by a way with no link on it. None if its links go in circles."""
        here, ahead, links = self.root, path.split("/")[::-1], 0
        while ahead:
            if (name := ahead.pop()) == "..":
                here = here if here == self.root else here.parent
            elif not (here / name).is_symlink():
                here /= name
            elif (links := links + 1) > _MOST_LINKS:
                return None
            else:
                target = (here / name).readlink()
                here = self.root if target.is_absolute() else here
                ahead += str(target).split("/")[::-1]
        return here

    def make_way(self, *, folders: Iterable[str], files: Iterable[str]) -> None:
        """Make these paths real folders and files, with no link on the way, so that mounts land where they are meant.

        Repeating it changes nothing.
        """
        for folder in folders:
            self._real_folder(PurePosixPath(folder))
        for file in map(PurePosixPath, files):
            place = self._real_folder(file.parent) / file.name
            if place.is_symlink() or not place.is_file():
                trees.remove(trees.walk_path(place))
                place.touch(0o644)

    def _check_visible(self, what: str, place: Path | None) -> None:
        for folder in _COVERED:
            if place and self.root / folder[1:] in place.parents:
                raise SandboxError(f"The image's {what} is under {folder}, which each session's own hides. Move it.")

    def _real_folder(self, path: PurePosixPath) -> Path:
        if path == path.parent:
            return self.root
        place = self._real_folder(path.parent) / path.name
        if place.is_symlink() or not place.is_dir():
            target = self.locate(str(path))
            entries = list(target.iterdir()) if target and target.is_dir() else []
            place.unlink(missing_ok=True)
            place.mkdir(0o755)
            for entry in entries:  # What the link led to stays within reach.
                (place / entry.name).symlink_to("/" / entry.relative_to(self.root))
        return place
