"""All users share one upstream account, and must not meet there."""

import json

import pytest

from innkeep.testing.model import RawReply
from tests.support import SAMPLE_AGENTS, files_holding, refusal, said, status

KEY = "sk-upstream-0f9e8d7c"
CHAT = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}


@pytest.fixture(scope="module")
def keyed(new_inn):
    with new_inn("--log-level", "debug", environment={"INNKEEP_MODEL_KEY": KEY}) as inn:
        yield inn


@pytest.fixture
def model(inn):
    inn.model.script = lambda _: "Hello."
    return inn.model


def test_the_upstreams_key_never_enters_a_sandbox(keyed):
    keyed.model.say("Hello.")
    code = f"""
status, _ = await platform("POST", "/openai/v1/chat/completions", {CHAT!r}, headers={{"openai-project": "other"}})
result = status, dict(os.environ), os.popen("cat /proc/*/environ /proc/*/cmdline").read()
"""
    answered, *seen = said(keyed.user("ana").say(keyed.deploy(SAMPLE_AGENTS / "probe"), code))["result"]
    assert answered == 200 and KEY not in json.dumps(seen)
    sent = keyed.model.requests[-1].headers
    assert sent["authorization"] == f"Bearer {KEY}"
    assert not [name for name in sent if name.startswith(("x-", "openai-"))]
    assert not files_holding(keyed, KEY)


@pytest.mark.parametrize(("upstream", "relayed"), [(401, 502), (403, 502), (400, 400), (429, 429)])
def test_an_upstream_failure_never_quotes_the_key(keyed, upstream, relayed):
    keyed.model.say(RawReply(upstream, {"error": {"message": f"Bad key {KEY}"}}))
    code, error = refusal(lambda: keyed.user("ana").openai().chat.completions.create(**CHAT))
    assert code == relayed and KEY not in str(error)


def test_nothing_is_stored_upstream_unless_asked(model, ana):
    client = ana.openai()
    made = client.responses.create(model="m", input="hello")
    assert client.chat.completions.create(**CHAT).choices[0].message.content == "Hello."
    assert [request.body["store"] for request in model.requests] == [False, False]
    assert status(lambda: client.responses.create(model="m", input="more", previous_response_id=made.id)) == 404


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_response_is_its_subjects_alone(inn, model, ana, bo, stream):
    own = ana.openai().responses
    made = own.create(model="m", input="hello", store=True, stream=stream)
    made = list(made)[-1].response if stream else made

    for other in (bo, inn.user(ana.name, of="rival"), inn.admin):
        theirs = other.openai().responses
        assert status(lambda theirs=theirs: theirs.create(model="m", input="", previous_response_id=made.id)) == 404
        assert status(lambda theirs=theirs: theirs.retrieve(made.id)) == 404
        assert status(lambda theirs=theirs: theirs.delete(made.id)) == 404
    assert len(model.requests) == 1

    own.create(model="m", input=[{"type": "item_reference", "id": made.output[0].id}], previous_response_id=made.id)
    own.retrieve(made.id)
    own.delete(made.id)
    assert [(each.method, each.path) for each in model.requests[2:]] == [
        (method, f"/v1/responses/{made.id}") for method in ("GET", "DELETE")
    ]
    assert status(lambda: own.retrieve(made.id)) == 404


FILE = {"type": "input_file", "file_id": "file-foreign"}


@pytest.mark.parametrize(
    "pointing",
    [
        {"conversation": {"id": "conv_foreign"}},
        {"input": [{"id": "msg_foreign"}]},
        {"input": [{"type": "reasoning", "id": "rs_foreign", "summary": []}]},
        {"input": [{"role": "user", "content": [FILE]}]},
        {"input": [{"type": "function_call_output", "call_id": "c", "output": [FILE]}]},
        {"prompt": {"id": "pmpt_1", "variables": {"schema": FILE}}},
        {"tools": [{"type": "file_search", "vector_store_ids": ["vs_foreign"]}]},
        {"tools": [{"type": "code_interpreter", "container": "cntr_foreign"}]},
        {"tools": [{"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["file-foreign"]}}]},
    ],
)
def test_an_upstream_id_that_is_not_the_subjects_is_refused_wherever_it_stands(model, ana, pointing):
    answer = ana.http.post("/openai/v1/responses", json={"model": "m", "input": "hello"} | pointing)
    assert (answer.status_code, model.requests) == (404, [])
    assert "foreign" in answer.json()["error"]["message"]


def test_an_id_that_the_model_only_wrote_is_not_the_subjects(model, ana):
    written = {"type": "tool_search_call", "id": "ts_1", "arguments": {"file_id": "file-foreign"}}
    model.say(RawReply(200, {"id": "resp_written", "output": [written]}))
    create = ana.openai().responses.create
    create(model="m", input="hello", store=True)
    assert status(lambda: create(model="m", input=[{"role": "user", "content": [FILE]}])) == 404


def test_a_tools_own_field_names_are_not_ids(model, ana):
    tool = {"type": "function", "name": "open", "parameters": {"examples": [{"file_id": "report"}]}}
    assert ana.openai().responses.create(model="m", input="", tools=[tool], metadata={"file_id": "x"}).output_text


def test_a_sandbox_reaches_inference_and_nothing_else_of_the_upstream(model, probe, ana):
    others = ["files", "vector_stores", "batches", "fine_tuning/jobs", "conversations", "models", "responses"]
    calls = [("GET", f"/openai/v1/{path}") for path in [*others, "chat/completions", "responses/..%2Ffiles"]]
    calls += [("POST", "/openai/v1/files"), ("POST", "/openai/v1/responses", {"model": "m", "background": True})]
    calls += [("POST", "/openai/v1/responses", {"model": "m", "input": "hi", "agent": {"name": "the-upstreams"}})]
    statuses = said(ana.say(probe, f"result = [(await platform(*call))[0] for call in {calls!r}]"))["result"]
    assert min(statuses) >= 400 and model.requests == []


def test_a_shared_session_needs_a_call_id_only_to_store(model, pool, ana):
    code = """
ask = lambda store, **options: platform("POST", "/openai/v1/responses", {"input": "", "store": store}, **options)
result = [(await call)[0] for call in (ask(None, call_id=None), ask(True, call_id=None), ask(True))]
"""
    assert said(ana.say(pool, code, session=ana.name))["result"] == [200, 400, 200]


def test_an_unreachable_upstream_is_named(start_inn):
    inn = start_inn()
    inn.model.close()
    code, error = refusal(lambda: inn.admin.openai().chat.completions.create(**CHAT))
    assert (code, error["code"]) == (502, "upstream_unreachable")
