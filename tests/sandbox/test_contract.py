"""What every back end promises."""

import asyncio
import gc
import os
import socket
import ssl
import subprocess
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from innkeep.sandbox import egress
from innkeep.sandbox.interface import EXTRAS, Endpoint, SandboxError
from innkeep.sandbox.output import MAX_LINE_BYTES
from tests.sandbox.harness import Session, build, chunks, holders_of_volume, host_processes, prepare, read, until


class Greeter(asyncio.Protocol):
    def connection_made(self, transport):
        transport.write(b"welcome")
        transport.close()


GREETED = "__import__('socket').create_connection(('localhost', 8444)).recv(99).decode()"


async def test_a_session_gets_only_the_environment_it_was_given(session, program):
    assert await session.value("dict(os.environ)") == {
        **program.environment,
        **egress.ENVIRONMENT,
        "SESSION": session.name,
    }


async def test_the_agent_runs_as_its_command_would(session):
    seen = await session.run("import sys, __main__ as m; result = [os.getcwd(), sys.argv, sys.path[0], m.__file__]")
    assert seen == ["/app", ["main.py"], "/app", "/app/main.py"]
    assert await session.run("import sys, getpass; result = [sys.prefix, getpass.getuser()]") == ["/venv", "session"]


async def test_ordinary_programs_work(session):
    source = """
        import multiprocessing, pty, subprocess
        pty.openpty()
        multiprocessing.Lock()
        script = "echo logged > /dev/stdout; python -c 'print(6 * 7)' > /tmp/answer"
        subprocess.run(["sh", "-c", script], check=True)
        result = Path("/tmp/answer").read_text()
    """
    assert await session.run(source) == "42\n"
    await until(lambda: "logged" in session.lines("stdout"))


async def test_files_outlast_the_sandbox_but_scratch_does_not(backend, program, session):
    await session.run("for d in ('/home/session', '/var/lib/agentserver', '/tmp'): Path(d, 'note').write_text(d)")
    await session.sandbox.stop(5)
    again = await Session.start(backend, program, session.name)
    assert await again.value("[Path('/files/note').read_text(), os.listdir('/tmp')]") == ["/home/session", []]
    assert await read(again.volume.state, "note") == b"/var/lib/agentserver"
    assert await backend.volumes() == [session.name]


async def test_the_agent_may_change_what_was_uploaded(session):
    await session.volume.home.write("a/b/report", chunks(b"draft"))
    await session.run("Path('/files/a/b/report').write_text('final'); os.rename('/files/a/b', '/files/a/c')")
    assert await read(session.volume.home, "a/c/report") == b"final"


async def test_neighbours_share_nothing(kind, backend, program, session):
    folders = ("/home/session", "/var/lib/agentserver", "/tmp", "/dev/shm")
    await session.run(f"for d in {folders}: Path(d, 'note').touch()")
    other = await Session.start(backend, program)
    assert await other.value(f"[os.listdir(d) for d in {folders}]") == [[], [], [], []]
    assert await other.value("[n for n in os.listdir('/proc') if n.isdigit() and int(n) != os.getpid()]") == ["1"]
    assert await other.value("os.listdir('/home/session/..')") == ["session"]
    if kind == "vm":
        return  # Each kernel numbers its own namespaces.
    namespaces = "{os.readlink(f'/proc/self/ns/{kind}') for kind in ('mnt', 'pid', 'net', 'ipc', 'uts')}"
    assert not set(await session.value(f"list({namespaces})")) & set(await other.value(f"list({namespaces})"))
    user = "[os.readlink('/proc/self/ns/user'), os.getuid()]"
    assert await session.value(user) != await other.value(user)


async def test_everything_else_is_read_only(session):
    for folder in ("/", "/app", "/venv", "/usr", "/etc", "/dev", "/home", "/run"):
        refusal = await session.run(f"Path('{folder}', 'new').touch()")
        assert "Read-only" in refusal or (folder == "/dev" and "Permission denied" in refusal), folder


