from functools import partial

import pytest
import uvloop

from innkeep.sandbox.namespaces import NamespaceBackend, enter_namespaces
from tests.sandbox.harness import Session, build, prepare

enter_namespaces()

# A new back end joins the contract suite here.
BACKENDS = {"cold": partial(NamespaceBackend, fork=False), "fork": NamespaceBackend}


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def open_backend(tmp_path):
    opened = []

    def open_backend(kind="fork", data=None, **options):
        opened.append(BACKENDS[kind](data or tmp_path / "data", **options))
        return opened[-1]

    yield open_backend
    for backend in opened:
        await backend.close()


@pytest.fixture(params=BACKENDS)
def kind(request):
    return request.param


@pytest.fixture
def backend(open_backend, kind):
    return open_backend(kind)


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """Built and prepared once, so each test's back end finds it as a restarted server would."""

    async def prepare_once():
        backend = NamespaceBackend(tmp_path_factory.mktemp("data"))
        try:
            assert (mode := await prepare(backend, built)).kind == "fork", mode.reason
        finally:
            await backend.close()

    built = build(tmp_path_factory.mktemp("program"))
    uvloop.run(prepare_once())
    return built


@pytest.fixture
async def session(backend, program):
    session = await Session.start(backend, program)
    assert session.lines("status") == [], "it fell back on another way of starting"
    return session
