"""Two servers that share a database and the sessions' files, and nothing else. Either may get any request."""

import json
import socket
import ssl
from contextlib import suppress
from functools import partial

import pytest
from sqlalchemy import select

from innkeep.agents import versions
from innkeep.client import Client
from innkeep.db.tables.cluster import servers
from innkeep.identity import keys
from tests.cluster.support import ONLY_SANDBOX, UNTIL_CANCELLED, WHICH_SANDBOX, at_once, run
from tests.memory.support import Mind, marker, new_store
from tests.postgres import PASSWORD, fresh_database
from tests.support import SAMPLE_AGENTS, files_holding, refusal, said, status, until

SHARED = {"x-innkeep-session-sharing": "shared"}


@pytest.fixture(scope="module")
def pair(postgres, start_server):
    url = fresh_database(postgres.url)
    a = start_server(url, "--sweep-interval=1")
    b = start_server(url, "--sweep-interval=1", sessions_of=a)
    a.deploy(SAMPLE_AGENTS / "probe", metadata={"shared_state": "common"})
    return a, b


@pytest.fixture
def ana(pair, name):
    """One user, as each of the two servers sees her."""
    return [server.user(name) for server in pair]


def files(guest, session):
    return [entry.name for entry in guest.project.agents.list_session_files("probe", session)]


def test_the_code_and_the_authority_reach_a_server_that_was_never_sent_them(pair, ana, name):
    a, b = pair
    assert run(ana[1], name, "result = 6 * 7") == 42
    assert a.ca.read_bytes() == b.ca.read_bytes()
    for path in ("/agents/probe/code:download", "/agents/probe/versions/1/build_log"):
        assert b.admin.http.get(path).raise_for_status().content == a.admin.http.get(path).content != b""


def test_first_turns_that_race_on_both_servers_get_one_sandbox(ana, name):
    code = ONLY_SANDBOX + WHICH_SANDBOX
    [mark] = set(at_once(*(partial(run, guest, name, code) for guest in ana * 4)))
    assert not mark.startswith("raised")


def test_a_conversation_carries_on_through_either_server_streamed_or_not(ana):
    conversation = ana[0].openai().conversations.create().id
    first = said(ana[0].say("probe", WHICH_SANDBOX, conversation=conversation))
    *_, last = ana[1].say("probe", WHICH_SANDBOX, conversation=conversation, stream=True)
    second = said(last.response)
    assert (second["result"], second["user"], len(second["history"])) == (first["result"], first["user"], 2)


def test_hanging_up_on_one_server_cancels_the_turn_on_the_other(ana, name):
    run(ana[0], name, "")
    with ana[1].say("probe", UNTIL_CANCELLED, session=name, stream=True) as events:
        next(event for event in events if event.type == "response.output_text.delta")
    until(lambda: "left" in files(ana[1], name))


def test_a_background_turn_is_replayed_and_cancelled_through_the_other_server(ana, name):
    run(ana[0], name, "")
    with ana[1].say("probe", "result = 1", session=name, background=True, stream=True) as events:
        done = list(events)[-1].response
    assert list(ana[1].openai().responses.retrieve(done.id, stream=True))[-1].type == "response.completed"
    waiting = ana[1].say("probe", UNTIL_CANCELLED, session=name, background=True)
    assert ana[1].openai().responses.cancel(waiting.id).status == "cancelled"
    assert ana[0].openai().responses.retrieve(waiting.id).status == "cancelled"


def test_an_agent_that_dies_is_reported_as_such_by_the_other_server(ana, name):
    run(ana[0], name, "")
    code, error = refusal(lambda: run(ana[1], name, "os._exit(1)"))
    assert (code, error["code"]) == (502, "agent_failed")
    assert run(ana[1], name, "result = 1") == 1


