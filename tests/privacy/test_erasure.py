import io
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from innkeep.db.tables.identity import subjects
from innkeep.privacy.holdings import HOLDINGS
from tests.hosting.route_rules import SECRET
from tests.hosting.world import World
from tests.memory.support import Mind, new_store, proposing
from tests.support import SAMPLE_AGENTS, files_holding, said, status, until

STORES = "/storage/state_stores"
WAIT_FOR = """
(home / '{0}-began').touch()
while not (home / '{0}-go').exists(): {1}; await asyncio.sleep(0.05)
result = 'done'"""


def erase(guest, **naming):
    return guest.http.post("/users:erase", json=naming or None, timeout=300).raise_for_status().json()


def left(receipt):
    return {each["kind"]: each for each in receipt["not_erased"]}


def has_file(guest, agent, session, name):
    path = f"/agents/{agent}/endpoint/sessions/{session}/files/content"
    return guest.http.get(path, params={"path": name}).is_success


@pytest.fixture(scope="module")
def own_inn(new_inn):
    """A server to restart and kill."""
    with new_inn() as inn:
        inn.deploy(SAMPLE_AGENTS / "probe")
        yield inn


def test_deleted_memories_do_not_come_back(own_inn, word):
    inn, resume = own_inn, threading.Event()
    ana, bo = inn.user(f"{word}@example.com"), inn.user("bo")
    store = new_store(inn, chat_model="extractor")
    Mind(bo, store).remember("Keeps bees")
    code = f"""
print('{word}'); (home / '{word}').write_text('{word}')
await platform('POST', '{STORES}', {{'name': 'cart'}})
result = (await platform('POST', '{STORES}/Y2FydA/items', {{'key': 'k', 'value': {{'v': '{word}'}}}}))[0]"""
    turn = ana.say("probe", code, session=word, conversation=ana.openai().conversations.create().id)
    assert said(turn)["result"] in (200, 201)
    Mind(ana, store).remember(f"The locker word is {word}")
    assert Mind(ana, store).recall("locker word") and files_holding(inn, word)
    inn.model.script = lambda _: resume.wait(120) and proposing((f"Likes {word}", f"I like {word}"))
    Mind(ana, store).queue(f"I like {word}.", 0)
    until(lambda: inn.model.requests)

    receipt = erase(ana)
    assert files_holding(inn, word) == []
    resume.set()
    Mind(bo, store).tell("I row.").result()
    inn.restart()

    assert files_holding(inn, word) == [] and not list(inn.data.rglob(f"*{word}*"))
    assert Mind(ana, store).contents() == [] and Mind(bo, store).contents() == ["Keeps bees"]
    counts = {"sessions": 1, "conversations": 1, "responses": 1, "state_items": 1, "memories": 1, "memory_updates": 1}
    assert receipt["erased"].items() >= counts.items() and word not in json.dumps(receipt)
    assert {"shared_state", "backups", "upstream_copies"} <= left(receipt).keys()
    assert inn.admin.http.get(f"/erasures/{receipt['id']}").json() == receipt
    (event,) = inn.admin.http.get("/audit", params={"resource": receipt["id"]}).json()["data"]
    assert (event["kind"], event["caller"], event["user_id"]) == ("erasure", "app", said(turn)["user"])


def test_an_erasure_finishes_after_a_crash(own_inn, word):
    """Another user's turn holds the erasure up in a shared session, where the server is killed."""
    inn, shared = own_inn, {"x-innkeep-session-sharing": "shared"}
    ana, bo = inn.user("crashed"), inn.user("bo")
    user = said(ana.say("probe", "pass", session="common", extra_headers=shared))["user"]
    with ThreadPoolExecutor() as threads:
        for guest, name, code in ((ana, "a", f"print('{word}')"), (bo, "b", "pass")):
            threads.submit(guest.say, "probe", WAIT_FOR.format(name, code), session="common")
            until(lambda: has_file(bo, "probe", "common", f"{name}-began"))  # noqa: B023
        until(lambda: word in inn.session_log("probe", "common"))
        threads.submit(erase, ana)
        until(lambda: inn.admin.http.get(f"/users/{user}").status_code == 404)
        inn.server.kill()
    assert files_holding(inn, word)
    inn.start()
    (event,) = inn.admin.http.get("/audit", params={"kind": "erasure", "user_id": user}).json()["data"]
    until(lambda: inn.admin.http.get(f"/erasures/{event['resource']}").json()["status"] == "completed")
    assert files_holding(inn, word) == []


def test_a_user_with_one_of_everything_is_exported_whole_and_leaves_no_row(new_inn):
    with new_inn() as inn, inn.database() as database:
        world = World(inn, database)
        user = world.ids["subject_id"]
        held = {each["kind"]: each["count"] for each in inn.admin.http.get(f"/users/{user}").json()["holdings"]}
        assert {"calls", "workflows", "proposals", "memories", "state_items"} <= {kind for kind in held if held[kind]}
        archive = zipfile.ZipFile(io.BytesIO(world.first.http.post("/users:export").content))
        assert {kind: len(archive.read(f"{kind}.jsonl").splitlines()) for kind in held} == held
        for kind in ("items", "proposals", "memories", "state_items"):
            assert SECRET.encode() in archive.read(f"{kind}.jsonl"), kind

        assert erase(inn.admin, caller="app", user="ana")["erased"].items() >= held.items()
        for table in [subjects, *(holding.table for holding in HOLDINGS)]:
            rows = str(database.read_now(lambda db: db.execute(select(table)).all()))  # noqa: B023
            assert user not in rows and SECRET not in rows, table.name


