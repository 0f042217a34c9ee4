"""Holds each sandbox to its limits, and says in its log which one it reached."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from innkeep.sandbox import trees
from innkeep.sandbox.interface import Finding, Limits, Log
from innkeep.sandbox.namespaces.cgroups import CONTROLLERS, Cgroup, Cgroups
from innkeep.sandbox.namespaces.processes import Processes

_TICK_SECONDS = 0.2
# With many sandboxes the watch slows down rather than take more than this share of a core.
_WATCH_SHARE = 0.03
# A sandbox starts at full speed: a quarter of a core would stretch its first answer fourfold.
_CPU_GRACE_SECONDS = 1
_DISK_RECOUNT_SECONDS = 30
# A sandbox may outlive a killed child, and end much later for another reason.
_BLAME_SECONDS = 20
_MIB = 1024 * 1024

# A huge tree must not hold up the threads that serve requests.
_disk_counters = ThreadPoolExecutor(2, "sandbox-disk")


def rlimits(limits: Limits, cgroup: Cgroup) -> dict[str, int]:
    values = {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": limits.disk_bytes}
    if "pids" not in cgroup.places:
        values["RLIMIT_NPROC"] = limits.processes
    if "memory" not in cgroup.places:
        # Only a backstop between measurements: it also counts what is reserved and never used, such as thread stacks.
        values["RLIMIT_DATA"] = 2 * limits.memory_bytes + 8 * _MIB * limits.processes
    return values


def memory_cure(limits: Limits) -> str:
    return f"its memory limit of {limits.memory_bytes / _MIB:.0f} MiB. Give the version more memory"


def process_cure(limits: Limits) -> str:
    return f"its limit of {limits.processes} processes and threads. Use fewer"


def disk_cure(limits: Limits) -> str:
    return f"its disk limit of {limits.disk_bytes / _MIB:.0f} MiB. Delete some of its files to use it again"


def describe(cgroups: Cgroups) -> list[Finding]:
    fallbacks = {
        "cpu": "by pausing a sandbox that is over its share",
        "memory": "by measuring several times a second, and an rlimit",
        "pids": "by an rlimit",
    }
    findings = []
    for controller in CONTROLLERS:
        topic = f"{'process' if controller == 'pids' else controller} limit"
        if place := cgroups.places.get(controller):
            findings.append(Finding(topic, "ok", f"Held by cgroup v{place.version}."))
        else:
            cure = "For cgroups, run the server in a systemd unit of its own with Delegate=yes."
            findings.append(Finding(topic, "degraded", f"Held {fallbacks[controller]}. {cure}"))
    return [*findings, Finding("disk limit", "ok", "Held by counting a session's files, and an rlimit on each.")]


class Meter:
    """Watches one sandbox."""

    def __init__(
        self, pid: int, limits: Limits, cgroup: Cgroup, volume: Path, log: Log, kill: Callable[[], None]
    ) -> None:
        self._breach, self._breached_at = "", 0.0
        self.over_disk = False
        self._limits, self._cgroup, self._volume, self._log, self._kill = limits, cgroup, volume, log, kill
        self._processes = Processes(pid)
        self._measured_at = self._started_at = self._closed_at = time.monotonic()
        self._reported: set[str] = set()
        self._memory_kills = 0
        self._cpu_capped = self._paused = False
        self._cpu_seconds, self._cpu_credit = 0.0, float(_CPU_GRACE_SECONDS)
        self._disk_room, self._counted_at = 0, 0.0
        self._counting: asyncio.Task[None] | None = None

    @property
    def breach(self) -> str | None:
        """The limit that the sandbox, or one of its processes, has just been killed for."""
        return self._breach if self._closed_at - self._breached_at < _BLAME_SECONDS else None

    def check(self, disk_taken: int) -> None:
        """`disk_taken` is what anyone has taken from the volumes' disk since the last check."""
        now = time.monotonic()
        with suppress(OSError):  # It may be ending.
            if not self._cpu_capped and now - self._started_at > _CPU_GRACE_SECONDS:
                self._cgroup.cap_cpu(self._limits.cpus)
                self._cpu_capped = True
            self._read_cgroup()
            if len(self._cgroup.places) < len(CONTROLLERS):
                self._account(now - self._measured_at)
        self._measured_at = now
        # Counting files is slow, and needless until the disk has lost as much as this session had left.
        self._disk_room -= disk_taken
        if not self._counting and (self._disk_room <= 0 or now - self._counted_at > _DISK_RECOUNT_SECONDS):
            self._counting = asyncio.create_task(self._count_disk())

    async def close(self) -> None:
        self._closed_at = time.monotonic()
        with suppress(OSError):
            self._read_cgroup()
        if self._counting:
            await self._counting
        # The last hold on the sandbox's mounts: the kernel may take a while to free them.
        await asyncio.to_thread(self._processes.close)

    def _read_cgroup(self) -> None:
        if "memory" in self._cgroup.places and (kills := self._cgroup.memory_kills()) > self._memory_kills:
            self._memory_kills, self._breach, self._breached_at = kills, memory_cure(self._limits), time.monotonic()
            self._log("status", f"A process was killed: the session reached {memory_cure(self._limits)}.")
        if "pids" in self._cgroup.places and self._cgroup.refused_forks():
            self._report_processes()

    def _account(self, elapsed: float) -> None:
        usage, limits, held = self._processes.usage(), self._limits, self._cgroup.places
        if "pids" not in held and usage.threads >= limits.processes:
            self._report_processes()
        suspect = "memory" not in held and usage.resident_bytes > limits.memory_bytes
        if suspect and self._processes.memory_bytes() > limits.memory_bytes:
            self._end(memory_cure(self._limits))
        if "cpu" not in held:
            spent, self._cpu_seconds = max(0, usage.cpu_seconds - self._cpu_seconds), usage.cpu_seconds
            self._cpu_credit = min(self._cpu_credit + elapsed * limits.cpus - spent, _CPU_GRACE_SECONDS)
            if self._cpu_credit < 0 or self._paused:
                self._paused = self._cpu_credit < 0
                self._processes.signal_agent(signal.SIGSTOP if self._paused else signal.SIGCONT)

    async def _count_disk(self) -> None:
        self._disk_room, self._counted_at = self._limits.disk_bytes, time.monotonic()
        try:
            used = await asyncio.wrap_future(_disk_counters.submit(self._disk_bytes))
            self._disk_room -= used
            if used > self._limits.disk_bytes:
                self.over_disk = True
                self._end(disk_cure(self._limits))
        except OSError:
            self._disk_room = 0  # The tree moved under the count, so count again.
        finally:
            self._counting = None

    def _disk_bytes(self) -> int:
        return trees.used_bytes(self._volume) + self._processes.deleted_file_bytes(self._volume.parent.stat().st_dev)

    def _report_processes(self) -> None:
        self._report_once("processes", f"The session reached {process_cure(self._limits)}.")

    def _end(self, breach: str) -> None:
        self._breach, self._breached_at = breach, time.monotonic()
        self._report_once("killed", f"The sandbox was killed: the session reached {breach}.")
        self._kill()

    def _report_once(self, topic: str, message: str) -> None:
        if topic not in self._reported:
            self._reported.add(topic)
            self._log("status", message)


class Watch:
    """Checks every meter in turn, for as long as there are any."""

    def __init__(self, volumes: Path) -> None:
        self._volumes = volumes
        self._meters: set[Meter] = set()
        self._task: asyncio.Task[None] | None = None

    def add(self, meter: Meter) -> None:
        self._meters.add(meter)
        self._task = self._task or asyncio.create_task(self._run())

    def discard(self, meter: Meter) -> None:
        self._meters.discard(meter)
        if self._task and not self._meters:
            self._task.cancel()
            self._task = None

    async def _run(self) -> None:
        free, busy = self._free_bytes(), 0.0
        while True:
            await asyncio.sleep(max(_TICK_SECONDS, busy / _WATCH_SHARE))
            before, free, busy = free, self._free_bytes(), 0
            for meter in list(self._meters):
                if meter in self._meters:
                    started = time.thread_time()
                    meter.check(max(0, before - free))
                    busy += time.thread_time() - started
                    await asyncio.sleep(0)

    def _free_bytes(self) -> int:
        with suppress(OSError):
            status = os.statvfs(self._volumes)
            return status.f_bfree * status.f_frsize
        return 0