def test_an_invocation_crosses_with_its_body_query_and_headers(pair, ana, name):
    pair[1].deploy(SAMPLE_AGENTS / "counter")
    path, query = "/agents/counter/endpoint/protocols/invocations", {"agent_session_id": name, "q": "a b&%2F"}
    near, far = (guest.http.post(path, params=query, content=b"\0\xff").json() for guest in ana)
    assert (far["count"], far["body"], far["headers"].keys()) == (2, "00ff", near["headers"].keys())
    page = ana[1].http.post(path, params={**query, "as": "page"})
    assert (page.status_code, page.headers["x-own"], page.headers["x-should-retry"]) == (418, "kept", "false")


def test_stopping_moves_a_session_and_its_log_stays_whole(pair, ana, name):
    a, b = pair
    first = run(ana[0], name, "print('said-one')\n" + WHICH_SANDBOX)
    b.make_idle("probe", name)
    assert ana[0].project.agents.get_session("probe", name).status == "idle"
    assert run(ana[1], name, "print('said-two')\n" + WHICH_SANDBOX) != first
    with Client(a.server.connection) as client:
        lines = (line["message"] for line in client.events("GET", f"/agents/probe/sessions/{name}:logstream"))
        spoken = (line for line in lines if line.startswith("said-"))
        assert [next(spoken), next(spoken)] == ["said-one", "said-two"]
        run(ana[0], name, "print('said-three')")
        assert next(spoken) == "said-three"


def test_deleting_on_one_server_leaves_nothing_on_the_other(pair, ana, name):
    secret = marker()
    run(ana[0], name, f"print('{secret}'); (home / 'f').write_text('{secret}')")
    until(lambda: secret in pair[1].session_log("probe", name))
    ana[1].project.agents.delete_session("probe", name)
    assert [files_holding(server, secret) for server in pair] == [[], []]


def test_erasing_through_one_server_clears_what_the_other_runs_and_caches(pair, ana, name):
    secret, store, (a, b) = marker(), new_store(pair[0]), pair
    a.app.project.agents.create_session("probe", body={"agent_session_id": f"{name}-pool"}, headers=SHARED)
    run(ana[0], name, f"print('{secret}'); (home / 'f').write_text('{secret}')")
    before = run(ana[0], f"{name}-pool", f"print('{secret}')\n{WHICH_SANDBOX}")
    Mind(ana[0], store).remember(f"Likes {secret}")
    assert Mind(ana[0], store).recall(secret)
    receipt = ana[1].http.post("/users:erase").raise_for_status().json()
    assert "database_server" in [entry["kind"] for entry in receipt["not_erased"]]
    assert [files_holding(server, secret) for server in pair] == [[], []]
    assert Mind(ana[0], store).recall(secret) == []
    assert run(b.user("another"), f"{name}-pool", WHICH_SANDBOX) != before


def test_an_agent_calls_one_whose_session_the_other_server_runs(pair, ana, name):
    pair[0].deploy(SAMPLE_AGENTS / "probe", "caller", metadata={"calls": "probe"})
    body = {"input": WHICH_SANDBOX, "agent_reference": {"type": "agent_reference", "name": "probe"}}
    call = f"result = (await platform('POST', '/openai/v1/responses', {body}))[1]['output'][0]['content'][0]['text']"
    first = run(ana[0], name, call, agent="caller")
    pair[0].make_idle("caller", name)
    assert json.loads(run(ana[1], name, call, agent="caller"))["result"] == json.loads(first)["result"]


def test_one_of_many_users_claims_an_unclaimed_session(pair, name):
    pair[0].app.project.agents.create_session("probe", body={"agent_session_id": name})
    users = [pair[number % 2].user(f"{name}-{number}") for number in range(8)]
    body = {"input": "", "agent_session_id": name, "agent_reference": {"name": "probe"}}
    answers = at_once(*(partial(user.http.post, "/openai/v1/responses", json=body) for user in users))
    assert sorted(answer.status_code for answer in answers) == [200] + [403] * 7


