import asyncio
import socket
import sys
import uuid
from pathlib import Path

import pytest

from innkeep.sandbox.interface import Job, SandboxError
from innkeep.sandbox.namespaces import NamespaceJobs
from tests.sandbox.harness import host_processes, until


def job(script, log=None, *, seconds=60, read_only=None, writable=None):
    lines = [] if log is None else log
    environment = {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin"}
    return Job(
        ["sh", "-c", script], environment, read_only or {}, writable or {}, "/", seconds, lambda *x: lines.append(x)
    )


async def test_a_job_writes_only_where_it_may(tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    script = f"cat /in/file >> /out/file; touch /in/new; test -e {tmp_path} || echo hidden; exit 7"
    mounts = {"read_only": {"/in": tmp_path / "in"}, "writable": {"/out": tmp_path / "out"}}
    assert await NamespaceJobs().run(job(script, log := [], **mounts)) == 7
    assert (tmp_path / "out/file").read_text() == "outin"
    assert ("stdout", "hidden") in log
    assert "Read-only" in dict(log)["stderr"]


async def test_a_job_has_the_hosts_network():
    with socket.create_server(("127.0.0.1", 0)) as ours:
        script = f"python3 -c \"import socket; socket.create_connection(('localhost', {ours.getsockname()[1]}))\""
        assert await NamespaceJobs().run(job(script, read_only={sys.base_prefix: Path(sys.base_prefix)})) == 0


async def test_a_timeout_or_a_cancellation_kills_everything():
    script = f"setsid sh -c 'sleep 600; : {(marker := uuid.uuid4().hex)}' & sleep 600"
    with pytest.raises(TimeoutError):
        await NamespaceJobs().run(job(script, seconds=0.2))
    for delay in (0, 0.002, 0.01, 0.1):
        running = asyncio.create_task(NamespaceJobs().run(job(script)))
        await asyncio.sleep(delay)
        running.cancel()
        await asyncio.wait([running])
    await until(lambda: not host_processes(marker))


async def test_without_bubblewrap_nothing_runs_and_the_cure_is_named(open_backend, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="apt-get install bubblewrap"):
        await NamespaceJobs().run(job("true"))
    assert [finding.level for finding in await open_backend().diagnose()] == ["broken"]