async def test_the_agent_has_no_privileges(session):
    status = await session.value("dict(line.split(':\\t') for line in open('/proc/self/status').read().splitlines())")
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert await session.value("os.system('unshare --user true')") != 0
    assert "PermissionError" in await session.run("os.listdir('/proc/1/fd'); os.readlink('/proc/1/fd/0')")


@pytest.mark.local
async def test_the_agent_is_not_the_hosts_root(session):
    await session.run("Path('/files/mine').touch()")
    assert (session.volume.home.root / "mine").stat().st_uid != 0


async def test_the_hosts_network_is_out_of_reach(session):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        refused = await session.run(f"import socket; socket.create_connection({ours.getsockname()})")
    assert refused.startswith("ConnectionRefusedError")


@pytest.mark.local
async def test_the_only_network_device_is_the_loopback(session):
    assert await session.run("import socket; result = socket.if_nameindex()") == [[1, "lo"]]


@pytest.mark.local
async def test_a_data_folder_inside_a_mount_is_hidden_but_not_what_it_lends(open_backend, kind, tmp_path):
    tools = tmp_path / "tools"
    (tools / "data/lent").mkdir(parents=True)
    for name in ("public", "data/secret", "data/lent/file"):
        (tools / name).touch()
    backend = open_backend(kind, tools / "data")
    mounts = {str(tools): tools, str(tools / "data/lent"): tools / "data/lent"}
    await prepare(backend, program := build(tmp_path / "program", mounts=mounts))
    session = await Session.start(backend, program)
    seen = await session.value(f"sorted(str(path.relative_to('{tools}')) for path in Path('{tools}').rglob('*'))")
    assert (seen, session.lines("status")) == (["data", "data/lent", "data/lent/file", "public"], [])


async def test_extras_are_where_the_program_asks_for_them(backend, tmp_path):
    names = ["package/one.py", "package/two.py", "three.txt"]
    for name in names:
        (tmp_path / Path(name).name).write_text(name)
    program = build(tmp_path / "program", mounts={f"{EXTRAS}/{name}": tmp_path / Path(name).name for name in names})
    await prepare(backend, program)
    session = await Session.start(backend, program)
    assert await session.value(f"[Path('{EXTRAS}', name).read_text() for name in {names}]") == names


async def test_files_that_only_the_server_could_read_can_be_lent(backend, tmp_path):
    previous = os.umask(0o077)
    try:
        (tmp_path / "ca.pem").write_text("roots")
        program = build(tmp_path / "program", mounts={"/etc/innkeep/ca.pem": tmp_path / "ca.pem"})
        await prepare(backend, program)
        session = await Session.start(backend, program)
    finally:
        os.umask(previous)
    assert await session.value("Path('/etc/innkeep/ca.pem').read_text()") == "roots"


async def test_no_secret_is_on_a_command_line(backend, program):
    secret = uuid.uuid4().hex
    program = replace(program, environment={**program.environment, "KEY": secret})
    session = await Session.start(backend, program, environment={"TOKEN": secret})
    assert await session.value("os.environ['KEY'] + os.environ['TOKEN']") == secret * 2
    assert host_processes(secret) == []


async def test_endpoints_answer_from_the_first_line_to_the_last(backend, tmp_path):
    prelude = f"""
        import contextlib, signal, sys
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("last", {GREETED})))
        with contextlib.suppress(ConnectionError):
            print("first", {GREETED})
    """
    await prepare(backend, program := build(tmp_path / "program", prelude))
    session = await Session.start(backend, program, endpoints=[Endpoint(8444, Greeter)])
    await session.sandbox.stop(60)
    assert session.log == [("stdout", "first welcome"), ("stdout", "last welcome")]
    assert await session.sandbox.wait() == "exited with status 0"


