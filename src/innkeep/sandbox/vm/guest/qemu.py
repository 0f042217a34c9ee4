"""One QEMU process: a machine with memory, shared folders and a serial port, and no network card or disk."""

import ctypes
import json
import mmap
import os
import socket
import subprocess
import time
from typing import Any

from innkeep.sandbox.vm.guest.link import BrokenLink

BOOT = "/boot"
SNAPSHOT = "/snapshot"
_TRANSLATION_CACHE_MIB = 128
_MAX_CONSOLE_BYTES = 4096
# Its last words are enough for a panic's first line, or for a traceback.
_KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 reboot=t pci=off cryptomgr.notests random.trust_cpu=on"
# An emulated processor speculates on nothing, and its timers cannot be measured against each other on a busy host.
_EMULATED_OPTIONS = "mitigations=off no_timer_check tsc=reliable nowatchdog init_on_alloc=0"
_READ_TIME_STAMP = bytes.fromhex("0f31 48c1e220 4809d0 c3")  # rdtsc; shl rdx, 32; or rax, rdx; ret


class Qemu:
    def __init__(self, machine: Any, *, restore: bool) -> None:
        self.link, their_link = socket.socketpair()
        control, their_control = socket.socketpair()
        self.console, their_console = os.pipe()
        os.set_blocking(self.console, False)
        self._control, self._replies, self._console_end = control, control.makefile("rb"), b""
        fds = [their_link.detach(), their_control.detach()]
        arguments = _arguments(machine, *fds)
        if restore:
            fds.append(os.open(f"{SNAPSHOT}/state", os.O_RDONLY))
            arguments += ["-incoming", f"fd:{fds[-1]}"]
        # SIGXFSZ stays ignored, so a file past the disk limit is the guest's error and not the end of QEMU.
        self._process = subprocess.Popen(
            arguments, stdout=their_console, stderr=their_console, pass_fds=fds, restore_signals=False
        )
        for fd in (*fds, their_console):
            os.close(fd)

    def run(self) -> None:
        self._ask("qmp_capabilities")
        while self._ask("query-status")["status"] == "inmigrate":
            time.sleep(0.01)
        self._ask("cont")

    def save(self, file: int) -> None:
        """QEMU refuses while any shared folder is mounted."""
        self._ask("stop")
        self._ask("getfd", file, fdname="state")
        self._ask("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        self._ask("migrate", uri="fd:state")
        while (state := self._ask("query-migrate")).get("status") != "completed":
            if state.get("status") == "failed":
                raise BrokenLink(f"QEMU could not save it: {state.get('error-desc')}")
            time.sleep(0.02)

    def read_console(self) -> None:
        try:
            self._console_end = (self._console_end + os.read(self.console, 1 << 16))[-_MAX_CONSOLE_BYTES:]
        except BlockingIOError:
            return

    def last_words(self) -> str:
        self._process.kill()
        self._process.wait()
        self.read_console()
        lines = self._console_end.decode(errors="replace").partition("Kernel panic")[0].splitlines()
        return " / ".join([line.strip() for line in lines if line.strip()][-4:])[-600:]

    def _ask(self, command: str, fd: int | None = None, **arguments: Any) -> Any:
        try:
            request = [json.dumps({"execute": command, "arguments": arguments}).encode()]
            self._control.sendmsg(request) if fd is None else socket.send_fds(self._control, request, [fd])
            for reply in map(json.loads, self._replies):
                if "error" in reply:
                    raise BrokenLink(f"QEMU refused to {command}: {reply['error']['desc']}")
                if "return" in reply:
                    return reply["return"]
        except ConnectionError:
            pass
        raise BrokenLink("QEMU ended")


def emulation() -> tuple[list[str], str]:
    """QEMU's arguments for an emulated processor, and the kernel's options that go with it."""
    # New enough for the wheels on PyPI, and without AVX, which is slower to emulate than to do without.
    processor = ["-accel", f"tcg,tb-size={_TRANSLATION_CACHE_MIB}", "-cpu", "Westmere,+rdrand"]
    return processor, f"{_EMULATED_OPTIONS} tsc_early_khz={_time_stamp_khz()}"


def _arguments(machine: Any, link: int, control: int) -> list[str]:
    processor, options = (["-accel", "kvm", "-cpu", "host"], "") if machine["kvm"] else emulation()
    arguments = [
        *(machine["qemu"], "-machine", "microvm,rtc=on", *processor, "-S"),
        *("-smp", str(machine["processors"]), "-m", f"{machine['memory_mib']}M"),
        *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio"),
        *("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"),
        *("-kernel", f"{BOOT}/kernel", "-initrd", f"{BOOT}/initrd", "-append", f"{_KERNEL_OPTIONS} {options}"),
        *("-global", "virtio-mmio.force-legacy=false"),
        *("-chardev", f"socket,id=control,fd={control}", "-mon", "control,mode=control"),
        *("-chardev", f"socket,id=link,fd={link}", "-device", "virtio-serial-device,max_ports=2"),
        *("-device", "virtserialport,chardev=link"),
    ]
    for tag, (path, writable) in machine["shares"].items():
        access = "" if writable else ",readonly=on"
        arguments += ["-fsdev", f"local,id={tag},path={path},security_model=none,multidevs=remap{access}"]
        arguments += ["-device", f"virtio-9p-device,fsdev={tag},mount_tag={tag}"]
    return arguments


def _time_stamp_khz() -> int:
    """An emulated guest's clock is the host's time stamp counter. Left to measure its rate, it errs or hangs."""
    code = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(_READ_TIME_STAMP)
    read = ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(code)))

    def sample() -> tuple[int, int]:
        readings = [(time.monotonic_ns(), read(), time.monotonic_ns()) for _ in range(20)]
        nanoseconds, ticks, _ = min(readings, key=lambda reading: reading[2] - reading[0])
        return nanoseconds, ticks

    began, first = sample()
    time.sleep(0.03)
    ended, last = sample()
    return round((last - first) * 1e6 / (ended - began))
