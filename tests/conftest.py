import os
import uuid

import pytest
from hypothesis import settings

from innkeep.quiet import QUIET
from tests.kubernetes.fixtures import cluster, running_cluster  # noqa: F401
from tests.postgres import database_under_test
from tests.support import SAMPLE_AGENTS
from tests.vm.fixtures import vm_data  # noqa: F401

os.environ.update(QUIET)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def new_inn(new_inn):
    """Under .ci/postgres, each server has a PostgreSQL database of its own. INNKEEP_DATABASE="" opts out."""

    def new(*flags, environment={}):  # noqa: B006
        if "INNKEEP_DATABASE" not in environment and (url := database_under_test()):
            environment = {**environment, "INNKEEP_DATABASE": url}
        return new_inn(*flags, environment=environment)

    return new


@pytest.fixture(scope="session")
def probe(shared_inn):
    """The name of an agent that runs its input as Python."""
    return shared_inn.deploy(SAMPLE_AGENTS / "probe")


@pytest.fixture(scope="session")
def pool(shared_inn):
    """The same agent, whose named sessions are shared."""
    return shared_inn.deploy(SAMPLE_AGENTS / "probe", "pool", metadata={"session_sharing": "shared"})


@pytest.fixture(scope="session")
def counter(shared_inn):
    return shared_inn.deploy(SAMPLE_AGENTS / "counter")


@pytest.fixture(scope="session")
def framework(shared_inn):
    return shared_inn.deploy(SAMPLE_AGENTS / "framework")


@pytest.fixture
def ana(inn):
    """An end user whom no other test knows."""
    return inn.user(f"ana-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def bo(inn):
    """Another end user of the same caller."""
    return inn.user(f"bo-{uuid.uuid4().hex[:8]}")