async def test_an_endpoint_can_speak_tls(backend, program, tmp_path):
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    program = replace(program, mounts={"/etc/cert.pem": tmp_path / "cert.pem"})
    session = await Session.start(backend, program, endpoints=[Endpoint(443, Greeter, tls)])
    source = """
        import socket, ssl
        tls = ssl.create_default_context(cafile="/etc/cert.pem")
        result = tls.wrap_socket(socket.create_connection(("localhost", 443)), server_hostname="localhost").recv(99)
        result = result.decode()
    """
    assert await session.run(source) == "welcome"


async def test_output_is_logged_by_line_to_the_last_byte(session):
    source = r"os.write(1, b'one\r\n\xff\n' + b'x' * 20000 + b'\n'); os.write(2, b'unfinished'); os._exit(3)"
    assert await session.run_to_death(source) == "exited with status 3"
    assert session.lines("stdout") == ["one", "\ufffd", "x" * MAX_LINE_BYTES, "x" * (20000 - MAX_LINE_BYTES)]
    assert session.lines("stderr") == ["unfinished"]


async def test_a_flood_of_output_is_thinned_and_its_end_is_kept(session):
    await session.run_to_death(r"os.write(1, b'spam\n' * 2_000_000 + b'the cause\n'); os._exit(1)")
    assert len(session.log) < 500_000
    assert session.lines("stdout")[-1] == "the cause"
    assert "left out" in session.lines("status")[0]


async def test_a_signal_is_named(session):
    assert await session.run_to_death("os.abort()") == "was killed by SIGABRT"


async def test_a_missing_command_is_explained(backend, program):
    session = await Session.start(backend, replace(program, command=["pyhton", "main.py"]), ready=False)
    assert await session.sandbox.wait() == "exited with status 127"
    assert "pyhton" in session.lines("stderr")[0]


async def test_a_missing_program_is_a_sandbox_error(backend, program, tmp_path):
    with pytest.raises(SandboxError, match="gone"):
        await Session.start(backend, replace(program, id=uuid.uuid4().hex, folder=tmp_path / "gone"))


async def test_stopping_kills_what_ignores_sigterm_and_all_it_started(kind, backend, tmp_path):
    program = build(tmp_path / "p", "import signal; signal.signal(15, signal.SIG_IGN)")
    if kind != "vm":
        await prepare(backend, program)
    session = await Session.start(backend, program)
    await session.run(f"os.system('setsid sh -c \"sleep 600; : {session.name}\" &')")
    # The host sees a machine's processes only as the one that has its volume mounted.
    find = holders_of_volume if kind == "vm" else host_processes
    await until(lambda: find(session.name))
    await session.sandbox.stop(0.1)
    assert (await session.sandbox.wait(), find(session.name)) == ("was killed", [])
    await session.sandbox.stop(0)


async def test_a_released_program_starts_again(backend, program, session):
    await session.sandbox.stop(0)
    await backend.release(program.id)
    assert await (await Session.start(backend, program)).value("1 + 1") == 2


async def test_a_burst_of_starts_some_cancelled_leaves_nothing_behind(open_backend, kind, program):
    async def burst():
        backend = open_backend(kind)
        await Session.start(backend, program)
        starts = [asyncio.create_task(Session.start(backend, program)) for _ in range(4 if kind == "vm" else 12)]
        for start in starts[::2]:
            await asyncio.sleep(0.004)
            start.cancel()
        sessions = (await asyncio.gather(*starts, return_exceptions=True))[1::2]
        assert [await one.value("os.environ['SESSION']") for one in sessions] == [one.name for one in sessions]
        await backend.close()
        await until(lambda: len(asyncio.all_tasks()) == 1)

    def descriptors():
        return len(list(Path("/proc/self/fd").iterdir()))

    await burst()
    gc.collect()
    before = descriptors()
    await burst()
    await until(lambda: descriptors() <= before, 10)


async def test_this_host_is_sound(backend):
    assert [finding for finding in await backend.diagnose() if finding.level == "broken"] == []
