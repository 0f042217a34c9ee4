"""One cap covers all that a user can make the server store."""

import openai
import pytest

from tests.memory.support import new_store
from tests.operations.turns import SESSIONS, ended, post, stored, under_way, upload, wait_until_begun
from tests.support import SAMPLE_AGENTS, said, until

MIB = 1 << 20
CAP = 5 * MIB
FLAGS = ("--subject-disk-mb=5", "--session-disk-mb=4", "--sweep-interval=0.5")
FULL = (507, "disk_quota_exceeded")
NOTES = {"notes": {"schema": {"type": "string"}, "writer": "@owner"}}
FILL_STATE = """
await platform("POST", "/storage/state_stores", {"name": NAME})
path = "/storage/state_stores/" + __import__("base64").urlsafe_b64encode(NAME.encode()).decode().rstrip("=")
result = [
    (await platform("POST", path + "/items", {"key": str(n), "value": {"text": "x" * 1_000_000}}))[0] for n in range(8)
]
"""


@pytest.fixture(scope="module")
def inn(new_inn):
    with new_inn(*FLAGS) as server:
        server.deploy(SAMPLE_AGENTS / "probe", metadata={"shared_state": "common"})
        server.deploy(SAMPLE_AGENTS / "resilient")
        yield server


def message(size):
    return {"role": "user", "content": "x" * size}


def refused(answer):
    return answer.status_code, answer.json().get("error", {}).get("code")


