"""Checks a sandbox by what the kernel says of it. A forked one confined itself, after its dependencies had run."""

import os
from pathlib import Path

from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.namespaces.view import SCRATCH

_NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts")
_CAPABILITY_SETS = ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")


def check(pid: int, *, parent: int) -> None:
    """Raise unless `pid` is alone in new namespaces, and more tightly held than the `parent` that it came from."""
    ours, theirs = _status(pid), _status(parent)
    sharing = [f"ns/{kind}" for kind in _NAMESPACES] + [f"root{path}" for path in ("/proc", *SCRATCH)]
    faults = [f"it shares {name}" for name in sharing if _same(f"/proc/{pid}/{name}", f"/proc/{parent}/{name}")]
    faults += [f"it has capabilities ({name})" for name in _CAPABILITY_SETS if int(ours[name], 16)]
    if ours["NoNewPrivs"] != "1":
        faults.append("it may gain privileges")
    if int(ours["Seccomp_filters"]) <= int(theirs["Seccomp_filters"]):
        faults.append("it has no system call filter of its own")
    processes = [name for name in os.listdir(f"/proc/{pid}/root/proc") if name.isdigit()]  # noqa: PTH208
    if ours["NSpid"].split()[-1] != "1" or ours["Threads"] != "1" or processes != ["1"]:
        faults.append("it is not alone")
    if len(os.listdir(f"/proc/{pid}/fd")) > 4:  # noqa: PTH208
        faults.append("it holds descriptors besides its standard streams and its channel")
    if faults:
        raise SandboxError(f"A new sandbox was not confined, so it was given no files: {'; '.join(faults)}.")


def _status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").split("\n")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _same(one: str, other: str) -> bool:
    try:
        return Path(one).samefile(other)
    except FileNotFoundError:
        return False
