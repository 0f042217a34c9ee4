"""The server as a process: who runs it, and how it ends."""

import os
import pickle
import resource
import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest

from tests.sandbox.harness import PROJECT, Session, become_an_ordinary_user, host_processes, until

SERVER = """
import asyncio, pathlib, pickle, sys
from innkeep.sandbox.namespaces import NamespaceBackend, enter_namespaces
from tests.sandbox.harness import Session

async def serve(data, fork, program, marker):
    session = await Session.start(NamespaceBackend(data, fork=fork), program)
    await session.run(f"os.system('setsid sh -c \\"sleep 600; : {marker}\\" &')")
    await asyncio.sleep(600)

enter_namespaces()
asyncio.run(serve(*pickle.load(sys.stdin.buffer)))
"""


def descendants(root):
    children = {}
    for line in subprocess.check_output(["ps", "-eo", "ppid=,pid="], text=True).splitlines():
        parent, child = map(int, line.split())
        children.setdefault(parent, []).append(child)
    found = [root]
    for pid in found:
        found += children.get(pid, [])
    return set(found[1:])


@pytest.mark.local
async def test_everything_dies_with_a_killed_server(kind, program, tmp_path):
    marker = uuid.uuid4().hex
    with subprocess.Popen([sys.executable, "-c", SERVER], stdin=subprocess.PIPE, cwd=PROJECT) as server:
        try:
            pickle.dump((tmp_path, kind == "fork", program, marker), server.stdin)
            server.stdin.close()
            await until(lambda: host_processes(marker))
            started = descendants(server.pid)
        finally:
            server.kill()
    assert len(started) >= 4
    await until(lambda: not started & set(host_processes("\0")))


def test_the_suite_passes_as_an_ordinary_user():
    chosen = "test_contract or test_jobs or locked or (test_limits and usable and fork and not cpu) or killed_server"
    chosen = f"({chosen}) and not vm"  # Their kernel is cached where this user cannot read.
    command = [sys.executable, "-m", "pytest", "tests/sandbox", "-q", "-p", "no:cacheprovider", "-k", chosen]
    run = subprocess.run(
        command,
        cwd=PROJECT,
        env={"PATH": "/usr/bin:/bin", "USER": "innkeep-test", "HYPOTHESIS_STORAGE_DIRECTORY": "/nonexistent"},
        preexec_fn=become_an_ordinary_user if os.geteuid() == 0 else None,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-5000:] + run.stderr


@pytest.mark.local
async def test_a_server_with_many_descriptors_open_runs_sessions_and_hears_how_they_end(backend, program):
    """A cold sandbox inherits its channel under the server's number, and select() takes none above 1023."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as held:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        held.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1024):
            held.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        session = await Session.start(backend, program)
        assert await session.run_to_death("os._exit(2)") == "exited with status 2"
