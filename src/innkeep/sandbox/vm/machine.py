"""The shape of a program's machines, and what QEMU's own sandbox sees."""

import math
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from innkeep.sandbox.interface import AGENT_PORT, FILES, HOME, STATE, Limits, Program
from innkeep.sandbox.namespaces import guest as namespace_guest
from innkeep.sandbox.namespaces import seccomp
from innkeep.sandbox.namespaces.guest.init import INHERITED_FD
from innkeep.sandbox.namespaces.view import (
    CODE_PYTHON,
    GUEST_PACKAGE,
    GUEST_PATH,
    HOSTNAME,
    SCRATCH,
    UID,
    Bind,
    Device,
    Empty,
    Item,
    Link,
    Scratch,
    Text,
    View,
    modules_of,
    program_view,
)
from innkeep.sandbox.vm import guest
from innkeep.sandbox.vm.boot_files import BootFiles
from innkeep.sandbox.vm.guest.qemu import BOOT

KVM = "/dev/kvm"
_SHARED = "/shared"
_OURS = "/run/innkeep-vm"
_MIB = 1024 * 1024
# The guest's kernel and supervisor; then QEMU, its translated code and the monitor.
_GUEST_OVERHEAD_MIB, _HOST_OVERHEAD_MIB = 160, 320
_HOST_THREADS = 128
_PATH = f"import socket, sys; sys.path.append({_OURS!r}); from innkeep.sandbox.vm.guest"
MONITOR = [CODE_PYTHON, "-ISB", "-c", f"{_PATH} import monitor; monitor.main(socket.socket(fileno={INHERITED_FD}))"]


@dataclass(frozen=True)
class Machine:
    program: Program
    data: Path
    qemu: Path
    boot: BootFiles
    kvm: bool
    pinned_bytes: int = 0

    @property
    def memory_mib(self) -> int:
        # The kernel takes a 64th to describe the rest.
        return math.ceil((self.program.limits.memory_bytes + self.pinned_bytes) * 1.02 / _MIB) + _GUEST_OVERHEAD_MIB

    @property
    def host_limits(self) -> Limits:
        memory_bytes = (self.memory_mib + _HOST_OVERHEAD_MIB) * _MIB
        return replace(self.program.limits, memory_bytes=memory_bytes, processes=_HOST_THREADS)

    def layout(self) -> tuple[View, dict[str, Any]]:
        """QEMU's sandbox, and the parts of the monitor's plan that go with it."""
        program, inner = self.program, self._guest_view()
        view = View("/")
        view.bind({sys.base_prefix: Path(sys.base_prefix), BOOT: self.boot.folder})
        view.hide(self.data)
        view.items |= {path: Empty() for path in (HOME, FILES, STATE)}
        view.items |= {path: Scratch(_MIB) for path in SCRATCH}
        # The server's own interpreter: nothing that came with the agent runs outside the machine.
        view.items |= {CODE_PYTHON: Link(os.path.realpath(sys.executable)), **own_code()}
        view.items |= modules_of(namespace_guest, f"{GUEST_PATH}/{GUEST_PACKAGE}")
        view.items |= {_SHARED + path: item for path, item in inner.items.items()}
        if self.kvm:
            view.items[KVM] = Device()
        shares = {"system": (_SHARED, False), "home": (HOME, True), "state": (STATE, True)}
        if inner.later_root:
            shares["image"] = (_SHARED + inner.later_root, False)
        hardware = {
            "qemu": str(self.qemu),
            "kvm": self.kvm,
            # Several emulated processors are each slower than one.
            "processors": min(math.ceil(program.limits.cpus), os.cpu_count() or 1) if self.kvm else 1,
            "memory_mib": self.memory_mib,
            "shares": shares,
        }
        inside = {
            "root": "image" if inner.later_root else "system",
            "workdir": inner.later_workdir if inner.later_root else inner.workdir,
            "volume": {"home": [HOME, FILES], "state": [STATE]},
            "hostname": HOSTNAME,
            "uid": UID,
            "port": AGENT_PORT,
            "memory_bytes": program.limits.memory_bytes,
            "processes": program.limits.processes,
            "seccomp": seccomp.compile_filter(nesting=False).hex(),
        }
        return view, {"machine": hardware, "guest": inside}

    def _guest_view(self) -> View:
        view = program_view(self.program, self.data)
        # The guest brings its own scratch.
        scratch = [path for path, item in view.items.items() if isinstance(item, Scratch)]
        view.items |= {path: Empty() for path in ("/proc", *SCRATCH, *scratch)} | own_code()
        if view.later_root:
            view.items[CODE_PYTHON] = Link(view.python)
        return view


def bare_program(folder: Path) -> Program:
    """The least that a machine can boot with: the server's interpreter and no agent."""
    (folder / "app").mkdir()
    (folder / "venv/bin").mkdir(parents=True)
    (folder / "venv/bin/python").symlink_to(os.path.realpath(sys.executable))
    limits = Limits(cpus=1, memory_bytes=64 * _MIB, processes=8, disk_bytes=_MIB)
    return Program(folder.name, folder, Path(sys.base_prefix), (), {}, limits)


def own_code() -> dict[str, Item]:
    items: dict[str, Item] = {f"{_OURS}/supervise.py": Text(f"{_PATH} import supervisor; supervisor.main()")}
    for package in (guest, namespace_guest):
        items |= modules_of(package, f"{_OURS}/{package.__name__.replace('.', '/')}")
    return items


def lent_files(view: View) -> list[Path]:
    return [item.source for item in view.items.values() if isinstance(item, Bind) and item.source.is_file()]
