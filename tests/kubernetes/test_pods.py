"""What pods promise beyond the contract. This cluster enforces no NetworkPolicy, which is the case that matters."""

import asyncio
import json
import os
import socket
import ssl
import uuid
from dataclasses import replace

import pytest

from innkeep.errors import Invalid, NotFound, OutOfSpace
from innkeep.sandbox.interface import Job, Launch, SandboxError
from innkeep.sandbox.kubernetes.jobs import KubernetesJobs
from innkeep.sandbox.kubernetes.running import Order, Process
from innkeep.sandbox.kubernetes.specs import Plan
from tests.kubernetes.cluster import ADDRESS
from tests.sandbox.harness import MIB, Session, chunks, limited, read


def named(cluster, kind, volume):
    return cluster.get(kind, f"--field-selector=metadata.name={volume.claim}")


async def until(condition):
    async with asyncio.timeout(120):
        while not (value := await asyncio.to_thread(condition)):
            await asyncio.sleep(0.2)
    return value


async def test_a_pod_is_unprivileged_and_its_spec_and_log_hold_nothing_of_the_session(cluster, backend, program):
    secret = uuid.uuid4().hex
    session = await Session.start(backend, program, environment={"KEY": secret})
    status = await session.value("dict(line.split(':\\t') for line in open('/proc/self/status').read().splitlines())")
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
    assert status["NoNewPrivs"] == "1"
    assert await session.value("[os.getuid() > 0, os.path.exists('/var/run/secrets')]") == [True, False]
    for reach in ("os.readlink('/proc/1/fd/0')", "open('/proc/1/environ')", "open('/proc/1/mem')"):
        assert "PermissionError" in await session.run(reach)
    for folder in ("/", "/app", "/venv", "/etc", "/home", "/run"):
        assert "Read-only" in await session.run(f"Path('{folder}', 'new').touch()"), folder
    await session.run("print(os.environ['KEY'])")
    [pod] = named(cluster, "pods", session.volume)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "2", "memory": str(544 * MIB)}
    assert secret not in json.dumps(pod) + cluster.kubectl("logs", session.volume.claim)


async def test_nothing_on_the_network_reaches_an_agent_and_it_reaches_nothing(cluster, backend, program):
    ana, bo = await asyncio.gather(*(Session.start(backend, program) for _ in range(2)))
    await ana.run("Path('/files/note').touch()")
    assert await bo.value("os.listdir('/files')") == []
    address = await until(lambda: named(cluster, "pods", ana.volume)[0]["status"].get("podIP"))
    # Refused, not lost: the pod is there, and its agent, though bound to 0.0.0.0, does not hear.
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address, 8088), 30)
    ask = f"""
        import urllib.request
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
        result = direct.open("http://{address}:8088/run", b"result = os.environ['SESSION']", 2).read().decode()
    """
    assert ana.name not in await bo.run(ask)
    with socket.create_server((ADDRESS, 0)) as ours:
        assert "Error" in await bo.run(f"import socket; socket.create_connection({ours.getsockname()}, 2)")
    untie = "socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'')"
    for attempt in (untie, "socket.socket(type=socket.SOCK_DGRAM)", "socket.socket(socket.AF_INET6)"):
        assert "Error" in await bo.run(f"import socket; {attempt}"), attempt


async def test_doctor_tells_the_fence_from_the_policy(backend):
    levels = {finding.topic: finding.level for finding in await backend.diagnose()}
    assert levels == {"sandboxes": "ok", "egress": "ok", "network policy": "degraded"}


async def test_where_the_runtime_allows_it_the_fence_is_a_network_namespace(cluster, backend):
    """gVisor and Kata apply no seccomp profile by default. Here that takes a namespace with no admission rules."""
    name = f"loose-{uuid.uuid4().hex[:8]}"
    cluster.kubectl("create", "namespace", name)
    cluster.kubectl("create", "serviceaccount", "innkeep-session", f"--namespace={name}")
    loose = cluster.backend(kubernetes_namespace=name, kubernetes_config=cluster.folder / "admin.yaml")
    restricted, said = loose.pods.specs.pod, []

    def unconfined(*arguments):
        (pod := restricted(*arguments))["spec"]["securityContext"]["seccompProfile"]["type"] = "Unconfined"
        return pod

    loose.pods.specs.pod = unconfined
    try:
        async with loose.pods.helper(Plan("probe", "probe")) as pod:
            order = Order(["sh", "-c", "ip -o address | cut -d' ' -f2 | uniq; grep CapEff /proc/self/status"], {}, "/")
            process = await Process.start(pod, order, lambda _, line: said.append(line))
            assert (await process.status, process.fence, said) == (0, "namespace", ["lo", "CapEff:\t" + "0" * 16])
    finally:
        await loose.close()


