"""What a sandbox sees of the file system. Everything not named here is absent."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from types import ModuleType

from innkeep.sandbox.images import Image
from innkeep.sandbox.interface import CODE, DEPENDENCIES, FILES, HOME, STATE, Job, Program
from innkeep.sandbox.namespaces import guest

UID = 1000
HOSTNAME = "sandbox"
GUEST_PATH = "/run/innkeep-guest"
GUEST_PACKAGE = "innkeep_guest"
SCRATCH = ("/tmp", "/dev/shm")
IMAGE = "/image"
CODE_PYTHON = f"{DEPENDENCIES}/bin/python"

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/mime.types", "/etc/os-release", "/etc/protocols"),
    *("/etc/services", "/etc/fonts", "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/ca-certificates"),
)
_NAME_RESOLUTION = ("/etc/hosts", "/etc/resolv.conf")
_ETC = {
    "/etc/passwd": f"session:x:{UID}:{UID}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "/etc/group": f"session:x:{UID}:\nnogroup:x:65534:\n",
    "/etc/hosts": f"127.0.0.1 localhost {HOSTNAME}\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}


@dataclass(frozen=True)
class Bind:
    source: Path
    writable: bool = False


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Text:
    content: str


@dataclass(frozen=True)
class Empty:
    """A folder that hides whatever a mount above it has there."""


@dataclass(frozen=True)
class Scratch:
    """A folder in memory."""

    size_bytes: int | None = None


@dataclass(frozen=True)
class Device:
    """The host's device of the same name."""


Item = Bind | Link | Text | Empty | Scratch | Device


@dataclass
class View:
    workdir: str
    host_network: bool = False
    items: dict[str, Item] = field(default_factory=dict)
    python: str = CODE_PYTHON
    """What runs the first process."""
    later_root: str | None = None
    """A folder that becomes all there is, once the first process is in memory."""
    later_workdir: str = "/"

    def __post_init__(self) -> None:
        for path in filter(Path.exists, map(Path, _SYSTEM)):
            merged_into_usr = path.is_symlink() and path.parent == Path("/")
            self.items[str(path)] = Link(str(path.readlink())) if merged_into_usr else Bind(path)
        self.items |= {path: Text(content) for path, content in _ETC.items()}

    def bind(self, sources: Mapping[str, Path], *, writable: bool = False) -> None:
        self.items |= {os.path.normpath(inside): Bind(source, writable) for inside, source in sources.items()}

    def hide(self, secret: Path) -> None:
        """Cover `secret` wherever a mount would show it."""
        secret = secret.resolve()
        for inside, item in list(self.items.items()):
            if isinstance(item, Bind) and secret.is_dir() and secret.is_relative_to(source := item.source.resolve()):
                self.items[str(PurePosixPath(inside) / secret.relative_to(source))] = Empty()

    def outermost_first(self) -> Iterator[tuple[str, Item]]:
        return iter(sorted(self.items.items(), key=lambda pair: PurePosixPath(pair[0]).parts))


def program_view(program: Program, data: Path) -> View:
    """What all of a program's sandboxes have in common."""
    if program.image:
        # An image may hold no Python and no C library, so the first process starts among the host's files.
        image, python = Image.load(program.folder), f"{program.python}/bin/python3.{sys.version_info.minor}"
        view = View("/", python=python, later_root=IMAGE, later_workdir=image.workdir)
        view.bind({str(program.python): program.python, IMAGE: image.root})
        view.items |= {IMAGE + path: Text(content) for path, content in _ETC.items()}
    else:
        view = View(workdir=CODE)
        view.bind({str(program.python): program.python})
        view.bind({CODE: program.folder / "app", DEPENDENCIES: program.folder / "venv"})
    root = view.later_root or ""
    view.bind({root + path: source for path, source in program.mounts.items()})
    view.items |= {root + path: Empty() for path in (HOME, FILES, STATE)}
    view.items |= {root + path: Scratch(program.limits.memory_bytes) for path in SCRATCH}
    view.items |= modules_of(guest, f"{GUEST_PATH}/{GUEST_PACKAGE}")
    view.hide(data)
    return view


def modules_of(package: ModuleType, inside: str) -> dict[str, Item]:
    modules = sorted(Path(package.__path__[0]).glob("*.py"))
    return {f"{inside}/{module.name}": Text(module.read_text()) for module in modules}


def make_mount_points(image: Image, program: Program) -> None:
    folders = [path for path, source in program.mounts.items() if source.is_dir()]
    files = [*_ETC, *program.mounts.keys() - folders]
    image.make_way(folders=["/proc", "/dev", *SCRATCH, HOME, FILES, STATE, *folders], files=files)


def job_view(job: Job, data: Path | None) -> View:
    view = View(workdir=job.workdir, host_network=True)
    view.bind({path: Path(path) for path in _NAME_RESOLUTION if Path(path).exists()})
    view.items |= {path: Scratch() for path in SCRATCH}
    view.bind(job.read_only)
    view.bind(job.writable, writable=True)
    if data:
        view.hide(data)
    return view
