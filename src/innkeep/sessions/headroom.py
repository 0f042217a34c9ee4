"""The memory that is left to this server and its sandboxes: the machine's, and that of each cgroup around them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from innkeep.sandbox.namespaces.cgroups import Place, read_figures


@dataclass(frozen=True)
class Allowance:
    total: int
    available: int
    """With the file cache, which the kernel gives up before it kills anything."""


def allowances(groups: Sequence[Place]) -> Iterator[Allowance]:
    """All of them count, since others may have used up a group whose limit is not the lowest."""
    machine = read_figures(Path("/proc/meminfo"))
    yield Allowance(machine["MemTotal:"] * 1024, machine["MemAvailable:"] * 1024)
    for group in groups:
        with suppress(OSError):  # In v2 the root has no limit, nor has a group without the controller.
            yield from (_in_v2 if group.version == 2 else _in_v1)(group.folder)


def _in_v1(folder: Path) -> Iterator[Allowance]:
    stat = read_figures(folder / "memory.stat")
    limit = stat["hierarchical_memory_limit"]  # It includes those of groups that a container cannot see.
    used = int((folder / "memory.usage_in_bytes").read_text())
    # v1 does not say how much of the kernel's memory is cached names and inodes. Where there is much, nearly all is.
    with suppress(OSError):
        used -= int((folder / "memory.kmem.usage_in_bytes").read_text())
    yield Allowance(limit, limit - used + stat["total_active_file"] + stat["total_inactive_file"])


def _in_v2(folder: Path) -> Iterator[Allowance]:
    # Past memory.high nothing is killed, but everything crawls.
    settings = [(folder / name).read_text().strip() for name in ("memory.max", "memory.high")]
    if limit := min((int(setting) for setting in settings if setting != "max"), default=0):
        stat, used = read_figures(folder / "memory.stat"), int((folder / "memory.current").read_text())
        yield Allowance(limit, limit - used + stat["active_file"] + stat["inactive_file"] + stat["slab_reclaimable"])
