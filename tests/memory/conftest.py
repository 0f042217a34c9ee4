import pytest

from tests.memory.support import Mind, new_store


@pytest.fixture
def store(inn):
    return new_store(inn)


@pytest.fixture
def mind(ana, store):
    return Mind(ana, store)


@pytest.fixture
def modelled(inn, ana):
    """A scope in a store whose chat model is the scripted one."""
    return Mind(ana, new_store(inn, chat_model="extractor"))
