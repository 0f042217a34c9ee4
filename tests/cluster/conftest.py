import uuid
from contextlib import ExitStack

import pytest

from tests.postgres import PASSWORD, PostgresServer, fresh_database


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer(password=True) as server:
        yield server


@pytest.fixture(scope="module")
def new_server(new_inn):
    """Makes a server on a database. It is `beside` another in one data folder, or has only `sessions_of` it."""

    def new(url, *flags, beside=None, sessions_of=None):
        server = new_inn(*flags, environment={"INNKEEP_DATABASE": url, "PGPASSWORD": ""})
        if beside:
            server.data, server.ca = beside.data, beside.ca
        if sessions_of:
            server.data.mkdir()
            (server.data / "volumes").symlink_to(sessions_of.data / "volumes")
        return server

    return new


@pytest.fixture(scope="module")
def start_server(new_server):
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(new_server(*arguments, **options))


@pytest.fixture(scope="module", autouse=True)
def password_for_this_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGPASSWORD", PASSWORD)
        yield


@pytest.fixture
def url(postgres):
    return fresh_database(postgres.url)


@pytest.fixture
def name():
    """For a user or a session."""
    return f"n{uuid.uuid4().hex[:10]}"
