"""Images made from this machine's own files, since the cluster can reach no registry but its own."""

import hashlib
import io
import json
import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

from innkeep.sandbox.images.documents import HOST_PLATFORM
from innkeep.sandbox.kubernetes import kit
from innkeep.sandbox.kubernetes.keeper import KIT

ARCHITECTURE = HOST_PLATFORM.partition("/")[2]
_NOT_NEEDED = re.compile(r"^(?!venv/).*/(site-packages|test|idlelib|ensurepip|lib2to3|config-[^/]*)$|\.opt-\d\.pyc$")
# Wheels may need these, and the interpreter does not.
_FOR_WHEELS = ("libstdc++.so.6", "libgcc_s.so.1", "librt.so.1", "libdl.so.2", "libpthread.so.0", "libutil.so.1")


def write_image(archive, name, files, **settings):
    """A `docker save` archive of one layer. `files` maps paths inside to files, folders, link targets or bytes."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for inside, source in files.items():
            if isinstance(source, Path):
                tar.add(
                    source.resolve(), inside, filter=lambda member: None if _NOT_NEEDED.search(member.name) else member
                )
            else:
                _add(tar, inside, source)
    digest = f"sha256:{hashlib.sha256(layer.getbuffer()).hexdigest()}"
    root = {"type": "layers", "diff_ids": [digest]}
    config = {"architecture": ARCHITECTURE, "os": "linux", "config": settings, "rootfs": root}
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    with tarfile.open(archive, "w") as tar:
        _add(tar, "layer.tar", layer.getvalue())
        _add(tar, "config.json", json.dumps(config).encode())
        _add(tar, "manifest.json", json.dumps(manifest).encode())
    return archive


def busybox(tools):
    program = next(tools.glob("debian/**/bin/busybox"))
    names = subprocess.check_output([program, "--list"], text=True).split()
    return {f"bin/{name}": "busybox" for name in names} | {"bin/busybox": program, "usr/bin/env": "/bin/busybox"}


def python_and_keeper(scratch):
    """What the Containerfile's image has for sessions."""
    kit.pack(scratch / "kit")
    python = Path(sys._base_executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    needed = subprocess.check_output(["ldd", python, *library.glob("lib-dynload/*.so")], text=True)
    shared = {Path(path) for path in re.findall(r"(/\S+) \(0x", needed)}
    system = next(path.parent for path in shared if path.name == "libc.so.6")
    files = {str(path): path for path in (python, library, *shared, *(system / name for name in _FOR_WHEELS))}
    links = {
        str(path): python.name
        for path in python.parent.glob("python*")
        if path.is_symlink() and path.resolve() == python
    }
    return {path.lstrip("/"): source for path, source in {**files, **links, KIT: scratch / "kit"}.items()}


def _add(tar, name, content):
    member = tarfile.TarInfo(name)
    member.mode = 0o755
    if isinstance(content, str):
        member.type, member.linkname = tarfile.SYMTYPE, content
        tar.addfile(member)
    else:
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
