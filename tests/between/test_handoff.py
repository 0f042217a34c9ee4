import copy
import json

import pytest
from agent_framework import Agent, Content, Message, tool
from agent_framework.openai import OpenAIChatClient
from agent_framework.orchestrations import HandoffBuilder
from hypothesis import given
from hypothesis import strategies as st

from innkeep.kit import App, InnkeepError, across_handoff
from innkeep.kit.framework import HandoffFilter, message_across_handoff
from innkeep.testing.model import ScriptedModel, ToolCall
from tests.between.support import program, records, run, turn
from tests.support import SAMPLE_AGENTS, said

HIDDEN = "kept-from-others"
LOOKUP = [
    {"type": "function_call", "call_id": "call_1", "name": "lookup", "arguments": json.dumps(HIDDEN)},
    {"type": "function_call_output", "call_id": "call_1", "output": HIDDEN},
]
HAND_OFF = "from innkeep.kit import hand_off\nawait hand_off({!r})".format

# The marker is in every place that must not cross, in every shape. The last drawn entry of a key wins.
JUNK = st.recursive(
    st.just(HIDDEN) | st.none() | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("other"), inner, max_size=1),
    max_leaves=3,
)
NOT_TEXT = JUNK.filter(lambda junk: junk != HIDDEN)
PARTS = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["input_text", "output_text", "input_image", "input_file", "input_audio", "refusal"])
        | JUNK
    },
    optional={
        **dict.fromkeys(("text", "image_url", "file_id", "file_data"), st.sampled_from(["shown", ""]) | NOT_TEXT),
        **dict.fromkeys(("annotations", "logprobs", "refusal", "new_field"), JUNK),
        "input_audio": st.fixed_dictionaries({"data": st.just("shown"), "other": JUNK}) | JUNK,
    },
)
ITEMS = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["user", "assistant", "user", "assistant", "system", "developer", "tool"]),
        "content": st.lists(PARTS | JUNK, max_size=4) | st.just("shown") | NOT_TEXT,
    },
    optional={"type": st.just("message") | JUNK, "id": st.just("msg_1") | NOT_TEXT, "output": JUNK, "new_field": JUNK},
)


@given(ITEMS)
def test_only_what_is_listed_crosses(item):
    untouched = copy.deepcopy(item)
    crossed = across_handoff(item)
    assert item == untouched
    assert HIDDEN not in json.dumps(crossed)
    if crossed:
        assert across_handoff(crossed) == crossed
        assert (item.get("type", "message"), crossed["role"]) in {("message", "user"), ("message", "assistant")}
        assert crossed["role"] == "user" or all("text" in part for part in crossed["content"])


@given(st.sampled_from(["user", "assistant"]), st.lists(st.text(min_size=1), min_size=1, max_size=4), JUNK)
def test_text_always_crosses_whole_and_in_order(role, texts, junk):
    content = [part for text in texts for part in ({"type": "input_text", "text": text}, junk)]
    assert [part["text"] for part in across_handoff({"role": role, "content": content})["content"]] == texts


@given(st.text().filter(lambda kind: kind not in ("message", "output_message")))
def test_an_unknown_kind_of_item_does_not_cross(kind):
    assert across_handoff({"type": kind, "role": "user", "content": "hello"}) is None


def test_a_users_attachments_cross_and_an_agents_do_not():
    parts = [{"type": "input_image", "image_url": "data:image/png;base64,AA=="}, {"type": "input_file", "file_id": "f"}]
    assert across_handoff({"role": "user", "content": parts})["content"] == parts
    assert across_handoff({"role": "assistant", "content": parts}) is None
    contents = [
        Content.from_data(b"0", "image/png"),
        Content.from_hosted_file("f", additional_properties={"a": HIDDEN}),
    ]
    crossed = message_across_handoff(Message("user", [*contents, Content.from_text_reasoning(text=HIDDEN)]))
    assert [content.type for content in crossed.contents] == ["data", "hosted_file"]
    assert HIDDEN not in crossed.to_json()
    assert message_across_handoff(Message("assistant", contents)) is None


EVERY_WAY = """
own = await platform("POST", "/storage/items/batch/retrieve", {"item_ids": IDS})
result = own, [await platform("GET", "/storage/" + path) for path in PATHS]
"""


