"""Limits on a kernel that has only cgroup v2, under systemd, whatever this host has. It is an emulated guest's."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from innkeep.sandbox.vm.boot_files import BootFiles, find_qemu
from innkeep.sandbox.vm.guest.qemu import emulation
from tests.sandbox.harness import MIB, PROJECT, limited

GUEST = Path(__file__).with_name("v2_guest")
SERVICES = {
    "root-plain": "MemoryMax=400M",
    "root-delegated": "Delegate=yes\nMemoryMax=450M",
    "user-plain": "User=daemon\nMemoryHigh=350M",
    "user-delegated": "User=daemon\nDelegate=yes",
}
WITH_CGROUPS = ["root-group", "container", "root-delegated", "user-delegated"]
WITHOUT = ["crowded-container", "root-plain", "user-plain"]


def write_units(folder):
    bare = "[Unit]\nDefaultDependencies=no\n"
    folder.mkdir()
    for name, settings in SERVICES.items():
        (folder / f"{name}.service").write_text(f"{bare}[Service]\nType=exec\nExecStart=sleep infinity\n{settings}\n")
    (folder / "places.service").write_text(
        f"{bare}SuccessAction=reboot-immediate\nFailureAction=reboot-immediate\n"
        f"[Service]\nWorkingDirectory={PROJECT}\nExecStart={sys.executable} -m tests.sandbox.v2_guest.places\n"
        "StandardOutput=file:/dev/console\nEnvironment=TMPDIR=/dev/shm\n"
    )


@pytest.fixture(scope="module")
def console(tmp_path_factory, vm_data, namespace_program):
    boot, folder = BootFiles.find(vm_data), tmp_path_factory.mktemp("guest")
    folder.chmod(0o755)
    write_units(folder / "units")
    program = limited(namespace_program, cpus=0.5, memory_bytes=64 * MIB, processes=16)
    shutil.copytree(program.folder, folder / "program", symlinks=True).chmod(0o755)
    (folder / "program.pickle").write_bytes(pickle.dumps(program))
    # The kernel unpacks one archive after the other, so this adds a file to the back end's own.
    ours = subprocess.check_output(["busybox", "cpio", "-o", "-H", "newc"], cwd=GUEST, input=b"init.sh")
    (folder / "initrd").write_bytes((boot.folder / "initrd").read_bytes() + ours)

    processor, options = emulation()
    command = [find_qemu(), "-machine", "microvm,rtc=on", *processor, "-m", "1G", "-nodefaults", "-no-reboot"]
    command += ["-display", "none", "-serial", "stdio", "-global", "virtio-mmio.force-legacy=false"]
    command += ["-kernel", boot.folder / "kernel", "-initrd", folder / "initrd"]
    command += [
        "-append",
        f"console=ttyS0 loglevel=1 panic=-1 reboot=t pci=off cryptomgr.notests rdinit=/init.sh {options}",
    ]
    for tag, path in {"host": "/", "test": folder}.items():
        command += ["-fsdev", f"local,id={tag},path={path},security_model=none,multidevs=remap,readonly=on"]
        command += ["-device", f"virtio-9p-device,fsdev={tag},mount_tag={tag}"]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=550)
    return (run.stdout + run.stderr).decode(errors="replace")


def report_of(console, place):
    line = re.search(f"^report {place} (.*)", console, re.MULTILINE)
    assert line, console
    return json.loads(line[1])


@pytest.mark.parametrize(
    ("place", "mebibytes"), [("container", 500), ("root-delegated", 450), ("root-plain", 400), ("user-plain", 350)]
)
def test_a_server_counts_its_sandboxes_against_its_own_memory_limit(console, place, mebibytes):
    memory = report_of(console, place)["memory"]
    assert memory["total"] == mebibytes
    assert memory["taken"] >= 14


@pytest.mark.parametrize("place", WITH_CGROUPS + WITHOUT)
def test_limits_hold_and_the_doctor_says_how(console, place):
    report = report_of(console, place)
    for limit in ("cpu", "memory", "process"):
        assert ("Held by cgroup v2" if place in WITH_CGROUPS else "Delegate=yes") in report[f"{limit} limit"]
    assert 10 < report["forks"] < 16
    assert "memory limit of 64 MiB" in report["end"]
    assert not any("Starting cold" in line for line in report["log"])
    assert report["neighbour"] == 42
    assert report["left"] == []
    if place in WITH_CGROUPS:
        assert report["cpu share"] < 0.65
        assert report["groups removed with it"] == 1
        assert any("limit of 16 processes" in line for line in report["log"])
