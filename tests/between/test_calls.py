import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.between.support import WAITING, ended, has_file, program, records, run, turn
from tests.support import SAMPLE_AGENTS, refusal, until

SHARED = {"extra_headers": {"x-innkeep-session-sharing": "shared"}}
STOCK = """
from agent_framework.foundry import FoundryAgent
from azure.ai.projects.aio import AIProjectClient
from azure.identity.aio import DefaultAzureCredential
endpoint, credential = os.environ["FOUNDRY_PROJECT_ENDPOINT"], DefaultAzureCredential()
project = AIProjectClient(endpoint, credential, allow_preview=True)
reference = {"agent_reference": {"type": "agent_reference", "name": "aide"}}
"""
FORMS = """
result = {}
for preview in (False, True):
    agent = FoundryAgent(agent_name="aide", credential=credential, allow_preview=preview)
    session = agent.create_session()
    result[f"agent {preview}"] = (await agent.run("pass", session=session)).text
    result[f"follow-up {preview}"] = (await agent.run("pass", session=session)).text
    result[f"streamed agent {preview}"] = (await agent.run("pass", stream=True).get_final_response()).text
for name, body in (("aide", {}), (None, reference)):
    client = project.get_openai_client(agent_name=name)
    response = await client.responses.create(input="pass", extra_body=body)
    result[f"openai {name}"] = (await client.responses.retrieve(response.id)).output_text
    events = [event async for event in await client.responses.create(input="pass", extra_body=body, stream=True)]
    result[f"streamed openai {name}"] = events[-1].response.output_text
"""


def test_every_stock_client_form_reaches_one_private_session_of_the_same_user(ana, head):
    caller = turn(ana, head, STOCK, FORMS, "# a private remark")
    replies = {form: json.loads(text) for form, text in caller["result"].items()}
    assert len(replies) == 10
    assert {reply["user"] for reply in replies.values()} == {caller["user"]}
    [session] = {reply["session"] for reply in replies.values()}
    assert session != caller["session"]
    assert {form for form, reply in replies.items() if reply["history"]} == {"follow-up False", "follow-up True"}
    assert "private remark" not in json.dumps(replies)
    assert [record["status"] for record in ended(ana)] == ["completed"] * 10
    assert all(caller["user"] in str(record["output"]) for record in ended(ana))


def test_invocations_are_called_too(ana, head, counter):
    code = """
    path = "/agents/counter/endpoint/protocols/invocations"
    result = [await platform("POST", path + query, {"n": 1}, call_id=None) for query in ("", "?as=events", "")]
    """
    caller = turn(ana, head, code)
    (_, first), events, (_, last) = caller["result"]
    assert (first["count"], last["count"], events) == (1, 3, [200, "data: one\n\ndata: two\n\n"])
    assert first["headers"]["x-agent-user-id"] == caller["user"]
    assert "authorization" not in first["headers"]
    streamed = ended(ana)[1]
    assert (streamed["input"]["content"], streamed["output"]["content"]) == ('{"n": 1}', events[1])


def test_framework_and_prompt_agents_can_be_called(inn, ana, head, framework):
    definition = {"kind": "prompt", "model": "any", "instructions": "Foretell."}
    inn.admin.http.post("/agents/oracle/versions", json={"definition": definition}).raise_for_status()
    inn.model.say("Go north.", "Rain.")
    code = "result = [(await FoundryAgent(agent_name=name, credential=credential).run('Well?')).text for name in NAMES]"
    assert run(ana, head, STOCK, "NAMES = 'framework', 'oracle'", code) == ["Go north.", "Rain."]
    assert not [request for request in inn.model.requests if "NAMES" in request.text]
    assert [bool(record["callee_session_id"]) for record in ended(ana)] == [True, False]


def test_the_callers_own_version_number_does_not_pin_the_callee(inn, ana, head):
    for edition in "123":
        inn.deploy(SAMPLE_AGENTS / "probe", "moving", environment_variables={"EDITION": edition})
    code = """
    agents = [FoundryAgent(agent_name="moving", agent_version=pin, credential=credential) for pin in (None, "2", None)]
    result = [json.loads((await each.run("result = os.environ['EDITION']")).text)["result"] for each in agents]
    """
    assert run(ana, head, STOCK, code) == ["3", "2", "3"]


def test_only_listed_agents_can_be_called(ana, head, probe):
    unlisted, absent = run(ana, head, "result = await call('probe'), await call('absent')")
    assert (unlisted["status"], unlisted["code"], absent["status"]) == (403, "call_not_allowed", 404)
    assert "`calls`" in unlisted["message"]
    assert run(ana, probe, "result = await call('aide')")["code"] == "call_not_allowed"
    assert records(ana) == []


