import pytest

from tests.kubernetes.fixtures import HAS_CLUSTER
from tests.sandbox.harness import build
from tests.support import SAMPLE_AGENTS

if not HAS_CLUSTER:
    collect_ignore = [
        "test_pods.py",
        "test_images.py",
        "test_deployments.py",
        "test_server.py",
        "test_several_servers.py",
    ]


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("program"))


@pytest.fixture(scope="session")
def sdk_in_the_cache(new_inn, innkeep_build_cache):
    """The cluster reaches no package index, so a server outside it installs the agent's requirements first."""
    with new_inn() as outside:
        outside.deploy(SAMPLE_AGENTS / "probe")
    for pins in innkeep_build_cache.glob("environments/*.pins"):
        pins.touch()


@pytest.fixture
async def open_backend(cluster):
    opened = []

    def open_backend(*arguments, **settings):
        opened.append(cluster.backend(*arguments, **settings))
        return opened[-1]

    yield open_backend
    for backend in opened:
        await backend.close()


@pytest.fixture
def backend(open_backend):
    return open_backend()
