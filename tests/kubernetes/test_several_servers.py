"""Two servers on one PostgreSQL, with sessions as pods."""

import os
import signal
import uuid
from contextlib import contextmanager

import pytest

from innkeep.client import ClientError
from innkeep.conversations import responses
from tests.cluster.support import (
    ONLY_SANDBOX,
    WHICH_SANDBOX,
    at_once,
    eventually,
    has_file,
    kill_under_load,
    run,
    taken_over,
)
from tests.cluster.test_disk_caps import (  # noqa: F401
    FLAGS,
    MIB,
    SESSIONS,
    test_a_users_cap_holds_and_lifts_whichever_server_is_asked,
    test_an_upload_through_the_other_server_counts_what_the_agent_wrote,
)
from tests.postgres import PostgresServer, fresh_database
from tests.support import SAMPLE_AGENTS, until

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module")
def shared(sdk_in_the_cache, running_cluster):
    with running_cluster.inside(), PostgresServer() as postgres:
        yield {"INNKEEP_DATABASE": fresh_database(postgres.url)}


@pytest.fixture(scope="module")
def pair(shared, running_cluster, new_inn):
    flags = (*running_cluster.flags(), *FLAGS)
    with new_inn(*flags, environment=shared) as a, new_inn(*flags, environment=shared) as b:
        a.deploy(SAMPLE_AGENTS / "probe")
        yield a, b


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:10]}"


def test_one_pod_serves_an_idle_sessions_files_through_both_servers(cluster, pair, name):
    def files_pods():
        return {pod["metadata"]["uid"] for pod in cluster.get("pods", "--selector=app.kubernetes.io/component=files")}

    here, there = guests = [server.user(name) for server in pair]
    earlier, content = files_pods(), os.urandom(MIB)
    here.http.post(SESSIONS, json={"agent_session_id": name}).raise_for_status()
    here.project.agents.upload_session_file("probe", name, content, path="big")
    [pod] = files_pods() - earlier
    assert b"".join(there.project.agents.download_session_file("probe", name, path="big")) == content
    assert all(at_once(*(lambda guest=guest: has_file(guest, "probe", name, "big") for guest in guests * 3)))
    there.project.agents.delete_session_file("probe", name, path="big")
    assert files_pods() - earlier == {pod}
    assert run(there, name, "result = os.listdir(home)") == []


def test_a_resilient_turn_outlasts_a_time_when_no_pod_can_start(cluster, pair, name):
    pair[0].deploy(SAMPLE_AGENTS / "resilient")
    here, there = (server.user(name) for server in pair)
    turn = here.say("resilient", "work", session=name, background=True)
    until(lambda: has_file(there, "resilient", name, "attempt-1"))
    with _no_new_pods(cluster):
        here.project.agents.upload_session_file("resilient", name, b"", path="crash")
        until(lambda: there.project.agents.get_session("resilient", name).status == "idle")
        with pair[0].database() as database:  # asking the API would wake the session
            assert database.read_now(responses.find, turn.id).unfinished
    until(lambda: has_file(there, "resilient", name, "attempt-2"))
    there.project.agents.upload_session_file("resilient", name, b"", path="go")
    until(lambda: there.openai().responses.retrieve(turn.id).output_text == "done, recovered: True")


def test_a_server_with_another_namespace_is_refused(cluster, pair, new_inn, shared):
    stray = new_inn(*cluster.flags(), "--kubernetes-namespace=default", environment=shared)
    with pytest.raises(ClientError, match="same --kubernetes-namespace"), stray:
        pass


def test_a_paused_servers_pod_is_gone_before_the_next_one_starts(pair, name):
    (here, there), code = (server.user(name) for server in pair), ONLY_SANDBOX + WHICH_SANDBOX
    old = run(here, name, code)
    os.kill(pair[0].server.pid, signal.SIGSTOP)
    try:
        new = until(lambda: taken_over(there, name, code, old))
    finally:
        os.kill(pair[0].server.pid, signal.SIGCONT)
    assert not new.startswith("raised")
    assert eventually(lambda: run(here, name, code)) == new


def test_killing_a_server_under_load_loses_nothing_that_was_acknowledged(pair, name):
    kill_under_load(pair, 0, name)
    assert not list(pair[1].data.glob("versions/*/program")), "it built what the cluster already had"


@contextmanager
def _no_new_pods(cluster):
    cluster.kubectl("create", "quota", "full", "--hard=pods=0")
    try:
        until(lambda: cluster.get("quota")[0]["status"])
        yield
    finally:
        cluster.kubectl("delete", "quota", "full")
