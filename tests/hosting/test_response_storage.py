"""What a sandbox may ask of response storage. Other users' ids are walked by test_every_route.py as well."""

import uuid

from tests.support import said


def ask(guest, agent, *calls, session=None):
    return said(guest.say(agent, f"result = [await platform(*call) for call in {calls!r}]", session=session))["result"]


def test_another_users_item_is_a_miss_and_its_id_cannot_be_taken_over(probe, ana, bo):
    anas = ana.say(probe, "result = 'quince'")
    item_id, retrieve = anas.output[0].id, ("POST", "/storage/items/batch/retrieve")
    forged = {"id": item_id, "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "no"}]}
    planted = {"response": {"id": f"caresp_{uuid.uuid4().hex}", "output": [forged]}}

    missed, _ = ask(bo, probe, (*retrieve, {"item_ids": [item_id]}), ("POST", "/storage/responses", planted))
    assert missed == [200, [None]]
    [(_, [absent, own])] = ask(ana, probe, (*retrieve, {"item_ids": ["msg_absent", item_id]}))
    assert absent is None and "quince" in own["content"][0]["text"]


def test_an_agent_cannot_read_or_change_another_agents_response(probe, pool, ana):
    made = ana.say(probe, "pass")
    path = f"/storage/responses/{made.id}"
    calls = [("GET", path), ("GET", f"{path}/input_items"), ("POST", path, {"id": made.id}), ("DELETE", path)]
    assert [status for status, _ in ask(ana, pool, *calls)] == [404] * 4
    assert ana.openai(probe).responses.retrieve(made.id).output == made.output


def test_a_response_is_stored_once_and_cannot_be_moved_into_another_users_conversation(probe, ana, bo):
    anas, bos = ana.openai().conversations.create(), bo.say(probe, "pass")
    moved = {"id": bos.id, "conversation": {"id": anas.id}, "output": [{"type": "message", "role": "assistant"}]}
    again, move = ask(
        bo,
        probe,
        ("POST", "/storage/responses", {"response": {"id": bos.id}}),
        ("POST", f"/storage/responses/{bos.id}", moved),
    )
    assert (again[0], again[1]["error"]["code"], move[0]) == (409, "conflict", 404)
    assert ana.openai().conversations.items.list(anas.id).data == []


def test_history_is_oldest_first_and_a_limit_keeps_the_newest(probe, ana):
    first = ana.say(probe, "pass")
    session = said(first)["session"]
    second = ana.say(probe, "pass", previous_response_id=first.id, session=session)
    calls = [("GET", f"/storage/history/item_ids?previous_response_id={second.id}&limit={n}") for n in (-1, 3, 0)]
    everything, newest, none = (ids for _, ids in ask(ana, probe, *calls, session=session))
    assert everything[1::2] == [first.output[0].id, second.output[0].id]
    assert (newest, none) == (everything[1:], [])


def test_a_cancelled_response_stays_cancelled(probe, ana):
    responses = ana.openai(probe).responses
    code = "async def waiting():\n    yield 'begun'\n    await cancelled.wait()\npieces = waiting()"
    made = responses.create(input=code, background=True)
    assert responses.cancel(made.id).status == "cancelled"
    late = ("POST", f"/storage/responses/{made.id}", {"id": made.id, "status": "completed"})
    assert ask(ana, probe, late, session=made.agent_session_id) == [[200, {}]]
    assert responses.retrieve(made.id).status == "cancelled"


def test_a_turn_that_has_read_its_history_cannot_add_another_users_item_to_it(probe, ana, bo):
    anas, bos = ana.say(probe, "pass"), bo.say(probe, "pass")
    code = f"""
own = [item["id"] for item in await context.get_history()]
new = {{"response": {{"id": context.response_id}}, "history_item_ids": [*own, {anas.output[0].id!r}]}}
result = (await platform("POST", "/storage/responses", new))[0]
"""
    assert said(bo.say(probe, code, previous_response_id=bos.id))["result"] == 404
