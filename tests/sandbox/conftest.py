from functools import partial

import pytest
import uvloop

from innkeep.sandbox.namespaces import NamespaceBackend, enter_namespaces
from innkeep.sandbox.vm.backend import VmBackend
from tests.kubernetes.fixtures import HAS_CLUSTER
from tests.sandbox.harness import Session, build, prepare

enter_namespaces()

# A new back end joins the contract suite here.
BACKENDS = {"cold": partial(NamespaceBackend, fork=False), "fork": NamespaceBackend}


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def on_its_network(request):
    """First in and last out, so that all of a test's sockets are on the cluster's network."""
    if hasattr(request.node, "callspec") and request.node.callspec.params.get("kind") == "kubernetes":
        request.getfixturevalue("cluster")


@pytest.fixture
async def open_backend(tmp_path, request):
    opened = []

    def open_backend(kind="fork", data=None, **options):
        if kind == "kubernetes":
            opened.append(request.getfixturevalue("cluster").backend(**options))
        elif kind == "vm":
            opened.append(
                VmBackend(data or tmp_path / "data", prepared_in=request.getfixturevalue("vm_data"), **options)
            )
        else:
            opened.append(BACKENDS[kind](data or tmp_path / "data", **options))
        return opened[-1]

    yield open_backend
    for backend in opened:
        await backend.close()


def pytest_generate_tests(metafunc):
    """Pods join under .ci/kubernetes. tests/kubernetes has their counterparts of the tests marked `local`."""
    if "kind" in metafunc.fixturenames:
        in_pods = HAS_CLUSTER and not metafunc.definition.get_closest_marker("local")
        in_vms = metafunc.definition.path.stem in ("test_contract", "test_egress")
        metafunc.parametrize("kind", [*BACKENDS, *(["kubernetes"] if in_pods else []), *(["vm"] if in_vms else [])])


@pytest.fixture
def backend(open_backend, kind):
    return open_backend(kind)


def prepared(tmp_path_factory, new_backend):
    """Built and prepared once, so each test's back end finds it as a restarted server would."""

    async def prepare_once():
        backend = new_backend(tmp_path_factory.mktemp("data"))
        try:
            assert (mode := await prepare(backend, built)).kind == "fork", mode.reason
        finally:
            await backend.close()

    built = build(tmp_path_factory.mktemp("program"))
    uvloop.run(prepare_once())
    return built


@pytest.fixture(scope="session")
def namespace_program(tmp_path_factory):
    return prepared(tmp_path_factory, NamespaceBackend)


@pytest.fixture(scope="session")
def vm_program(tmp_path_factory, vm_data):
    return prepared(tmp_path_factory, partial(VmBackend, prepared_in=vm_data))


@pytest.fixture
def program(request):
    in_vm = hasattr(request.node, "callspec") and request.node.callspec.params.get("kind") == "vm"
    return request.getfixturevalue("vm_program" if in_vm else "namespace_program")


@pytest.fixture
async def session(backend, program):
    session = await Session.start(backend, program)
    assert session.lines("status") == [], "it fell back on another way of starting"
    return session
