"""Forked sessions behave like cold ones, or start cold and say why."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import dotenv
import numpy
import pytest

from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.namespaces import confinement, template
from tests.sandbox.harness import ENVIRONMENT, Session, build, chunks, prepare, site_packages, until

WHERE = "import os; IMPORTED_IN = os.getpid()"
SETTING = "import os; VALUE = os.environ.get('COLOUR')"


@pytest.fixture
def backend(open_backend):
    return open_backend("fork")


def lend(folder, *packages):
    """Mounts that put some of this environment's packages in a program's."""
    inside = Path("/") / site_packages(folder).relative_to(folder)
    mounts = {}
    for package in packages:
        for source in Path(package.__file__).parents[1].glob(f"{package.__name__}*"):
            (site_packages(folder) / source.name).mkdir()
            mounts[str(inside / source.name)] = source
    return mounts


def template_pid(backend, program):
    return backend._templates._current[program.id]._pid


async def test_dependencies_are_imported_once_and_the_agents_code_in_each_session(open_backend, tmp_path):
    prelude = """
        import early, own, http.server
        serve = http.server.BaseHTTPRequestHandler.parse_request
        def parse_request(self):
            if self.raw_requestline.startswith(b"POST"):
                import late
            return serve(self)
        http.server.BaseHTTPRequestHandler.parse_request = parse_request
    """
    program = build(tmp_path / "p", prelude, dependencies={"early": WHERE, "late": WHERE}, files={"own.py": WHERE})
    assert (await prepare(open_backend(), program)).kind == "fork"
    after_a_restart = await Session.start(open_backend(), program)
    where = "[__import__(name).IMPORTED_IN == os.getpid() for name in ('early', 'late', 'own')]"
    assert await after_a_restart.value(where) == [False, False, True]


async def test_a_module_can_be_the_entry_point(backend, tmp_path):
    program = build(tmp_path / "p", command=["python3", "-u", "-m", "main", "--flag"])
    assert (await prepare(backend, program)).kind == "fork"
    session = await Session.start(backend, program)
    assert await session.value("__import__('sys').argv") == ["/app/main.py", "--flag"]


async def test_sessions_share_no_random_stream(backend, tmp_path):
    dice = """
        import ctypes, multiprocessing, numpy.random, random, ssl, uuid
        own, chosen, fast = random.Random(), random.Random(7), numpy.random.default_rng()
        ssl.RAND_bytes(1)
        def roll():
            return [own.random(), random.random(), fast.random(), numpy.random.random(), uuid.uuid4().hex,
                    ssl.RAND_bytes(16).hex(), ctypes.CDLL(None).rand(),
                    multiprocessing.current_process().authkey.hex(), chosen.random()]
    """
    program = build(tmp_path / "p", "import dice", dependencies={"dice": dice})
    program = replace(program, mounts=lend(program.folder, numpy))
    assert (mode := await prepare(backend, program)).kind == "fork", mode.reason
    one, other = [await (await Session.start(backend, program)).value("__import__('dice').roll()") for _ in range(2)]
    assert [a == b for a, b in zip(one, other, strict=True)] == [False] * 8 + [True]


@pytest.mark.parametrize(("on_import", "seeds"), [("", 2), ("torch.default_generator.value = 7", 1)])
async def test_pytorchs_generator_is_seeded_again_unless_its_seed_was_chosen(backend, tmp_path, on_import, seeds):
    """PyTorch is too large to install for this, so a stand-in has the two methods of its generator that are used."""
    torch = """
        import secrets
        class Generator:
            def seed(self):
                self.value = secrets.randbits(64)
            def initial_seed(self):
                return self.value
        default_generator = Generator()
        default_generator.seed()
    """
    program = build(
        tmp_path / "p", "import model", dependencies={"torch": torch, "model": f"import torch; {on_import}"}
    )
    assert (await prepare(backend, program)).kind == "fork"
    sessions = [await Session.start(backend, program) for _ in range(2)]
    assert len({await each.value("__import__('torch').default_generator.value") for each in sessions}) == seeds


@pytest.mark.parametrize(
    ("dependency", "reason"),
    [
        ("import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()", "thread"),
        ("import subprocess; subprocess.Popen(['sleep', '600'])", "process"),
        ("import socket; kept = socket.socketpair()", "socket"),
        ("import mmap; kept = mmap.mmap(-1, 4096)", "shared memory"),
        ("import tempfile; made = tempfile.mkdtemp()", "/tmp"),
        ("import os; os.makedirs(os.path.expanduser('~/.cache'))", "/home/session/.cache"),
        ("import os; WHO = os.environ.get('SESSION')", "SESSION"),
        ("import own", "module own"),
    ],
    ids=lambda value: value[:13],
)
async def test_an_unsafe_dependency_means_cold_starts(backend, tmp_path, dependency, reason):
    program = build(tmp_path / "p", "import risky", dependencies={"risky": dependency}, files={"own.py": ""})
    mode = await prepare(backend, program)
    assert mode.kind == "cold"
    assert reason in mode.reason
    session = await Session.start(backend, program)
    assert "Starting cold" in session.lines("status")[0]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"command": ["sh", "-c", "python main.py"]}, "entry point"),
        ({"environment": {**ENVIRONMENT, "INNKEEP_COLD_START": "true"}}, "INNKEEP_COLD_START"),
        ({"files": {"main.py": "raise ValueError('no key')"}}, "exited with status 1 (ValueError: no key)"),
    ],
    ids=["shell", "opt-out", "crash"],
)
async def test_other_reasons_to_start_cold(backend, tmp_path, changes, reason):
    assert reason in (await prepare(backend, build(tmp_path / "p", **changes))).reason


async def colour_agent(backend, tmp_path, prelude, files):
    program = build(tmp_path / "p", prelude, dependencies={"setting": SETTING}, files=files)
    program = replace(program, mounts=lend(program.folder, dotenv))
    return program, await prepare(backend, program)


@pytest.mark.parametrize(
    ("prelude", "dot_env", "expected"),
    [
        ("import dotenv; dotenv.load_dotenv(); import setting", "COLOUR=red", ("cold", "red")),
        ("import dotenv, setting; dotenv.load_dotenv()", "COLOUR=red", ("fork", None)),
        ("import dotenv; dotenv.load_dotenv(); import setting", "SHAPE=round", ("fork", None)),
    ],
    ids=["before-the-import", "after-the-import", "unrelated"],
)
async def test_load_dotenv_has_the_effect_it_would_have_cold(backend, tmp_path, prelude, dot_env, expected):
    program, mode = await colour_agent(backend, tmp_path, prelude, {".env": dot_env})
    session = await Session.start(backend, program)
    assert (mode.kind, await session.value("__import__('setting').VALUE")) == expected
    assert session.lines("stderr") == []


async def test_a_setting_that_only_one_session_has_is_honoured(backend, tmp_path):
    prelude = "import dotenv; dotenv.load_dotenv('/files/.env'); import setting"
    program, mode = await colour_agent(backend, tmp_path, prelude, {})
    assert mode.kind == "fork"
    await backend.volume("uploaded").home.write(".env", chunks(b"COLOUR=green"))
    sessions = [
        await Session.start(backend, program, "uploaded"),
        await Session.start(backend, program, environment={"COLOUR": "blue"}),
        await Session.start(backend, program),
    ]
    assert [await session.value("__import__('setting').VALUE") for session in sessions] == ["green", "blue", None]
    assert await sessions[2].run("os.environ['COLOUR'] = 'while serving'; result = 'still here'") == "still here"


async def test_a_variable_for_native_code_means_cold_starts(backend, tmp_path):
    program = build(tmp_path / "p", "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import numpy")
    mode = await prepare(backend, replace(program, mounts=lend(program.folder, numpy)))
    assert "OPENBLAS_NUM_THREADS" in mode.reason


async def test_a_dependency_that_the_agent_redirects_means_cold_starts(backend, tmp_path):
    program = build(tmp_path / "p", "import sys; sys.path.insert(0, '/venv/new'); import lib", dependencies={"lib": ""})
    (program.folder / "venv/new").mkdir()
    (program.folder / "venv/new/lib.py").touch()
    assert "module lib" in (await prepare(backend, program)).reason


async def test_a_dead_template_is_replaced(backend, program):
    session = await Session.start(backend, program)
    os.kill(dead := template_pid(backend, program), signal.SIGKILL)
    assert await session.sandbox.wait() == "was killed"
    for _ in range(2):
        assert await (latest := await Session.start(backend, program)).value("1") == 1
    assert latest.lines("status") == []
    assert template_pid(backend, program) != dead


async def test_a_hung_template_is_replaced_without_ending_its_sessions(backend, program, monkeypatch):
    old = await Session.start(backend, program)
    os.kill(hung := template_pid(backend, program), signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(template, "FORK_SECONDS", 0.1)
        while not (started := await Session.start(backend, program)).lines("status"):
            await started.sandbox.stop(0)
    assert "does not answer" in started.lines("status")[0]
    assert (await Session.start(backend, program)).lines("status") == []
    assert await old.value("1") == 1
    await old.sandbox.stop(0)
    await until(lambda: not Path(f"/proc/{hung}").exists())


async def test_a_child_that_did_not_confine_itself_gets_no_files(backend, tmp_path):
    careless = """
        import sys
        if kernel := sys.modules.get("innkeep_guest.kernel"):
            kernel.add_seccomp_filter = lambda program: None
    """
    mode = await prepare(backend, build(tmp_path / "p", "import careless", dependencies={"careless": careless}))
    assert mode.kind == "cold"
    assert "given no files: it has no system call filter" in mode.reason


def test_a_plain_process_fails_the_confinement_check():
    with pytest.raises(SandboxError, match=r"shares ns/net.*not alone"):
        confinement.check(os.getpid(), parent=os.getpid())