def test_the_callees_session_is_reused_within_the_calling_session_and_goes_with_it(ana, aide, third):
    first = turn(ana, aide, """result = await call("third", "(home / 'draft').touch()")""")
    look = """result = await call("third", "result = (home / 'draft').exists()")"""
    assert run(ana, aide, look, session=first["session"])["result"] is True
    other = run(ana, aide, look)
    assert other["result"] is False

    callee = first["result"]["session"]
    assert has_file(ana, third, callee, "draft")
    assert refusal(lambda: ana.say(third, "pass", session=callee))[1]["code"] == "session_not_accessible"
    ana.project.agents.delete_session(aide, first["session"])
    assert [each.agent_session_id for each in ana.project.agents.list_sessions(third)] == [other["session"]]


def test_a_shared_session_has_a_private_callee_for_each_user(ana, bo, aide, third):
    code = "result = await call('third', call_id=call_id, headers={'x-innkeep-session-sharing': 'shared'})"
    turns = [turn(guest, aide, code, session=f"pool-{ana.name}", **SHARED) for guest in (ana, bo, ana)]
    assert [each["result"]["user"] for each in turns] == [each["user"] for each in turns]
    anas, bos, again = (each["result"] for each in turns)
    assert anas["session"] == again["session"] != bos["session"]
    assert refusal(lambda: bo.project.agents.get_session(third, anas["session"]))[0] == 403

    code = f"result = await call('third'), await call('third', call_id=call_id, previous_response_id={anas['id']!r})"
    nameless, borrowed = run(bo, aide, code, session=f"pool-{ana.name}")
    assert (nameless["code"], borrowed["status"]) == ("call_id_required", 404)


def test_a_call_cannot_be_steered_into_the_users_other_things(ana, bo, aide, third):
    conversation = ana.openai().conversations.create().id
    direct = turn(ana, third, conversation=conversation)
    item = ana.openai().conversations.items.list(conversation).data[0].id
    elsewhere = run(ana, aide, "result = await call('third')")
    attempts = [
        ({"agent_session_id": direct["session"]}, 403),
        ({"agent_session_id": elsewhere["session"]}, 403),
        ({"agent_session_id": "invented"}, 403),
        ({"conversation": conversation}, 403),
        ({"conversation": {"id": conversation}}, 403),
        ({"previous_response_id": direct["id"]}, 404),
        ({"previous_response_id": elsewhere["id"]}, 404),
        ({"input": [{"type": "item_reference", "id": item}]}, 403),
        ({"input": [{"id": item}]}, 403),
        ({"headers": {"x-ms-user-identity": bo.name}}, 403),
        ({"background": True}, 400),
    ]
    code = f"result = [(await call('third', **fields)).get('status') for fields, _ in {attempts!r}]"
    assert run(ana, aide, code) == [status for _, status in attempts]
    assert len(list(ana.project.agents.list_sessions(third))) == 2
    assert run(ana, aide, f"result = (await platform('GET', '/openai/v1/responses/{direct['id']}'))[0]") == 404

    prying = f"""
result = [(await platform("GET", "/storage/" + path))[0] for path in (
    "history/item_ids?conversation_id={conversation}",
    "history/item_ids?previous_response_id={direct["id"]}",
    "responses/{direct["id"]}",
    "responses/{direct["id"]}/input_items",
)], (await platform("POST", "/storage/items/batch/retrieve", {{"item_ids": [{item!r}]}}))[1]
"""
    assert run(ana, aide, f"result = await call('third', {prying!r})")["result"] == [[404] * 4, [None]]


def test_a_cycle_ends_in_an_error_that_shows_it(ana, aide, third):
    back = program("result = await call('aide')")
    itself, around = run(ana, aide, f"result = await call('aide'), (await call('third', {back!r}))['result']")
    assert (itself["status"], itself["code"], around["code"]) == (409, "call_cycle", "call_cycle")
    assert "aide -> third -> aide" in around["message"]


@pytest.mark.parametrize("ending", ["hang up", "cancel", "answer early"])
def test_cancellation_reaches_every_callee(ana, head, third, ending):
    inner = program(f"await call('third', {WAITING!r})")
    waiting = program(f"async def speak():\n    yield 'Asking.'\n    await call('aide', {inner!r})\npieces = speak()")

    def deepest_has(name):
        made = records(ana)
        return len(made) == 2 and has_file(ana, third, made[1]["callee_session_id"], name)

    if ending == "hang up":
        with ana.say(head, waiting, stream=True):
            until(lambda: deepest_has("begun"))
    elif ending == "cancel":
        response = ana.say(head, waiting, background=True)
        until(lambda: deepest_has("begun"))
        ana.openai().responses.cancel(response.id)
    else:
        code = f"""
        asyncio.kept = asyncio.create_task(call('aide', {inner!r}))
        while not (home / 'go').exists():
            await asyncio.sleep(0.02)
        """
        with ThreadPoolExecutor() as threads:
            answering = threads.submit(run, ana, head, code, session=f"early-{ana.name}")
            until(lambda: deepest_has("begun"))
            run(ana, head, "(home / 'go').touch()", session=f"early-{ana.name}")
            answering.result()
    until(lambda: deepest_has("cancelled"))
    until(lambda: [record["status"] for record in records(ana)] == ["cancelled"] * 2)


