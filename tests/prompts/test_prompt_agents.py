import json
import uuid

import pytest
from agent_framework import tool
from agent_framework.foundry import FoundryAgent
from azure.ai.projects import models

from innkeep.testing.guest import AsyncKeyCredential
from innkeep.testing.model import RawReply, ToolCall
from tests.support import refusal, status

WEATHER = models.FunctionTool(name="weather", parameters={"type": "object", "properties": {}}, strict=False)


@pytest.fixture
def deploy(inn):
    def deploy(name=None, **definition):
        name = name or f"prompt-{uuid.uuid4().hex[:8]}"
        version = inn.admin.project.agents.create_version(
            name, definition=models.PromptAgentDefinition(model="small", **definition)
        )
        assert version.status == "active"
        return name

    return deploy


def said_to_model(request):
    return [item["content"][0]["text"] for item in request.body["input"] if item["type"] == "message"]


def test_a_conversation_reaches_the_model_and_stays_with_its_user(inn, deploy, ana, bo):
    agent = deploy(instructions="Be brief.", temperature=0.2)
    conversation = inn.app.openai().conversations.create(items=[{"role": "user", "content": "opening"}]).id
    inn.model.say("first answer", "second answer")
    first = ana.say(agent, "one", conversation=conversation)
    second = ana.say(agent, "two", conversation=conversation)

    asked = inn.model.requests[-1]
    assert said_to_model(asked) == ["opening", "one", "first answer", "two"]
    expected = {"model": "small", "instructions": "Be brief.", "temperature": 0.2, "store": False}
    assert expected.items() <= asked.body.items()
    assert (second.output_text, second.agent_reference["name"]) == ("second answer", agent)
    assert ana.openai().responses.retrieve(first.id).output == first.output
    assert status(lambda: bo.say(agent, "three", conversation=conversation)) == 404
    assert status(lambda: bo.say(agent, "three", previous_response_id=first.id)) == 404
    assert len(inn.model.requests) == 2


def test_a_stream_adds_up_to_the_stored_response(inn, deploy, ana):
    inn.model.say(["Looking.", ToolCall("weather", {"city": "Ghent"})])
    responses = ana.openai(deploy(tools=[WEATHER])).responses
    with responses.stream(input="Rain?", model="") as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == "Looking."
    stored = responses.retrieve(events[-1].response.id)
    assert (stored.output_text, json.loads(stored.output[1].arguments)) == ("Looking.", {"city": "Ghent"})
    assert [item.id for item in stored.output] == [
        event.item.id for event in events if event.type.endswith("item.done")
    ]


@pytest.mark.parametrize("stream", [False, True])
async def test_agent_framework_runs_a_function_tool(inn, deploy, ana, monkeypatch, stream):
    for name, value in inn.trust.items():
        monkeypatch.setenv(name, value)
    inn.model.say(ToolCall("weather"), "It is wet.")
    weather = tool(lambda: "drizzle", name="weather", approval_mode="never_require")
    options = {"project_endpoint": inn.url, "credential": AsyncKeyCredential(ana.key), "tools": [weather]}
    async with FoundryAgent(agent_name=deploy(tools=[WEATHER]), **options) as agent:
        run = agent.run("Rain?", stream=stream, client_kwargs={"extra_headers": ana.headers})
        assert (await (run.get_final_response() if stream else run)).text == "It is wet."
    call, output = inn.model.requests[-1].body["input"][-2:]
    assert (call["name"], output["call_id"], output["output"]) == ("weather", call["call_id"], "drizzle")


def test_structured_inputs_fill_the_instructions_once(inn, deploy, ana):
    inputs = {"name": {"required": True}, "tone": {"default_value": "warm"}}
    agent = deploy(instructions="Greet {{name}} in a {{ tone }} way. {{other}}", structured_inputs=inputs)
    assert "required" in refusal(lambda: ana.say(agent, "hi"))[1]["message"]
    inn.model.say("Hello.")
    ana.say(agent, "hi", extra_body={"structured_inputs": {"name": "{{tone}}"}})
    assert inn.model.requests[0].body["instructions"] == "Greet {{tone}} in a warm way. {{other}}"


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (RawReply(500, {}), 502),
        (RawReply(429, {}), 429),
        (RawReply(200, {"output": [7]}), 502),
        (RawReply(400, {}), 400),
    ],
)
def test_a_failed_turn_says_so_and_leaves_the_conversation_as_it_was(inn, deploy, ana, failure, expected):
    agent, conversations = deploy(), ana.openai().conversations
    conversation = conversations.create().id
    inn.model.say(failure, failure)
    assert status(lambda: ana.say(agent, "hi", conversation=conversation)) == expected
    assert list(ana.say(agent, "hi", conversation=conversation, stream=True))[-1].type == "response.failed"
    assert list(conversations.items.list(conversation)) == []


def test_what_a_prompt_agent_cannot_do_is_refused_by_name(inn, deploy, probe, ana):
    agent = deploy()
    attempts = {
        "code_interpreter": lambda: deploy(tools=[{"type": "code_interpreter"}]),
        "hosted agent": lambda: deploy(probe),
        "background": lambda: ana.say(agent, "hi", background=True),
        "no sessions": lambda: ana.project.agents.create_session(agent, {}),
        "not made from code": lambda: inn.admin.project.agents.download_code(agent),
    }
    for cause, attempt in attempts.items():
        assert cause in refusal(attempt)[1]["message"]


def test_a_model_call_with_no_agent_can_use_a_conversation(inn, ana, bo):
    client = ana.openai()
    conversation = client.conversations.create().id
    inn.model.say("first answer", "second answer")
    first = client.responses.create(model="small", input="one", conversation=conversation)
    client.responses.create(model="small", input="two", previous_response_id=first.id)
    assert said_to_model(inn.model.requests[-1]) == ["one", "first answer", "two"]
    assert status(lambda: bo.openai().responses.create(model="small", input="x", conversation=conversation)) == 404
    assert status(lambda: bo.openai().responses.create(model="small", input="x", previous_response_id=first.id)) == 404
