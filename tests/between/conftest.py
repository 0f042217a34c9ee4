"""Three copies of the probe agent that may call one another. `head` also has the stock clients and Agent Framework."""

import shutil

import pytest

from tests.support import SAMPLE_AGENTS


@pytest.fixture(scope="session")
def head(shared_inn, tmp_path_factory, aide, third):
    folder = shutil.copytree(SAMPLE_AGENTS / "probe", tmp_path_factory.mktemp("agent") / "head")
    shutil.copy(SAMPLE_AGENTS / "framework/requirements.txt", folder)
    return shared_inn.deploy(folder, metadata={"calls": "aide, third, counter, framework, oracle, moving, absent"})


@pytest.fixture(scope="session")
def aide(shared_inn):
    return shared_inn.deploy(SAMPLE_AGENTS / "probe", "aide", metadata={"calls": "head,third,aide"})


@pytest.fixture(scope="session")
def third(shared_inn):
    return shared_inn.deploy(SAMPLE_AGENTS / "probe", "third", metadata={"calls": "aide"})
