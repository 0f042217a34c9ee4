"""A session that exhausts a limit is told which, and its neighbour carries on."""

import asyncio

import pytest

from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.namespaces.cgroups import Cgroups, Place
from tests.sandbox.harness import MIB, Session, limited

pytestmark = pytest.mark.local


@pytest.fixture(params=["cgroups-if-usable", "accounting"])
def backend(request, open_backend, kind):
    return open_backend(kind, cgroups=request.param != "accounting")


@pytest.mark.parametrize(
    "greed",
    [
        "hoard = b'x' * 200_000_000; __import__('time').sleep(60)",
        "for d in ('/tmp', '/dev/shm'): Path(d, 'hoard').write_bytes(b'x' * 40_000_000)\n__import__('time').sleep(60)",
    ],
    ids=["heap", "scratch"],
)
async def test_memory(backend, program, greed):
    program = limited(program, memory_bytes=64 * MIB)
    greedy, neighbour = [await Session.start(backend, program) for _ in range(2)]
    assert "memory limit of 64 MiB" in await greedy.run_to_death(greed)
    await greedy.status("memory limit")
    assert await neighbour.value("len(b'x' * 20_000_000)") == 20_000_000


async def test_processes(backend, program):
    program = limited(program, processes=16)
    greedy, neighbour = [await Session.start(backend, program) for _ in range(2)]
    source = """
        import subprocess, time
        try:
            for count in range(100):
                subprocess.Popen(["sleep", "600"])
        except BlockingIOError:
            print("refused after", count)
            while not os.path.exists("/files/enough"):
                time.sleep(0.01)
        result = count
    """
    forking = asyncio.create_task(greedy.run(source))
    await greedy.status("limit of 16 processes")
    assert await neighbour.value("os.system('true')") == 0
    (greedy.volume.home.root / "enough").touch()
    assert 10 < await forking < 16


async def test_cpu(backend, program):
    session = await Session.start(backend, limited(program, cpus=0.2))
    source = """
        import time
        began = time.monotonic()
        while time.process_time() < 1.7:
            pass
        result = time.monotonic() - began
    """
    # A busy host only makes it slower.
    assert await session.run(source) > 2.2


async def test_a_session_over_its_disk_limit_recovers_when_files_are_deleted(backend, program):
    program = limited(program, disk_bytes=8 * MIB)
    session = await Session.start(backend, program)
    assert "too large" in await session.run("Path('/files/one').write_bytes(bytes(9 * 2**20))")
    assert "disk limit of 8 MiB" in await session.run_to_death("Path('/files/two').write_bytes(bytes(2**22))")
    with pytest.raises(SandboxError, match="Delete some of its files"):
        await Session.start(backend, program, session.name)
    await session.volume.home.delete("one", recursive=False)
    assert await (await Session.start(backend, program, session.name)).value("'one' in os.listdir('/files')") is False


async def test_files_without_a_name_count_as_disk(backend, program):
    session = await Session.start(backend, limited(program, disk_bytes=8 * MIB))
    source = "for _ in range(3): os.write(os.open('/files', os.O_TMPFILE | os.O_WRONLY), bytes(2**22))"
    assert "disk limit" in await session.run_to_death(source)


async def test_the_doctor_says_how_each_limit_holds(open_backend):
    findings = {finding.topic: finding for finding in await open_backend(cgroups=False).diagnose()}
    assert {findings[f"{name} limit"].level for name in ("cpu", "memory", "process")} == {"degraded"}
    assert "Delegate=yes" in findings["memory limit"].detail


def test_groups_of_a_dead_server_are_removed_and_a_live_ones_are_not(tmp_path):
    own = {"pids": Place(1, tmp_path)}
    live = Cgroups(own)
    (tmp_path / "innkeep-sandboxes-dead/7").mkdir(parents=True)
    (tmp_path / "someone-elses").mkdir()
    Cgroups(own).close()
    assert set(tmp_path.iterdir()) == {live.places["pids"].folder, tmp_path / "someone-elses"}
    live.close()