async def test_a_token_opens_one_tunnel(cluster, backend, program):
    session = await Session.start(backend, program)
    given = {
        one["name"]: one.get("value")
        for one in named(cluster, "pods", session.volume)[0]["spec"]["containers"][0]["env"]
    }
    (tls := ssl.create_default_context(cadata=given["INNKEEP_CERTIFICATE"])).check_hostname = False
    reader, writer = await asyncio.open_connection(*given["INNKEEP_SERVER"].split(":"), ssl=tls)
    writer.write(given["INNKEEP_TOKEN"].encode() + b"\1")
    assert await reader.read() == b""
    writer.close()
    assert await session.value("1 + 1") == 2


async def test_idling_keeps_the_claim_whose_files_stay_in_reach_until_it_is_destroyed(cluster, backend, program):
    volume, content = backend.volume(name := uuid.uuid4().hex), os.urandom(3 * MIB)
    assert (await volume.home.list(""), await volume.used_bytes(), named(cluster, "pvc", volume)) == ([], 0, [])
    await volume.home.write("in/data", chunks(content))
    session = await Session.start(backend, program, name)
    await session.run("os.rename('/files/in/data', '/files/data'); os.symlink('/etc/passwd', '/files/link')")
    await session.sandbox.stop(5)
    assert await volume.used_bytes() >= len(content)
    assert (len(named(cluster, "pods", volume)), len(named(cluster, "pvc", volume))) == (0, 1)

    async def broken():
        yield b"half"
        raise OutOfSpace("full")

    with pytest.raises(OutOfSpace):
        await volume.home.write("data", broken())
    with pytest.raises(Invalid):
        await read(volume.home, "link")
    with pytest.raises(Invalid):
        await volume.home.write("../data", chunks(content))
    await volume.home.delete("in", recursive=False)
    assert await read(volume.home, "data") == content
    assert [entry.name for entry in await volume.home.list("")] == ["data", "link"]
    folder = cluster.folder / "volumes" / named(cluster, "pvc", volume)[0]["spec"]["volumeName"]
    await volume.destroy()
    assert named(cluster, "pods", volume) == named(cluster, "pvc", volume) == []
    await until(lambda: not folder.exists())
    with pytest.raises(NotFound):
        await read(volume.home, "data")


async def test_a_later_epoch_takes_a_session_over_and_an_earlier_one_cannot(open_backend, program):
    first, second, name = open_backend(), open_backend(), uuid.uuid4().hex
    launch = Launch(program, name, {}, [], lambda *_: None)
    old = await first.start(replace(launch, epoch=1))
    new = await second.start(replace(launch, epoch=2))
    assert await old.wait() == "was killed: its pod was deleted"
    with pytest.raises(SandboxError, match="Another server"):
        await first.start(replace(launch, epoch=1))
    await first.evict(name, 2)
    assert not new.ended.done()
    await first.evict(name, 3)
    assert "deleted" in await new.wait()


async def test_a_pod_that_the_scheduler_has_overlooked_is_made_again(cluster, backend, monkeypatch):
    def for_no_scheduler(*arguments):
        monkeypatch.undo()
        pod = backend.pods.specs.pod(*arguments)
        pod["spec"]["schedulerName"] = "absent"
        return pod

    monkeypatch.setattr(backend.pods.specs, "pod", for_no_scheduler)
    volume = backend.volume(uuid.uuid4().hex)
    writing = asyncio.create_task(volume.home.write("data", chunks(b"kept")))
    await until(lambda: named(cluster, "pods", volume))
    cause = {"type": "PodScheduled", "status": "False", "message": "pod has unbound immediate PersistentVolumeClaims."}
    change = json.dumps({"status": {"conditions": [cause]}})
    cluster.kubectl("patch", "pod", volume.claim, "--subresource=status", "--patch", change)
    assert await writing == 4


