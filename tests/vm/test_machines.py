"""What a machine promises beyond the contract in tests/sandbox."""

import asyncio
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.vm.backend import VmBackend
from tests.sandbox.harness import MIB, Session, holders_of_volume, host_processes, limited, until

OWN_KERNEL = "'reboot=t' in Path('/proc/cmdline').read_text()"


@pytest.fixture
async def open_backend(tmp_path, vm_data):
    opened = []

    def open_backend(**options):
        opened.append(VmBackend(tmp_path / "data", **{"prepared_in": vm_data, **options}))
        return opened[-1]

    yield open_backend
    for backend in opened:
        await backend.close()


async def test_each_restored_machine_has_fresh_entropy_and_the_right_time(open_backend, vm_program):
    backend, drawn = open_backend(), []
    for _ in range(2):
        began, session = time.time(), await Session.start(backend, vm_program)
        source = """
            import random, ssl, time
            result = [time.time(), os.urandom(9).hex(), random.random(), ssl.RAND_bytes(9).hex()]
        """
        now, *values = await session.run(source)
        assert began < now < time.time() + 1
        assert session.lines("status") == []
        drawn += values
        await session.sandbox.stop(0)
    assert len(set(drawn)) == 6


@pytest.fixture
def unsaved(vm_program, tmp_path):
    """As after an upgrade of the kernel."""
    copy = shutil.copytree(vm_program.folder, tmp_path / "program", True, shutil.ignore_patterns("snapshots"))
    return replace(vm_program, folder=copy)


async def test_sessions_start_and_stop_while_a_snapshot_is_made_again(open_backend, unsaved, monkeypatch):
    backend, may_save = open_backend(), asyncio.Event()
    save = backend._save

    async def save_when_told(*arguments):
        await may_save.wait()
        await save(*arguments)

    monkeypatch.setattr(backend, "_save", save_when_told)
    early = await Session.start(backend, unsaved)
    await early.status("its snapshot is being made again")
    await early.sandbox.stop(0)
    await early.volume.destroy()

    may_save.set()
    await until(lambda: len(early.modes) == 2, 300)
    assert [mode.kind for mode in early.modes] == ["cold", "fork"]
    assert (await Session.start(backend, unsaved)).lines("status") == []


async def test_releasing_a_program_ends_the_making_of_its_snapshot(open_backend, unsaved, tmp_path):
    backend = open_backend()
    starting = asyncio.create_task(Session.start(backend, unsaved, ready=False))
    await until(lambda: host_processes(f"{tmp_path}/data/volumes/.errand", "mountinfo") and backend._saving)
    await backend.release(unsaved.id)
    assert not host_processes(f"{tmp_path}/data/volumes/.errand", "mountinfo")
    assert list(unsaved.folder.glob("snapshots/*")) == []
    await starting


async def test_qemu_is_confined(open_backend, vm_program):
    session = await Session.start(open_backend(), vm_program, environment={"TOKEN": "for the agent"})
    assert await session.value(OWN_KERNEL)
    [pid] = set(host_processes("microvm")) & set(holders_of_volume(session.name))
    qemu = Path(f"/proc/{pid}")
    status = dict(line.split(":\t") for line in (qemu / "status").read_text().splitlines())
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert status["Uid"].split()[0] != "0"
    assert len((qemu / "net/dev").read_text().splitlines()[2:]) == 1
    assert b"for the agent" not in (qemu / "environ").read_bytes()
    assert os.statvfs(qemu / "root/snapshot").f_flag & os.ST_RDONLY


async def test_home_serves_a_database_and_large_bodies_pass_whole(open_backend, vm_program):
    session = await Session.start(open_backend(), vm_program)
    source = """
        import sqlite3
        db = sqlite3.connect("/home/session/notes.db")
        db.executescript("pragma journal_mode=wal; create table notes(n); insert into notes values (7)")
        result = db.execute("select n from notes").fetchall()
    """
    assert await session.run(source) == [[7]]
    text = os.urandom(MIB // 2).hex()
    assert await session.value(repr(text)) == text


async def test_a_session_is_held_to_its_limits_and_told_which(open_backend, vm_program):
    program = limited(vm_program, memory_bytes=64 * MIB, processes=8, disk_bytes=8 * MIB)
    session = await Session.start(open_backend(fork=False), program)
    assert "too large" in await session.run(
        "try: Path('/files/a').write_bytes(bytes(9 << 20))\nfinally: os.remove('/files/a')"
    )
    assert await session.value("os.system('for n in 1 2 3 4 5 6 7 8; do sleep 60 & done')") != 0
    await session.status("limit of 8 processes")
    await session.sandbox.stop(0)
    session = await Session.start(open_backend(fork=False), program)
    assert "memory limit of 64 MiB" in await session.run_to_death("hoard = b'x' * 100_000_000")


async def test_only_a_program_that_asks_gets_a_machine_and_never_anything_less(open_backend, vm_program, tmp_path):
    asking = replace(vm_program, needs_vm=True)
    backend = open_backend(every_session=False)
    assert await (await Session.start(backend, asking)).value(OWN_KERNEL)
    assert not await (await Session.start(open_backend(every_session=False, fork=False), vm_program)).value(OWN_KERNEL)
    with pytest.raises(SandboxError, match="innkeep vm prepare"):
        await Session.start(open_backend(every_session=False, prepared_in=tmp_path), asking)
    assert (await open_backend(prepared_in=tmp_path).diagnose())[-1].level == "broken"
