"""Disk caps hold for two servers together. tests/kubernetes runs these again, with its own `pair`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.support import run
from tests.postgres import fresh_database
from tests.support import SAMPLE_AGENTS

MIB = 1 << 20
FLAGS = ("--session-disk-mb=4", "--subject-disk-mb=6")
SESSIONS = "/agents/probe/endpoint/sessions"


@pytest.fixture(scope="module")
def pair(postgres, start_server):
    url = fresh_database(postgres.url)
    a = start_server(url, *FLAGS)
    a.deploy(SAMPLE_AGENTS / "probe")
    return a, start_server(url, *FLAGS, beside=a)


def upload(guest, session, path, content):
    return guest.http.put(f"{SESSIONS}/{session}/files/content", params={"path": path}, content=content).status_code


def test_an_upload_through_the_other_server_counts_what_the_agent_wrote(pair, name):
    here, there = (server.user(name) for server in pair)
    run(here, name, f"(home / 'big').write_bytes(bytes({3 * MIB}))")
    assert [upload(there, name, "more", bytes(2 * MIB)) for _ in range(2)] == [507, 507]
    here.http.delete(f"{SESSIONS}/{name}/files", params={"path": "big"}).raise_for_status()
    assert [upload(there, name, "more", bytes(3 * MIB // 2)) for _ in range(5)] == [201] * 5
    assert upload(there, name, "big", bytes(3 * MIB)) == 507


def test_a_users_cap_holds_and_lifts_whichever_server_is_asked(pair, name):
    here, there = (server.user(name) for server in pair)
    one, two = (here.http.post(SESSIONS, json={}).json()["agent_session_id"] for _ in range(2))
    content = bytes(7 * MIB // 2)
    together = threading.Barrier(2)

    def slowly():
        yield content[:-1]
        together.wait(120)
        yield content[-1:]

    with ThreadPoolExecutor(2) as threads:
        answers = list(threads.map(upload, (here, there), (one, two), ["file"] * 2, (slowly(), slowly())))
    assert 507 in answers
    there.http.delete(f"{SESSIONS}/{two}/files", params={"path": "file"})
    here.http.delete(f"{SESSIONS}/{one}/files", params={"path": "file"})
    assert (upload(here, one, "file", content), upload(there, two, "file", content)) == (201, 507)
    here.http.delete(f"{SESSIONS}/{one}/files", params={"path": "file"}).raise_for_status()
    assert upload(there, two, "file", content) == 201


def test_history_counts_whichever_server_stored_it(pair, name):
    here, there = (server.user(name) for server in pair)
    body = {"items": [{"role": "user", "content": "x" * (5 * MIB // 2)}]}
    answers = [guest.http.post("/openai/v1/conversations", json=body) for guest in (here, there, here, there)]
    assert [answer.status_code for answer in answers] == [200, 200, 507, 507]
    here.openai().conversations.delete(answers[0].json()["id"])
    assert there.http.post("/openai/v1/conversations", json=body).is_success


@pytest.mark.parametrize("writer", ["upload", "agent"])
def test_files_do_not_take_room_that_history_has_taken_through_the_other_server(pair, name, writer):
    here, there = (server.user(name) for server in pair)
    run(here, name, "")
    body = {"items": [{"role": "user", "content": "x" * (5 * MIB)}]}
    there.http.post("/openai/v1/conversations", json=body).raise_for_status()
    if writer == "agent":
        run(here, name, f"(home / 'big').write_bytes(bytes({3 * MIB}))")
    assert upload(here, name, "file", bytes(3 * MIB if writer == "upload" else 1)) == 507