@pytest.mark.parametrize("given_as", ["conversation items", "first input", "chain"])
def test_the_opening_input_is_filtered_wherever_history_is_read(ana, aide, third, given_as):
    client = ana.openai()
    opening = [
        {"role": "developer", "content": HIDDEN},
        *LOOKUP,
        {"type": "message", "role": "user", "content": "pass"},
    ]
    conversation = client.conversations.create(items=opening if given_as == "conversation items" else []).id
    link = {} if given_as == "chain" else {"conversation": conversation}
    first = ana.say(aide, "pass" if given_as == "conversation items" else opening, **link)
    link = link or {"previous_response_id": first.id}
    ids = [item.id for item in client.responses.input_items.list(first.id)]

    second = turn(ana, third, **link)
    paths = [f"responses/{each}{rest}" for each in (first.id, second["id"]) for rest in ("", "/input_items")]
    prying = turn(ana, third, f"IDS, PATHS = {ids!r}, {paths!r}", EVERY_WAY, **link)
    assert second["session"] != first.model_extra["agent_session_id"]
    assert [status for status, _ in prying["result"][1]] == [404, 404, 200, 200]
    assert second["history"][0]["content"][0]["text"] == "pass"
    # A probe's reply repeats its own history, so the first agent's text is no evidence of a leak.
    others = [
        item for item in (*second["history"], *prying["result"][0][1], *prying["result"][1][3][1]["data"]) if item
    ]
    assert {item["type"] for item in others} == {"message"}
    assert {item["role"] for item in others} == {"user", "assistant"}
    assert {"function_call", "function_call_output"} < {item["type"] for item in turn(ana, aide, **link)["history"]}


def test_an_agent_names_who_answers_next(ana, aide, third):
    client = ana.openai()
    conversation = client.conversations.create().id

    def next_up():
        found = client.conversations.retrieve(conversation)
        return found.next_agent, found.handed_off_by

    assert next_up() == (None, None)
    first = turn(ana, aide, HAND_OFF("head"), HAND_OFF(third), conversation=conversation)
    assert next_up() == (third, aide)
    second = client.responses.create(input="pass", conversation=conversation)
    assert (second.agent_reference["name"], next_up()) == (third, (third, None))
    assert said(second)["session"] != first["session"]
    [record] = records(ana, conversation_id=conversation)
    assert [record[key] for key in ("kind", "caller_agent", "callee_agent")] == ["handoff", aide, third]


def test_a_handoff_needs_a_listed_agent_a_conversation_and_a_turn_that_completes(ana, aide, third):
    conversation = ana.openai().conversations.create().id
    attempt = "result = (await platform('POST', '/handoffs', {{'agent': {!r}}}))[1]['error']['code']".format
    assert run(ana, third, attempt("head"), conversation=conversation) == "call_not_allowed"
    assert run(ana, third, attempt(aide)) == "conversation_required"
    failing = "async def speak():\n    yield 'Well'\n    raise ValueError\npieces = speak()"
    events = list(ana.say(third, program(HAND_OFF(aide), failing), conversation=conversation, stream=True))
    assert events[-1].type == "response.failed"
    assert ana.openai().conversations.retrieve(conversation).next_agent == third


@pytest.fixture(scope="module")
def desks(shared_inn):
    for name, others in {"reception": "shipping", "shipping": "reception"}.items():
        shared_inn.deploy(SAMPLE_AGENTS / "desk", name, metadata={"calls": others})


@pytest.fixture
async def user(inn, ana, desks):
    async with App(inn.url, ana.key, ca=inn.ca) as app:
        yield app.user(ana.name)


def requests_of(model, agent):
    return [request for request in model.requests if f"You are {agent}." in request.text]


def texts(request):
    return [
        part["text"]
        for item in request.body["input"]
        if item.get("role") in ("user", "assistant")
        for part in item["content"]
    ]


