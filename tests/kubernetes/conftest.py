import pytest

from tests.kubernetes.fixtures import HAS_CLUSTER
from tests.sandbox.harness import build

if not HAS_CLUSTER:
    collect_ignore = ["test_pods.py", "test_images.py", "test_server.py"]


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("program"))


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