def test_compare_and_set_loses_no_increment_between_servers(ana, name):
    store = "/storage/state_stores"
    item = f"{store}/Y29tbW9u/items/bg"
    run(ana[0], f"{name}-0", f"await platform('POST', '{store}', {{'name': 'common'}})")
    run(ana[0], f"{name}-0", f"await platform('PUT', '{item}', {{'value': {{'n': 0}}}})")
    count = f"""
result = 0
while result < 15:
    _, old = await platform('GET', '{item}')
    new = {{'value': {{'n': old['value']['n'] + 1}}}}
    code, _ = await platform('PUT', '{item}', new, headers={{'if-match': old['etag']}})
    assert code in (200, 412)
    result += code == 200
"""
    assert at_once(*(partial(run, ana[n % 2], f"{name}-{n}", count) for n in range(4))) == [15] * 4
    assert run(ana[1], name, f"result = (await platform('GET', '{item}'))[1]['value']") == {"n": 60}


def test_a_key_revoked_through_one_server_is_refused_by_both(pair, name):
    key = pair[0].caller(name).key
    ask = [partial(server.admin.http.get, "/agents", headers={"authorization": f"Bearer {key}"}) for server in pair]
    assert [each().status_code for each in ask] == [200, 200]
    with pair[0].database() as database:
        database.write_now(keys.revoke, key)
    assert [each().status_code for each in ask] == [401, 401]


def test_no_cache_returns_a_memory_that_the_other_server_deleted(pair, ana):
    store = new_store(pair[0])
    here, there = (Mind(guest, store) for guest in ana)
    bees = here.remember("Keeps bees")
    assert there.recall("bees") == ["Keeps bees"]
    here.api.delete_memory(store, bees.memory_id)
    assert there.recall("bees") == []


def test_updates_sent_to_both_servers_each_apply_once(pair, ana):
    store = new_store(pair[0])
    minds = [Mind(guest, store) for guest in ana]
    facts = ["I keep bees.", "My sister lives in Lyon.", "I play the cello.", "I am allergic to nuts."]
    at_once(*(partial(minds[n % 2].queue, fact, 0) for n, fact in enumerate(facts * 2)))
    last = minds[0].queue("Thanks!", 0)
    until(lambda: minds[1].update(last)["status"] == "completed")
    assert sorted(minds[1].contents()) == sorted(facts)


def test_a_listing_goes_on_through_the_other_server_after_its_last_row_is_deleted(ana, name):
    for number in range(3):
        ana[0].project.agents.create_session("probe", body={"agent_session_id": f"{name}-{number}"})
    path = "/agents/probe/endpoint/sessions"
    last = ana[0].http.get(path, params={"limit": 2}).json()["last_id"]
    ana[0].project.agents.delete_session("probe", last)
    assert ana[1].http.get(path, params={"after": last}).json()["last_id"] == f"{name}-0"


def test_deleting_a_version_stops_its_sandboxes_and_removes_its_code_everywhere(pair, ana, name):
    a = pair[0]
    a.deploy(SAMPLE_AGENTS / "probe", name)
    run(ana[1], name, "", agent=name)
    with a.database() as database:
        version_id = database.read_now(versions.get, name, "1").id
    folders = [server.data / "versions" / version_id for server in pair]
    assert all(folder.exists() for folder in folders)
    assert status(lambda: a.admin.project.agents.delete(name)) == 409
    a.admin.http.delete(f"/agents/{name}", params={"force": True}).raise_for_status()
    assert status(lambda: run(ana[1], name, "", agent=name)) == 404
    assert not any(folder.exists() for folder in folders)


def test_the_port_between_servers_answers_nobody_else(pair):
    with pair[0].database() as database:
        port = database.read_now(lambda db: db.scalar(select(servers.c.port)))
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    answer = b""
    with suppress(OSError), stranger.wrap_socket(socket.create_connection(("127.0.0.1", port))) as connection:
        connection.sendall(b"POST /ping HTTP/1.1\r\nhost: x\r\n\r\n")
        answer = connection.recv(100)
    assert answer == b""


def test_neither_server_wrote_down_the_password_or_logged_an_error(pair):
    for server in pair:
        assert files_holding(server, PASSWORD) == []
        assert [line for line in server.log.read_text().splitlines() if json.loads(line)["level"] == "error"] == []
