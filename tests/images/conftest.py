import pytest

from tests.images.registry import Registry, agent_layer


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    """A layer that holds /opt/bin/agent, and nothing else."""
    return agent_layer(tmp_path_factory.mktemp("agent"))