async def test_a_volume_whose_pod_is_killed_keeps_its_last_size(cluster, backend, program):
    volume = backend.volume(name := uuid.uuid4().hex)
    session = await Session.start(backend, program, name)
    await session.run(f"open('/files/data', 'wb').write(bytes({2 * MIB}))")
    used = await volume.used_bytes()
    cluster.kubectl("delete", "pod", volume.claim, "--wait=false")
    await session.sandbox.wait()
    assert await volume.used_bytes() == used >= 2 * MIB


async def test_reconciling_removes_orphans_and_spares_the_living(cluster, open_backend, program):
    alive, crashed, cleaner = (open_backend("one installation") for _ in range(3))
    gone_program = limited(program)
    kept, orphan, foreign = await asyncio.gather(
        Session.start(alive, program), Session.start(crashed, gone_program), Session.start(open_backend(), program)
    )
    # All that a pod sees of its server's crash is that the call ends.
    crashed.pods.close = lambda pod: asyncio.sleep(0, pod.tunnel.close())
    await orphan.sandbox.stop(0)
    await until(lambda: named(cluster, "pods", orphan.volume)[0]["status"]["phase"] == "Succeeded")

    async def unknown(names):
        return set(names) & gone

    gone = set()
    await cleaner.reconcile(unknown)
    await until(lambda: not named(cluster, "pods", orphan.volume))
    assert await cleaner.volumes() == sorted([kept.name, orphan.name])
    gone, shelves = (
        {orphan.name, foreign.name, gone_program.id},
        len(list(cluster.folder.glob("volumes/*/*/*/*/main.py"))),
    )
    await cleaner.reconcile(unknown)
    assert await cleaner.volumes() == [kept.name]
    assert len(list(cluster.folder.glob("volumes/*/*/*/*/main.py"))) == shelves - 1
    assert [await one.value("1 + 1") for one in (kept, foreign)] == [2, 2]


async def test_limits_hold(backend, program):
    session = await Session.start(
        backend, replace(program, limits=replace(program.limits, memory_bytes=64 * MIB, processes=16))
    )
    forks = """
        import subprocess
        started = []
        try:
            while len(started) < 100:
                started.append(subprocess.Popen(["sleep", "600"]))
        except OSError:
            result = len(started)
        for process in started:
            process.kill(), process.wait()
    """
    assert 8 < await session.run(forks) < 16
    assert "killed" in await session.run_to_death("hoard = b'x' * 300_000_000")


async def test_the_runtime_class_is_used_and_a_missing_one_is_named(cluster, open_backend, program):
    name = f"class-{uuid.uuid4().hex[:8]}"
    backend = open_backend(kubernetes_runtime_class=name)
    [finding] = await backend.diagnose()
    assert (finding.level, name in finding.detail) == ("broken", True)
    cluster.create(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": "second"}
    )
    session = await Session.start(backend, program)
    assert named(cluster, "pods", session.volume)[0]["spec"]["runtimeClassName"] == name


async def test_a_job_gets_copies_and_hands_back_what_it_wrote(backend, tmp_path):
    for name in ("in", "out", "cache"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "old").write_text(name)
    script = "cat /in/old /tool/file > new; rm old; "
    script += "ln -s /etc/passwd link; echo x > /in/old; touch /cache/new; echo done; exit 3"
    folders = (
        {"/in": tmp_path / "in", "/tool/file": tmp_path / "out/old"},
        {"/out": tmp_path / "out", "/cache": tmp_path / "cache"},
    )
    said = []
    job = Job(["sh", "-c", script], {}, *folders, "/out", 120, lambda *line: said.append(line), ["/cache"])
    assert (await KubernetesJobs(backend.pods).run(job), said) == (3, [("stdout", "done")])
    left = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*"))
    assert left == ["cache/old", "in/old", "out/link", "out/new"]
    assert ((tmp_path / "out/new").read_text(), (tmp_path / "in/old").read_text()) == ("inout", "in")


def test_the_service_account_may_do_nothing_more(cluster):
    def may(*what):
        return (
            cluster.kubectl("auth", "can-i", "--as=system:serviceaccount:innkeep:innkeep", *what, check=False)
            == "yes\n"
        )

    assert may("create", "pods")
    assert not may("create", "pods", "--namespace=innkeep")
    assert not may("create", "pods", "--subresource=exec")
    assert not may("get", "secrets")
    assert not may("delete", "networkpolicies")