def test_a_call_needs_a_running_turn(ana, aide, third):
    first = turn(ana, aide, "result = call_id")
    late = run(ana, aide, f"result = await call('third', call_id={first['result']!r})", session=first["session"])
    assert late["code"] == "no_running_turn"


def test_the_record_draws_the_turn_for_its_owner_and_admins(inn, ana, bo, head):
    conversation = ana.openai().conversations.create().id
    inner = program("result = await call('third', 'result = 6 * 7')")
    caller = turn(ana, head, f"result = await call('aide', {inner!r})", conversation=conversation)
    outer, nested = ended(ana, root_turn_id=caller["id"])
    drawn = ("caller_agent", "callee_agent", "depth", "parent_id", "caller_turn_id", "subject_id", "status")
    assert [outer[key] for key in drawn] == ["head", "aide", 1, None, caller["id"], caller["user"], "completed"]
    assert [nested[key] for key in drawn[:5]] == ["aide", "third", 2, outer["id"], outer["callee_turn_id"]]
    assert nested["input"]["content"]["input"] == "result = 6 * 7"
    assert json.loads(nested["output"]["content"]["output"][0]["content"][0]["text"])["result"] == 42
    assert records(inn.admin, conversation_id=conversation) == [outer, nested]
    assert records(bo, conversation_id=conversation) == records(inn.app, subject_id=caller["user"]) == []
    assert [guest.http.get(f"/calls/{outer['id']}").status_code for guest in (ana, inn.admin, bo)] == [200, 200, 404]


@pytest.mark.parametrize("deleted", ["conversation", "response"])
def test_what_crossed_goes_with_the_history_that_caused_it(ana, aide, third, deleted):
    conversation = ana.openai().conversations.create().id
    caller = turn(ana, aide, "result = await call('third')", conversation=conversation)
    answer = f"/openai/v1/responses/{caller['result']['id']}"
    assert ana.http.get(answer).is_success
    ana.http.delete(f"/openai/v1/{deleted}s/{caller['id'] if deleted == 'response' else conversation}")
    assert (records(ana), ana.http.get(answer).status_code) == ([], 404)


def test_a_large_or_unstored_call_is_recorded_in_part(ana, aide, third):
    run(ana, aide, "await call('third', '#' * 200_000)")
    run(ana, aide, "await call('third', '# unstored')", store=False)
    large, unstored = ended(ana)
    assert (large["input"]["truncated"], len(large["input"]["content"])) == (True, 65_536)
    assert large["input"]["bytes"] > 200_000
    assert (set(unstored["input"]), set(unstored["output"])) == ({"bytes"}, {"bytes"})
    assert (large["expires_at"], bool(unstored["expires_at"])) == (None, True)


def test_a_callee_that_dies_is_a_failed_call(ana, aide, third):
    assert run(ana, aide, "result = await call('third', 'os._exit(1)')")["code"] == "agent_failed"
    assert [(record["status"], record["error_code"]) for record in ended(ana)] == [("failed", "agent_failed")]


def test_overlapping_turns_of_one_callee_still_call_on(ana, head):
    inner = program("""
    (home / call_id).touch()
    while len(list(home.glob("call_*"))) < 2:
        await asyncio.sleep(0.02)
    result = (await call("third", "result = 1"))["result"]
    """)
    caller = turn(ana, head, f"result = await asyncio.gather(call('aide', {inner!r}), call('aide', {inner!r}))")
    assert [reply["result"] for reply in caller["result"]] == [1, 1]
    assert [record["depth"] for record in ended(ana, root_turn_id=caller["id"])] == [1, 1, 2, 2]


def test_depth_fan_out_number_and_time_are_bounded(start_inn):
    def serving(*flags):
        inn = start_inn(*flags)
        for name, callee in ("ab", "bc"):
            inn.deploy(SAMPLE_AGENTS / "probe", name, metadata={"calls": callee})
        return inn.user("ana")

    ana = serving("--call-depth=1", "--call-fan-out=2", "--calls-per-turn=3")
    deeper = program("result = await call('c')")
    assert run(ana, "a", f"result = await call('b', {deeper!r})")["result"]["code"] == "call_too_deep"
    in_a_row = run(ana, "a", "result = [(await call('b')).get('code') for _ in range(4)]")
    assert in_a_row == [None, None, None, "call_budget_spent"]
    at_once = run(ana, "a", f"result = await next(asyncio.as_completed([call('b', {WAITING!r}) for _ in range(3)]))")
    assert (at_once["status"], at_once["code"]) == (429, "too_many_calls")

    ana = serving("--call-timeout=0.5")
    assert run(ana, "a", f"result = await call('b', {WAITING!r})")["code"] == "turn_timeout"
    assert [record["error_code"] for record in ended(ana)] == ["turn_timeout"]