def test_a_turn_in_flight_loses(inn, probe, ana, word):
    code = WAIT_FOR.format("a", f"print('{word}'); (home / 'word').write_text('{word}')")
    with ThreadPoolExecutor() as threads:
        turn = threads.submit(status, lambda: ana.say(probe, code, session=word))
        until(lambda: has_file(ana, probe, word, "word"))
        erase(ana)
        assert turn.result() >= 400
    assert files_holding(inn, word) == [] and list(ana.project.agents.list_sessions(probe)) == []


def test_in_a_shared_session_the_users_turn_loses_and_anothers_finishes(inn, pool, ana, bo, word):
    session = f"pool-{bo.name}"
    user = said(ana.say(pool, "(home / 'common').touch()", session=session))["user"]
    with ThreadPoolExecutor() as threads:
        anas = threads.submit(ana.say, pool, WAIT_FOR.format("a", f"print('{word}')"), session=session)
        bos = threads.submit(bo.say, pool, WAIT_FOR.format("b", "pass"), session=session)
        until(lambda: has_file(bo, pool, session, "a-began") and has_file(bo, pool, session, "b-began"))
        erasing = threads.submit(erase, ana)
        until(lambda: inn.admin.http.get(f"/users/{user}").status_code == 404)
        bo.project.agents.upload_session_file(pool, session, b"x", path="b-go")
        assert said(bos.result())["result"] == "done" and anas.exception()
    receipt = erasing.result()
    assert files_holding(inn, word) == [] and has_file(bo, pool, session, "common")
    assert [each["agent"] for each in left(receipt)["shared_session_files"]["sessions"]] == [pool]
    assert session not in json.dumps(receipt) and "shared_session_memory" not in left(receipt)


def test_the_sdks_own_state_in_a_shared_session_is_erased_by_owner(inn, ana, bo, word):
    agent = inn.deploy(SAMPLE_AGENTS / "resilient", "resilient-pool", metadata={"session_sharing": "shared"})
    session = f"pool-{bo.name}"
    bos = bo.say(agent, "hello", session=session, background=True)
    ana.say(agent, word, session=session, background=True)
    until(lambda: [path for path in files_holding(inn, word) if "tasks" in path.parts])
    with ThreadPoolExecutor() as threads:
        erasing = threads.submit(erase, ana)
        until(lambda: not inn.admin.http.get("/users", params={"user": ana.name}).json()["data"])
        bo.project.agents.upload_session_file(agent, session, b"x", path="go")
    assert erasing.result()["status"] == "completed" and files_holding(inn, word) == []
    until(lambda: bo.openai(agent).responses.retrieve(bos.id).status == "completed")


def test_asking_about_an_unknown_user_leaves_no_record(inn, word):
    for receipt in (erase(inn.user(word)), erase(inn.admin, caller="app", user=word)):
        assert receipt["user_id"] is None and not any(receipt["erased"].values())
    assert inn.user(word).http.post("/users:export").status_code == 404
    inn.admin.http.get("/audit")
    assert files_holding(inn, word) == []


@pytest.mark.parametrize("route", ["/users:erase", "/users:export"])
def test_only_the_right_people_name_a_user_and_nobody_by_accident(inn, route, ana, bo):
    ana.openai().conversations.create()
    named = {"caller": "app", "user": ana.name}
    for guest, body, refused in [
        (inn.app, None, 400),
        (inn.admin, None, 400),
        (inn.admin, {"caller": "app"}, 400),
        (inn.admin, {"user": ana.name}, 400),
        (inn.admin, {"caller": "app", "user": ""}, 400),
        (inn.admin, {"caller": "app", "usr": ana.name}, 400),
        (inn.admin, named | {"id": "user_0"}, 400),
        (inn.admin, named | {"caller": "nobody"}, 404),
        (inn.app, named, 403),
        (bo, named, 403),
    ]:
        assert guest.http.post(route, json=body).status_code == refused, body
    assert erase(inn.user(ana.name, of="rival"))["user_id"] is None
    assert erase(ana)["erased"]["conversations"] == 1


def test_the_command_asks_whose_user_is_meant(inn, innkeep, word):
    for caller in ("app", "rival"):
        inn.user(word, of=caller).openai().conversations.create()
    ambiguous = innkeep("erase", word)
    assert ambiguous.returncode == 1 and "--caller" in ambiguous.stderr
    assert "1  conversations" in innkeep("erase", word, "--caller", "rival").stdout
    assert json.loads(innkeep("erase", word, "--json", "--key", inn.app.key).stdout)["erased"]["conversations"] == 1
    assert "Nothing is held" in innkeep("erase", word).stderr