def assert_well_formed(request):
    calls, results = (
        [item["call_id"] for item in request.body["input"] if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    assert calls == results
    assert len(set(calls)) == len(calls)
    assert len(set(texts(request))) == len(texts(request))


async def test_case_tool_traffic_does_not_reach_the_specialist(inn, ana, user):
    inn.model.say(
        ToolCall("look_up_billing"), ToolCall("transfer", {"to": "shipping"}), "Over to shipping.", "Tomorrow."
    )
    conversation = await user.new_conversation()
    answers = await user.converse(conversation, "Where is my parcel?", first="reception")
    assert [(answer.agent, answer.text) for answer in answers] == [
        ("reception", "Over to shipping."),
        ("shipping", "Tomorrow."),
    ]
    [shipping] = requests_of(inn.model, "shipping")
    assert texts(shipping) == ["Where is my parcel?", "Over to shipping."]
    assert not [item for item in shipping.body["input"] if item.get("type", "message") != "message"]
    assert "owes 4,200" not in shipping.text
    record = ana.openai().conversations.items.list(conversation, limit=100).to_json()
    assert "owes 4,200" in record
    assert '"name": "transfer"' in record


async def test_case_history_is_whole_on_hand_back(inn, user):
    conversation = await user.new_conversation()
    for round in (1, 2):
        inn.model.say(ToolCall("transfer", {"to": "shipping"}), f"Asking stock ({round}).")
        inn.model.say(ToolCall("count_stock"), ToolCall("transfer", {"to": "reception"}), f"Counted ({round}).")
        inn.model.say(ToolCall("read_stock"), f"There are 7 ({round}).")
        answers = await user.converse(conversation, f"How many are there ({round})?", first="reception")
        assert [answer.agent for answer in answers] == ["reception", "shipping", "reception"]

        planner = requests_of(inn.model, "reception")[-1]
        assert texts(planner)[-3:] == [
            f"How many are there ({round})?",
            f"Asking stock ({round}).",
            f"Counted ({round}).",
        ]
        found = {"units": 7, "version": round, "author": "shipping", "evidence": ["shelf 12"]}
        assert json.loads(planner.body["input"][-1]["output"]) == found
        assert "count_stock" not in json.dumps(planner.body["input"])
    for request in inn.model.requests:
        assert_well_formed(request)


async def test_endless_handoffs_end(inn, user):
    for to in ("shipping", "reception"):
        inn.model.say(ToolCall("transfer", {"to": to}), "Not mine.")
    with pytest.raises(InnkeepError, match="reception -> shipping"):
        await user.converse(await user.new_conversation(), "Hello?", first="reception", max_handoffs=1)


def test_a_tool_result_added_later_belongs_to_the_agent_that_asked(inn, ana, third):
    definition = {"kind": "prompt", "model": "any", "tools": [{"type": "function", "name": "look", "parameters": {}}]}
    inn.admin.http.post("/agents/asker/versions", json={"definition": definition}).raise_for_status()
    inn.model.say(ToolCall("look"))
    conversation = ana.openai().conversations.create().id
    [asked] = ana.say("asker", "Look.", conversation=conversation).output
    ana.openai().conversations.items.create(conversation, items=[{**LOOKUP[1], "call_id": asked.call_id}])
    assert [item["role"] for item in turn(ana, third, conversation=conversation)["history"]] == ["user"]


@pytest.mark.parametrize("filtered", [False, True])
async def test_the_same_list_guards_a_handoff_in_one_process(filtered):
    """Unfiltered, the framework shows the leak that the filter is for."""
    opening = [
        Message("assistant", [Content.from_function_call("call_0", "lookup", arguments="{}")]),
        Message("tool", [Content.from_function_result("call_0", result=HIDDEN)]),
        Message("user", ["Where is my parcel?"]),
    ]
    with ScriptedModel() as model:
        model.say(ToolCall("handoff_to_shipping"), ["Late.", ToolCall("handoff_to_reception")], "Sorry about that.")
        reception, shipping = (
            Agent(
                client=OpenAIChatClient(model="any", base_url=model.url, api_key="none"),
                name=name,
                instructions=f"You are {name}.",
                middleware=[HandoffFilter()] if filtered else [],
                default_options={"store": False},
                require_per_service_call_history_persistence=True,
            )
            for name in ("reception", "shipping")
        )
        await HandoffBuilder(participants=[reception, shipping]).with_start_agent(reception).build().run(opening)
    [seen] = requests_of(model, "shipping")
    assert "Where is my parcel?" in seen.text
    assert (HIDDEN in seen.text) is not filtered
    handed_back = requests_of(model, "reception")[-1]
    assert "handoff_to_shipping" in json.dumps(handed_back.body["input"])
    assert_well_formed(handed_back)


@pytest.mark.parametrize("stream", [False, True])
async def test_the_filter_lets_through_the_answer_to_an_agents_own_call(stream):
    @tool(approval_mode="always_require")
    def refund() -> str:
        return "Refunded."

    with ScriptedModel() as model:
        model.say(ToolCall("refund"), "Done.")
        client = OpenAIChatClient(model="any", base_url=model.url, api_key="none")
        agent = Agent(client=client, name="billing", tools=[refund], middleware=[HandoffFilter()])
        session = agent.create_session()
        running = agent.run("Refund me.", session=session, stream=stream)
        [asked] = (await (running.get_final_response() if stream else running)).user_input_requests
        await agent.run(Message("user", [asked.to_function_approval_response(True)]), session=session)
    assert "Refunded." in model.requests[-1].text
