"""What every machine boots: a kernel, and an initial file system with the few drivers that it needs."""

import graphlib
import hashlib
import json
import lzma
import platform
import re
import shutil
import struct
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from innkeep.sandbox.interface import SandboxError

PREPARE_CURE = "Run `innkeep vm prepare --data DIR` on the server's data folder."
_PACKAGE = "linux-image-amd64"
_MODULE = re.compile(r"(virtio|virtio_ring|virtio_mmio|virtio_console|9p|9pnet|9pnet_virtio|netfs|fscache)\.ko(\.\w+)?")
_SCRIPT = Path(__file__).with_name("boot.sh")


@dataclass(frozen=True)
class BootFiles:
    folder: Path
    release: str
    digest: str

    @classmethod
    def find(cls, data: Path) -> "BootFiles":
        folder = (data / "vm" / "current").resolve()
        try:
            return cls(folder, **json.loads((folder / "about.json").read_text()))
        except FileNotFoundError:
            raise SandboxError(f"This server has no kernel for virtual machines. {PREPARE_CURE}") from None

    def adopt(self) -> None:
        """Make them the ones that new machines boot, in one step."""
        home = self.folder.parent
        (link := home / "next").unlink(missing_ok=True)
        link.symlink_to(self.folder.name)
        link.replace(home / "current")
        for other in set(home.glob("boot-*")) - {self.folder}:
            shutil.rmtree(other)


def find_qemu() -> Path:
    if platform.machine() != "x86_64":
        raise SandboxError(f"Virtual machines need an x86-64 host, and this one is {platform.machine()}.")
    if path := shutil.which("qemu-system-x86_64", path="/usr/local/bin:/usr/bin"):
        return Path(path)
    raise SandboxError("QEMU is not installed. Install it: apt-get install qemu-system-x86.")


def build(data: Path, kernel: Path | None = None, modules: Path | None = None) -> BootFiles:
    """From a kernel image and its modules, a Debian package, or else the distribution's. Nothing is installed."""
    busybox = _find_busybox()
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home := data.resolve() / "vm").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        work = Path(scratch)
        kernel = kernel or _download(work)
        if kernel.suffix.lower() == ".deb":
            kernel, modules = _unpack(kernel, work), work
        image = kernel.read_bytes()
        release = _release(kernel, image)
        if modules and not modules.is_dir():
            raise SandboxError(f"{modules} is not a folder. Name the one that holds the kernel's modules.")
        found = (modules or Path("/lib/modules", release)).rglob("*.ko*")
        contents = {"kernel": _uncompressed(image), "initrd": _initrd(busybox, _drivers(found), work / "initrd")}
    digest = hashlib.sha256(b"".join(contents.values())).hexdigest()
    files = BootFiles(Path(tempfile.mkdtemp(prefix="boot-", dir=home)), release, digest)
    about = {name: value for name, value in asdict(files).items() if name != "folder"}
    for name, content in (contents | {"about.json": json.dumps(about).encode()}).items():
        (files.folder / name).write_bytes(content)
        (files.folder / name).chmod(0o644)
    files.folder.chmod(0o755)
    return files


def _find_busybox() -> Path:
    path = shutil.which("busybox")
    if not path or b"/ld-" in Path(path).read_bytes()[:4096]:
        raise SandboxError("A static BusyBox is not installed. Install it: apt-get install busybox-static.")
    return Path(path)


def _download(folder: Path) -> Path:
    cure = "Run `apt-get update`, or name a kernel with --kernel."
    if not shutil.which("apt-get"):
        raise SandboxError("This host has no apt-get to fetch a kernel with. Name one with --kernel.")
    needs = _run(["apt-cache", "depends", _PACKAGE], cure).decode()
    if not (package := re.search(r"linux-image-\d\S+", needs)):
        raise SandboxError(f"apt knows no {_PACKAGE}. {cure}")
    _run(["apt-get", "download", package[0]], cure, cwd=folder)
    return next(folder.glob("*.deb"))


def _unpack(package: Path, folder: Path) -> Path:
    """Take only the kernel, which is returned, and the drivers."""
    command = ["dpkg-deb", "--fsys-tarfile", str(package.resolve(strict=True))]
    try:
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as unpacking,
            tarfile.open(fileobj=unpacking.stdout, mode="r|", bufsize=1 << 16) as archive,
        ):
            for member in archive:
                name = Path(member.name).name
                wanted = member.isfile() and (name.startswith("vmlinuz") or _MODULE.fullmatch(name))
                if wanted and (content := archive.extractfile(member)):
                    (folder / name).write_bytes(content.read())
        return next(folder.glob("vmlinuz*"))
    except (tarfile.TarError, StopIteration):
        raise SandboxError(f"{package} is not a Debian package of a kernel. Name a linux-image package.") from None


def _release(path: Path, image: bytes) -> str:
    """The offsets here and below are those of Linux's x86 boot protocol."""
    if image[0x202:0x206] != b"HdrS":
        raise SandboxError(f"{path} is not an x86 Linux kernel. Name a vmlinuz or bzImage file, or a .deb.")
    start = 0x200 + struct.unpack_from("<H", image, 0x20E)[0]
    return image[start : start + 128].partition(b" ")[0].decode(errors="replace")


def _uncompressed(image: bytes) -> bytes:
    """Under emulation, a kernel takes longer to undo xz than to boot. QEMU can start a bare one that has PVH."""
    offset, length = struct.unpack_from("<II", image, 0x248)
    payload = image[(image[0x1F1] + 1) * 512 + offset :][:length]
    pvh_note = struct.pack("<I", 18) + b"Xen\0"
    if payload.startswith(b"\xfd7zXZ") and pvh_note in (bare := lzma.LZMADecompressor().decompress(payload)):
        return bare
    return image


def _drivers(paths: Iterable[Path]) -> dict[str, bytes]:
    """In the order that they must be loaded. Those built into the kernel have no file."""
    drivers = {}
    for path in paths:
        if named := _MODULE.fullmatch(path.name):
            tool = {".xz": "xz", ".gz": "gzip", ".zst": "zstd"}.get(named[2])
            drivers[named[1]] = _run([tool, "-dc", str(path)], "") if tool else path.read_bytes()
    needs = {name: b"".join(re.findall(rb"\0depends=([^\0]*)", code)[:1]).decode() for name, code in drivers.items()}
    order = graphlib.TopologicalSorter({name: needs[name].split(",") for name in sorted(needs)}).static_order()
    return {name: drivers[name] for name in order if name in drivers}


def _initrd(busybox: Path, drivers: Mapping[str, bytes], root: Path) -> bytes:
    files = {"init": _SCRIPT.read_bytes(), "busybox": busybox.read_bytes()}
    files |= {f"modules/{number:02}-{name}.ko": code for number, (name, code) in enumerate(drivers.items())}
    for folder in (folders := ["dev", "cgroup", "root", "modules"]):
        (root / folder).mkdir(parents=True)
    for name, content in files.items():
        (root / name).write_bytes(content)
        (root / name).chmod(0o755)
    listing = "\n".join([*folders, *files]).encode()
    return _run([str(busybox), "cpio", "-o", "-H", "newc"], "", cwd=root, given=listing)


def _run(command: list[str], cure: str, *, cwd: Path | None = None, given: bytes = b"") -> bytes:
    done = subprocess.run(command, cwd=cwd, input=given, capture_output=True, check=False)
    if done.returncode:
        raise SandboxError(f"`{' '.join(command)}` failed: {done.stderr.decode(errors='replace').strip()} {cure}")
    return done.stdout