def fill(user):
    """Leaves no room at all. Returns the conversation that takes it."""
    conversations = user.openai().conversations
    conversation = conversations.create().id
    for size in (MIB, MIB // 8, MIB // 64, 1):
        with pytest.raises(openai.APIStatusError, match="--subject-disk-mb") as refusal:
            for _ in range(40):
                conversations.items.create(conversation, items=[message(size)])
        assert (refusal.value.status_code, refusal.value.code) == FULL
    return conversation


def test_a_full_user_stores_nothing_more_and_can_still_read_delete_export_and_be_erased(inn, ana, bo):
    memories = f"/memory_stores/{new_store(inn)}"
    own, named = {"scope": "{{$userId}}"}, {"scope": ana.name}
    fact = {"kind": "user_profile", "content": "I live in Porto."}
    memory = f"{memories}/items/{ana.http.post(f'{memories}/items', json=own | fact).json()['memory_id']}"
    workflow = f"/workflows/{ana.http.post('/workflows', json={'values': NOTES}).json()['id']}"
    ana.say("probe", "pass", session="warm")
    conversation = fill(ana)
    items = f"/openai/v1/conversations/{conversation}/items"
    assert CAP * 0.9 < len(ana.http.get(items, params={"limit": 100}).content) < CAP * 1.01

    answers = [
        post(ana, "pass", "warm"),
        post(ana, "pass"),
        upload(ana, "warm", "file", b"x"),
        ana.http.post(SESSIONS, json={}),
        ana.http.post("/openai/v1/conversations", json={}),
        ana.http.post("/openai/v1/responses", json={"model": "any", "input": "Hi", "conversation": conversation}),
        ana.http.post("/openai/v1/responses", json={"model": "any", "input": "Hi", "store": True}),
        ana.http.post("/workflows", json={"values": NOTES}),
        ana.http.post(f"{workflow}/values/notes:propose", json={"value": "more"}),
    ]
    for asker, scope in ((ana, own), (inn.app, named)):
        answers += [
            asker.http.post(f"{memories}/items", json=scope | fact),
            asker.http.post(f"{memories}:update_memories", json=scope | {"items": "I have a cat."}),
            asker.http.post(memory, json={"content": "I live in Braga."}),
        ]
    assert [refused(answer) for answer in answers] == [FULL] * len(answers)

    inn.model.say("Hello")
    answers = [
        post(bo, "pass"),
        inn.app.http.post(f"{memories}/items", json={"scope": bo.name} | fact),
        ana.http.post("/openai/v1/responses", json={"model": "any", "input": "Hi"}),
        ana.http.post(f"{memories}:search_memories", json=own),
        ana.http.post(f"{memories}/items:list", json=own),
        ana.http.post(f"{memories}/items:export", json=own),
        ana.http.post(f"{SESSIONS}/warm:stop"),
        ana.http.post("/users:export"),
        ana.http.post(f"{memories}:delete_scope", json=own),
        ana.http.delete(f"/openai/v1/conversations/{conversation}"),
        post(ana, "pass", "warm"),
    ]
    assert [answer.text for answer in answers if not answer.is_success] == []
    fill(ana)
    assert ana.http.post("/users:erase").is_success and post(ana, "pass").is_success


def test_requests_that_come_together_share_the_room(ana, threads):
    body = {"items": [message(2 * MIB)]}
    answers = threads.map(lambda _: ana.http.post("/openai/v1/conversations", json=body), range(10))
    assert sum(answer.is_success for answer in answers) <= 2


def test_requests_that_cannot_fit_take_no_room_from_those_that_can(ana, threads):
    sizes = [CAP, 1, 1] * 10
    answers = threads.map(
        lambda size: ana.http.post("/openai/v1/conversations", json={"items": [message(size)]}), sizes
    )
    assert [answer.status_code for answer in answers] == [507, 200, 200] * 10


def test_copies_made_by_reference_count(ana):
    conversations = ana.openai().conversations
    original = conversations.items.create(conversations.create().id, items=[message(MIB)]).data[0]
    reference = {"type": "item_reference", "id": original.id}

    def copy(times):
        return ana.http.post("/openai/v1/conversations", json={"items": [reference] * times}).status_code

    assert [copy(1000), copy(2), copy(2), copy(2)] == [413, 200, 200, 507]


def test_an_agents_state_counts_and_its_turn_still_ends(ana):
    response = ana.say("probe", f"NAME = 'own'\n{FILL_STATE}", session="one")
    assert said(response)["result"] == [200] * 5 + [507] * 3
    assert stored(ana, response.id)["status"] == "completed"


def test_an_agents_shared_stores_have_a_cap_of_their_own(ana):
    assert said(ana.say("probe", f"NAME = 'common'\n{FILL_STATE}"))["result"] == [200] * 5 + [507] * 3
    assert ana.openai().conversations.create(items=[message(4 * MIB)])


def test_a_turn_that_is_running_when_the_room_ends_stores_its_answer(ana):
    work = f"while (home / 'began').exists(): await asyncio.sleep(0.02)\nyield 'x' * {MIB}"
    turn = ana.say("probe", under_way(work), session="slow", background=True)
    wait_until_begun(ana, "slow")
    fill(ana)
    ana.http.delete(f"{SESSIONS}/slow/files", params={"path": "began"})
    assert ended(ana, turn.id)["status"] == "completed"
    assert len(ana.openai("probe").responses.retrieve(turn.id).output_text) > MIB


def test_the_room_for_ending_turns_has_an_end(ana):
    code = f"""
result = []
for n in range(30):
    response = {{"id": f"{ana.name}-{{n}}", "output": [{{"type": "message", "content": "x" * {MIB}}}]}}
    result.append((await platform("POST", "/storage/responses", {{"response": response}}))[0])
"""
    statuses = said(ana.say("probe", code, store=False))["result"]
    assert statuses == [200] * 8 + [507] * 22


def test_logs_count_for_the_user_and_not_for_the_session(inn, ana):
    def log(session):
        code = "for _ in range(100): print('x' * 3000, flush=True); await asyncio.sleep(0.02)"
        return post(ana, code, session)

    ana.openai().conversations.create(items=[message(MIB)])
    assert log("loud").is_success
    inn.make_idle("probe", "loud")
    refusal = upload(ana, "loud", "big", bytes(4 * MIB - 200_000))
    assert refused(refusal) == FULL and "--subject-disk-mb" in refusal.text
    ana.http.delete(f"{SESSIONS}/loud")
    ana.http.post(SESSIONS, json={"agent_session_id": "quiet"})
    assert upload(ana, "quiet", "big", bytes(4 * MIB - 200_000)).is_success


def test_a_restart_forgets_neither_a_full_user_nor_a_full_session(inn, ana, bo):
    conversation = fill(ana)
    post(bo, f"for name in 'ab': (home / name).write_bytes(bytes({9 * MIB // 4}))", "big")
    inn.make_idle("probe", "big")
    inn.restart()
    assert refused(ana.http.post("/openai/v1/conversations", json={})) == FULL
    answer = post(bo, "pass", "big")
    assert refused(answer) == FULL and "--session-disk-mb" in answer.text

    ana.openai().conversations.delete(conversation)
    bo.http.delete(f"{SESSIONS}/big/files", params={"path": "a"})
    assert post(ana, "pass").is_success and post(bo, "pass", "big").is_success


def strand_a_resilient_turn(inn, user):
    """Its sandbox is stopped, and its user is over the cap."""
    turn = user.say("resilient", "work", session=user.name, background=True)
    until(lambda: list(user.project.agents.list_session_files("resilient", user.name)))
    inn.make_idle("resilient", user.name)
    user.openai().conversations.create(items=[message(3 * MIB)])
    post(user, f"(home / 'big').write_bytes(bytes({3 * MIB}))", user.name)
    inn.make_idle("probe", user.name)
    return turn.id


def test_a_full_user_can_cancel_a_turn_whose_sandbox_has_stopped(inn, ana):
    turn = strand_a_resilient_turn(inn, ana)
    assert ana.openai().responses.cancel(turn).status == "cancelled"


def test_a_turn_that_cannot_be_resumed_for_lack_of_room_fails_and_says_why(inn, ana):
    turn = strand_a_resilient_turn(inn, ana)
    inn.restart()
    until(lambda: ana.openai().responses.retrieve(turn).status == "failed")
    assert "--subject-disk-mb" in ana.openai().responses.retrieve(turn).error.message


def test_room_made_by_deleting_a_file_outlasts_a_crash(start_inn):
    inn = start_inn("--subject-disk-mb=5")  # no sweep comes in time
    inn.deploy(SAMPLE_AGENTS / "probe")
    ana = inn.user("ana")
    ana.http.post(SESSIONS, json={"agent_session_id": "one"})
    assert upload(ana, "one", "big", bytes(3 * MIB)).is_success
    fill(ana)
    ana.http.delete(f"{SESSIONS}/one/files", params={"path": "big"})
    inn.server.kill()
    inn.start()
    assert post(ana, "pass", "one").is_success
