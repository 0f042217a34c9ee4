"""Runs in the guest: puts a server in each kind of cgroup in turn, and prints what became of its sessions.

Imports are slow under emulation, so each server is a fork of this process, which then joins its group.
"""

import asyncio
import json
import os
import pickle
import shutil
import subprocess
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path

from innkeep.sandbox.namespaces import NamespaceBackend, enter_namespaces
from innkeep.sandbox.namespaces.cgroups import enclosing_memory_groups
from innkeep.sandbox.namespaces.guest import kernel
from innkeep.sessions.headroom import allowances
from tests.sandbox.harness import MIB, Session, become_an_ordinary_user

ROOT = Path("/sys/fs/cgroup")
FORKS = """
    import time
    children = []
    try:
        while len(children) < 100:
            children.append(os.fork() or time.sleep(600))
    except BlockingIOError:
        result = len(children)
    for child in children:
        os.kill(child, 9)
        os.wait()
"""
CPU_SHARE = """
    import time
    result = 1
    for _ in range(3):  # Time in which a busy host does not run the guest is charged to whoever was running.
        began, spent = time.monotonic(), time.process_time()
        while time.monotonic() - began < 0.8:
            pass
        result = min(result, (time.process_time() - spent) / (time.monotonic() - began))
"""


def join(group, pid=0):
    (group / "cgroup.procs").write_text(str(pid))


def under_a_launcher():
    """As `uv run`, tini or a shell script would."""
    if child := os.fork():
        os._exit(os.waitpid(child, 0)[1] != 0)


def in_a_service(name, *, launcher=False):
    """Take the place of the service's own process, which systemd goes on watching."""
    subprocess.run(["systemctl", "start", name], check=True)
    group = ROOT / "system.slice" / f"{name}.service"
    placeholder = int((group / "cgroup.procs").read_text())
    join(group)
    join(ROOT, placeholder)
    if uid := Path(f"/proc/{placeholder}").stat().st_uid:
        for mark in os.listxattr(group):  # systemd before 251 leaves none that this user could see.
            os.removexattr(group, mark)
        become_an_ordinary_user(uid)
        kernel.set_inspectable(True)  # as it would be after an exec
    if launcher:
        under_a_launcher()


def in_a_container(name, controllers, *, stranger=False):
    (group := ROOT / name / "container").mkdir(parents=True)
    (group.parent / "cgroup.subtree_control").write_text(controllers)
    if "memory" in controllers:
        (group / "memory.max").write_text("500M")
    join(group)
    kernel.unshare(kernel.NEW_MOUNTS | kernel.NEW_CGROUP)
    kernel.keep_mounts_to_ourselves()
    kernel.call("umount2", bytes(ROOT), 2)
    kernel.mount("cgroup2", str(ROOT), 0)
    if stranger:
        subprocess.Popen(["sleep", "infinity"])
    under_a_launcher()


PLACES = {
    "root-group": partial(join, ROOT),
    "container": partial(in_a_container, "whole", "+cpu +memory +pids"),
    # The kernel grants these two to a group with processes in it, and then lets none into its children.
    "crowded-container": partial(in_a_container, "crowded", "+cpu +pids", stranger=True),
    "root-delegated": partial(in_a_service, "root-delegated", launcher=True),
    "root-plain": partial(in_a_service, "root-plain"),
    "user-delegated": partial(in_a_service, "user-delegated"),
    "user-plain": partial(in_a_service, "user-plain"),
}


async def exhaust_limits(folder):
    program = pickle.loads(Path("/run/test/program.pickle").read_bytes())
    program = replace(program, folder=Path(shutil.copytree("/run/test/program", folder / "program", symlinks=True)))
    backend = NamespaceBackend(folder / "data")
    report = {finding.topic: finding.detail for finding in await backend.diagnose()}
    greedy, neighbour = [await Session.start(backend, program) for _ in range(2)]
    before = tightest()
    await neighbour.run(f"Path('/tmp/hoard').write_bytes(bytes({16 * MIB}))")
    report["memory"] = {"total": before.total // MIB, "taken": (before.available - tightest().available) // MIB}
    report["forks"] = await greedy.run(FORKS)
    if "cgroup v2" in report["cpu limit"]:
        report["cpu share"] = await greedy.run(CPU_SHARE)
    groups = len(sandbox_groups())
    report["end"] = await greedy.run_to_death("hoard = b'x' * 120_000_000; __import__('time').sleep(60)")
    report["groups removed with it"] = groups - len(sandbox_groups())
    report["log"] = greedy.lines("status")
    report["neighbour"] = await neighbour.value("6 * 7")
    await backend.close()
    return report | {"left": list(map(str, ROOT.rglob("innkeep-sandboxes-*")))}


def tightest():
    return min(allowances(enclosing_memory_groups()), key=lambda allowance: allowance.total)


def sandbox_groups():
    return list(ROOT.rglob("innkeep-sandboxes-*/[0-9]*"))


def serve_in(place):
    (folder := Path("/run", place)).mkdir()
    folder.chmod(0o777)
    PLACES[place]()
    enter_namespaces()
    print("report", place, json.dumps(asyncio.run(exhaust_limits(folder))), flush=True)


if __name__ == "__main__":
    (ROOT / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    for place in PLACES:
        if os.fork() == 0:
            try:
                serve_in(place)
            except Exception:
                traceback.print_exc()
            os._exit(0)
        os.wait()
